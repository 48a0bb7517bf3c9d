"""The chain behind `SamplePropagation` on any model's traced tables."""

from collections.abc import Collection
from typing import Protocol

import numpy as np
import torch
from pyro.infer import NUTS
from torch import Tensor
from torch.distributions import biject_to

from pgm_motion.distributions.choice import index_in
from pgm_motion.errors import ImpossibleEvidence, InputError, Intractable, suggest
from pgm_motion.inference.engines.factors import FactorGraph, check_possible
from pgm_motion.inference.engines.junction import JunctionTree
from pgm_motion.inference.engines.propagation import Walk, possible_start
from pgm_motion.inference.tracing import Tracing

CHEAP = 2**27  # bytes of a junction tree
Values = dict[str, Tensor]


class Chain(Protocol):
    """`values` are the sites' current values, and `log_joint` is their log density."""

    values: Values
    log_joint: float

    def advance(self) -> None: ...

    def forget(self) -> None:
        """End the warm-up."""

    def estimates(self) -> dict[str, Values]:
        """Rao-Blackwellised `marginals`, and the `best` values met."""


class TableChain:
    """Paskin's walk over the discrete sites. Any continuous sites take a step of NUTS first.

    That step has the discrete sites summed out, if that is cheap, and they are then drawn exactly.
    """

    def __init__(
        self, tracing: Tracing, warmup: int, summed: Collection[str], block_states: int, start: Values, nuts: dict
    ) -> None:
        self.tracing = tracing
        self.transforms = {name: biject_to(tracing.record.terms[name].site["fn"].support) for name in tracing.free}
        self.unconstrained = {
            name: transform.inv(start[name]) if name in start else _anywhere(transform.inv(tracing.record.values[name]))
            for name, transform in self.transforms.items()
        }
        graph = tracing.graph_at(self._continuous(self.unconstrained)) if tracing.free else tracing.graph
        self.indices = starting_indices(tracing, graph, start)
        self.walk = Walk(graph, self.indices, summed, block_states)
        self.is_summed_out = bool(tracing.free) and _is_cheap(graph)
        self.nuts = NUTS(potential_fn=self._potential, **nuts) if tracing.free else None
        if self.nuts:
            self.nuts.initial_params = self.unconstrained
            self.nuts.setup(warmup)
        self.forget()
        self._record()

    def advance(self) -> None:
        if self.nuts:
            if not self.is_summed_out:
                self.nuts.clear_cache()  # its potential has changed with the discrete sites
            with torch.enable_grad():
                self.unconstrained = self.nuts.sample(self.unconstrained)
            self.walk.load(self.tracing.graph_at(self._continuous(self.unconstrained)))
        if self.is_summed_out:
            self.indices = self.walk.jump()
        else:
            self.walk.advance()
            self.indices = self.walk.completed()
        self._record()

    def forget(self) -> None:
        self.walk.forget()
        self.best: tuple[float, Values] = (-np.inf, {})

    def estimates(self) -> dict[str, Values]:
        marginals = {name: self.tracing.trim(name, table, 1) for name, table in self.walk.marginals().items()}
        return {"marginals": marginals, "best": self.best[1]}

    def _continuous(self, unconstrained: Values) -> Values:
        return {name: self.transforms[name](value) for name, value in unconstrained.items()}

    def _potential(self, unconstrained: Values) -> Tensor:
        values = self._continuous(unconstrained)
        stretch = sum(self.transforms[n].log_abs_det_jacobian(z, values[n]).sum() for n, z in unconstrained.items())
        graph = self.tracing.graph_at(values)
        try:
            return -stretch - (JunctionTree(graph).log_evidence() if self.is_summed_out else graph.score(self.indices))
        except ImpossibleEvidence:  # a step too far, which NUTS counts as a divergence
            return torch.inf + 0 * torch.stack([value.sum() for value in unconstrained.values()]).sum()

    def _record(self) -> None:
        discrete = {name: self.tracing.value(name, index) for name, index in self.indices.items()}
        continuous = self._continuous(self.unconstrained)
        self.values = {name: discrete[name] for name in self.walk.state} | continuous
        self.log_joint = self.walk.graph.score(self.indices).item()
        if self.log_joint > self.best[0]:
            self.best = self.log_joint, discrete | continuous


def starting_indices(tracing: Tracing, graph: FactorGraph, start: Values) -> Values:
    indices = possible_start(graph)
    for name in start.keys() & indices.keys():
        indices[name] = index_in(tracing.supports[name], start[name]).reshape(indices[name].shape)
    check_possible(graph.score(indices), "the discrete sites at the start")
    return indices


def _anywhere(like: Tensor) -> Tensor:
    """Where Stan and Pyro start their chains."""
    return 4 * torch.rand_like(like) - 2


def _is_cheap(graph: FactorGraph) -> bool:
    try:
        JunctionTree(graph, memory_limit=CHEAP)
    except Intractable:
        return False
    return True


def check_sampled(tracing: Tracing, summed: Collection[str]) -> None:
    if unknown := [name for name in summed if name not in tracing.variables]:
        raise InputError(
            f"sum_out: {unknown[0]!r} is not a discrete latent site; {suggest(unknown[0], tracing.variables)}"
        )
    if not tracing.variables:
        raise InputError("the model has no discrete latent site; use NUTS")
    if not tracing.free and tracing.variables.keys() <= set(summed):
        raise InputError("every site is summed out, so there is nothing to sample; use trace_model(...).exact()")
    if moving := tracing.moving:
        raise InputError(
            f"the range of {moving[0]!r} depends on a discrete site; sample it on a fixed range and rescale"
        )
    for name, size in tracing.record.plates.items():
        if len(tracing.record.values[name]) < size:
            raise InputError(f"the plate {name!r} is subsampled, and MCMC needs all of its data; use a guide")
