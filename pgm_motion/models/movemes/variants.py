"""The variants of a model's tilts under which a recording is segmented: from a fit, or from a saved posterior."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from pgm_motion.data.series import Series
from pgm_motion.models.drivers import saved_variants, stacked, variant_variables, with_own_scores
from pgm_motion.models.movemes.fitted_movemes import FittedMovemes
from pgm_motion.models.movemes.stepping import Steps
from pgm_motion.models.movemes.tilting import Tilt, covariates_of

VARIANTS = 2  # draws of the parameters from each chain, each of which takes a pass over the recording


def tilts_of(fitted: FittedMovemes, series: Series, steps: Steps, rng: np.random.Generator) -> list[Tilt]:
    """There are none for a model with plain transitions."""
    if not fitted.tilting:
        return []
    covariates = (
        covariates_of(fitted.declaration.covariates, fitted.encoder, series, steps) - fitted.tilting.covariates.mean
    )
    shared = fitted.tilting.values
    variants = [shared | drawn for drawn in fitted.origin.draws(VARIANTS) or [{}]]
    if fitted.declaration.individuals:
        from pgm_motion.models.estimation.tilt_priors import own_scores  # importing Pyro takes seconds
        from pgm_motion.models.movemes.moveme_joint import Animal, MovemeJoint

        joint = MovemeJoint(fitted, [Animal(fitted.encoder.observed(steps), covariates, "")], rng)
        variants = with_own_scores(variants, shared, own_scores(joint, shared, len(variants), rng))
    return [Tilt(values, covariates) for values in variants]


def as_dataset(tilts: Sequence[list[Tilt]]) -> xr.Dataset:
    """From each individual's."""
    variables: dict[str, tuple] = {
        "covariates": (("individual", "step", "covariate"), np.array([own[0].covariates for own in tilts]))
    }
    by_individual = [stacked([variant.values for variant in own]) for own in tilts]
    variables |= variant_variables(stacked(by_individual), "individual", "variant")
    return xr.Dataset({name: variable for name, variable in variables.items() if variable[1].size})


def saved_tilts(posterior: xr.DataTree, individual: int) -> list[Tilt]:
    if "constant_data" not in posterior.children:
        return []
    own = posterior["constant_data"].to_dataset().isel(individual=individual)
    covariates = own["covariates"].values if "covariates" in own else np.empty((posterior["steps"].sizes["step"], 0))
    return [Tilt(values, covariates) for values in saved_variants(own, "variant")]
