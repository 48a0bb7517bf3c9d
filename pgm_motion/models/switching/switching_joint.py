"""A switching system's parameters and training sequences as one Pyro program, with the chain summed out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, permutations
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
import xarray as xr
from torch import Tensor

from pgm_motion.distributions.filtering import step_log_likelihoods
from pgm_motion.inference.summed.marginal import Marginal
from pgm_motion.models.drivers import OWN, individuals_of
from pgm_motion.models.estimation.joint import Joint, Priors, Values
from pgm_motion.models.estimation.tilt_priors import tilt_dims, tilt_priors
from pgm_motion.models.priors import distribution_of
from pgm_motion.models.switching import parameters
from pgm_motion.models.switching.fitted_switching import DIMS, FittedSwitching
from pgm_motion.models.switching.sequences import Split
from pgm_motion.models.switching.switching_declaration import SwitchingLinear
from pgm_motion.models.switching.switching_learning import SwitchingLearner
from pgm_motion.ops.gpb2 import RANKS, System
from pgm_motion.plumbing.progress import steps
from pgm_motion.posterior.groups import SAMPLE, untied

NOISE_WIDTH = 1.5  # of the prior on a deviation's logarithm
BLOCK = 10  # steps that are left out together
MOST_BLOCKS = 1000
MOST_PREDICTED = 2_000_000  # values
MOST_ORDERS = 120  # of the regimes that are tried, where their priors may differ
PILOT_ITERATIONS = 30


class SwitchingJoint(Joint):
    fitted: FittedSwitching

    def __init__(self, fitted: FittedSwitching, splits: Sequence[Split], seed: int, *, is_new: bool = False) -> None:
        """Of a sequence that `is_new`, only the tilts have priors, and the caller gives the other parameters."""
        declaration = fitted.declaration
        self.fitted = fitted
        self.splits = splits
        self.seed = seed
        self.has_mode = not declaration.individuals
        owners = individuals_of(declaration.individuals if len(splits) > 1 else True, [own.source for own in splits])
        individuals = list(dict.fromkeys(owners))
        self.owners = [individuals.index(owner) for owner in owners]
        switches = [f"{one} to {other}" for one, other in permutations(range(declaration.regimes), 2)]
        usual = {} if is_new else _system_priors(fitted, splits) | _argument_priors(fitted)
        if switches:
            usual |= tilt_priors(
                fitted.covariates.deviation, len(individuals) * bool(declaration.individuals), len(switches)
            )
        unused = () if switches else ("initial", "transition", "effects", "individual_sd")
        declared = {name: prior for name, prior in declaration.priors.items() if name not in unused}
        self.priors = Priors({name: prior for name, prior in declared.items() if name in usual or not is_new}, usual)
        self.dims = {name: _dims_of(name, len(prior.shape()), declaration) for name, prior in usual.items()}
        self.coords = {
            "switch": switches,
            "covariate": list(map(str, declaration.covariates)),
            "individual": individuals,
        }
        self.coords |= {"channel": fitted.observed_names} if fitted.observed_names else {}
        for split in splits if declaration.distribution and not is_new else ():
            parameters.check_emitted(fitted, self.priors.sample(), split)

    def __call__(self) -> None:
        values = self.priors.sample()
        for number in range(len(self.splits)):
            pyro.factor(f"sequence_{number}", self._log_likelihoods(values, number).sum())

    def _log_likelihoods(self, values: Values, number: int) -> Tensor:
        """Of each step of a sequence, given those before it."""
        split = self.splits[number]
        system = parameters.system_of(self.fitted, values)
        transitions = parameters.log_transitions(system.transition, values, split.covariates, self.owners[number])
        logs = system._replace(initial=system.initial.log(), transition=transitions)
        in_time = [tensor[(None,) * (1 + rank - tensor.dim())] for tensor, rank in zip(logs, RANKS, strict=True)]
        seen = torch.as_tensor(self.fitted.linear_part(split))[None, :, None]
        return step_log_likelihoods(in_time, seen, parameters.evidence_of(self.fitted, values, split.observed)[None])[0]

    def starts(self) -> Iterator[list[Values]]:
        declaration = self.fitted.declaration
        untilted = {
            name: torch.zeros(self.priors.free[name].shape()).double()
            for name in ("effects", OWN)
            if name in self.priors.free
        }
        if not declaration.distribution:
            orders = islice(permutations(range(declaration.regimes)), MOST_ORDERS if declaration.priors else 1)
            yield [parameters.values_of(_reordered(self.fitted, list(order))) | untilted for order in orders]
            return
        yield [self._from_pilot() | untilted]
        for _ in range(declaration.restarts - 1):
            yield [parameters.values_of(self.fitted) | untilted]

    def _from_pilot(self) -> Values:
        """The arguments that best suit the regimes of a Gaussian chain, with that one's transitions."""
        declaration = self.fitted.declaration
        plain = SwitchingLinear(regimes=declaration.regimes, dynamics=0, iterations=PILOT_ITERATIONS)
        pilot = SwitchingLearner.of(plain, [split.observed for split in self.splits]).fit(self.seed)
        shares = [torch.as_tensor(pilot.smooth(split.observed)["regime_probability"].values) for split in self.splits]

        def weighted() -> None:
            values = self.priors.sample()
            for number, (split, own) in enumerate(zip(self.splits, shares, strict=True)):
                pyro.factor(
                    f"sequence_{number}", (own * parameters.evidence_of(self.fitted, values, split.observed)).sum()
                )

        marginal = Marginal(weighted)
        values = marginal.values_at(marginal.mode_from(marginal.likeliest([{}])).centre)
        return values | {"transition": torch.as_tensor(pilot.system.transition)}

    def fitted_at(self, values: Values) -> FittedSwitching:
        return parameters.with_values(self.fitted, values | self.priors.fixed)

    @torch.no_grad()
    def observations(self, draws: Values, rng: np.random.Generator) -> dict[str, xr.Dataset]:
        """A block's likelihood is given the steps before it, with the regimes and states summed out."""
        observed = np.concatenate([split.observed for split in self.splits])
        firsts = _block_starts([len(split.observed) for split in self.splits])
        chains, count = next(iter(draws.values())).shape[:2]
        predicted = int(np.clip(MOST_PREDICTED // (chains * observed.size), 1, count))
        log_likelihood = np.empty((chains, count, len(firsts)))
        predictions = np.empty((chains, predicted, *observed.shape), np.float32)
        for at in steps(np.ndindex(chains, count), "Predicting", chains * count):
            values = {name: drawn[at] for name, drawn in draws.items()} | self.priors.fixed
            by_step = torch.cat([self._log_likelihoods(values, number) for number in range(len(self.splits))])
            log_likelihood[at] = np.add.reduceat(by_step.numpy(), firsts)
            if at[1] < predicted:
                pairs = zip(self.splits, self.owners, strict=True)
                predictions[at] = np.concatenate(
                    [parameters.replicated(self.fitted, values, *own, rng) for own in pairs]
                )
        is_seen = np.add.reduceat(~np.isnan(observed).all(1), firsts) > 0
        named = {name: labels for name, labels in self.coords.items() if name == "channel"}
        by_block = (*SAMPLE, "block"), untied(log_likelihood[..., is_seen])
        return {
            "observed_data": xr.Dataset({"observations": (("step", "channel"), observed)}, named),
            "posterior_predictive": xr.Dataset({"observations": ((*SAMPLE, "step", "channel"), predictions)}, named),
            "log_likelihood": xr.Dataset({"observations": by_block}, {"block": firsts[is_seen]}),
        }


def _block_starts(lengths: list[int]) -> np.ndarray:
    """With the sequences end to end. No block spans two."""
    size = max(BLOCK, sum(lengths) // MOST_BLOCKS)
    ends = np.cumsum(lengths)
    return np.concatenate([np.arange(end - length, end, size) for end, length in zip(ends, lengths, strict=True)])


def _reordered(fitted: FittedSwitching, order: list[int]) -> FittedSwitching:
    system = System(*(array[order] for array in fitted.system))
    return replace(fitted, system=system._replace(transition=system.transition[:, order]))


def _system_priors(fitted: FittedSwitching, splits: Sequence[Split]) -> dict[str, Any]:
    """Weak ones, which take their scale from the data."""
    learned = parameters.values_of(fitted)
    ones = torch.ones(fitted.declaration.regimes, dtype=torch.float64)
    priors: dict[str, Any] = {"initial": dist.Dirichlet(ones), "transition": dist.Dirichlet(ones.outer(ones))}
    if not fitted.declaration.distribution:
        observed = [split.observed for split in splits]
        base = System._make(
            torch.as_tensor(array[0]) for array in SwitchingLearner.of(fitted.declaration, observed).base
        )
        priors |= _linear_priors(base, torch.as_tensor(np.nanstd(np.concatenate(observed), axis=0)))
    shapes = {name: value.shape for name, value in learned.items() if name in priors}
    return {name: priors[name].expand(shape[: len(shape) - priors[name].event_dim]) for name, shape in shapes.items()}


def _linear_priors(base: Any, seen_deviation: Tensor) -> dict[str, Any]:
    deviation = base.initial_covariance.diag().sqrt()
    offness = (1 + (base.initial_mean / deviation).square().sum()).sqrt()  # which a drift may have to make up for
    priors = {
        "dynamics": dist.Normal(base.dynamics, deviation[:, None] / deviation),
        "drift": dist.Normal(base.drift, deviation * offness),
        "emission": dist.Normal(base.emission, seen_deviation.clamp(min=1e-12)[:, None] / deviation),
    }
    for noise in parameters.NOISES:
        variances = getattr(base, f"{noise}_noise").diag()
        priors[f"{noise}_sd"] = dist.LogNormal(variances.log() / 2, NOISE_WIDTH)
        if len(variances) > 1:
            priors[f"{noise}_correlation"] = dist.LKJCholesky(len(variances), variances.new_ones(()))
    return priors


def _argument_priors(fitted: FittedSwitching) -> dict[str, Any]:
    """Each regime and channel has its own value of an argument; or each regime, if that is a matrix."""
    shape = fitted.declaration.regimes, fitted.width
    priors = {}
    for name in fitted.declaration.arguments:
        declared = fitted.declaration.priors[name]
        if isinstance(declared, str):
            prior = distribution_of(declared)
            priors[name] = prior.expand(shape[:1] if prior.event_dim == 2 else shape)
        else:
            priors[name] = dist.Normal(torch.zeros(shape + np.shape(declared)[2:], dtype=torch.float64), 1.0)
    return priors


def _dims_of(name: str, rank: int, declaration: SwitchingLinear) -> Sequence[str]:
    if name in tilt_dims(""):
        return tilt_dims("switch")[name]
    if name in declaration.arguments:
        return ("regime", "channel", f"{name}_value")[:rank]
    noise, _, part = name.partition("_")
    dims = DIMS[f"{noise}_noise"][: 2 + (part == "correlation")] if part else DIMS[name]
    return dims[len(dims) - rank :]
