"""One door for every kind of recording."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.data.formats.format import opening
from pgm_motion.data.formats.movement import from_dataset
from pgm_motion.data.formats.registry import format_of
from pgm_motion.data.recording import Recording
from pgm_motion.data.tables import from_array, from_table
from pgm_motion.errors import InputError
from pgm_motion.plumbing.files import PathLike

RecordingLike: TypeAlias = Recording | PathLike | pd.DataFrame | xr.Dataset | np.ndarray


def read(source: RecordingLike, *, fps: float | None = None) -> Recording:
    """Read a recording.

    `source` is the path of a file or OpenPose folder (see docs/formats.md), a data frame of points or poses or of
    DeepLabCut's, a dataset in the layout of the `movement` package, or an array of (frame, point, 2 or 3) positions.
    `fps` is for sources without times; one that contradicts them is an error.
    """
    if fps is not None and not 0 < fps < np.inf:
        raise InputError(f"the frame rate must be a positive number, not {fps}")
    return _as_recording(source, fps).at_rate(fps)


def _as_recording(source: RecordingLike, fps: float | None) -> Recording:
    if isinstance(source, Recording):
        return source if fps is None or source.capture else replace(source, fps=None)
    if isinstance(source, pd.DataFrame):
        return from_table(source, "the data frame", fps)
    if isinstance(source, xr.Dataset):
        return from_dataset(source, "the dataset", fps)
    if isinstance(source, np.ndarray):
        return from_array(source, "the array")
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"this takes one recording (a path, data frame, dataset or array), not a {type(source).__name__}"
        )
    path = Path(source)
    format_ = format_of(path)
    with opening(path, format_.suffixes[0] if format_.suffixes else "a recording", (ValueError, LookupError)):
        return format_.read(path, fps)
