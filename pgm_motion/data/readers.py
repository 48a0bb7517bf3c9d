"""One door for every kind of recording."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.data.files import PathLike
from pgm_motion.data.recording import Recording
from pgm_motion.data.tables import from_array, from_dataset, from_table, read_table
from pgm_motion.errors import InputError

RecordingLike: TypeAlias = Recording | PathLike | pd.DataFrame | xr.Dataset | np.ndarray


def read(source: RecordingLike, *, fps: float | None = None) -> Recording:
    """Read a recording.

    `source` is the path of a points or poses table, a data frame in either layout, a dataset in the layout of the
    `movement` package, or an array of (frame, point, 2 or 3) positions. `fps` is for sources without times.
    """
    if isinstance(source, Recording):
        return source if fps is None else replace(source, fps=fps)
    if isinstance(source, pd.DataFrame):
        return from_table(source, "the data frame", fps)
    if isinstance(source, xr.Dataset):
        return from_dataset(source, "the dataset", fps)
    if isinstance(source, np.ndarray):
        return from_array(source, "the array", fps)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a recording is a path, data frame, dataset or array, not a {type(source).__name__}")
    path = Path(source)
    if not path.is_file():
        raise InputError(f"{path} is a folder, not a file" if path.is_dir() else f"{path}: no such file")
    return read_table(path, fps)
