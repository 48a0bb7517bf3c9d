"""The datasets of the `movement` package, in memory or as NetCDF."""

from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.data.clock import clock_of
from pgm_motion.data.formats import hdf5
from pgm_motion.data.formats.format import Format, opening
from pgm_motion.data.recording import POSITIONS, VELOCITIES, Recording
from pgm_motion.data.tables import from_table, with_extent
from pgm_motion.errors import InputError

_SINGULAR = {"keypoints": "label", "keypoint": "label", "individuals": "individual"}
ON_THE_GRID = 0.01  # of a frame


def read_movement(path: Path, fps: float | None) -> Recording:
    with opening(path, "a dataset of movement"):
        dataset = xr.load_dataset(path, engine="scipy" if _is_netcdf3(path) else "h5netcdf")
    return from_dataset(dataset, str(path), fps)


def from_dataset(dataset: xr.Dataset, name: str, fps: float | None) -> Recording:
    """Make a recording of a dataset with `position` over time, space, keypoints and optionally individuals.

    Its time is in frames or seconds, and so are its velocities. Without a frame rate, those in frames are left out.
    """
    dataset = dataset.rename({old: new for old, new in _SINGULAR.items() if old in dataset.dims})
    if "position" not in dataset or not {"time", "space", "label"} <= set(dataset["position"].dims):
        raise InputError(f"{name}: a dataset needs 'position' with the dimensions time, space and keypoints")
    if not dataset.sizes["time"]:
        raise InputError(f"{name} has no rows")
    dataset = dataset.sortby("time") if "time" in dataset.coords else dataset
    stated = float(pd.to_numeric(str(dataset.attrs.get("fps")), errors="coerce"))
    rate = stated if stated > 0 else None
    seconds = _seconds(dataset, name)
    if seconds is None:
        frames = dataset["time"].values
        per_second = rate or fps
    else:
        frames, rate = frames_at(seconds, rate or fps)
        per_second = 1.0
    if (np.diff(frames) == 0).any():
        raise InputError(f"{name}: a time stands twice")
    columns = _by_axis(dataset["position"], POSITIONS)
    if "velocity" in dataset and per_second:
        columns |= _by_axis(dataset["velocity"] * per_second, VELOCITIES)
    if "confidence" in dataset:
        columns["confidence"] = dataset["confidence"]
    flat = xr.Dataset({"frame": ("time", frames), **columns})
    order = [dimension for dimension in ("time", "individual", "label") if dimension in flat.dims]
    flat = flat if seconds is None else flat.assign_coords(time=seconds)
    table = _seen_points(flat, order)
    recording = from_table(table.drop(columns="time") if seconds is None else table, name, fps)
    return replace(with_extent(recording, frames), fps=rate)


def _seen_points(flat: xr.Dataset, order: list[str]) -> pd.DataFrame:
    """Only those that are there get a row: a file of many short tracks is nearly all gaps."""
    seen = np.nonzero(flat["x"].notnull().transpose(*order).values)
    points = flat.isel({dimension: ("point", rows) for dimension, rows in zip(order, seen, strict=True)})
    table = pd.DataFrame({name: points[name].values for name in flat.data_vars})
    table = table.assign(
        **{dimension: flat[dimension].values[rows] for dimension, rows in zip(order, seen, strict=True)}
    )
    if "individual" in table:
        table["individual"] = pd.Categorical(table["individual"], pd.unique(flat["individual"].values))
    return table


def _seconds(dataset: xr.Dataset, name: str) -> np.ndarray | None:
    """None if time is counted in frames, as whole numbers are unless the dataset says otherwise."""
    time = dataset["time"].values
    if time.dtype.kind in "mM":
        return (time - time[0] if time.dtype.kind == "M" else time) / np.timedelta64(1, "s")
    if time.dtype.kind not in "iuf" or not np.isfinite(time).all():
        raise InputError(f"{name}: its time coordinate must be numbers")
    unit = str(dataset.attrs.get("time_unit", "seconds" if (time % 1).any() else "frames")).lower()
    if unit not in ("frames", "seconds", "s"):
        raise InputError(f"{name}: its time_unit is {unit!r}; it must be frames or seconds")
    return None if unit == "frames" or "time" not in dataset.coords else time.astype(float)


def frames_at(seconds: np.ndarray, rate: float | None) -> tuple[np.ndarray, float | None]:
    """A slice keeps its frame numbers. Also returns the rate, which is the stated one unless the times are off it."""
    if rate and np.abs(seconds * rate - np.rint(seconds * rate)).max() < ON_THE_GRID:
        frames = np.rint(seconds * rate).astype(np.int64)
        if len(frames) == 1 or np.gcd.reduce(np.diff(frames)) == 1:
            return frames, rate
    clock = clock_of(seconds, np.arange(len(seconds)), rate)
    return round(seconds[0] * (clock.rate or 0)) + clock.ticks, clock.rate


def _by_axis(variable: xr.DataArray, columns: tuple[str, ...]) -> dict[str, xr.DataArray]:
    names = [str(axis).lower() for axis in variable["space"].values]
    order = np.argsort(names) if set(names) <= set(POSITIONS) else range(len(names))
    return {column: variable.isel(space=axis, drop=True) for column, axis in zip(columns, order, strict=False)}


def _is_netcdf3(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(3) == b"CDF"


_has_positions = hdf5.holds(lambda file: isinstance(file.get("position"), h5py.Dataset))
FORMAT = Format((".nc", *hdf5.SUFFIXES), read_movement, lambda path: _is_netcdf3(path) or _has_positions(path))
