"""Running a Pyro model with chosen values at its discrete sites, unseen by the handlers around it."""

import math
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

import pyro
import torch
from pyro.distributions import Delta, Unit
from pyro.distributions.torch_distribution import MaskedDistribution
from pyro.poutine.indep_messenger import CondIndepStackFrame
from pyro.poutine.messenger import Messenger
from pyro.poutine.plate_messenger import PlateMessenger
from pyro.poutine.runtime import _PYRO_STACK
from pyro.poutine.trace_messenger import TraceMessenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import (
    Bernoulli,
    Binomial,
    Categorical,
    Independent,
    OneHotCategorical,
    constraints,
    transform_to,
)

from pgm_motion.errors import Untraceable

Model = Callable[..., Any]
MOST_BITS = 12


@dataclass
class Term:
    """A site's share of the log joint. For a discrete site, `log_prob` ignores its mask, and `masked` is that part."""

    log_prob: Tensor
    masked: Tensor | None
    scale: float
    frames: tuple[CondIndepStackFrame, ...]  # its own plates, without those around the model
    observed: Tensor | None
    batch_shape: torch.Size
    support: Any  # of a continuous latent site
    site: dict[str, Any]  # Pyro's message


@dataclass
class Record:
    """What one run met."""

    terms: dict[str, Term] = field(default_factory=dict)
    values: dict[str, Tensor] = field(default_factory=dict)  # of plates and of latent sites that are not enumerable
    plates: dict[str, int] = field(default_factory=dict)  # full sizes
    rounded: set[str] = field(default_factory=set)  # sites whose probabilities of zero and one are not exact
    random_states: dict[str, Tensor] = field(default_factory=dict)  # torch's, after each value that was drawn


def sampled_so_far() -> dict[str, Tensor]:
    """The values in the traces being recorded around us: what earlier parts of a guide have drawn."""
    traces = [handler.trace for handler in _PYRO_STACK if isinstance(handler, TraceMessenger)]
    sites: list[Any] = [site for trace in traces[-1:] for site in trace.nodes.values()]
    return {site["name"]: site["value"] for site in sites if site["type"] == "sample"}


class _Finished(Exception):
    """The last site has been met. What a model does afterwards need not cope with enumerated values."""


def is_listable(distribution: Any) -> bool:
    """Whether a distribution's values can be listed, as those of a short vector of bits can."""
    if isinstance(distribution, Independent) and distribution.base_dist.has_enumerate_support:
        return distribution.event_shape.numel() <= MOST_BITS and not distribution.base_dist.event_shape
    return getattr(distribution, "has_enumerate_support", False)


def values_of(distribution: Any) -> Tensor:
    """(value, *event)."""
    if isinstance(distribution, Independent) and distribution.reinterpreted_batch_ndims:
        base = values_of(distribution.base_dist)
        values = torch.cartesian_prod(*[base] * distribution.event_shape.numel())
    else:
        values = distribution.enumerate_support(expand=False)
    return values.reshape(len(values), *distribution.event_shape)


def probe(
    call: Callable[[], Any],
    choose: Callable[[str, Any], Tensor],
    given: Mapping[str, Tensor],
    *,
    like: Record | None = None,
    is_rounded: Callable[[Any], bool] = lambda _: False,
    validate: bool = False,
) -> Record:
    """Run a model, taking each enumerable site's value from `choose(name, distribution)`.

    Other latent sites and plates take their `given` value, or else a draw. A run that is `like` an earlier one ends at
    its last site, and has its random numbers, such as dropout's.
    """
    checks = nullcontext() if validate else pyro.validation_enabled(False)
    with checks, suppress(_Finished), _Probe(choose, given, like, is_rounded) as handler:
        call()
    return handler.record


class _Probe(Messenger):
    def __init__(
        self,
        choose: Callable[[str, Any], Tensor],
        given: Mapping[str, Tensor],
        like: Record | None,
        is_rounded: Callable[[Any], bool],
    ) -> None:
        self.choose = choose
        self.given = given
        self.like = like
        self.is_rounded = is_rounded
        self.record = Record(rounded=like.rounded if like else set())
        self.outer_plates = [handler for handler in reversed(_PYRO_STACK) if isinstance(handler, PlateMessenger)]

    def _pyro_sample(self, msg: Any) -> None:
        msg["stop"] = True
        name = msg["name"]
        if msg["infer"].get("_deterministic"):
            return
        if site_is_subsample(msg):
            self.record.plates[name] = msg["fn"].size
            msg["value"] = self._value(msg)
            return
        if name in self.record.terms:
            raise Untraceable(f"two sites are named {name!r}")
        frames = msg["cond_indep_stack"]
        for plate in self.outer_plates:  # such as an ELBO's vectorised particles
            plate._process_message(msg)
        discrete = msg["value"] is None and is_listable(msg["fn"])
        observed = msg["value"] if msg["is_observed"] else None
        if discrete:
            msg["value"] = self.choose(name, msg["fn"])
        elif msg["value"] is None:
            msg["value"] = self._value(msg)
        if not self.like and self.is_rounded(vars(innermost(msg["fn"])).get("probs")):
            self.record.rounded.add(name)
        self.record.terms[name] = _term(msg, discrete, frames, observed, name in self.record.rounded)
        if self.like and len(self.record.terms) == len(self.like.terms):
            raise _Finished

    def _value(self, msg: Any) -> Tensor:
        name = msg["name"]
        value = msg["value"]
        if value is None and name not in self.given:
            value = _draw(msg)
            self.record.random_states[name] = torch.get_rng_state()
        elif value is None:
            value = self.given[name]
        if self.like and name in self.like.random_states:
            torch.set_rng_state(self.like.random_states[name])
        self.record.values[name] = value
        return value


