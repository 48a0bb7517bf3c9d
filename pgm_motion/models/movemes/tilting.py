"""How covariates and individuals change which moveme comes next."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import xarray as xr

from pgm_motion.data.series import Series, spelling
from pgm_motion.errors import InputError, suggest
from pgm_motion.models.drivers import Covariates, tilt, without_gaps
from pgm_motion.models.movemes.encoder import Encoder
from pgm_motion.models.movemes.stepping import Steps
from pgm_motion.models.origin import Values

DIMS = {"bias": ("moveme",), "effects": ("covariate", "moveme"), "individual_sd": ()}


class Tilt(NamedTuple):
    """One variant of the parameters, for one individual of one recording."""

    values: Values
    covariates: np.ndarray  # (step, covariate), from their means in training

    def at(self, rows: slice) -> np.ndarray:
        """(step, moveme): what is added to the log odds of each being next."""
        covariates = self.covariates[rows]
        return np.zeros((len(covariates), 1)) + self.values["bias"] + tilt(self.values, covariates, 0)


class LearnedTilts(NamedTuple):
    """What a model has learned of that."""

    covariates: Covariates
    values: Values

    def to_dataset(self) -> xr.Dataset:
        return xr.Dataset(self.covariates.variables() | {name: (DIMS[name], own) for name, own in self.values.items()})

    @classmethod
    def from_dataset(cls, saved: xr.Dataset) -> Self:
        return cls(Covariates.from_dataset(saved), {name: saved[name].values for name in DIMS if name in saved})


def covariates_of(names: Sequence[str], encoder: Encoder, series: Series, steps: Steps) -> np.ndarray:
    """(step, covariate). A recording's own table comes first, and then what the model measures."""
    if not names:
        return np.empty((len(steps.known), 0))
    seconds = np.arange(len(steps.known)) / encoder.rate
    rows = np.minimum((seconds * series.fps).round().astype(int), len(series.values) - 1)
    known = {"time": seconds} | ({"partner": steps.company[:, -1]} if steps.company.size else {})
    known |= zip(encoder.arena.zones if encoder.arena else (), steps.zones.T, strict=True)
    known |= zip(series.names, series.values[rows, :, 0].T, strict=True) if encoder.axes == 1 else ()
    wanted = set(map(spelling, names))
    for name in series.covariates.names if series.covariates else ():
        known[name] = series.covariate_at(name, rows) if spelling(name) in wanted else np.empty(0)
    spelled = {spelling(name): values for name, values in known.items()}
    if lacking := [name for name in names if spelling(name) not in spelled]:
        raise InputError(
            f"{series.source} has no covariate {lacking[0]!r}; {suggest(lacking[0], known)} "
            "(or give it in a table beside the recording, as NAME.covariates.csv)"
        )
    return without_gaps(np.column_stack([spelled[spelling(name)] for name in names]), names, series.source)
