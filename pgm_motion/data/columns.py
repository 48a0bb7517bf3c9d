"""From a recording's rows of points to motion capture's columns of markers."""

from collections.abc import Iterator
from heapq import heappop, heappush

import numpy as np
import pandas as pd

from pgm_motion.data.markers import BLOCK, Name, name_of
from pgm_motion.data.recording import POSITIONS, Recording
from pgm_motion.errors import InputError

UNNAMED = -1
UNPLACED = -2


class Columns:
    """A recording laid out for a motion-capture file: a row for each tick of time, and a column for each name.

    The other points follow as `*0`, `*1`, ..., with each tracklet or track in one column.
    """

    def __init__(self, recording: Recording) -> None:
        if recording.dimensions != 3:
            raise InputError(f"{recording.name} is 2D, and this format holds 3D markers; write a .csv")
        fps = recording.rate()
        if not fps:
            raise InputError(
                f"{recording.name} has no times, and this format needs a frame rate; give --fps, or fps to `read`"
            )
        table = recording.table
        if not table["frame"].is_monotonic_increasing:
            table = table.sort_values("frame", kind="stable")
        self.source = recording.name
        self.table = table
        self.fps = fps
        self.first, last = recording.even_span()
        self.frames = last - self.first + 1
        self.tick = table["frame"].to_numpy()
        if recording.ticks[-1] != recording.frames[-1]:
            self.tick = recording.ticks[recording.frames.searchsorted(self.tick)]
        self.names, self.column = _named_columns(table, recording.capture.names if recording.capture else ())
        if lost := [name for name in self.names if name_of(*name) != name]:
            raise InputError(f"{self.source}: in this format {str(lost[0])!r} would be another name or none; rename it")
        self.named = len(self.names)
        self.column[np.logical_or.reduce([table[axis].isna().to_numpy() for axis in POSITIONS])] = UNPLACED
        spare = np.flatnonzero(self.column == UNNAMED)
        slots = _slots(table.iloc[spare])
        self.column[spare] = len(self.names) + slots
        self.names += [Name("", f"*{number}") for number in range(slots.max(initial=-1) + 1)]

    def blocks(self, *extra: np.ndarray) -> Iterator[np.ndarray]:
        """(frame, column, xyz and any `extra` values of the table's rows), with NaN where there is no point."""
        values = [*(self.table[axis].to_numpy() for axis in POSITIONS), *extra]
        for start in range(self.first, self.first + self.frames, BLOCK):
            size = min(BLOCK, self.first + self.frames - start)
            rows = np.arange(*np.searchsorted(self.tick, [start, start + size]))
            rows = rows[self.column[rows] >= 0]
            block = np.full((size, len(self.names), len(values)), np.nan)
            block[self.tick[rows] - start, self.column[rows]] = np.stack([column[rows] for column in values], 1)
            if np.isfinite(block[..., 0]).sum() < len(rows):
                raise InputError(f"{self.source}: a name stands twice in a frame, from frame {start} on")
            yield block


def _named_columns(table: pd.DataFrame, as_read: tuple[tuple[str, str], ...]) -> tuple[list[Name], np.ndarray]:
    """The names in use, and each row's among them. Markers never seen keep their columns, so that trials line up."""
    if "label" not in table:
        return [], np.full(len(table), UNNAMED, np.int32)
    labels = pd.Categorical(table["label"])
    subjects = pd.Categorical(table["individual"]) if "individual" in table else pd.Categorical([""]).repeat(len(table))
    subject_names = ["", *map(str, subjects.categories)]
    is_name = labels.categories != ""
    used = np.zeros((len(subject_names), len(is_name)), bool)
    used[subjects.codes + 1, labels.codes] = True
    grid = [[Name(subject, str(label)) for label in labels.categories] for subject in subject_names]
    seen = [grid[subject][label] for subject, label in np.argwhere(used & is_name)]
    if set(seen) <= set(as_read) and {label for _, label in as_read} == set(labels.categories[is_name]):
        names = [Name(*name) for name in as_read]
    elif len({name.subject for name in seen}) == 1:
        names = [Name(seen[0].subject, str(label)) for label in labels.categories[is_name]]
    else:
        names = list(dict.fromkeys(seen))
    numbers = {name: number for number, name in enumerate(names)}
    columns = np.array([[numbers.get(name, UNNAMED) for name in row] for row in grid], np.int32)
    return names, columns[subjects.codes + 1, labels.codes]


def _slots(rows: pd.DataFrame) -> np.ndarray:
    """A column for each unlabeled row, reusing those that have fallen free."""
    key = next((name for name in ("tracklet", "track") if name in rows), None)
    if key is None or rows.duplicated(["frame", key]).any() or rows[key].isna().any():
        return rows.groupby("frame").cumcount().to_numpy()
    tracks = rows.groupby(key, sort=False, observed=True)["frame"]
    slots = []
    busy: list[tuple[int, int]] = []  # until which frame, and which column
    for first, last in zip(tracks.first(), tracks.last(), strict=True):
        is_free = bool(busy) and busy[0][0] < first - 1  # a blank frame between two, so that nobody joins them
        slots.append(heappop(busy)[1] if is_free else len(busy))
        heappush(busy, (last, slots[-1]))
    return np.array(slots, int)[tracks.ngroup().to_numpy()]
