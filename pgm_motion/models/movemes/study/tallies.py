"""From a study's bouts to what is measured of each recording, in each of its time bins."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pgm_motion.errors import InputError

WHERE = ["recording", "bin"]
MOST_BINS = 200


class Bins(NamedTuple):
    """Seconds from each recording's start. One bin of no `length` holds all of each."""

    length: float | None
    total: int
    common_end: float  # of the shortest recording

    @classmethod
    def of(cls, watched: pd.DataFrame, length: float | None) -> "Bins":
        """There are as many as the shortest recording fills at least half."""
        end = float(watched.groupby("recording")["stop"].max().min())
        if length is None:
            return cls(None, 1, end)
        if not 0 < length < np.inf or not 1 <= round(end / length) <= MOST_BINS:
            raise InputError(
                f"bins of {length:g} s must cut the shortest recording, of {end:g} s, into 1 to {MOST_BINS}"
            )
        return cls(length, round(end / length), end)

    @property
    def starts(self) -> np.ndarray:
        return np.arange(self.total) * (self.length or 0.0)

    def cut(self, spans: pd.DataFrame) -> pd.DataFrame:
        """Each span's piece in each `bin` that it touches: its `seconds`, and whether the span `begins` there."""
        if self.length is None:
            return spans.assign(bin=0.0, seconds=spans["stop"] - spans["start"], begins=True)
        first = (spans["start"] / self.length + 1e-9).to_numpy(int)
        counts = np.maximum(np.ceil(spans["stop"] / self.length - 1e-9).to_numpy(int) - first, 1)
        later = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
        number = first.repeat(counts) + later
        pieces = spans.iloc[np.arange(len(spans)).repeat(counts)].assign(bin=number * self.length, begins=later == 0)
        seconds = pieces["stop"].clip(upper=pieces["bin"] + self.length) - pieces["start"].clip(lower=pieces["bin"])
        return pieces.assign(seconds=seconds)[number < self.total]


class Tally:
    """Spans have a `recording`'s number, an `individual`, and `start` and `stop` in seconds. Bouts have a `label` too.

    Animals that share a recording influence each other, so their bouts and their time are added up.
    """

    def __init__(self, watched: pd.DataFrame, bin_seconds: float | None) -> None:
        self.bins = Bins.of(watched, bin_seconds)
        self.index = pd.MultiIndex.from_product([sorted(set(watched["recording"])), self.bins.starts], names=WHERE)
        self.watched = self.bins.cut(watched).groupby(WHERE)["seconds"].sum().reindex(self.index).rename("watched")

    def of_labels(self, bouts: pd.DataFrame, labels: Sequence[str]) -> pd.DataFrame:
        """A row for each label in each recording and bin. What never happens has the latency of the bin's end."""
        pieces = self.bins.cut(bouts)
        begun = pieces[pieces["begins"]].assign(whole=lambda rows: rows["stop"] - rows["start"])
        keys = [*WHERE, "label"]
        totals = pieces.groupby(keys).agg(seconds=("seconds", "sum"), latency=("start", "min"))
        counts = begun.groupby(keys)["whole"].agg(bouts="size", length="mean", median_seconds="median")
        table = self.watched.reset_index().merge(pd.Series(labels, name="label", dtype=str), how="cross")
        table = table.join(totals, on=keys).join(counts, on=keys).fillna({"seconds": 0, "bouts": 0, "latency": np.inf})
        longest = (self.bins.common_end - table["bin"]).clip(upper=self.bins.length)
        return table.astype({"bouts": int}).assign(
            usage=table["seconds"] / table["watched"],
            per_minute=60 * table["bouts"] / table["watched"],
            latency=(table["latency"] - table["bin"]).clip(0, longest).where(table["watched"].notna()),
        )

    def of_transitions(self, bouts: pd.DataFrame) -> pd.DataFrame:
        """A row for each pair of different labels that follow one another in a recording. Bins would hold too few."""
        ordered = self.bins.cut(bouts).query("begins").sort_values(["recording", "individual", "start"], kind="stable")
        before = ordered.groupby(["recording", "individual"])["label"].shift()
        moves = ordered.assign(moveme=before, next_moveme=ordered["label"])[before != ordered["label"]]
        counts = moves.groupby(["recording", "moveme", "next_moveme"]).size().rename("count").reset_index()
        watched = self.watched.groupby("recording").sum()
        return counts.assign(per_minute=60 * counts["count"] / counts["recording"].map(watched))

    def of_distances(self, paths: pd.DataFrame) -> pd.DataFrame:
        """From spans that each have the `distance` gone in them, for each label."""
        pieces = self.bins.cut(paths)
        share = pieces["seconds"] / (pieces["stop"] - pieces["start"])
        return pieces.assign(distance=pieces["distance"] * share).groupby([*WHERE, "label"])[["distance"]].sum()
