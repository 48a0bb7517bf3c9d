"""From an answer about a span, or a swap, to the few kept labels that say it."""

import numpy as np
import xarray as xr

from pgm_motion.errors import InputError
from pgm_motion.posterior.groups import group
from pgm_motion.posterior.labels import NO_PART

Name = tuple[str, str]  # an individual, which is empty if there is only one, and a label


class Names:
    """What a posterior calls the points in these rows, which are in order of their frames."""

    def __init__(self, posterior: xr.DataTree, rows: np.ndarray) -> None:
        labels = group(posterior, "labels")
        self.label = labels["label"].values[rows]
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

    def renaming(self, point: int, name: Name, spanned: np.ndarray | None) -> list[tuple[int, Name]]:
        """A kept name runs on along its tracklet. So a span needs one in each of its marker's tracklets, and the old
        name where those go on outside it."""
        if spanned is None:
            return [(point, name)]
        is_marker = self._having(self.of(point)) if self.label[point] else self.tracklet == self.tracklet[point]
        inside = np.flatnonzero(is_marker & spanned)
        if not len(inside):
            raise InputError("that point is not seen in the span; mark another with [ and ]")
        firsts = inside[np.unique(self.tracklet[inside], return_index=True)[1]]
        before = np.flatnonzero(self.tracklet[: inside[0]] == self.tracklet[inside[0]])[-1:]
        after = inside[-1] + 1 + np.flatnonzero(self.tracklet[inside[-1] + 1 :] == self.tracklet[inside[-1]])[:1]
        return [(int(first), name) for first in firsts] + [(int(end), self.of(end)) for end in (*before, *after)]

    def _having(self, name: Name) -> np.ndarray:
        return (self.label == name[1]) & (True if self.individual is None else self.individual == int(name[0] or -1))
