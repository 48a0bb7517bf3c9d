"""Points and poses tables, from files, data frames, arrays and `movement`-style datasets."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.data.delimited import read_delimited
from pgm_motion.data.recording import COLUMNS, NUMERIC_COLUMNS, POSITIONS, VELOCITIES, Recording
from pgm_motion.errors import InputError, NoPoints

_POSE_COLUMN = re.compile(r"(.+)[_ .](v?[xyz]|confidence|likelihood)", re.IGNORECASE)


def read_table(path: Path, fps: float | None) -> Recording:
    """Read a points table (a row for each point) or a poses table (a row for each frame)."""
    return from_table(read_delimited(path, _canonical, _numeric_among, _stacked), str(path), fps)


def tracker_column(*cells: str) -> str:
    """The poses column for DeepLabCut's (individual, part, coordinate), or just the last two."""
    return f"{':'.join(cells[:-1])}_{cells[-1]}"


def _stacked(lines: list[list[str]]) -> list[str]:
    """Files of hand-marked images have their paths, and not frame numbers, in the leading columns."""
    names = [tracker_column(*cells) if all(cells) else "" for cells in zip(*lines, strict=True)][1:]
    return ["frame" if any(cell.lower() in ("likelihood", "z") for cell in lines[-1]) else "image", *names]


def from_table(table: pd.DataFrame, name: str, fps: float | None) -> Recording:
    """Make a recording of a data frame in either layout."""
    table = table.rename(columns=lambda column: _canonical(str(column)) or str(column))
    if table.columns.has_duplicates:
        raise InputError(f"{name}: two columns are named {table.columns[table.columns.duplicated()][0]!r}")
    extent = None
    if _is_poses(list(table)):
        table, extent = _points_of_poses(table, name)
    elif not {"x", "y"} & set(table):
        raise NoPoints(f"{name}: no column 'x' (found {', '.join(table)})")
    for column in table.columns.intersection(NUMERIC_COLUMNS):
        try:
            table[column] = table[column].astype(float)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name}: column {column!r} is not numeric: {error}") from error
    if "label" in table:
        whole = (
            table["label"].dtype.kind == "f" and not (table["label"] % 1 > 0).any()
        )  # numbers with blanks among them
        table["label"] = (
            table["label"].astype("Int64" if whole else object).astype(object).fillna("").astype(str).str.strip()
        )
    if "frame" in table and (unnumbered := table["frame"].isna()).any():
        placed = unnumbered & table.filter(POSITIONS).notna().any(axis=1)
        if placed.any():
            raise InputError(f"{name}, row {placed.idxmax()}: a point has no frame number")
        table = table[~unnumbered]
    return Recording(table, name, fps, extent)


def from_array(poses: np.ndarray, name: str, fps: float | None, parts: Sequence[str] | None = None) -> Recording:
    """Make a recording of (frame, point, 2 or 3) positions. Points are named by `parts`, or else by their index."""
    if poses.ndim != 3 or poses.shape[-1] not in (2, 3):
        raise InputError(f"{name}: an array must have the shape (frame, point, 2 or 3), not {poses.shape}")
    frames, points, dimensions = poses.shape
    table = pd.DataFrame(poses.reshape(-1, dimensions), columns=POSITIONS[:dimensions])
    table.insert(0, "frame", np.repeat(np.arange(frames), points))
    table["label"] = np.tile(np.arange(points).astype(str) if parts is None else parts, frames)
    return replace(
        from_table(table.dropna(how="all", subset=list(POSITIONS[:dimensions])), name, fps), extent=(0, frames - 1)
    )


