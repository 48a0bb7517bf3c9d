"""Recordings from tables of points (a row for each) or poses (a row for each frame), and from arrays."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from pgm_motion.data.clock import clock_of
from pgm_motion.data.instances import UNTRACKED, linked
from pgm_motion.data.recording import MAX_MAGNITUDE, NUMERIC_COLUMNS, POSITIONS, VELOCITIES, Recording, stray_gap
from pgm_motion.data.table_columns import (
    MILLISECONDS,
    POSE_COLUMN,
    canonical,
    is_poses,
    is_sleap,
    synonyms,
    tracker_column,
    workings,
)
from pgm_motion.errors import InputError, NoPoints


def from_table(table: pd.DataFrame, name: str, fps: float | None) -> Recording:
    """Make a recording of a data frame in either layout. `fps` only helps to tell rounded times from gaps."""
    is_of_sleap = is_sleap([str(column) for column in table])
    table = _with_our_columns(table, name)
    poses = is_poses(list(table))
    if not poses and not {"x", "y"} & set(table):
        raise NoPoints(f"{name}: no column 'x' (found {', '.join(table)})")
    table = _with_numbers(table, name)
    if "frame" not in table and (poses or "time" in table):
        one_row_each = poses and "individual" not in table
        table = table.copy().assign(frame=frames_by_time(table, name, fps, one_row_each=one_row_each))
    listed = table["frame"].to_numpy(copy=True) if poses else np.empty(0)
    if poses:
        table = _with_numbers(_points_of_poses(table, name), name)
    if "label" in table:
        table["label"] = _as_names(table["label"])
    if "frame" in table and (unnumbered := table["frame"].isna()).any():
        placed = unnumbered & table.filter(POSITIONS).notna().any(axis=1)
        if placed.any():
            raise InputError(f"{name}, row {placed.idxmax()}: a point has no frame number or time")
        table = table[~unnumbered]
    recording = with_extent(Recording(table, name), listed)
    return linked(recording) if is_of_sleap else recording


def from_array(poses: np.ndarray, name: str, parts: Sequence[str] | None = None) -> Recording:
    """Make a recording of (frame, point, 2 or 3) positions. Points are named by `parts`, or else by their index."""
    if poses.ndim != 3 or poses.shape[-1] not in (2, 3):
        raise InputError(f"{name}: an array must have the shape (frame, point, 2 or 3), not {poses.shape}")
    frames, points, dimensions = poses.shape
    axes = list(POSITIONS[:dimensions])
    table = pd.DataFrame(poses.reshape(-1, dimensions), columns=axes)
    table.insert(0, "frame", np.repeat(np.arange(frames), points))
    table["label"] = np.tile(np.arange(points).astype(str) if parts is None else parts, frames)
    return with_extent(from_table(table.dropna(how="all", subset=axes), name, None), np.arange(frames))


def with_extent(recording: Recording, listed: np.ndarray) -> Recording:
    """Extend its span to the frames that its source has `listed`, though they show nothing, unless one is a stray."""
    numbers = np.unique(listed[np.abs(listed) < MAX_MAGNITUDE])
    if not len(numbers) or stray_gap(numbers) is not None:
        return recording
    return replace(recording, extent=(int(numbers[0]), int(numbers[-1])))


def frames_by_time(table: pd.DataFrame, name: str, fps: float | None, *, one_row_each: bool) -> np.ndarray:
    """Number the rows from zero: in their order or, if they have times, by those, so that a gap stays one."""
    times = table["time"].to_numpy(float) if "time" in table else np.full(len(table), np.nan)
    timed = ~np.isnan(times)
    if not timed.any():
        return np.arange(len(table))
    if (wild := np.abs(times) > MAX_MAGNITUDE).any():
        raise InputError(f"{name}, row {table.index[wild.argmax()]}: the time is infinite or absurdly large")
    frames = np.full(len(table), np.nan)
    if not one_row_each:
        moments, moment = np.unique(times[timed], return_inverse=True)
        frames[timed] = clock_of(moments, np.arange(len(moments)), fps).ticks[moment]
        return frames
    rows = np.flatnonzero(timed)
    in_order = (np.diff(times[rows]) >= 0).all()
    if in_order:  # so rows without a time are frames between their neighbours
        lost = clock_of(times[rows], rows, fps).ticks - (rows - rows[0])
        return np.arange(len(table)) + np.append(0, lost)[timed.cumsum()]
    rows = rows[times[rows].argsort(kind="stable")]
    if not np.diff(times[rows]).all():
        raise InputError(f"{name}: its times run backwards and repeat; give each recording a file of its own")
    frames[rows] = clock_of(times[rows], np.arange(len(rows)), fps).ticks
    return frames


def with_synonyms(table: pd.DataFrame) -> pd.DataFrame:
    """With our names for the columns that others call otherwise, and times in seconds."""
    renamed = synonyms(list(table))
    table = table.rename(columns=renamed)
    if any(MILLISECONDS.fullmatch(column) for column in renamed):
        table["time"] = pd.to_numeric(table["time"], errors="coerce") / 1000
    return table


def _with_our_columns(table: pd.DataFrame, name: str) -> pd.DataFrame:
    if table.index.dtype.kind in "mM" and "time" not in table:
        table = table.rename_axis("time")
    is_indexed = str(table.index.name).lower() in ("frame", "time") and table.index.name not in table
    if table.columns.nlevels > 1:
        table = _flattened(table if is_indexed or table.index.dtype.kind in "iu" else table.reset_index(drop=True))
    elif is_indexed:
        table = table.reset_index()
    table = table.rename(columns=lambda column: canonical(str(column)) or str(column))
    if table.columns.has_duplicates:
        raise InputError(f"{name}: two columns are named {table.columns[table.columns.duplicated()][0]!r}")
    columns = list(table)
    table = with_synonyms(table.drop(columns=workings(columns)))
    if "image" in table and "frame" not in table and table["image"].astype(str).str.isdigit().all():
        table = table.rename(columns={"image": "frame"})  # DeepLabCut's tracks, saved without their likelihoods
    return _with_sleap_individuals(table, name) if is_sleap(columns) else table


def _flattened(table: pd.DataFrame) -> pd.DataFrame:
    """DeepLabCut's data frame has the levels scorer, perhaps individuals, bodyparts and coords."""
    levels = table.columns
    has_scorer = levels.names[0] == "scorer" or (levels.names[0] is None and levels.nlevels > 2)
    names = [tracker_column(*map(str, cells[has_scorer:])) if cells[-1] else cells[0] for cells in levels]
    table = table.set_axis(names, axis=1)
    index = "time" if str(table.index.name).lower() == "time" else "frame"
    return table.reset_index(drop=index in names or "time" in names, names=index)


