"""One individual through time, as poses or as plain channels: what movemes are found in."""

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pgm_motion.data.covariates import CovariateTable
from pgm_motion.data.delimited import read_delimited
from pgm_motion.data.formats.companions import covariates_beside
from pgm_motion.data.measurements import BOX, measurements
from pgm_motion.data.readers import read
from pgm_motion.data.recording import POSITIONS, Recording, individuals_of
from pgm_motion.data.tables import frames_by_time, with_synonyms
from pgm_motion.errors import InputError, NoPoints, suggest

LEAST_CONFIDENCE = 0.5
UNIQUE_PARTS = "single"  # the individual under which DeepLabCut keeps what belongs to no animal
MAX_VALUES = 500_000_000  # of one individual


@dataclass(frozen=True, eq=False)
class Series:
    """`values` is (frame, part, axis) for poses, or (frame, channel, 1). NaN is missing.

    Its rows are evenly spaced in time, and are the frames from `first` on. Where a file's times jump and its frame
    numbers do not, `rows` says which are those frames. `partners` are the other individuals of its recording.
    `tracked` has the values before those under `LEAST_CONFIDENCE` were made missing, and then their confidence.
    `clock` is the time that the file gives for the first row. `landmarks` are the usual places of the points that
    belong to no animal. `up` is the vertical of 3D poses, such as "z" or "-y", if it was given.
    """

    values: np.ndarray
    names: list[str]
    first: int
    fps: float
    source: str
    individual: str = ""
    rows: np.ndarray | None = None
    tracked: np.ndarray | None = field(default=None, repr=False)
    partners: "tuple[Series, ...]" = field(default=(), repr=False)
    clock: float = 0.0
    landmarks: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)
    up: str | None = None
    covariates: CovariateTable | None = field(default=None, repr=False)

    @property
    def start_time(self) -> float:
        """Seconds into the video at the first row. Times that start at zero say less than frames that do not."""
        return self.clock or (self.first / self.fps if self.first > 1 else 0.0)

    @property
    def frame_rows(self) -> np.ndarray:
        return np.arange(len(self.values)) if self.rows is None else self.rows

    def covariate_at(self, name: str, rows: np.ndarray) -> np.ndarray:
        assert self.covariates
        frames = self.first + self.frame_rows.searchsorted(rows, "right") - 1
        times = self.start_time + (rows + 0.5) / self.fps
        return self.covariates.at(name, frames, times, range(self.first, self.first + len(self.frame_rows)))

    def select(
        self,
        names: Sequence[str],
        axes: int,
        least_confidence: float = LEAST_CONFIDENCE,
        rows: slice = slice(None),
        *,
        warn: bool = True,
    ) -> np.ndarray:
        """The values of a model's parts or channels, in its order. Case and separators in their names do not matter."""
        if self.values.shape[2] != axes:
            kinds = {1: "channels", 2: "2D poses", 3: "3D poses"}
            raise InputError(f"{self.source} has {kinds[self.values.shape[2]]}, but the model is of {kinds[axes]}")
        columns = columns_of(names, self.names)
        lacking = [name for name, column in zip(names, columns, strict=True) if column < 0]
        unused = [name for column, name in enumerate(self.names) if column not in columns]
        if lacking and (axes == 1 or 2 * len(lacking) > len(names) or (unused and warn)):
            hint = f"; {suggest(lacking[0], unused)}" if unused else ""
            raise InputError(f"{self.source} has no {lacking[0]!r}{hint}")
        if lacking and warn:
            warnings.warn(f"{self.source} lacks {', '.join(lacking)}; the other keypoints stand in", stacklevel=2)
        values = self.values[rows]
        if self.tracked is not None and least_confidence != LEAST_CONFIDENCE:
            values = np.where(self.tracked[rows, :, -1:] < least_confidence, np.nan, self.tracked[rows, :, :-1])
        return np.pad(values, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan)[:, columns]


def spelling(name: str) -> str:
    return re.sub(r"[\s_.-]", "", name).casefold()


