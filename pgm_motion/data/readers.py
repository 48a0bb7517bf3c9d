"""One door for every kind of recording."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.data.c3d_reader import read_c3d
from pgm_motion.data.files import PathLike
from pgm_motion.data.keypoints import read_bvh, read_hdf5, read_openpose, read_sleap
from pgm_motion.data.recording import Recording
from pgm_motion.data.tables import from_array, from_dataset, from_table, read_table
from pgm_motion.data.trc import read_trc
from pgm_motion.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".gz")
READERS = {
    ".c3d": read_c3d,
    ".trc": read_trc,
    ".bvh": read_bvh,
    ".slp": read_sleap,
    ".h5": read_hdf5,
    ".hdf5": read_hdf5,
    ".nc": read_hdf5,
}
RecordingLike: TypeAlias = Recording | PathLike | pd.DataFrame | xr.Dataset | np.ndarray


def read(source: RecordingLike, *, fps: float | None = None) -> Recording:
    """Read a recording.

    `source` is the path of a file or OpenPose folder (see docs/formats.md), a data frame of points or poses,
    a dataset in the layout of the
    `movement` package, or an array of (frame, point, 2 or 3) positions. `fps` is for sources without times.
    """
    if isinstance(source, Recording):
        return source if fps is None or source.capture else replace(source, fps=fps)
    if isinstance(source, pd.DataFrame):
        return from_table(source, "the data frame", fps)
    if isinstance(source, xr.Dataset):
        return from_dataset(source, "the dataset", fps)
    if isinstance(source, np.ndarray):
        return from_array(source, "the array", fps)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"this takes one recording (a path, data frame, dataset or array), not a {type(source).__name__}"
        )
    path = Path(source)
    if _is_openpose(path):
        return read_openpose(path, fps)
    if not path.is_file():
        raise InputError(f"{path} is a folder, not a file" if path.is_dir() else f"{path}: no such file")
    return READERS.get(path.suffix.lower(), read_table)(path, fps)


def recordings_in(paths: Sequence[Path]) -> list[Path]:
    """These paths, with each folder of recordings replaced by those in it."""
    found = []
    for path in paths:
        if not path.is_dir() or _is_openpose(path):
            found.append(path)
            continue
        inside = [each for each in sorted(path.iterdir()) if not each.name.startswith(".")]
        known = [
            each
            for each in inside
            if each.suffix.lower() in {*READERS, *TABLE_SUFFIXES} - {".nc"} or _is_openpose(each)
        ]
        if not known:
            raise InputError(f"{path} holds no recording")
        found += known
    return found


def _is_openpose(path: Path) -> bool:
    files = [each.suffix.lower() for each in path.iterdir()] if path.is_dir() else []
    return 2 * files.count(".json") > len(files)
