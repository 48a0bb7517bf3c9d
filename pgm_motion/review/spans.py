"""From an answer about a point, a span or a swap, to the rows that say it."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from pgm_motion.errors import InputError
from pgm_motion.models.body.results.questions import LEAST_DOUBT
from pgm_motion.posterior.groups import group
from pgm_motion.posterior.labels import NO_PART

Name = tuple[str, str]  # an individual, which is empty if there is only one, and a label


class Renaming(NamedTuple):
    """With a frame `until`, it holds from its point along that tracklet, and nowhere else."""

    point: int
    name: Name
    until: int | None = None


class Names:
    """What a posterior calls the points in these rows, which are in order of their frames."""

    def __init__(self, posterior: xr.DataTree, rows: np.ndarray) -> None:
        labels = group(posterior, "labels")
        self.posterior = posterior
        self.label = labels["label"].values[rows]
        self.doubt = 1 - labels["probability"].values[rows]
        self.tracklet = labels["tracklet"].values[rows]
        self.individual = labels["individual"].values[rows] if "individual" in labels else None
        self.frame = group(posterior, "observed_data")["point_frame"].values[rows]

    def of(self, point: int) -> Name:
        if not self.label[point]:
            return "", NO_PART
        return "" if self.individual is None else str(self.individual[point]), str(self.label[point])

    def in_span(self, first: int, stop: int) -> np.ndarray:
        """Its ends count the frames that have points."""
        return np.isin(self.frame, np.unique(self.frame)[max(first, 0) : max(stop, 0)])

    def holder(self, name: Name, beside: int) -> int:
        holders = np.flatnonzero(self._having(name) & (self.frame == self.frame[beside]))
        if not len(holders):
            raise InputError(f"no point is {name[1]} in frame {self.frame[beside]}, so name this one instead")
        return int(holders[0])

    def own_reach(self, point: int) -> np.ndarray | None:
        """The frames of its tracklet, if the doubt is only about which track that belongs to."""
        if "tracks" not in self.posterior.children or self.doubt[point] <= LEAST_DOUBT:
            return None
        tracks = group(self.posterior, "tracks")
        track = tracks["track_of"].values[self.tracklet[point]]
        if track < 0 or tracks["chance"].values[track].max() < 1 - LEAST_DOUBT:
            return None
        return np.isin(self.frame, self.frame[self.tracklet == self.tracklet[point]])

    def renaming(self, point: int, name: Name, spanned: np.ndarray | None) -> list[Renaming]:
        """A span needs one for each of its marker's tracklets."""
        if spanned is None:
            return [Renaming(point, name)]
        is_marker = self._having(self.of(point)) if self.label[point] else self.tracklet == self.tracklet[point]
        inside = np.flatnonzero(is_marker & spanned)
        if not len(inside):
            raise InputError("that point is not seen in the span; mark another with [ and ]")
        pieces = np.split(inside, np.flatnonzero(np.diff(self.tracklet[inside])) + 1)
        return [Renaming(int(piece[0]), name, int(self.frame[piece[-1]])) for piece in pieces]

    def _having(self, name: Name) -> np.ndarray:
        return (self.label == name[1]) & (True if self.individual is None else self.individual == int(name[0] or -1))