def columns_of(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    """The place of each, or -1. Case and separators matter only between names that differ in nothing else."""
    spelled = {spelling(name): column for column, name in enumerate(names)}
    spelled |= {name: column for column, name in enumerate(names)}
    return [spelled.get(name, spelled.get(spelling(name), -1)) for name in wanted]


def checked_vertical(up: str) -> str:
    if not (found := re.fullmatch(r"\+?(-?[xyz])", up.strip().lower())):
        raise InputError(f"the vertical must be x, y or z, or one such as -y if that axis points down; not {up!r}")
    return found[1]


def read_series(
    source: Any, *, fps: float | None = None, up: str | None = None, covariates: Any = None
) -> list[Series]:
    """Read each individual, from anything that `read` takes, a channels table or a (frame, channel) array.

    `up` is the vertical of 3D poses, such as "z" or "-y". `covariates` is a table or its path; by default, any
    `NAME.covariates.csv` beside the file.
    """
    individuals = read_untimed(source, fps)
    if covariates is None and isinstance(source, str | Path) and covariates_beside(Path(source)).is_file():
        covariates = covariates_beside(Path(source))
    if covariates is not None:
        table = CovariateTable.read(covariates)
        individuals = _together([replace(own, covariates=table) for own in individuals])
    if np.isnan(individuals[0].fps):
        raise InputError(
            f"{individuals[0].source} has no times, and durations are in seconds; "
            "give its frame rate with --fps, or to `read_series`"
        )
    if up is None:
        return individuals
    if individuals[0].values.shape[2] != 3:
        raise InputError(f"{individuals[0].source} is not in 3D, so it has no vertical to give")
    return _together([replace(individual, up=checked_vertical(up)) for individual in individuals])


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
        or len(channels.select_dtypes(["number", "bool"]).columns) < channels.shape[1]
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
    return Series(
        values, list(channels), timed.span[0], timed.rate() or np.nan, name, rows=frame_rows, clock=timed.start_time()
    )


def _of_poses(recording: Recording) -> list[Series]:
    table = recording.table
    parts = recording.parts
    axes = list(POSITIONS[: recording.dimensions])
    if not parts:
        raise InputError(f"{recording.name} has no labeled points; label them first")
    first = recording.span[0]
    rate = recording.rate() or np.nan
    clock = recording.start_time()
    individuals = []
    if set(BOX) <= set(table) and len(axes) == 2:
        table = _with_box_axes(recording)
        parts = [*parts, *(f"{part} axis" for part in parts)]
    if not (is_named := table["label"] != "").all():
        table = table[is_named]
    landmarks = {}
    if "individual" in table and (is_animal := table["individual"] != UNIQUE_PARTS).any():
        places = table[~is_animal].groupby("label", observed=True)[axes].median()
        landmarks = {str(name): place.to_numpy(float) for name, place in places.iterrows()}
        table = table[is_animal]
        parts = [part for part in parts if part in set(table["label"].unique())]
    frame_rows = _rows(recording)
    columns = [*axes, "confidence"] if "confidence" in table else axes
    for individual, rows in _by_individual(table):
        tracked = _blank(recording, len(parts), len(columns))
        cell = frame_rows[rows["frame"].to_numpy() - first] * len(parts) + pd.Index(parts).get_indexer(rows["label"])
        if (is_twice := np.bincount(cell) > 1).any():
            raise InputError(f"{recording.name}: a name stands twice in frame {rows['frame'][is_twice[cell]].iloc[0]}")
        for number, column in enumerate(columns):
            tracked.reshape(-1, len(columns))[cell, number] = rows[column]
        is_rated = "confidence" in table
        values = np.where(tracked[..., -1:] < LEAST_CONFIDENCE, np.nan, tracked[..., :-1]) if is_rated else tracked
        names = [str(part) for part in parts]
        series = Series(values, names, first, rate, recording.name, str(individual), frame_rows, clock=clock)
        series = replace(series, tracked=tracked if is_rated else None, landmarks=landmarks)
        if len(parts) == 1:  # one point has no posture, so its coordinates are channels: acc_x and acc_y, say
            series = replace(series, values=values.mT, names=[f"{parts[0]}_{axis}" for axis in axes], tracked=None)
        individuals.append(series)
    return _together(individuals)


def _together(individuals: list[Series]) -> list[Series]:
    if len(individuals) == 1:
        return individuals
    return [
        replace(individual, partners=tuple(other for other in individuals if other is not individual))
        for individual in individuals
    ]


def _by_individual(table: pd.DataFrame) -> Iterable[tuple[str, pd.DataFrame]]:
    if "individual" not in table:
        return [("", table)]
    groups = table.groupby("individual", observed=True)
    return ((individual, groups.get_group(individual)) for individual in individuals_of(table))


def _with_box_axes(recording: Recording) -> pd.DataFrame:
    """Give each box a second keypoint for its length and its angle, doubled since half a turn changes nothing."""
    table = recording.table
    (_, height, *direction) = measurements(recording, BOX).T
    moved = {axis: table[axis] + height / 2 * component for axis, component in zip("xy", direction, strict=True)}
    return pd.concat(
        [table, table.assign(**moved, label=recording.labels + " axis")[recording.labels != ""]], ignore_index=True
    )
