"""Running a Pyro model with chosen values at its discrete sites, unseen by the handlers around it."""

import gc
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import pyro
import torch
from pyro.distributions import Bernoulli, Categorical, Delta
from pyro.poutine.messenger import Messenger
from pyro.poutine.plate_messenger import PlateMessenger
from pyro.poutine.runtime import _PYRO_STACK
from pyro.poutine.trace_messenger import TraceMessenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import Independent

from pgm_motion.errors import Untraceable
from pgm_motion.inference.tracer.rounding import Rounding
from pgm_motion.inference.tracer.terms import Term, innermost, score

Model = Callable[..., Any]
MOST_BITS = 12


@dataclass
class Encounters:
    """What one run met."""

    terms: dict[str, Term] = field(default_factory=dict)
    values: dict[str, Tensor] = field(default_factory=dict)  # of plates and of latent sites that are not enumerable
    plates: dict[str, int] = field(default_factory=dict)  # full sizes
    random_states: dict[str, Tensor] = field(default_factory=dict)  # torch's, after each value that was drawn
    deterministic: dict[str, Tensor] = field(default_factory=dict)

    def log_joint(self) -> Tensor:
        """As Pyro counts it: scaled, and without the priors of masked sites."""
        totals = []
        for stack in {id(term.stack): term.stack for term in self.terms.values()}.values():
            counted = stack.log_prob if stack.masked is None else torch.where(stack.masked == 0, stack.log_prob, 0.0)
            sums = counted.double().reshape(len(counted), counted[0].numel()).sum(1)
            totals.append(sums @ sums.new_tensor([self.terms[name].scale for name in stack.names]))
        return torch.stack(totals).sum()

    def stacked(self, names: list[str], part: str = "log_prob") -> Tensor:
        """These terms' `log_prob` or `masked`, one to a row."""
        terms = [self.terms[name] for name in names]
        stack = terms[0].stack
        if stack.names == names:
            return getattr(stack, part)
        if all(term.stack is stack for term in terms):
            return getattr(stack, part)[[term.row for term in terms]]
        stacks = {id(term.stack): term.stack for term in terms}
        rows = {number: getattr(stack, part).unbind() for number, stack in stacks.items()}
        return torch.stack(torch.broadcast_tensors(*(rows[id(term.stack)][term.row] for term in terms)))


@contextmanager
def uncollected() -> Iterator[None]:
    """A long model's run makes many objects and no garbage. Searching them for some would take a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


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


def is_derived(site: Any) -> bool:
    """Whether it only names a function of other sites: as a latent `Delta` does, or one that was reparameterised."""
    if not isinstance(innermost(site["fn"]), Delta):
        return False
    return not site["is_observed"] or getattr(site["fn"], "_mask", True) is False


def _has_density(delta: Any) -> bool:
    if getattr(delta, "_mask", True) is False:
        return False
    with torch._C.DisableTorchFunction():
        return bool(innermost(delta).log_density.any())


def values_of(distribution: Any) -> Tensor:
    """(value, *event). Like distributions share one tensor, which must not be changed."""
    if type(distribution) is Categorical:
        return _counting(distribution._num_events, torch.long, distribution._param.device)
    if type(distribution) is Bernoulli:
        return _counting(2, distribution._param.dtype, distribution._param.device)
    if isinstance(distribution, Independent) and distribution.reinterpreted_batch_ndims:
        base = values_of(distribution.base_dist)
        values = torch.cartesian_prod(*[base] * distribution.event_shape.numel())
    else:
        values = distribution.enumerate_support(expand=False)
    return values.reshape(len(values), *distribution.event_shape)


@cache
def _counting(count: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.arange(count, dtype=dtype, device=device)


def probe(
    call: Callable[[], Any],
    choose: Callable[[str, Any], Tensor],
    given: Mapping[str, Tensor],
    *,
    like: Encounters | None = None,
    within: AbstractContextManager = nullcontext(),  # noqa: B008
    validate: bool = False,
) -> Encounters:
    """Run a model, taking each enumerable site's value from `choose(name, distribution)`.

    Other latent sites and plates take their `given` value, which may be a function of their distribution, or else a
    draw. A run that is `like` an earlier one ends at
    its last site, and has its random numbers, such as dropout's. The model alone runs `within` that context.
    """
    checks = nullcontext() if validate else pyro.validation_enabled(False)
    rounding = Rounding()
    is_watched = like is None or any(term.is_rounded for term in like.terms.values())
    with checks:
        watching = rounding if is_watched else nullcontext()
        with suppress(_Finished), within, watching, _Probe(choose, given, like, rounding) as handler:
            call()
        score(handler.record.terms)
    return handler.record


class _Probe(Messenger):
    def __init__(
        self,
        choose: Callable[[str, Any], Tensor],
        given: Mapping[str, Tensor],
        like: Encounters | None,
        rounding: Rounding,
    ) -> None:
        self.choose = choose
        self.given = given
        self.like = like
        self.rounding = rounding
        self.record = Encounters()
        self.outer_plates = [handler for handler in reversed(_PYRO_STACK) if isinstance(handler, PlateMessenger)]

    def _pyro_sample(self, msg: Any) -> None:
        msg["stop"] = True
        name = msg["name"]
        if is_derived(msg):
            msg["value"] = self.record.deterministic[name] = (
                msg["fn"].rsample() if msg["value"] is None else msg["value"]
            )
            if not _has_density(msg["fn"]):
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
        if discrete:
            msg["value"] = self.choose(name, msg["fn"])
        elif msg["value"] is None:
            msg["value"] = self._value(msg)
        self.record.terms[name] = Term(msg, frames, discrete, self.rounding)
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
            value = value(msg["fn"]) if callable(value) else value
        if self.like and name in self.like.random_states:
            torch.set_rng_state(self.like.random_states[name])
        self.record.values[name] = value
        return value


def _draw(msg: Any) -> Tensor:
    """A draw is a value like any given one: it does not depend on the sites behind its distribution."""
    with torch._C.DisableTorchFunction():
        return msg["fn"](*msg["args"], **msg["kwargs"]).detach().clone()
