"""Running a Pyro model with chosen values at its discrete sites, unseen by the handlers around it."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pyro
import torch
from pyro.distributions.torch_distribution import MaskedDistribution
from pyro.poutine.indep_messenger import CondIndepStackFrame
from pyro.poutine.messenger import Messenger
from pyro.poutine.plate_messenger import PlateMessenger
from pyro.poutine.runtime import _PYRO_STACK
from pyro.poutine.trace_messenger import TraceMessenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import Bernoulli, Binomial, Categorical, Independent, OneHotCategorical

from pgm_motion.errors import Untraceable

Model = Callable[..., Any]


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


@dataclass
class Record:
    """What one run met."""

    terms: dict[str, Term] = field(default_factory=dict)
    values: dict[str, Tensor] = field(default_factory=dict)  # of plates and of latent sites that are not enumerable
    plates: dict[str, int] = field(default_factory=dict)  # full sizes


def sampled_so_far() -> dict[str, Tensor]:
    """The values in the traces being recorded around us: what earlier parts of a guide have drawn."""
    traces = [handler.trace for handler in _PYRO_STACK if isinstance(handler, TraceMessenger)]
    sites: list[Any] = [site for trace in traces[-1:] for site in trace.nodes.values()]
    return {site["name"]: site["value"] for site in sites if site["type"] == "sample"}


class _Finished(Exception):
    """The last site has been met. What a model does afterwards need not cope with enumerated values."""


def probe(
    call: Callable[[], Any], choose: Callable[[str, Any], Tensor], given: Mapping[str, Tensor], sites: int | None = None
) -> Record:
    """Run a model, taking each enumerable site's value from `choose(name, distribution)`.

    Other latent sites and plates take their `given` value, or else a draw. The run ends after `sites` terms.
    """
    with pyro.validation_enabled(False), suppress(_Finished), _Probe(choose, given, sites) as handler:
        call()
    return handler.record


class _Probe(Messenger):
    def __init__(self, choose: Callable[[str, Any], Tensor], given: Mapping[str, Tensor], sites: int | None) -> None:
        self.choose = choose
        self.given = given
        self.sites = sites
        self.record = Record()
        self.outer_plates = [handler for handler in reversed(_PYRO_STACK) if isinstance(handler, PlateMessenger)]

    def _pyro_sample(self, msg: Any) -> None:
        msg["stop"], name = True, msg["name"]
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
        discrete = msg["value"] is None and getattr(msg["fn"], "has_enumerate_support", False)
        observed = msg["value"] if msg["is_observed"] else None
        if discrete:
            msg["value"] = self.choose(name, msg["fn"])
        elif msg["value"] is None:
            msg["value"] = self._value(msg)
        self.record.terms[name] = _term(msg, discrete, frames, observed)
        if len(self.record.terms) == self.sites:
            raise _Finished

    def _value(self, msg: Any) -> Tensor:
        name = msg["name"]
        value = msg["value"]
        if value is None:
            value = self.given[name] if name in self.given else _draw(msg)
        self.record.values[name] = value
        return value


def _draw(msg: Any) -> Tensor:
    """A draw is a value like any given one: it does not depend on the sites behind its distribution."""
    with torch._C.DisableTorchFunction():
        return msg["fn"](*msg["args"], **msg["kwargs"]).detach().clone()


def _term(msg: Any, discrete: bool, frames: tuple[CondIndepStackFrame, ...], observed: Tensor | None) -> Term:
    log_prob = _log_prob(msg["fn"], msg["value"])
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
    return Term(log_prob, masked, float(scale), frames, observed, msg["fn"].batch_shape, support)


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
