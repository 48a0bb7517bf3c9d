"""Filling the gaps in a labeled recording."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from pgm_motion.commands.outputs import Job
from pgm_motion.data.formats.companions import FILLED_SUFFIX
from pgm_motion.data.formats.registry import format_to_write
from pgm_motion.data.recording import POSITIONS, Recording
from pgm_motion.errors import InputError
from pgm_motion.models.body.markers.gaps import fill_gap
from pgm_motion.models.body.tracklets.answers import EVERY_PART
from pgm_motion.ops.distances import pair_distances
from pgm_motion.plumbing.progress import steps


class FillRequest(NamedTuple):
    """To fill the gaps of a part that last up to `seconds`, and lie within the frames `first` to `last`."""

    seconds: float
    label: str = EVERY_PART
    first: float = -np.inf
    last: float = np.inf
    individual: str = ""  # its number, or any

    def covers(self, individual: str, label: str, gap: range, fps: float) -> bool:
        is_within = self.first <= gap[0] and gap[-1] <= self.last
        is_whose = self.individual in ("", individual) or not individual.isdecimal()
        return is_whose and self.label in (EVERY_PART, label) and is_within and len(gap) <= self.seconds * fps + 1e-6


class GapFiller:
    """One body's labeled points."""

    def __init__(self, frame: np.ndarray, part: np.ndarray, places: np.ndarray, parts: int, fps: float) -> None:
        self.fps = fps
        self.first = int(frame.min())
        self.poses = np.full((frame.max() - self.first + 1, parts, places.shape[1]), np.nan, places.dtype)
        self.poses[frame - self.first, part] = places
        self.looseness = pair_distances(self.poses[:: 1 + len(self.poses) // 1000])[1]

    def gaps(self, part: int) -> list[range]:
        return gaps_between(self.first + np.flatnonzero(~np.isnan(self.poses[:, part, 0])))

    def fill(self, part: int, gap: range) -> tuple[np.ndarray, np.ndarray]:
        """The part's (frame, axis) places, and their deviations."""
        rows = slice(gap.start - self.first, gap.stop - self.first)
        places, deviation = fill_gap(self.poses, part, rows, self.looseness[part], self.fps)
        return places.astype(self.poses.dtype), deviation


def gaps_between(frames: np.ndarray) -> list[range]:
    return [range(frames[before] + 1, frames[before + 1]) for before in np.flatnonzero(np.diff(frames) > 1)]


def fill_gaps(recording: Recording, seconds: float = 1.0) -> Recording:
    """Add a row for each frame of each labeled part's gaps that last up to `seconds`.

    The rows follow the recording's own, with `modelled` 1 and `sd`, the root-mean-square distance by which each is
    expected to miss. Gaps at the start or the end are left.
    """
    if not isinstance(recording, Recording):
        raise InputError(f"fill_gaps takes a recording, as from `labeled_recording`, not a {type(recording).__name__}")
    return filled(recording, [FillRequest(seconds)])


def wishes_in(answers: pd.DataFrame | None, seconds: float) -> list[FillRequest]:
    """Those among a person's answers, after one for all gaps of up to `seconds`."""
    rows = (
        []
        if answers is None
        else answers.dropna(subset="fill")[["fill", "label", "frame", "until", "individual"]].to_numpy()
    )
    return [FillRequest(seconds)] * bool(seconds) + [FillRequest(*row) for row in rows]


def filled(recording: Recording, wishes: Sequence[FillRequest]) -> Recording:
    if not (fps := recording.rate()):
        raise InputError(f"{recording.name} has no times; give its frame rate to fill gaps")
    recording.even_span()  # which refuses a stray frame number
    axes = list(POSITIONS[: recording.dimensions])
    table = recording.table
    parts = recording.parts
    added = []
    named = table[(table["label"] != "") & table[axes].notna().all(axis=1)] if parts else table[:0]
    bodies = named.groupby("individual", observed=True, dropna=False) if "individual" in table else [(None, named)]
    for individual, rows in bodies if len(named) else ():
        part_of_row = pd.Index(parts).get_indexer(rows["label"])
        filler = GapFiller(rows["frame"].to_numpy(), part_of_row, rows[axes].to_numpy(), len(parts), fps)
        gaps = [(part, gap) for part in range(len(parts)) for gap in filler.gaps(part)]
        gaps = [
            (part, gap)
            for part, gap in gaps
            if any(wish.covers(str(individual), parts[part], gap, fps) for wish in wishes)
        ]
        for part, gap in steps(gaps, "Filling gaps", len(gaps)):
            places, deviation = filler.fill(part, gap)
            columns = {"frame": np.array(gap), "label": parts[part], "sd": deviation, "individual": individual}
            added.append(pd.DataFrame(places, columns=axes).assign(**columns))
    new = pd.concat(added).assign(modelled=1) if added else table[:0]
    blank = {"modelled": np.int8(0), "sd": np.float32(np.nan)}
    table = table.assign(**{name: value for name, value in blank.items() if name not in table})
    if "time" in table and added:
        new["time"] = recording.start_time() + (new["frame"] - recording.span[0]) / fps
    for name in table.columns.difference(new.columns) if added else ():
        new[name] = -1 if table[name].dtype.kind == "i" else None
    return replace(recording, table=pd.concat([table, new[table.columns]]) if added else table)


def with_filled_list(job: Job, *, is_filled: bool) -> Job:
    """A format that cannot mark its modelled points has a list of them beside it."""
    points = job.outputs["points"]
    if not format_to_write(points).holds_markers:
        return job
    listed = points.with_name(points.name + FILLED_SUFFIX)
    return job._replace(outputs={**job.outputs, "filled": listed}) if is_filled else job._replace(stale=(listed,))


def modelled_points(recording: Recording) -> pd.DataFrame:
    """For the list beside a format that cannot mark them."""
    return recording.table[recording.table["modelled"] == 1].filter(["frame", "individual", "label", *"xyz", "sd"])
