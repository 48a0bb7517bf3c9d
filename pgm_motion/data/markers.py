"""From motion capture's columns of markers to a recording's rows of points."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from pgm_motion.data.clock import clock_of, resolution
from pgm_motion.data.recording import MAX_MAGNITUDE, POSITIONS, Capture, Recording
from pgm_motion.errors import InputError

BLOCK = 4096  # frames
MOST_COLUMNS = np.iinfo(np.int16).max
_UNLABELED = re.compile(
    "|".join(
        [
            r"\*.*",  # Vicon's, and ours
            r"uname\*\d+",  # BTK's and Mokka's
            r"_\d{4,}",  # Motive's, when renamed
            r"(unlabell?ed|unnamed|unidentified)([\s_-]?(point|marker|trajectory))?[\s_#:-]*\d*",
            r"U_\d+",  # Cortex's
            r"New\s\d+",  # Qualisys's
            "",
        ]
    ),
    re.IGNORECASE,
)


class Name(NamedTuple):
    """Both are empty for a point that is not labeled."""

    subject: str
    label: str

    def __str__(self) -> str:
        return f"{self.subject}:{self.label}" if self.subject else self.label


def name_of(subject: str, label: str) -> Name:
    """Each vendor's way to say that a point has no name becomes the empty one."""
    unlabeled = _UNLABELED.fullmatch(label.strip()) or subject.lower().startswith("unlabel")
    return Name("", "") if unlabeled else Name(subject.strip(), label.strip())


def split_name(text: str) -> Name:
    """From `marker` or `subject:marker`."""
    subject, _, label = text.rpartition(":")
    return name_of(subject, label)


def from_columns(blocks: Iterable[np.ndarray], names: Sequence[Name], numbers: np.ndarray, source: str) -> Recording:
    """Make a recording of (frame, marker, xyz) blocks, in which NaN or three zeros mark a missing marker.

    `numbers` are those of the frames. A marker's column is its `track`. A fourth value says that a point is `modelled`.
    """
    if len(names) > MOST_COLUMNS:
        raise InputError(f"{source} has {len(names):,} columns of markers; the limit is {MOST_COLUMNS:,}")
    most = len(numbers) * len(names)  # memory that is never written to is never taken
    frames = np.empty(most, np.int64)
    tracks = np.empty(most, np.int16)
    values = np.empty((3, 0))
    count = 0
    done = 0
    for block in blocks:
        if not values.size:
            values = np.empty((block.shape[2], most), block.dtype)
        frame, column = np.nonzero(np.isfinite(block).all(2) & block[..., :3].any(2))
        rows = slice(count, count + len(frame))
        frames[rows] = numbers[done + frame]
        tracks[rows] = column
        values[:, rows] = block[frame, column].T
        count = rows.stop
        done += len(block)
    if not count:
        raise InputError(f"{source} has no visible marker in any frame")
    table = {
        "frame": frames[:count],
        **dict(zip((*POSITIONS, "modelled"), values[:, :count], strict=False)),
        "track": tracks[:count],
        "label": _categories(_numbered_labels(names)).take(tracks[:count]),
    }
    if any(name.subject for name in names):
        table["individual"] = _categories([name.subject for name in names]).take(tracks[:count])
    extent = int(numbers[0]), int(numbers[-1])
    is_unbroken = extent[1] - extent[0] + 1 == len(numbers)
    return Recording(pd.DataFrame(table, copy=False), source, extent=extent if is_unbroken else None)


def from_rows(
    positions: np.ndarray,
    names: Sequence[Name],
    source: str,
    *,
    rate: float,
    units: str,
    numbers: np.ndarray | None = None,
    times: np.ndarray | None = None,
) -> Recording:
    """Make a recording of a text export's (row, marker and axis) positions, with such numbers and times as it has.

    The times decide: a jump in them is a gap in the frames, and their rate overrules the stated one, which may be NaN.
    """
    if numbers is None:
        numbers = np.arange(1, len(positions) + 1)
    if (bad := (numbers != np.round(numbers)) | (np.abs(numbers) > MAX_MAGNITUDE)).any():
        raise InputError(f"{source}: frame numbers must be whole numbers, and one is {numbers[bad][0]:g}")
    frames = numbers.astype(np.int64)
    fps = rate if 0 < rate < np.inf else None
    if times is None or np.isnan(times).all() or (len(times) > 1 and not np.ptp(times)):
        _check_rising(np.diff(frames) > 0, frames, f"{source}: the frame numbers do not rise")
        times = None
        start = max(frames[0] - 1, 0) / (fps or np.inf)
    else:
        _check_rising((np.diff(times) >= 0) & (np.abs(times[1:]) < 1e12), frames, f"{source}: time does not rise")
        counted = (
            frames if np.diff(frames).min(initial=1) == 1 == np.gcd.reduce(np.diff(frames)) else np.arange(len(frames))
        )
        ticks, fps = clock_of(times, counted, fps)
        frames = frames[0] + ticks
        start = times[0]
    recording = from_columns([positions.reshape(len(frames), -1, 3)], names, frames, source)
    recording = replace(recording, fps=fps, capture=Capture(float(start), names=named_columns(names)), units=units)
    if times is None or not fps or np.abs(start + (frames - frames[0]) / fps - times).max() <= _slack(times, fps):
        return recording
    uneven = times[frames.searchsorted(recording.table["frame"])]
    return replace(recording, table=recording.table.assign(time=uneven))


def named_columns(names: Sequence[Name]) -> tuple[Name, ...]:
    """For `Capture`."""
    numbered = zip(names, _numbered_labels(names), strict=True)
    return tuple(Name(name.subject, label) for name, label in numbered if label)


def _slack(times: np.ndarray, fps: float) -> float:
    """How far times may lie from an even grid and still be on it: their rounding, or a twentieth of a frame."""
    return max(resolution(times), 0.05 / fps)


def _check_rising(rises: np.ndarray, frames: np.ndarray, complaint: str) -> None:
    if not rises.all():
        raise InputError(f"{complaint} after frame {frames[rises.argmin()]}")


def _categories(texts: list[str]) -> pd.Categorical:
    return pd.Categorical(texts, list(dict.fromkeys(texts)))


def _numbered_labels(names: Sequence[Name]) -> list[str]:
    """Names that old files cut to four letters can repeat, and the repeats are numbered."""
    seen = Counter[Name]()
    labels = []
    for name in names:
        seen[name] += 1
        labels.append(f"{name.label}_{seen[name]}" if name.label and seen[name] > 1 else name.label)
    return labels
