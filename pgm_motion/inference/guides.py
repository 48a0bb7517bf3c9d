"""Guides for the discrete sites of any Pyro model, for use with stock SVI, Predictive and Importance."""

from functools import partial
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.distributions import Delta
from pyro.nn import PyroModule
from pyro.ops.stats import fit_generalized_pareto
from pyro.poutine.guide import GuideMessenger
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import prune_subsample_sites
from torch import Tensor

from pgm_motion.compiling.replay import ReplayCounts
from pgm_motion.distributions.choice import Choice, index_in
from pgm_motion.errors import InputError
from pgm_motion.inference.discrete import TracedModel
from pgm_motion.inference.engines.elimination import MEMORY_LIMIT
from pgm_motion.inference.engines.loopy import Convergence, LoopySettings
from pgm_motion.inference.gaussians.posterior import CollapsedPosterior
from pgm_motion.inference.guiding.compiled_loss import CompiledLoss
from pgm_motion.inference.guiding.memo import Memo
from pgm_motion.inference.guiding.site_posteriors import DiscretePosterior, ExactPosterior, LoopyPosterior
from pgm_motion.inference.tracer.probe import Model, is_derived, is_listable, sampled_so_far
from pgm_motion.inference.tracer.terms import Term
from pgm_motion.inference.tracer.tracing import Tracing


def hide_discrete(model: Model) -> Model:
    """The model as an autoguide should see it: without its enumerable latent sites."""
    return poutine.block(model, hide_fn=_is_discrete)


def _is_discrete(msg: Any) -> bool:
    return msg["type"] == "sample" and not msg["is_observed"] and (is_listable(msg["fn"]) or is_derived(msg))


class _Placed(Messenger):
    """Gives a guide's site the plates and scale of the model's."""

    def __init__(self, term: Term, scale: float) -> None:
        self.term = term
        self.scale = scale

    def _pyro_sample(self, msg: Any) -> None:
        msg["cond_indep_stack"] = self.term.frames
        msg["scale"] = self.scale