def _with_sleap_individuals(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """An instance with no track is known by its place among those of its frame, as in SLEAP's other files."""
    if any(table[column].nunique() > 1 for column in table.columns.intersection(["video_path", "video_idx", "video"])):
        raise InputError(f"{name} holds several videos; export one file for each")
    if any(column.startswith("inst0.") for column in table):
        raise InputError(f"{name} has a row for each frame of all instances; export it with a row for each instance")
    tracks = _as_names(table["individual"]) if "individual" in table else pd.Series("", table.index)
    place = table.groupby([table["frame"], tracks, *table.filter(["label"]).to_numpy().T]).cumcount()
    return table.assign(individual=tracks.where(tracks != "", UNTRACKED + place.astype(str)))


def _with_numbers(table: pd.DataFrame, name: str) -> pd.DataFrame:
    for column in table.columns.intersection(NUMERIC_COLUMNS):
        values = table[column]
        try:
            if values.dtype.kind in "mM":
                values = (values - values.min() if values.dtype.kind == "M" else values).dt.total_seconds()
            table[column] = values.astype(float)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name}: column {column!r} is not numeric: {error}") from error
    return table


def _as_names(column: pd.Series) -> pd.Series:
    is_numbers_with_blanks = column.dtype.kind == "f" and not (column % 1 > 0).any()
    codes, values = pd.factorize(column.astype("Int64") if is_numbers_with_blanks else column)
    names = pd.array([*(str(value).strip() for value in values), ""], "str")
    return pd.Series(names.take(codes), column.index, name=column.name)


def _points_of_poses(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """A part is `part` or `individual:part`."""
    matches = [match for column in table if (match := POSE_COLUMN.fullmatch(column))]
    parts = list(dict.fromkeys(match[1] for match in matches))
    used = {"x", "y"} | {match[2] for match in matches}
    axes = [axis for axis in (*POSITIONS, *VELOCITIES, "confidence") if axis in used]
    wanted = [f"{part}_{axis}" for part in parts for axis in axes]
    if missing := [column for column in wanted if column not in table]:
        raise InputError(f"{name}: no column {missing[0]!r}")
    values = {axis: table[[f"{part}_{axis}" for part in parts]].to_numpy() for axis in axes}
    seen = pd.notna(values["x"]) | pd.notna(values["y"])
    if "confidence" in axes:  # trackers write a missing point as zeros, or with a confidence of -1
        seen &= ~((values["confidence"] < 0) | ((values["x"] == 0) & (values["y"] == 0) & (values["confidence"] == 0)))
    row, part = (index.astype(np.int32) for index in np.nonzero(seen))
    rest = table.drop(columns=wanted)
    points = rest[["frame", *rest.columns.drop("frame")]].iloc[row]
    for axis in axes:
        points[axis] = values.pop(axis)[seen]
    individuals, _, labels = zip(*(name.rpartition(":") for name in parts), strict=True)
    points["label"] = pd.array(labels, "str").take(part)
    if any(individuals):
        points["individual"] = pd.Categorical(individuals, list(dict.fromkeys(individuals))).take(part)
    return points