def from_dataset(dataset: xr.Dataset, name: str, fps: float | None) -> Recording:
    """Make a recording of a dataset with `position` over time, space, keypoints and optionally individuals."""
    singular = {"keypoints": "label", "keypoint": "label", "individuals": "individual"}
    dataset = dataset.rename({old: new for old, new in singular.items() if old in dataset.dims})
    if "position" not in dataset or not {"time", "space", "label"} <= set(dataset["position"].dims):
        raise InputError(f"{name}: a dataset needs 'position' with the dimensions time, space and keypoints")
    columns = {}
    for variable, axes in (("position", POSITIONS), ("velocity", VELOCITIES)):
        if variable in dataset:
            for axis, column in enumerate(axes[: dataset.sizes["space"]]):
                columns[column] = dataset[variable].isel(space=axis, drop=True)
    if "confidence" in dataset:
        columns["confidence"] = dataset["confidence"]
    flat = xr.Dataset({"frame": ("time", np.arange(dataset.sizes["time"])), **columns})
    order = [dimension for dimension in ("time", "individual", "label") if dimension in flat.dims]
    table = flat.to_dataframe(order).reset_index().dropna(subset=["x"])
    table = table[["frame", *columns, *order]]
    if dataset.attrs.get("time_unit", "frames") == "frames":
        table = table.drop(columns="time")
    return replace(from_table(table, name, fps or dataset.attrs.get("fps")), extent=(0, dataset.sizes["time"] - 1))


def _canonical(cell: str) -> str | None:
    cell = cell.strip()
    if cell.lower() in COLUMNS or cell.lower().startswith("appearance_"):
        return cell.lower()
    match = _POSE_COLUMN.fullmatch(cell)
    if not match or re.search(r"[,;\t|]|_v?[xyz] ", cell, re.IGNORECASE):  # a whole line, split at the wrong separator
        return None
    return f"{match[1]}_{match[2].lower().replace('likelihood', 'confidence')}"


def _is_poses(columns: list[str]) -> bool:
    return not {"x", "y"} & set(columns) and any(map(_POSE_COLUMN.fullmatch, columns))


def _numeric_among(columns: list[str]) -> list[str]:
    poses = _is_poses(columns)
    return [
        c
        for c in columns
        if c in NUMERIC_COLUMNS or c.startswith("appearance_") or (poses and _POSE_COLUMN.fullmatch(c))
    ]


def _points_of_poses(table: pd.DataFrame, name: str) -> tuple[pd.DataFrame, tuple[int, int] | None]:
    """Also returns the first and last frame. A part is `part` or `individual:part`."""
    matches = [match for column in table if (match := _POSE_COLUMN.fullmatch(column))]
    parts = list(dict.fromkeys(match[1] for match in matches))
    used = {"x", "y"} | {match[2] for match in matches}
    axes = [axis for axis in (*POSITIONS, *VELOCITIES, "confidence") if axis in used]
    wanted = [f"{part}_{axis}" for part in parts for axis in axes]
    if missing := [column for column in wanted if column not in table]:
        raise InputError(f"{name}: no column {missing[0]!r}")
    if "frame" not in table:
        table = table.assign(frame=np.arange(len(table)))
    rest = table.drop(columns=wanted)
    points = rest[["frame", *rest.columns.drop("frame")]].iloc[np.repeat(np.arange(len(table)), len(parts))]
    values = table[wanted].to_numpy().reshape(-1, len(axes))
    individuals, _, labels = zip(*(part.rpartition(":") for part in parts), strict=True)
    points = points.assign(**dict(zip(axes, values.T, strict=True)), label=np.tile(labels, len(table)))
    if any(individuals):
        points["individual"] = np.tile(individuals, len(table))
    seen = points[["x", "y"]].notna().any(axis=1)
    if "confidence" in axes:  # trackers write a missing point as zeros, or with a confidence of -1
        seen &= ~((points["confidence"] < 0) | (points[["x", "y", "confidence"]] == 0).all(axis=1))
    numbers = pd.to_numeric(table["frame"], errors="coerce").dropna()
    return points[seen], (int(numbers.min()), int(numbers.max())) if len(numbers) and np.isfinite(
        numbers
    ).all() else None
