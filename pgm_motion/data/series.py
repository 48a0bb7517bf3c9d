"""One individual through time, as poses or as plain channels: what movemes are found in."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pgm_motion.data.delimited import read_delimited
from pgm_motion.data.measurements import BOX, measurements
from pgm_motion.data.readers import read
from pgm_motion.data.recording import POSITIONS, Recording
from pgm_motion.data.tables import frames_by_time, with_synonyms
from pgm_motion.errors import InputError, NoPoints

LEAST_CONFIDENCE = 0.5
MAX_VALUES = 500_000_000  # of one individual


@dataclass(frozen=True, eq=False)
class Series:
    """`values` is (frame, part, axis) for poses, or (frame, channel, 1). NaN is missing.

    Its rows are evenly spaced in time, and are the frames from `first` on. Where a file's times jump and its frame
    numbers do not, `rows` says which are those frames.
    """

    values: np.ndarray
    names: list[str]
    first: int
    fps: float
    source: str
    individual: str = ""
    rows: np.ndarray | None = None

    @property
    def frame_rows(self) -> np.ndarray:
        return np.arange(len(self.values)) if self.rows is None else self.rows

    def select(self, names: Sequence[str], axes: int) -> np.ndarray:
        """The values of a model's parts or channels, in its order."""
        if self.values.shape[2] != axes:
            kinds = {1: "channels", 2: "2D poses", 3: "3D poses"}
            raise InputError(f"{self.source} has {kinds[self.values.shape[2]]}, but the model is of {kinds[axes]}")
        lacking = [name for name in names if name not in self.names]
        if lacking and (axes == 1 or 2 * len(lacking) > len(names)):
            raise InputError(f"{self.source} has no {lacking[0]!r}")
        padded = np.pad(self.values, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan)
        return padded[:, pd.Index(self.names).get_indexer(names)]


def read_series(source: Any, *, fps: float | None = None) -> list[Series]:
    """Read each individual, from anything that `read` takes, a channels table or a (frame, channel) array."""
    individuals = read_untimed(source, fps)
    if np.isnan(individuals[0].fps):
        raise InputError(
            f"{individuals[0].source} has no times, and durations are in seconds; "
            "give its frame rate with --fps, or to `read_series`"
        )
    return individuals


def read_untimed(source: Any, fps: float | None) -> list[Series]:
    """The same, but a frame rate that is not known is NaN."""
    if isinstance(source, Series):
        return [source]
    if isinstance(source, np.ndarray) and source.ndim < 3:
        return [_of_channels(pd.DataFrame(source), "the array", fps)]
    try:
        return _of_poses(read(source, fps=fps))
    except NoPoints:
        if isinstance(source, pd.DataFrame):
            return [_of_channels(source, "the data frame", fps)]
        return [_of_channels(read_delimited(Path(source), _channel_name, list), str(source), fps)]


def _channel_name(cell: str) -> str:
    return cell.lower() if cell.lower() in ("time", "frame") else cell


def _blank(recording: Recording, parts: int, axes: int) -> np.ndarray:
    first, last = recording.even_span()
    if (last - first + 1) * parts * axes > MAX_VALUES:
        raise InputError(f"{recording.name}: frames {first} to {last} would hold over {MAX_VALUES:,} values; split it")
    return np.full((last - first + 1, parts, axes), np.nan)


def _rows(recording: Recording) -> np.ndarray:
    """The row of each frame of the span."""
    first = recording.even_span()[0]
    last = recording.span[1]
    frames = np.arange(first, last + 1)
    lost = np.append(0, recording.ticks - recording.frames)
    return frames - first + lost[recording.frames.searchsorted(frames, "right")]


def _of_channels(table: pd.DataFrame, name: str, fps: float | None) -> Series:
    table = table.rename(columns=lambda column: _channel_name(str(column)))
    table = with_synonyms(table)
    channels = table.drop(columns=["time", "frame"], errors="ignore")
    if (
        channels.empty
        or len(channels.select_dtypes("number").columns) < channels.shape[1]
        or np.isinf(channels).any(axis=None)
    ):
        raise InputError(f"{name} must have one or more columns, all of finite numbers")
    # As points of one part, the frames and times get the checks and the meaning that a recording's have.
    frames = table["frame"] if "frame" in table else frames_by_time(table, name, fps, one_row_each=True)
    if np.isnan(frames).any():
        raise InputError(f"{name}, row {table.index[np.isnan(frames).argmax()]}: it has no frame number or time")
    timed = Recording(table.filter(["time"]).assign(frame=frames, x=0.0, y=0.0), name).at_rate(fps)
    if len(timed.frames) < len(table):
        raise InputError(f"{name}: a frame number stands twice")
    values = _blank(timed, channels.shape[1], 1)
    frame_rows = _rows(timed)
    values[frame_rows[timed.table["frame"] - timed.span[0]], :, 0] = channels
    return Series(values, list(channels), timed.span[0], timed.rate() or np.nan, name, rows=frame_rows)


def _of_poses(recording: Recording) -> list[Series]:
    table = recording.table
    parts = recording.parts
    axes = list(POSITIONS[: recording.dimensions])
    if not parts:
        raise InputError(f"{recording.name} has no labeled points; label them first")
    first = recording.span[0]
    rate = recording.rate() or np.nan
    individuals = []
    if set(BOX) <= set(table) and len(axes) == 2:
        table = _with_box_axes(recording)
        parts = [*parts, *(f"{part} axis" for part in parts)]
    table = table[table["label"] != ""]
    frame_rows = _rows(recording)
    for individual, rows in table.groupby("individual", observed=True) if "individual" in table else [("", table)]:
        if (twice := rows.duplicated(["frame", "label"])).any():
            raise InputError(f"{recording.name}: a name stands twice in frame {rows['frame'][twice].iloc[0]}")
        rows = rows[~(rows["confidence"] < LEAST_CONFIDENCE)] if "confidence" in rows else rows
        values = _blank(recording, len(parts), len(axes))
        values[frame_rows[rows["frame"] - first], pd.Index(parts).get_indexer(rows["label"])] = rows[axes]
        # One point has no posture, so its coordinates are channels: acc_x and acc_y, say.
        names = [str(part) for part in parts] if len(parts) > 1 else [f"{parts[0]}_{axis}" for axis in axes]
        individuals.append(
            Series(
                values if len(parts) > 1 else values.mT, names, first, rate, recording.name, str(individual), frame_rows
            )
        )
    return individuals


def _with_box_axes(recording: Recording) -> pd.DataFrame:
    """Give each box a second keypoint for its length and its angle, doubled since half a turn changes nothing."""
    table = recording.table
    (_, height, *direction) = measurements(recording, BOX).T
    moved = {axis: table[axis] + height / 2 * component for axis, component in zip("xy", direction, strict=True)}
    return pd.concat(
        [table, table.assign(**moved, label=recording.labels + " axis")[recording.labels != ""]], ignore_index=True
    )
