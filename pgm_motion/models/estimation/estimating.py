"""Running a recipe of `fit` on a model's joint program."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
import xarray as xr

from pgm_motion.errors import InputError
from pgm_motion.inference.chains.nuts import Nuts, NutsSettings
from pgm_motion.inference.guides import pareto_shape
from pgm_motion.inference.guiding.site_posteriors import ConvergenceWarning
from pgm_motion.inference.summed.marginal import Marginal, Standardised
from pgm_motion.inference.summed.variational import fit_gaussian
from pgm_motion.models.estimation.fit_recipes import EMRecipe, FitRecipe, NUTSRecipe, SVIRecipe
from pgm_motion.models.estimation.joint import Joint, Values
from pgm_motion.models.fitted import Fitted
from pgm_motion.models.sites import seeded
from pgm_motion.plumbing.progress import steps
from pgm_motion.plumbing.workers import cores, in_parallel
from pgm_motion.posterior.diagnostics import doubts_about
from pgm_motion.posterior.groups import CHAINS, SAMPLE, posterior_tree

CENTRING_STEPS = 300
AT_ONCE = 10  # draws between two looks at the progress


class Peak(NamedTuple):
    joint: Joint
    marginal: Marginal
    around: Standardised

    @classmethod
    def of(cls, joint: Joint) -> "Peak":
        """The highest mode that its starts lead to."""
        marginal = Marginal(joint, compiled=joint.is_compiled)
        modes = (marginal.mode_from(marginal.likeliest(starts)) for starts in steps(joint.starts(), "Climbing", None))
        around = min(modes, key=lambda around: around.height)
        if not joint.has_mode:  # its curvature there is not that where the posterior lies
            around = marginal.around(around.position_of(fit_gaussian(around, CENTRING_STEPS).mean))
        return cls(joint, marginal, around)

    def again(self, rng: np.random.Generator, *, at_random: bool = False) -> "Peak":
        """For a program that is given a draw of its path: with another, under the mode or a draw from around it."""
        standard = at_random * rng.normal(size=len(self.around.centre))
        joint = self.joint.again(self.marginal.values_at(self.around.position_of(standard)), rng)
        return self if joint is self.joint else Peak.of(joint)

    def twin(self) -> "Peak":
        """With a tape of its own, for another thread."""
        marginal = Marginal(self.joint, compiled=self.joint.is_compiled)
        marginal.potential(self.around.centre)
        return Peak(self.joint, marginal, replace(self.around, original=marginal.potential))

    def values_at(self, position: np.ndarray) -> Values:
        return self.joint.presented(self.marginal.values_at(position))


class _DrawnChain(NamedTuple):
    positions: np.ndarray  # (draw, coordinate)
    statistics: dict[str, np.ndarray]


def estimate(joint: Joint, recipe: FitRecipe | None, seed: int) -> tuple[Fitted, xr.DataTree | None]:
    """The model at its best estimate, and its parameters' posterior if the recipe gives one."""
    recipe = recipe or (EMRecipe() if joint.has_mode else NUTSRecipe())
    if isinstance(recipe, EMRecipe) and not joint.has_mode:
        raise InputError("the spread of individuals or of other hidden values has no best estimate; use svi or nuts")
    rng = np.random.default_rng(seed)
    with seeded(seed), _in_one_thread():
        if not joint.priors.free:
            return joint.fitted_at({}), None
        peak = Peak.of(joint)
        for _ in range(joint.rounds - 1):
            peak = peak.again(rng)
        if not isinstance(recipe, NUTSRecipe | SVIRecipe):
            return joint.fitted_at(peak.values_at(peak.around.centre)), None
        peaks = [peak.again(rng, at_random=True) for _ in range(CHAINS)]
        chains = list(
            _markov_chains(peaks, recipe, rng) if isinstance(recipe, NUTSRecipe) else _guided(peaks, recipe, rng)
        )
        posterior = _as_tree(peak, chains, recipe, rng)
    for doubt in doubts_about(posterior):
        warnings.warn(doubt, ConvergenceWarning, stacklevel=4)
    mean = np.mean([chain.positions for chain in chains], axis=(0, 1))
    sites = posterior["posterior"].data_vars
    draws = {str(name): site.values.reshape(-1, *site.shape[len(SAMPLE) :]) for name, site in sites.items()}
    return joint.fitted_over(peak.values_at(mean), draws), posterior


