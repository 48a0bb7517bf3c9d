"""The two kinds of chain behind `SamplePropagation`: on any model's traced tables, and on the body model's arrays."""

from collections.abc import Collection
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from pyro import poutine
from pyro.infer import NUTS
from torch import Tensor

from pgm_motion.distributions.choice import index_in
from pgm_motion.errors import InputError, suggest
from pgm_motion.inference.engines.factors import check_possible
from pgm_motion.inference.engines.propagation import Walk, possible_start
from pgm_motion.inference.probe import Model
from pgm_motion.inference.tracing import Tracing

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
    """Paskin's walk over the discrete sites. Any continuous sites take a step of NUTS after each tour."""

    def __init__(
        self,
        model: Model,
        args: Any,
        kwargs: Any,
        warmup: int,
        summed: Collection[str],
        block_states: int,
        start: Values,
    ) -> None:
        self.call = partial(model, *args, **kwargs)
        self.memo = dict[Any, bool]()
        self.tracing = tracing = Tracing(self.call, memo=self.memo)
        _check(tracing, summed)
        if tracing.free and start:
            self._retrace({name: start[name] for name in tracing.free if name in start})
        graph = self.tracing.graph
        indices = possible_start(graph)
        for name in start.keys() & indices.keys():
            indices[name] = index_in(tracing.supports[name], start[name]).reshape(indices[name].shape)
        check_possible(graph.score(indices), "the discrete sites at the start")
        self.walk = Walk(graph, indices, summed, block_states)
        self.discrete = {name: tracing.value(name, index) for name, index in indices.items()}
        self.continuous = {name: self.tracing.record.values[name] for name in tracing.free}
        self.nuts = NUTS(poutine.condition(self.call, data=self.discrete)) if tracing.free else None
        if self.nuts:
            self.nuts.setup(warmup)
            self.unconstrained = {name: self.nuts.transforms[name](value) for name, value in self.continuous.items()}
        self.forget()
        self._record(indices)

    def advance(self) -> None:
        self.walk.advance()
        indices = self.walk.completed()
        self.discrete.update((name, self.tracing.value(name, index)) for name, index in indices.items())
        if self.nuts:
            self.nuts.clear_cache()  # its potential has changed with the discrete sites
            with torch.enable_grad():
                self.unconstrained = self.nuts.sample(self.unconstrained)
            self.continuous = {name: self.nuts.transforms[name].inv(z) for name, z in self.unconstrained.items()}
            self._retrace(self.continuous)
            self.walk.load(self.tracing.graph)
        self._record(indices)

    def forget(self) -> None:
        self.walk.forget()
        self.best: tuple[float, Values] = (-np.inf, {})

    def estimates(self) -> dict[str, Values]:
        marginals = {name: self.tracing.trim(name, table, 1) for name, table in self.walk.marginals().items()}
        return {"marginals": marginals, "best": self.best[1]}

    def _retrace(self, given: Values) -> None:
        self.tracing = Tracing(self.call, given, self.memo)

    def _record(self, indices: Values) -> None:
        self.values = {name: self.discrete[name] for name in self.walk.state} | self.continuous
        self.log_joint = self.walk.graph.score(indices).item()
        if self.log_joint > self.best[0]:
            self.best = self.log_joint, self.discrete | self.continuous


def _check(tracing: Tracing, summed: Collection[str]) -> None:
    if unknown := [name for name in summed if name not in tracing.variables]:
        raise InputError(
            f"sum_out: {unknown[0]!r} is not a discrete latent site; {suggest(unknown[0], tracing.variables)}"
        )
    if not tracing.variables:
        raise InputError("the model has no discrete latent site; use NUTS")
    if not tracing.free and tracing.variables.keys() <= set(summed):
        raise InputError("every site is summed out, so there is nothing to sample; use trace_model(...).exact()")
    if moving := [name for name in tracing.free if tracing.support_depends(name)]:
        raise InputError(
            f"the range of {moving[0]!r} depends on a discrete site; sample it on a fixed range and rescale"
        )
    for name, size in tracing.record.plates.items():
        if len(tracing.record.values[name]) < size:
            raise InputError(f"the plate {name!r} is subsampled, and MCMC needs all of its data; use a guide")
