"""Fit a declared model, infer with a recipe, and load what was saved."""

from typing import Any

import xarray as xr

from pgm_motion.errors import InputError
from pgm_motion.models.estimation.fit_recipes import FitRecipe
from pgm_motion.models.family import family_of, open_saved
from pgm_motion.models.fitted import Fitted
from pgm_motion.models.schema import Model
from pgm_motion.plumbing.files import PathLike
from pgm_motion.plumbing.workers import cluster


def fit(
    model: Model, recordings: Any, *, recipe: FitRecipe | PathLike | None = None, seed: int = 0, scheduler: Any = None
) -> Any:
    """Learn a declared model, and return it fitted.

    Args:
        model: From `pgm.models` or `declare`.
        recordings: One or several, of what this kind of model [takes](python.md#the-kinds-of-model).
        recipe: "em" for one best estimate; "svi" or "nuts" for [a posterior](priors.md). Or its class or TOML file.
        seed: The same seed gives the same model.
        scheduler: A Dask client, or its scheduler's address, to do the E-steps on.
    """
    if not isinstance(model, Model):
        raise InputError(f"fit takes a declaration from pgm.models, not a {type(model).__name__}")
    family = family_of(model)
    chosen = family.checked_recipe(model, recipe)
    with cluster(scheduler):
        return family.learn(model, family.training_data(recordings, None), chosen, seed)


def infer(
    fitted: Fitted, recording: Any, *, draws: int | None = None, seed: int = 0, scheduler: Any = None, **settings: Any
) -> xr.DataTree:
    """Apply a fitted model to a recording, and return the posterior.

    Args:
        fitted: From `fit` or `load`.
        recording: One of what this kind of model [takes](python.md#the-kinds-of-model).
        draws: The most samples to keep of each of four chains. By default 100, or fewer for long recordings. Only a
            trial's table, and that of a recipe that samples, depend on it.
        seed: Of the samples, and of recipes that use chance.
        scheduler: A Dask client, or its scheduler's address, to spread the work over.
        settings: Those of this kind of model, such as `recipe`. One that does not apply is refused.
    """
    if not isinstance(fitted, Fitted):
        raise InputError(f"infer takes a model from fit or load, not a {type(fitted).__name__}")
    if draws is not None and draws < 0:
        raise InputError(f"draws must be zero or more, not {draws}")
    family = family_of(fitted.declaration)
    checked = family.checked_settings(fitted, settings)
    with cluster(scheduler):
        return family.apply(fitted, family.read(recording, None), draws=draws, seed=seed, **checked)


def load(path: PathLike) -> Any:
    """Open a saved model or posterior. Loading never runs code from the file."""
    return open_saved(path)
