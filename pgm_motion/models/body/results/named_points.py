"""A trial's points with their names, in the order of their frames."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.models.body.results.filling import gaps_between
from pgm_motion.models.body.results.questions import titles_in
from pgm_motion.ops.indices import MISSING
from pgm_motion.posterior.groups import by_individual, group


@dataclass(frozen=True, eq=False)
class NamedPoints:
    """A name is an individual times the number of parts, plus a part; or MISSING. A point is its place in here."""

    posterior: xr.DataTree
    rows: np.ndarray  # of the posterior's
    frame: np.ndarray
    name: np.ndarray
    doubt: np.ndarray
    tracklet: np.ndarray
    parts: list[str]
    individuals: int

    @classmethod
    def of(cls, posterior: xr.DataTree) -> Self:
        """Those that have a place."""
        labels = group(posterior, "labels")
        marginals = by_individual(posterior)
        frame = group(posterior, "observed_data")["point_frame"].values
        rows = np.flatnonzero(labels["tracklet"].values >= 0)
        rows = rows[frame[rows].argsort(kind="stable")]
        parts = marginals["part"].values.tolist()
        part = pd.Index(parts, dtype=object).get_indexer(pd.Index(labels["label"].values[rows], dtype=object))
        individual = labels["individual"].values[rows] if "individual" in labels else 0
        name = np.where(part == MISSING, MISSING, individual * len(parts) + part).astype(np.int16)
        doubt = 1 - labels["probability"].values[rows]
        tracklet = labels["tracklet"].values[rows]
        return cls(posterior, rows, frame[rows], name, doubt, tracklet, parts, marginals.sizes["individual"])

    @cached_property
    def titles(self) -> list[str]:
        """Of each name, and last of MISSING."""
        return titles_in(self.posterior)

    @cached_property
    def by_name(self) -> list[np.ndarray]:
        """The points of each."""
        counts = np.bincount(self.name + 1, minlength=len(self.titles))
        return np.split(self.name.argsort(kind="stable"), counts.cumsum())[1:-1]

    def within(self, frames: range) -> slice:
        return slice(*self.frame.searchsorted([frames.start, frames.stop]))

    def gaps(self, name: int) -> list[range]:
        return gaps_between(self.frame[self.by_name[name]])

    def changes_since(self, before: "NamedPoints") -> pd.DataFrame:
        """Each old and new name, with its number of `points`, the first of them, and the frames that they lie in."""
        point = np.flatnonzero(self.name != before.name)
        changed = pd.DataFrame({"old": before.name[point], "new": self.name[point], "point": point})
        changes = changed.groupby(["old", "new"], as_index=False)["point"].agg(point="min", end="max", points="size")
        changes = changes.assign(
            old=np.array(before.titles)[changes["old"]],
            new=np.array(self.titles)[changes["new"]],
            start=self.frame[changes["point"]],
            stop=self.frame[changes["end"]] + 1,
        )
        return changes.drop(columns="end").sort_values("points", ascending=False, kind="stable")
