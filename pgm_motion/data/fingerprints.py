"""Hashes by which a recording, or a good part of it, is known again. They do not give its numbers back."""

import numpy as np
import pandas as pd

from pgm_motion.data.recording import Recording

LAGS = (1, 2, 4, 8)  # by which a step's hash comes to cover sixteen steps
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def marks_of_points(recording: Recording) -> np.ndarray:
    """One for each point, whatever its label and its row."""
    table = recording.table.dropna(subset="x")
    return _mixed(_mixed(table["frame"].to_numpy(), _bits(table["x"])), _bits(table["y"]))


def marks_of_steps(values: np.ndarray) -> np.ndarray:
    """One for each stretch of (step, ...) values, whatever the order of their columns."""
    marks = _bits(values).reshape(len(values), -1).sum(1, np.uint64)
    for lag in LAGS:
        marks = _mixed(marks[:-lag], marks[lag:]) if len(marks) > lag else marks
    return marks


def _bits(values: np.ndarray | pd.Series) -> np.ndarray:
    """In single precision, which survives a table that is written and read."""
    return np.nan_to_num(np.array(values, np.float32), copy=False).view(np.uint32)


def _mixed(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(one.astype(np.uint64) * _MIXER + other)