@contextmanager
def _in_one_thread() -> Iterator[None]:
    """Over thousands of small calls, torch's threads wait for each other, and on a busy machine for long."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class _MarkovChain:
    def __init__(self, peak: Peak, recipe: NUTSRecipe, rng: np.random.Generator) -> None:
        self.peak = peak
        self.recipe = recipe
        start = rng.normal(size=len(peak.around.centre))
        start *= np.isfinite(peak.around.potential(start)[0])
        settings = NutsSettings(target_accept_prob=recipe.target_accept_prob, max_tree_depth=recipe.max_tree_depth)
        self.nuts = Nuts(peak.around.potential, start, recipe.warmup, settings, rng)
        self.path: list[tuple[np.ndarray, float]] = []

    def advance(self) -> None:
        for _ in range(min(AT_ONCE, self.recipe.warmup + self.recipe.draws - len(self.path))):
            self.nuts.advance()
            self.path.append((self.peak.around.position_of(self.nuts.position), self.nuts.height))

    def ended(self) -> _DrawnChain:
        positions, heights = map(np.array, zip(*self.path[self.recipe.warmup :], strict=True))
        self.peak.marginal.replay.confirm(positions[-1])
        return _DrawnChain(
            positions, {"lp": -heights, "diverging": np.isin(np.arange(len(heights)), self.nuts.divergences)}
        )


def _markov_chains(peaks: list[Peak], recipe: NUTSRecipe, rng: np.random.Generator) -> list[_DrawnChain]:
    """On all cores, where tapes can run them. Pyro itself runs in one thread at a time."""
    are_taped = peaks[0].marginal.is_taped and cores() > 1
    own = [peak.twin() for peak in peaks] if are_taped else peaks
    chains = [_MarkovChain(peak, recipe, stream) for peak, stream in zip(own, rng.spawn(len(peaks)), strict=True)]
    turns = -(-(recipe.warmup + recipe.draws) // AT_ONCE)
    for _ in steps(range(turns), "Sampling", turns):
        list((in_parallel if are_taped else map)(_MarkovChain.advance, chains))
    return [chain.ended() for chain in chains]


def _guided(peaks: list[Peak], recipe: SVIRecipe, rng: np.random.Generator) -> Iterator[_DrawnChain]:
    """`log_weight` is a draw's importance weight, up to a constant for each chain."""
    guides = {around: fit_gaussian(around, recipe.steps) for around in dict.fromkeys(peak.around for peak in peaks)}
    for peak in peaks:
        noise = rng.normal(size=(recipe.draws, len(peak.around.centre)))
        drawn = guides[peak.around].mean + guides[peak.around].deviation * noise
        log_density = -np.array([peak.around.potential(standard)[0] for standard in drawn])
        positions = np.array([peak.around.position_of(standard) for standard in drawn])
        yield _DrawnChain(positions, {"lp": log_density, "log_weight": log_density + (noise**2).sum(1) / 2})


def _as_tree(peak: Peak, chains: list[_DrawnChain], recipe: FitRecipe, rng: np.random.Generator) -> xr.DataTree:
    joint = peak.joint
    values = [peak.values_at(position) for chain in chains for position in chain.positions]
    draws = {name: torch.stack([own[name] for own in values]).unflatten(0, (CHAINS, -1)) for name in values[0]}
    sites = {name: ((*SAMPLE, *joint.dims[name]), draws[name].numpy()) for name in joint.priors.free}
    used = {dim: list(labels) for dim, labels in joint.coords.items() if any(dim in joint.dims[name] for name in sites)}
    statistics = {name: (SAMPLE, np.array([own.statistics[name] for own in chains])) for name in chains[0].statistics}
    groups = {"posterior": xr.Dataset(sites, used), "sample_stats": xr.Dataset(statistics)}
    facts: dict[str, object] = {"markov_chains": int(isinstance(recipe, NUTSRecipe))}
    if "log_weight" in statistics:
        log_weights = statistics["log_weight"][1]
        facts["pareto_k"] = pareto_shape(
            torch.as_tensor(log_weights - np.median(log_weights, 1, keepdims=True)).ravel()
        )
    kind = f"the parameters of {joint.fitted.declaration.kind}"
    return posterior_tree(groups | joint.observations(draws, rng), kind, "its training data", recipe.name, **facts)