def innermost(distribution: Any) -> Any:
    """Without its wrappers for events and masks."""
    while isinstance(distribution, Independent | MaskedDistribution):
        distribution = distribution.base_dist
    return distribution


def _draw(msg: Any) -> Tensor:
    """A draw is a value like any given one: it does not depend on the sites behind its distribution."""
    with torch._C.DisableTorchFunction():
        return msg["fn"](*msg["args"], **msg["kwargs"]).detach().clone()


def _term(
    msg: Any, discrete: bool, frames: tuple[CondIndepStackFrame, ...], observed: Tensor | None, is_rounded: bool
) -> Term:
    if isinstance(msg["mask"], Tensor):
        msg["mask"] = msg["mask"].clone()  # the model may go on to change it in place
        if observed is not None:
            msg["value"] = _unmasked(observed, msg["mask"], msg["fn"])
    log_prob = msg["fn"].log_prob(msg["value"]) if is_rounded else _log_prob(msg["fn"], msg["value"])
    scale = msg["scale"]
    masked = None
    if isinstance(scale, Tensor) and (scale.numel() > 1 or scale.requires_grad):
        if discrete:
            raise Untraceable(f"the discrete site {msg['name']!r} has a scale that is not one fixed number")
        log_prob = log_prob * scale
        scale = 1.0
    if msg["mask"] is not None:
        mask = torch.as_tensor(msg["mask"], device=log_prob.device) if isinstance(msg["mask"], bool) else msg["mask"]
        if discrete:
            # As in Pyro's own enumeration, a masked site keeps its prior, and so sums to one.
            log_prob, masked = torch.broadcast_tensors(log_prob, torch.where(mask, 0.0, log_prob))
        else:
            log_prob = torch.where(mask, log_prob, 0.0)
    support = None if discrete or observed is not None else msg["fn"].support
    return Term(log_prob, masked, float(scale), frames, observed, msg["fn"].batch_shape, support, msg)


def _unmasked(value: Tensor, mask: Tensor, distribution: Any) -> Tensor:
    """Put a possible value where the mask hides one, since NaN would reach the gradient through it."""
    if isinstance(distribution, Unit | Delta) or distribution.support is constraints.dependent:
        return value
    impossible = ~distribution.support.check(value) & ~mask
    zeros = torch.zeros_like(value)
    possible = zeros if distribution.support.is_discrete else transform_to(distribution.support)(zeros).detach()
    return torch.where(impossible.reshape((*impossible.shape, *[1] * len(distribution.event_shape))), possible, value)


def _log_prob(distribution: Any, value: Tensor) -> Tensor:
    """As `log_prob`, but a probability of zero gives minus infinity.

    torch rounds it up to the float's epsilon, which strong evidence can outweigh and which hides impossible evidence.
    """
    if isinstance(distribution, Independent) and distribution.reinterpreted_batch_ndims:
        return _log_prob(distribution.base_dist, value).sum(list(range(-distribution.reinterpreted_batch_ndims, 0)))
    if isinstance(distribution, MaskedDistribution) and isinstance(distribution._mask, Tensor):
        return torch.where(distribution._mask, _log_prob(distribution.base_dist, value), 0.0)
    if isinstance(distribution, OneHotCategorical):
        return _log_prob(distribution._categorical, value.argmax(-1))
    probs = vars(distribution).get("probs")
    log_prob = distribution.log_prob(value)
    if probs is None or not isinstance(distribution, Categorical | Bernoulli | Binomial):
        return log_prob
    if isinstance(distribution, Categorical):
        index = value.long().expand(log_prob.shape)[..., None]
        misses = (probs.expand(*log_prob.shape, -1).gather(-1, index)[..., 0] == 0).long()
    else:
        misses = (probs == 0) * value + (probs == 1) * (getattr(distribution, "total_count", 1) - value)
    # Where `probs` only underflowed from given logits, the log probability is lower than the rounded one, and stands.
    rounded = log_prob > misses * (math.log(torch.finfo(probs.dtype).eps) - 0.3)
    return torch.where((misses > 0) & rounded, -torch.inf, log_prob)