class DiscreteGuide(PyroModule):
    """Draws the continuous sites from their own guide, and then the discrete ones from a chain of conditionals."""

    def __init__(self, model: Model, continuous: Model | None) -> None:
        super().__init__()
        self._parts = model, continuous(hide_discrete(model)) if isinstance(continuous, type) else continuous
        if isinstance(self.continuous, torch.nn.Module):
            self._modules["continuous"] = self.continuous  # not as an attribute, which would rename its parameters
        if isinstance(self.continuous, GuideMessenger):
            raise InputError("a messenger guide runs the model itself, and so cannot be combined; use AutoNormal")
        self._memo = Memo()

    @property
    def model(self) -> Model:
        return self._parts[0]

    @property
    def continuous(self) -> Any:
        return self._parts[1]

    def forward(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        earlier = sampled_so_far() | _values(self._draw_continuous(*args, **kwargs))
        with torch.no_grad():  # the ELBO's gradient is unbiased without the tables', and far less noisy
            posterior = self._condition(earlier, *args, **kwargs)
        tracing = posterior.tracing
        for name, size in tracing.record.plates.items():
            if name not in earlier:
                pyro.plate(name, size, subsample=tracing.record.values[name])  # the model replays these indices
        values = {name: value for name, value in tracing.record.values.items() if name not in tracing.record.plates}
        values |= _draw_jointly(posterior) if isinstance(posterior, CollapsedPosterior) else _draw_in_turn(posterior)
        for prior in tracing.masked:
            indices = {name: index_in(tracing.supports[name], values[name]) for name in prior.scope}
            with _Placed(tracing.record.terms[prior.name], prior.scale):
                pyro.factor(f"{prior.name}_masked", -tracing.trim(prior.name, prior.at(indices)), has_rsample=True)
        return values

    @torch.no_grad()
    def median(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """The continuous sites' medians and, given those, the likeliest values of the others."""
        medians = self.continuous.median(*args, **kwargs) if self.continuous else {}
        return medians | self._condition(medians, *args, **kwargs).map()

    def posterior(self, *args: Any, **kwargs: Any) -> Any:
        """The discrete sites' posterior at these arguments, given one draw of any continuous sites."""
        return self._condition(_values(self._draw_continuous(*args, **kwargs)), *args, **kwargs)

    def _condition(self, given: dict[str, Tensor], /, *args: Any, **kwargs: Any) -> DiscretePosterior:
        return self._infer(TracedModel(self._memo.trace(partial(self.model, *args, **kwargs), given)))

    def _draw_continuous(self, *args: Any, **kwargs: Any) -> poutine.Trace:
        return poutine.trace(self.continuous).get_trace(*args, **kwargs) if self.continuous else poutine.Trace()

    def _infer(self, traced: TracedModel) -> DiscretePosterior:
        raise NotImplementedError


def _draw_in_turn(posterior: DiscretePosterior) -> dict[str, Tensor]:
    tracing = posterior.tracing
    values = {}
    indices = dict[str, Tensor]()
    for name in posterior.engine.order:
        support = tracing.supports[name]
        with torch.no_grad():
            weights = posterior.engine.conditional(name, indices)
        if weights.dim() == tracing.depth + 1:  # no earlier site is being enumerated by the ELBO
            weights = tracing.trim(name, weights, 1)
        with _Placed(tracing.record.terms[name], tracing.variables[name].scale):
            values[name] = pyro.sample(name, Choice(support, weights))
        indices[name] = index_in(support, values[name])
    return values


def _draw_jointly(posterior: CollapsedPosterior) -> dict[str, Tensor]:
    """The indices of a plate now depend on each other, so the density is one factor, outside all plates."""
    tracing = posterior.tracing
    values, log_density = posterior.scored_sample()
    for name in (*tracing.variables, *tracing.free):
        term = tracing.record.terms[name]
        if len(term.site["cond_indep_stack"]) > len(term.frames):
            raise InputError(
                "a guide that integrates Gaussian sites out cannot vectorise its particles; loop over them"
            )
        certain = Delta(values[name], log_density.new_zeros(term.batch_shape), len(term.site["fn"].event_shape))
        with _Placed(term, 1.0):
            pyro.sample(name, certain)
    pyro.factor("collapsed_posterior", log_density, has_rsample=True)
    return values


def _values(trace: poutine.Trace) -> dict[str, Any]:
    return {name: site["value"] for name, site in trace.nodes.items() if site["type"] == "sample"}


class JunctionTreeGuide(DiscreteGuide):
    """The exact posterior of a model's discrete sites. With no continuous site, its ELBO is the log evidence.

    Args:
        model: Any Pyro model. It needs no `pyro.markov`, `max_plate_nesting` or marks for enumeration.
        continuous: A guide for the other latent sites, or an autoguide class to build one from. The alternative is
            to append this guide to an `AutoGuideList`, after theirs.
            Sites that it leaves out must be linear-Gaussian, and are integrated out.
        memory_limit: The bytes beyond which the model is refused.
        compiled: Whether `loss` records the model once and replays it. `path` says how that goes.
    """

    def __init__(
        self, model: Model, *, continuous: Model | None = None, memory_limit: int = MEMORY_LIMIT, compiled: bool = False
    ) -> None:
        super().__init__(model, continuous)
        self.memory_limit = memory_limit
        self.compiled = compiled
        self._compiled_loss = CompiledLoss()

    @property
    def path(self) -> ReplayCounts:
        """How many calls of `loss` were `compiled` and how many `plain`, and the `reason` for the last of those."""
        return self._compiled_loss.path

    def confirm(self) -> bool:
        """Check the compiled loss against a plain run, as when a fit ends. If they differ, it warns."""
        return self._compiled_loss.confirm()

    def _infer(self, traced: TracedModel) -> ExactPosterior:
        return traced.exact(memory_limit=self.memory_limit)

    def loss(self, model: Model, guide: Model, /, *args: Any, **kwargs: Any) -> Tensor:
        """An SVI loss with the discrete sites summed out, and so no noise from them: `SVI(..., loss=guide.loss)`.

        It is minus the log evidence or, with continuous sites, minus their ELBO.
        """
        if self.compiled:
            return self._compiled_loss(partial(self._loss, model), (model, self.continuous), args, kwargs)
        self.path.ran_plainly("compiled=False")
        return self._loss(model, None, args, kwargs)[0]

    def _loss(self, model: Model, trusted: Tracing | None, args: tuple, kwargs: dict) -> tuple[Tensor, Tracing]:
        drawn = self._draw_continuous(*args, **kwargs)
        trace = trusted.as_before if trusted else self._memo.trace
        traced = TracedModel(trace(partial(model, *args, **kwargs), _values(drawn)))
        latent = prune_subsample_sites(drawn)
        if stiff := latent.nonreparam_stochastic_nodes:
            raise InputError(f"this loss needs a reparameterised guide for {stiff[0]!r}; use Trace_ELBO instead")
        return latent.log_prob_sum() - self._infer(traced).log_evidence(), traced.tracing

    @torch.no_grad()
    def pareto_k(self, *args: Any, draws: int = 400, **kwargs: Any) -> float:
        """How heavy the tail of the importance weights is. Above 0.7, do not trust the continuous sites' guide."""
        if self.continuous is None:
            raise InputError("this guide is exact, so there is nothing to diagnose")
        losses = torch.stack([self.loss(self.model, self, *args, **kwargs) for _ in range(draws)]).double()
        return pareto_shape(-losses)


def pareto_shape(log_weights: Tensor) -> float:
    """Of the tail of some importance weights."""
    tail = int(min(len(log_weights) / 5, 3 * len(log_weights) ** 0.5))
    largest = (log_weights - log_weights.max()).clamp(min=-700).exp().sort().values[-tail - 1 :]
    return float(fit_generalized_pareto((largest[1:] - largest[0]).clamp(min=1e-300))[0])


class LoopyGuide(DiscreteGuide):
    """An approximate posterior by loopy propagation, for models whose junction tree is too wide.

    `continuous` is as for `JunctionTreeGuide`. The settings are `iterations`, `tolerance`, `damping`, `schedule`,
    `restarts` and `seed`. After each call, `convergence` says how propagation ended.
    """

    def __init__(self, model: Model, *, continuous: Model | None = None, **settings: Any) -> None:
        super().__init__(model, continuous)
        self.settings = LoopySettings.of(settings)
        self.convergence: Convergence | None = None

    def _infer(self, traced: TracedModel) -> LoopyPosterior:
        posterior = traced.loopy(**vars(self.settings))
        self.convergence = posterior.convergence()
        posterior.check()
        return posterior
