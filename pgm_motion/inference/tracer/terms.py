"""The log probabilities of a run's sites. Like sites are stacked, and scored in one operation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import pyro.distributions as dist
import torch
from pyro.distributions import Delta, Unit
from pyro.distributions.torch_distribution import MaskedDistribution
from pyro.poutine.indep_messenger import CondIndepStackFrame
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
from torch.distributions.utils import clamp_probs

from pgm_motion.compiling.hooks import as_one_draw, varies
from pgm_motion.errors import Untraceable
from pgm_motion.inference.tracer.rounding import Rounding

# Distributions that these attributes define. Of probabilities and logits, each has the one that it was given.
_PARAMETERS: dict[type, tuple[str, ...]] = {
    dist.Bernoulli: ("probs", "logits"),
    dist.Binomial: ("total_count", "probs", "logits"),
    dist.Categorical: ("probs", "logits"),
    dist.Cauchy: ("loc", "scale"),
    dist.Exponential: ("rate",),
    dist.Gamma: ("concentration", "rate"),
    dist.Laplace: ("loc", "scale"),
    dist.MultivariateNormal: ("loc", "scale_tril"),
    dist.NegativeBinomial: ("total_count", "probs", "logits"),
    dist.Normal: ("loc", "scale"),
    dist.Poisson: ("rate",),
    dist.StudentT: ("df", "loc", "scale"),
    dist.VonMises: ("loc", "concentration"),
}
_EITHER = {"probs", "logits"}


class StackedTerms(NamedTuple):
    """For discrete sites, `log_prob` ignores their masks, and `masked` is that part."""

    names: list[str]
    log_prob: Tensor  # (site, ...)
    masked: Tensor | None


@dataclass(slots=True, init=False)
class Term:
    """A site's share of the log joint, which counts `scale` times. It is a `row` of a `stack`, once that is scored."""

    site: dict[str, Any]  # Pyro's message
    frames: tuple[CondIndepStackFrame, ...]  # its own plates, without those around the model
    is_discrete: bool
    is_rounded: bool  # whether its probabilities came by way of a function that saturates
    twin: Callable[[], Tensor]  # of those probabilities, which shows the zeros and ones that are exact all the same
    scale: float  # one, if the site's is a tensor, which may be learned or vary, and so is part of `log_prob`
    parameters: dict[str, Tensor] | None  # if it can be stacked
    stack: StackedTerms
    row: int

    def __init__(
        self, site: Any, frames: tuple[CondIndepStackFrame, ...], is_discrete: bool, rounding: Rounding
    ) -> None:
        self.site = site
        self.frames = frames
        self.is_discrete = is_discrete
        probs = _probs_of(site["fn"])
        self.is_rounded = rounding.is_rounded(probs)
        self.twin = partial(rounding.twin, probs)
        if site["mask"] is not None:
            site["mask"] = torch.as_tensor(site["mask"], device=site["value"].device).clone()  # it may change in place
            if site["is_observed"] and _has_nan(site["value"]):
                site["value"] = _unmasked(site["value"], site["mask"], site["fn"])
        scale = site["scale"]
        is_folded = isinstance(scale, Tensor)
        if is_folded and is_discrete and scale.numel() > 1:
            raise Untraceable(f"the discrete site {site['name']!r} has a scale that is not one number")
        self.scale = 1.0 if is_folded else float(scale)
        self.parameters = None if is_folded else _parameters_of(site["fn"])
        if self.parameters is None:
            log_prob, masked = self.scored(site["fn"], site["value"], site["mask"], scale if is_folded else None)
            self.stack = StackedTerms([site["name"]], log_prob[None], None if masked is None else masked[None])
            self.row = 0

    @property
    def log_prob(self) -> Tensor:
        return self.stack.log_prob[self.row]

    @property
    def shape(self) -> torch.Size:
        return self.stack.log_prob.shape[1:]

    @property
    def batch_shape(self) -> torch.Size:
        return self.site["fn"].batch_shape

    @property
    def observed(self) -> Tensor | None:
        return self.site["value"] if self.site["is_observed"] else None

    @property
    def inputs(self) -> list[Tensor | None]:
        """The tensors that hold all that it depends on."""
        if self.parameters is None:
            return [self.stack.log_prob]
        return [*self.parameters.values(), self.site["value"], self.site["mask"]]

    def scored(
        self,
        distribution: Any,
        value: Tensor,
        mask: Tensor | None,
        scale: Tensor | None = None,
        twin: Callable[[], Tensor] | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        if mask is not None and self.site["is_observed"]:
            value = _unmasked(value, mask, distribution)
        log_prob = _log_prob(distribution, value, (twin or self.twin) if self.is_rounded else None)
        if scale is not None:
            log_prob = times(log_prob, scale)
        if mask is None:
            return log_prob, None
        if not self.is_discrete:
            return torch.where(mask, log_prob, 0.0), None
        # As in Pyro's own enumeration, a masked site keeps its prior, and so sums to one.
        masked = torch.where(mask, 0.0, log_prob)
        return log_prob.expand_as(masked), masked


def times(log_prob: Tensor, scale: Tensor) -> Tensor:
    """The product, with a finite gradient where it is minus infinity."""
    is_impossible = log_prob == -torch.inf
    return (log_prob.masked_fill(is_impossible, 0) * scale).masked_fill(is_impossible, -torch.inf)


def score(terms: dict[str, Term]) -> None:
    """Give every term its stack."""
    alike: dict[Any, list[str]] = {}
    for name, term in terms.items():
        if term.parameters is not None:
            fn = term.site["fn"]
            shapes = [None if tensor is None else (tensor.shape, tensor.dtype) for tensor in term.inputs]
            kind = (
                type(innermost(fn)),
                innermost(fn)._validate_args,
                fn.event_shape,
                term.is_discrete,
                term.is_rounded,
                term.site["is_observed"],
            )
            alike.setdefault((*kind, *term.parameters, *shapes), []).append(name)
    for names in alike.values():
        try:
            stack = StackedTerms(names, *_stacked([terms[name] for name in names]))
        except ValueError:
            _blame({name: terms[name] for name in names})
            raise
        for row, name in enumerate(names):
            terms[name].stack = stack
            terms[name].row = row


def _stacked(terms: list[Term]) -> tuple[Tensor, Tensor | None]:
    first = terms[0]
    if len(terms) == 1:
        log_prob, masked = first.scored(first.site["fn"], first.site["value"], first.site["mask"])
        return log_prob[None], None if masked is None else masked[None]

    def twins() -> Tensor:
        each = [term.twin() for term in terms]
        return _stack(first, each, each[0].dim() - len(first.batch_shape))

    return first.scored(*_together(terms), twin=twins)


def drawn_again(terms: list[Term]) -> Tensor:
    """New values for the terms of one stack, from their distributions."""
    first = terms[0]
    shape = first.stack.log_prob.shape
    if first.parameters is None:
        return first.site["fn"].expand(shape).sample()
    kind, events = type(innermost(first.site["fn"])), _reinterpreted(first.site["fn"])

    def draw(**parameters: Tensor) -> Tensor:
        if any(parameter.isnan().any() for parameter in parameters.values()):  # some samplers would never end
            raise ValueError("a parameter is NaN")
        return kind(**parameters, validate_args=False).to_event(events).expand(shape).sample()

    return as_one_draw(draw, _stacked_parameters(terms))


def _together(terms: list[Term]) -> tuple[Any, Tensor, Tensor | None]:
    """One distribution, value and mask for all."""
    first = terms[0]
    fn = first.site["fn"]
    parameters = _stacked_parameters(terms)
    together = type(innermost(fn))(**parameters, validate_args=innermost(fn)._validate_args)
    if isinstance(together, Categorical):  # they are normalised already, and a replay would do it twice
        vars(together).update(parameters)
    values = _stack(first, [term.site["value"] for term in terms], len(fn.event_shape))
    masks = None if first.site["mask"] is None else _stack(first, [term.site["mask"] for term in terms], 0)
    return together.to_event(_reinterpreted(fn)), values, masks


def _stacked_parameters(terms: list[Term]) -> dict[str, Tensor]:
    first = terms[0]
    columns = zip(*(term.inputs for term in terms), strict=True)
    return {
        name: _stack(first, tensors, own.dim() - len(first.batch_shape))
        for (name, own), tensors in zip((first.parameters or {}).items(), columns, strict=False)
    }


def _stack(like: Term, tensors: Sequence[Any], trailing: int) -> Tensor:
    """With as many batch dimensions, before the `trailing` ones, as the term's log probability has."""
    site = like.site
    ranks = len(like.batch_shape), site["value"].dim() - len(site["fn"].event_shape), getattr(site["mask"], "ndim", 0)
    padding = [1] * (max(ranks) + trailing - tensors[0].dim())
    return torch.stack(list(tensors)).view(len(tensors), *padding, *tensors[0].shape)


def _reinterpreted(distribution: Any) -> int:
    return len(distribution.event_shape) - len(innermost(distribution).event_shape)


def _blame(terms: dict[str, Term]) -> None:
    for name, term in terms.items():
        try:
            _stacked([term])
        except ValueError as error:
            raise ValueError(f"at the site {name!r}: {error}") from None


def _parameters_of(distribution: Any) -> dict[str, Tensor] | None:
    base = distribution.base_dist if type(distribution) is dist.Independent else distribution
    names = [name for name in _PARAMETERS.get(type(base), ()) if name in vars(base) or name not in _EITHER]
    return None if not names or _EITHER.issubset(names) else {name: getattr(base, name) for name in names}


def _probs_of(distribution: Any) -> Any:
    """If it was given probabilities."""
    base = innermost(distribution)
    return vars(getattr(base, "_categorical", base)).get("probs")


def _has_nan(value: Tensor) -> bool:
    if varies(value):
        return value.is_floating_point()
    with torch._C.DisableTorchFunction():
        return bool(value.isnan().any())


def _has_certainties(probs: Tensor) -> bool:
    """Or may have, in a replay."""
    if varies(probs):
        return True
    with torch._C.DisableTorchFunction():
        return not probs.numel() or not 0 < probs.min() <= probs.max() < 1


def innermost(distribution: Any) -> Any:
    """Without its wrappers for events and masks."""
    while isinstance(distribution, Independent | MaskedDistribution):
        distribution = distribution.base_dist
    return distribution


def _unmasked(value: Tensor, mask: Tensor, distribution: Any) -> Tensor:
    """Put a possible value where the mask hides one, since NaN would reach the gradient through it."""
    if isinstance(distribution, Unit | Delta) or distribution.support is constraints.dependent:
        return value
    impossible = ~distribution.support.check(value) & ~mask
    zeros = torch.zeros_like(value)
    possible = zeros if distribution.support.is_discrete else transform_to(distribution.support)(zeros).detach()
    return torch.where(impossible.reshape((*impossible.shape, *[1] * len(distribution.event_shape))), possible, value)


def _log_prob(distribution: Any, value: Tensor, twin: Callable[[], Tensor] | None) -> Tensor:
    """As `log_prob`, but a probability of zero gives minus infinity.

    torch rounds it up to the float's epsilon, which strong evidence can outweigh and which hides impossible evidence.
    """
    if isinstance(distribution, Independent) and distribution.reinterpreted_batch_ndims:
        events = list(range(-distribution.reinterpreted_batch_ndims, 0))
        return _log_prob(distribution.base_dist, value, twin).sum(events)
    if isinstance(distribution, MaskedDistribution) and isinstance(distribution._mask, Tensor):
        return torch.where(distribution._mask, _log_prob(distribution.base_dist, value, twin), 0.0)
    if isinstance(distribution, OneHotCategorical):
        return _log_prob(distribution._categorical, value.argmax(-1), twin)
    probs = vars(distribution).get("probs")
    log_prob = _rounded_log_prob(distribution, value)
    if probs is None or not isinstance(distribution, Categorical | Bernoulli | Binomial) or not _has_certainties(probs):
        return log_prob
    moderate = twin() if twin else probs
    if not _has_certainties(moderate):
        return log_prob

    def is_exactly(number: int) -> Tensor:
        return (probs == number) & (moderate == number) if twin else probs == number

    if isinstance(distribution, Categorical):
        index = value.long().expand(log_prob.shape)[..., None]
        misses = is_exactly(0).expand(*log_prob.shape, -1).gather(-1, index)[..., 0].long()
    else:
        misses = is_exactly(0) * value + is_exactly(1) * (getattr(distribution, "total_count", 1) - value)
    # Where `probs` only underflowed from given logits, the log probability is lower than the rounded one, and stands.
    rounded = log_prob > misses * (math.log(torch.finfo(probs.dtype).eps) - 0.3)
    return torch.where(rounded & (misses > 0), -torch.inf, log_prob)


def _rounded_log_prob(distribution: Any, value: Tensor) -> Tensor:
    """As torch's own, with less work for the commonest kinds."""
    if getattr(distribution, "_validate_args", True):
        return distribution.log_prob(value)
    if type(distribution) is dist.Categorical and not varies(value):
        return _chosen(distribution, value)
    if type(distribution) is dist.Normal and varies(distribution.loc):  # a tape does what many entries share only once
        scale = distribution.scale
        return (value - distribution.loc) ** 2 * (-0.5 / scale**2) - (scale.log() + math.log(2 * math.pi) / 2)
    if type(distribution) is dist.Bernoulli and "logits" not in vars(distribution):
        probs = clamp_probs(distribution.probs)
        return value * probs.log() + (1 - value) * (-probs).log1p()
    return distribution.log_prob(value)


def _chosen(distribution: Categorical, value: Tensor) -> Tensor:
    """torch's own gradient would hold every value's logit once for each value."""
    logits = distribution.logits
    firsts = torch.arange(0, logits.numel(), logits.shape[-1], device=logits.device).view(logits.shape[:-1])
    index = firsts + value.long().clamp(0, logits.shape[-1] - 1)
    chosen = logits.reshape(-1).gather(0, index.reshape(-1)).view(index.shape)
    return chosen.masked_fill((value < 0) | (value >= logits.shape[-1]), torch.nan)
