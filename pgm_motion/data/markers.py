"""Between motion capture's columns of markers and a recording's rows of points."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from typing import Any

import numpy as np
import pandas as pd

from pgm_motion.data.recording import POSITIONS, Recording
from pgm_motion.errors import InputError

BLOCK = 4096  # frames
_UNLABELED = re.compile(r"\*.*|(unlabell?ed|unnamed|unidentified)[ _]?\d*|(U_|New )\d+|", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Capture:
    """What a motion-capture file held besides its markers. `c3d` is that format's own share."""

    units: str
    start_time: float | None = None
    c3d: Any = None


def from_columns(
    blocks: Iterable[np.ndarray],
    names: Sequence[str],
    first: int,
    frames: int,
    name: str,
    fps: float | None,
    capture: Capture,
) -> Recording:
    """Make a recording of (frame, marker, xyz) blocks, in which NaN or three zeros mark a missing marker.

    A name is `marker` or `subject:marker`. A marker's column is its `track`. A fourth value says that a point is
    `modelled`.
    """
    numbers, tracks = np.empty(frames * len(names), np.int64), np.empty(frames * len(names), np.int16)
    positions, count, number = np.empty((3, 0)), 0, first
    for block in blocks:
        positions = positions if positions.size else np.empty((block.shape[2], len(numbers)), block.dtype)
        frame, column = np.nonzero(np.isfinite(block).all(2) & block[..., :3].any(2))
        rows = slice(count, count + len(frame))
        numbers[rows], tracks[rows], positions[:, rows] = number + frame, column, block[frame, column].T
        count, number = rows.stop, number + len(block)
    if not count:
        raise InputError(f"{name} has no visible marker in any frame")
    subjects, labels = _split(names)
    table = {
        "frame": numbers[:count],
        **dict(zip((*POSITIONS, "modelled"), positions[:, :count], strict=False)),
        "track": tracks[:count],
    }
    for column_name, values in {"label": labels, **({"individual": subjects} if any(subjects) else {})}.items():
        table[column_name] = pd.Categorical(values, list(dict.fromkeys(values))).take(tracks[:count])
    return Recording(pd.DataFrame(table, copy=False), name, fps, (first, first + frames - 1), capture)


def _split(names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Subjects and labels. Names that old files cut to four letters can repeat, and the repeats are numbered."""
    subjects, labels, seen = [], [], Counter[str]()
    for name in names:
        subject, _, label = (text.strip() for text in name.rpartition(":"))
        seen[name] += 1
        unlabeled = _UNLABELED.fullmatch(label) or subject.lower().startswith("unlabel")
        subjects.append("" if unlabeled else subject)
        labels.append("" if unlabeled else label if seen[name] == 1 else f"{label}_{seen[name]}")
    return subjects, labels


class Columns:
    """A recording laid out for a motion-capture file: a column for each name, and then `*0`, `*1`, ... for the rest.

    An unlabeled tracklet or track keeps to one column.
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
        self.table, self.fps, (self.first, last) = table, fps, recording.span
        self.frames, self.frame = last - self.first + 1, table["frame"].to_numpy()
        self.names, self.column = _named_columns(table)
        self.column[np.logical_or.reduce([table[axis].isna().to_numpy() for axis in POSITIONS])] = -2
        spare = np.flatnonzero(self.column == -1)
        slots = _slots(table.iloc[spare])
        self.column[spare] = len(self.names) + slots
        self.names += [f"*{number}" for number in range(slots.max(initial=-1) + 1)]
        self.source = recording.name
        self.capture = recording.capture or Capture("")
        self.units = self.capture.units or _likely_units(table)

    def blocks(self, *extra: str) -> Iterator[np.ndarray]:
        """(frame, column, xyz and any `extra` columns of the table), with NaN where there is no point."""
        values = [self.table[name].to_numpy() for name in (*POSITIONS, *extra)]
        for start in range(0, self.frames, BLOCK):
            size = min(BLOCK, self.frames - start)
            rows = np.arange(*np.searchsorted(self.frame, self.first + np.array([start, start + size])))
            rows = rows[self.column[rows] >= 0]
            block = np.full((size, len(self.names), len(values)), np.nan)
            block[self.frame[rows] - self.first - start, self.column[rows]] = np.stack(
                [each[rows] for each in values], 1
            )
            if np.isfinite(block[..., 0]).sum() < len(rows):
                raise InputError(f"{self.source}: a name stands twice in a frame, from frame {self.first + start} on")
            yield block


def _named_columns(table: pd.DataFrame) -> tuple[list[str], np.ndarray]:
    """The names in use, and each row's among them or -1."""
    if "label" not in table:
        return [], np.full(len(table), -1, np.int32)
    labels = pd.Categorical(table["label"])
    subjects = pd.Categorical(table["individual"]) if "individual" in table else pd.Categorical([""]).repeat(len(table))
    width = len(labels.categories)
    codes = (subjects.codes.astype(np.int32) + 1) * width + labels.codes
    prefixes = ["", *(f"{subject}:" if str(subject) else "" for subject in subjects.categories)]
    used = np.zeros(len(prefixes) * width, bool)
    used[codes] = True
    if len(subject := np.unique(np.flatnonzero(used & np.tile(labels.categories != "", len(prefixes))) // width)) == 1:
        used[subject[0] * width :][:width] = True  # markers never seen keep their columns, so that trials line up
    used &= np.tile(labels.categories != "", len(prefixes))
    names = [f"{prefixes[code // width]}{labels.categories[code % width]}" for code in np.flatnonzero(used)]
    return names, np.where(used, used.cumsum() - 1, -1).astype(np.int32)[codes]


def _slots(rows: pd.DataFrame) -> np.ndarray:
    """A column for each unlabeled row, reusing those that have fallen free."""
    key = next((name for name in ("tracklet", "track") if name in rows), None)
    if key is None or rows.duplicated(["frame", key]).any() or rows[key].isna().any():
        return rows.groupby("frame").cumcount().to_numpy()
    group = rows.groupby(key, sort=False, observed=True)["frame"]
    slots, busy, count = [], list[tuple[int, int]](), 0
    for first, last in zip(group.first(), group.last(), strict=True):
        free = bool(busy) and busy[0][0] < first - 1  # a blank frame between two, so that nobody joins them
        slots.append(heappop(busy)[1] if free else count)
        count += not free
        heappush(busy, (last, slots[-1]))
    return np.array(slots, int)[group.ngroup().to_numpy()]


def _likely_units(table: pd.DataFrame) -> str:
    """A table does not say. Markers span over 20 only in millimetres."""
    return "mm" if max(table[axis].max() - table[axis].min() for axis in POSITIONS) > 20 else "m"
