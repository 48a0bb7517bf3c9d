"""From a sequence to the tree of its posterior, and from that back to its program and its predictions."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pgm_motion.data.channels import Channels
from pgm_motion.data.fingerprints import marks_of_steps
from pgm_motion.models.drivers import saved_variants, stacked, variant_variables, with_own_scores
from pgm_motion.models.engine_recipes import EngineRecipe
from pgm_motion.models.origin import Values
from pgm_motion.models.switching.backward_draws import Paths, sample_paths
from pgm_motion.models.switching.fitted_switching import FittedSwitching
from pgm_motion.models.switching.sequences import Bound, Split
from pgm_motion.models.switching.smoothing import run_smoother
from pgm_motion.posterior.groups import (
    CHAINS,
    SAMPLE,
    UNORDERED,
    USUAL_DRAWS,
    group,
    held_out_likelihood,
    posterior_tree,
    untied,
    usual_draws,
)

MOST_VARIANTS = 25  # draws of the parameters, from each chain
LEAST_VARIANTS = 4
VARIANT_STEPS = 2_000_000  # that are filtered in all, which gives a long sequence fewer
LEAST_PATHS = 25  # of each chain, behind the regimes' probabilities


class _Inferred(NamedTuple):
    """Under one variant of the parameters."""

    paths: Paths
    mean: np.ndarray
    covariance: np.ndarray
    log_likelihood: np.ndarray


def switching_tree(
    fitted: FittedSwitching, data: Channels, engine: EngineRecipe | None, draws: int | None, seed: int
) -> xr.DataTree:
    """Each variant of the parameters gives an equal share of the draws, and the table is of all those."""
    split = fitted.split(data)
    rng = np.random.default_rng(seed)
    variants = _variants(fitted, split, rng)
    usual = usual_draws(len(split.observed) * max(1, fitted.system.drift.shape[1]))
    draws = usual if draws is None else draws
    made, kept = (-(-CHAINS * count // len(variants)) for count in (max(draws, usual, LEAST_PATHS), draws))
    inferred = _pooled((_infer(fitted.bound(split, own), made, kept, rng) for own in variants), len(variants))
    chosen = (np.arange(CHAINS * draws) * len(inferred.paths.regimes) // max(CHAINS * draws, 1)).reshape(CHAINS, draws)
    paths = inferred.paths._replace(regimes=inferred.paths.regimes[chosen], states=inferred.paths.states[chosen])
    variant = chosen // max(kept, 1)
    if engine:
        paths, variant = _by_engine(engine, _program(fitted, variants, data.values), len(data.values), draws, seed)
    steps = {"step": data.first + np.arange(len(data.values))}
    named = {"channel": fitted.observed_names} if fitted.observed_names else {}
    marginals = {
        "regime_probability": (("step", "regime"), paths.chances),
        "mean": (("step", "state"), inferred.mean),
        "covariance": (("step", "state", "other_state"), inferred.covariance),
    }
    groups: dict[str, xr.Dataset | xr.DataTree] = {
        "marginals": _dataset(marginals, steps),
        "observed_data": xr.Dataset({"observations": (("step", "channel"), split.observed)}, steps | named),
        "model": fitted.to_tree(),
    }
    if given := _given(fitted, split, variants):
        groups["constant_data"] = _dataset(given, {})
    if draws:
        sites = {
            "switches": ((*SAMPLE, "step"), paths.regimes.astype(int), UNORDERED),
            "states": ((*SAMPLE, "step", "state"), paths.states),
        }
        groups["posterior"] = _dataset(
            sites | ({"variant": (SAMPLE, variant, UNORDERED)} if len(variants) > 1 else {}), steps
        )
        by_draw = xr.DataArray(inferred.log_likelihood[variant], steps, (*SAMPLE, "step"))
        groups["log_likelihood"] = _likelihood(fitted, data, by_draw)
    recipe = engine.name if engine else "GPB2"
    return posterior_tree(
        groups, "switching", data.source, recipe, markov_chains=int(bool(engine and engine.markov_chains))
    )


def _dataset(variables: dict[str, Any], coords: dict[str, Any]) -> xr.Dataset:
    """A chain that emits directly has no states."""
    return xr.Dataset({name: variable for name, variable in variables.items() if np.size(variable[1])}, coords)


def _likelihood(fitted: FittedSwitching, data: Channels, by_draw: xr.DataArray) -> xr.Dataset:
    """Where the variants were drawn given these data, LOO has their effect to take out."""
    if fitted.declaration.individuals or fitted.origin.has_seen([marks_of_steps(data.values)]):
        return xr.Dataset({"observations": by_draw.copy(data=untied(by_draw.values))})
    return held_out_likelihood("observations", by_draw)


def _variants(fitted: FittedSwitching, split: Split, rng: np.random.Generator) -> list[Values]:
    """Draws of the parameters, each with a draw of this individual's own; or else one, with nothing changed."""
    count = int(np.clip(VARIANT_STEPS // (CHAINS * len(split.observed)), LEAST_VARIANTS, MOST_VARIANTS))
    variants = fitted.origin.draws(count) or [{}]
    if "individual_sd" not in fitted.further:
        return variants
    from pgm_motion.models.estimation.tilt_priors import own_scores  # importing Pyro takes seconds
    from pgm_motion.models.switching.parameters import values_of
    from pgm_motion.models.switching.switching_joint import SwitchingJoint

    joint = SwitchingJoint(fitted, [split], 0, is_new=True)
    estimate = {name: value.numpy() for name, value in values_of(fitted).items()}
    return with_own_scores(variants, estimate, own_scores(joint, estimate, len(variants), rng))


def _infer(bound: Bound, made: int, kept: int, rng: np.random.Generator) -> _Inferred:
    filtered, log_likelihood = bound.filtered()
    moments = run_smoother(bound.system, filtered)[0].collapsed()
    return _Inferred(sample_paths(bound.system, filtered, made, kept, rng), *moments, log_likelihood)


def _pooled(results: Iterator[_Inferred], count: int) -> _Inferred:
    """The moments of their mixture, and their draws and log likelihoods one after another."""
    first = next(results)
    rows = [(*first.paths[:2], first.log_likelihood[None])]
    chances = first.paths.chances
    shift = np.zeros_like(first.mean)
    square = first.covariance
    for paths, mean, covariance, log_likelihood in results:
        rows.append((*paths[:2], log_likelihood[None]))
        gap = mean - first.mean
        chances = chances + paths.chances
        shift += gap / count
        square = square + covariance + gap[:, :, None] * gap[:, None]
    regimes, states, log_likelihoods = map(np.concatenate, zip(*rows, strict=True))
    covariance = square / count - shift[:, :, None] * shift[:, None]
    return _Inferred(Paths(regimes, states, chances / count), first.mean + shift, covariance, log_likelihoods)


def _by_engine(
    engine: EngineRecipe, program: Callable[[], Any], steps: int, draws: int, seed: int
) -> tuple[Paths, np.ndarray]:
    solution = engine.solve(program, draws or USUAL_DRAWS, seed)
    chances, regimes = solution.in_time("switch_", steps)
    states = solution.stacked("state_", steps) if "state_0" in solution.draws else np.empty(0)
    variant = solution.draws.get("variant", np.zeros(regimes.shape[:2])).astype(int)
    return Paths(regimes, states, chances), variant


def _given(fitted: FittedSwitching, split: Split, variants: list[Values]) -> dict[str, Any]:
    """What the program needs beside the model and the observations."""
    given = variant_variables(stacked(variants), "variant_number")
    covariates = split.covariates + fitted.covariates.mean
    return given | ({"covariates": (("step", "covariate"), covariates)} if covariates.size else {})


def _program(fitted: FittedSwitching, variants: list[Values], columns: np.ndarray) -> Callable[[], Any]:
    from pgm_motion.models.switching.switching_program import SwitchingProgram  # importing Pyro takes seconds

    return partial(SwitchingProgram(fitted, [fitted.tensors(own) for own in variants]), columns)


def _opened(posterior: xr.DataTree) -> tuple[FittedSwitching, list[Values], np.ndarray]:
    """Its model, variants and (step, column) data."""
    fitted = FittedSwitching.from_tree(posterior.children["model"])
    given = posterior["constant_data"].to_dataset() if "constant_data" in posterior.children else xr.Dataset()
    observed = group(posterior, "observed_data")["observations"].values
    columns = fitted.blank(len(observed), given["covariates"].values if "covariates" in given else None)
    columns[:, fitted.observed_columns] = observed
    return fitted, saved_variants(given, "variant_number"), columns


def bound_program(posterior: xr.DataTree) -> Callable[[], Any]:
    return _program(*_opened(posterior))


def predictions(posterior: xr.DataTree, draws: int, rng: np.random.Generator) -> dict[str, xr.Dataset]:
    from pgm_motion.models.switching.parameters import replicated  # importing torch takes seconds

    fitted, variants, columns = _opened(posterior)
    split = fitted.split(columns)
    sites = group(posterior, "posterior")
    variant = sites["variant"].values[:, :draws] if "variant" in sites else np.zeros((CHAINS, draws), int)
    drawn = [[replicated(fitted, fitted.tensors(variants[n]), split, 0, rng) for n in chain] for chain in variant]
    coords = group(posterior, "observed_data").coords
    return {"posterior_predictive": xr.Dataset({"observations": ((*SAMPLE, "step", "channel"), drawn)}, coords)}
