"""What a chain's transitions depend on: its covariates, and whose recording it is."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatch
from pathlib import PurePath
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.errors import InputError
from pgm_motion.models.origin import Values

OWN = "individual_score"  # the one parameter that is not shared by all recordings


def tilt(values: Mapping[str, Any], covariates: Any, individual: Any) -> Any:
    """What is added to the log odds of each move, in arrays or in tensors. It broadcasts to (row, move)."""
    total = covariates @ values["effects"] if "effects" in values else 0.0
    return total + values["individual_sd"] * values[OWN][individual] if OWN in values else total


def with_own_scores(variants: list[Values], estimate: Values, scores: np.ndarray) -> list[Values]:
    """The scores were drawn given the `estimate`. Each variant gets the offsets that they stand for there."""
    deviation = estimate["individual_sd"]
    ratios = [deviation / own.get("individual_sd", deviation) if deviation else 1.0 for own in variants]
    return [own | {OWN: score * ratio} for own, score, ratio in zip(variants, scores, ratios, strict=True)]


def stacked(variants: Sequence[Values]) -> Values:
    """Each parameter's values, along a new first axis."""
    return {name: np.array([own[name] for own in variants]) for name in variants[0]}


def variant_variables(arrays: Values, *leading: str) -> dict[str, tuple]:
    """Stacked parameters as a dataset takes them, given the names of their first axes."""
    return {
        name: ((*leading, *(f"{name}_dim_{axis}" for axis in range(values.ndim - len(leading)))), values)
        for name, values in arrays.items()
    }


def saved_variants(given: xr.Dataset, dim: str) -> list[Values]:
    """From a posterior's `constant_data`, where they lie beside the covariates."""
    arrays = {str(name): array.values for name, array in given.data_vars.items() if name != "covariates"}
    return [{name: array[number] for name, array in arrays.items()} for number in range(given.sizes.get(dim, 1))]


class Covariates(NamedTuple):
    """Their means and deviations in training. A chain's own transitions are those at the means."""

    mean: np.ndarray = np.empty(0)
    deviation: np.ndarray = np.empty(0)

    @classmethod
    def of(cls, tables: Sequence[np.ndarray], names: Sequence[object]) -> Self:
        joined = np.concatenate(tables)
        if (is_constant := np.ptp(joined, axis=0) == 0).any():
            raise InputError(
                f"the covariate {names[is_constant.argmax()]!r} never changes, so it has no effect to learn"
            )
        return cls(joined.mean(0), joined.std(0))

    def variables(self) -> dict[str, tuple]:
        return {f"covariate_{name}": ("covariate", values) for name, values in self._asdict().items() if len(values)}

    @classmethod
    def from_dataset(cls, saved: xr.Dataset) -> Self:
        return cls(*(saved[name].values for field in cls._fields if (name := f"covariate_{field}") in saved))


def without_gaps(table: np.ndarray, names: Sequence[object], source: str) -> np.ndarray:
    """(step, covariate) values, each of which holds until the next is given."""
    if (is_absent := np.isnan(table).all(0)).any():
        raise InputError(f"{source} has no value of the covariate {names[is_absent.argmax()]!r}")
    return pd.DataFrame(table, dtype=float).ffill().bfill().to_numpy(copy=True)


def individuals_of(patterns: Mapping[str, str] | bool, sources: Sequence[str]) -> list[str]:
    """Whose each recording is: the one whose pattern its file's name matches, or else someone's of its own."""
    names = [PurePath(source).name for source in sources]
    if not isinstance(patterns, Mapping):
        return names if len(set(names)) == len(names) else [str(number) for number in range(len(names))]
    owners = [
        [who for who, pattern in patterns.items() if fnmatch(name.casefold(), pattern.casefold())] for name in names
    ]
    if unclear := [(name, len(own)) for name, own in zip(names, owners, strict=True) if len(own) != 1]:
        raise InputError("individuals: {} matches {} of the patterns, and must match one".format(*unclear[0]))
    return [own[0] for own in owners]
