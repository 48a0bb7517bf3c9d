"""Any recording as plain channels, for models that need neither parts nor a frame rate."""

import os
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.data.recording import POSITIONS, Recording
from pgm_motion.data.series import Series, columns_of, read_untimed
from pgm_motion.errors import InputError, suggest


@dataclass(frozen=True, eq=False)
class Channels:
    """`values` is (step, channel), with NaN for missing ones. An array's channels have no `names`."""

    values: np.ndarray
    names: list[str]
    source: str
    first: int = 0

    def select(self, names: list[str]) -> "Channels":
        """A model's channels, in its order. Without names on both sides, they are taken as they come."""
        if not names or not self.names:
            return self
        columns = columns_of(names, self.names)
        if -1 in columns:
            lacking = names[columns.index(-1)]
            raise InputError(f"{self.source} has no channel {lacking!r}; {suggest(lacking, self.names)}")
        return replace(self, values=self.values[:, columns], names=names)


def read_channels(source: Any, fps: float | None = None) -> Channels:
    """From an array, or from what `read_series` takes. Each coordinate of each part and individual is a channel."""
    if isinstance(source, Channels):
        return source
    if not isinstance(source, str | os.PathLike | pd.DataFrame | xr.Dataset | Recording | Series):
        return Channels(as_channels(source), [], "the sequence")
    individuals = read_untimed(source, fps)
    names = [
        f"{series.individual}:" * (len(individuals) > 1) + name + f"_{axis}" * (series.values.shape[2] > 1)
        for series in individuals
        for name in series.names
        for axis in POSITIONS[: series.values.shape[2]]
    ]
    values = np.hstack([series.values.reshape(len(series.values), -1) for series in individuals])
    return Channels(values, names, PurePath(individuals[0].source).name, individuals[0].first)


def as_channels(sequence: Any, channels: int | None = None, name: str = "the sequence") -> np.ndarray:
    """Return (step, channel) floats, from that shape or from (step,)."""
    try:
        data = np.asarray(sequence, float)
    except (TypeError, ValueError):
        raise InputError(f"{name} is not an array of numbers") from None
    data = data[:, None] if data.ndim == 1 else data
    if data.ndim != 2 or not data.size or data.shape[1] != (channels or data.shape[1]):
        raise InputError(f"{name} has the shape {data.shape}, and not (step, {channels or 'channel'})")
    if np.isinf(data).any():
        raise InputError(f"{name} is infinite at step {np.isinf(data).any(1).argmax()}; mark missing values with NaN")
    return data
