"""The posterior of any Pyro model's discrete sites, in the model's own names, shapes and values."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Generic, TypeVar

import torch
from torch import Tensor

from pgm_motion.errors import InputError
from pgm_motion.inference.engines.factors import Engine, FactorGraph, ancestral_sample
from pgm_motion.inference.engines.junction import JunctionTree
from pgm_motion.inference.engines.loopy import Convergence, Loopy
from pgm_motion.inference.tracer.probe import uncollected
from pgm_motion.inference.tracer.terms import times
from pgm_motion.inference.tracer.tracing import Tracing

AnyEngine = TypeVar("AnyEngine", bound=Engine)


class ConvergenceWarning(RuntimeWarning):
    """Loopy propagation stopped before its messages settled."""


class DiscretePosterior(Generic[AnyEngine]):
    """The posterior of a model's discrete sites. Results have the shapes of the sites' plates."""

    def __init__(self, tracing: Tracing, engine: AnyEngine) -> None:
        self.tracing = tracing
        self.engine = engine

    def support(self, site: str) -> Tensor:
        """A site's values, in the order of its marginal's last dimension."""
        return self.tracing.supports[site]

    @property
    def rows(self) -> dict[str, Tensor]:
        """For each plate that is subsampled, the indices that the results describe, in their order."""
        record = self.tracing.record
        return {name: record.values[name] for name, size in record.plates.items() if len(record.values[name]) < size}

    @uncollected()
    def marginals(self) -> dict[str, Tensor]:
        """Each site's probabilities, as (*plates, value)."""
        return {name: self.tracing.trim(name, table, 1) for name, table in self.engine.marginals().items()}

    def map(self) -> dict[str, Tensor]:
        """The most probable joint assignment."""
        return self._values(self.engine.map())

    def sample(self, count: int | None = None, *, generator: torch.Generator | None = None) -> dict[str, Tensor]:
        """Joint samples as (count, *plates), or a single one, with any continuous values that they are given."""
        return self._given(count) | self._values(ancestral_sample(self.engine, count, generator))

    def _given(self, count: int | None) -> dict[str, Tensor]:
        record = self.tracing.record
        given = {name: value.detach() for name, value in record.values.items() if name not in record.plates}
        return given if count is None else {name: value.expand(count, *value.shape) for name, value in given.items()}

    def _values(self, indices: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name: self.tracing.value(name, index) for name, index in indices.items()}


class ExactPosterior(DiscretePosterior[JunctionTree]):
    """By the junction tree (Fanti 3.3.2)."""

    def log_evidence(self, *, batched: bool = False) -> Tensor:
        """The log density of all that is observed or given, differentiable in the model's parameters.

        If `batched`, there is one value for each index of the plates that hold every discrete site.
        """
        if (scale := self.tracing.learned_scale) is None:
            return self.engine.log_evidence(batched=batched)
        gain = scale / scale.detach()  # one, with the gradient that the engine's plain number lacks
        graph = self.engine.graph
        factors = [replace(factor, table=times(factor.table, 1 / gain)) for factor in graph.factors]
        return gain * JunctionTree(FactorGraph(graph.variables, factors)).log_evidence(batched=batched)


class LoopyPosterior(DiscretePosterior[Loopy]):
    """By loopy propagation (Fanti 3.3.3). An answer from messages that did not settle comes with a warning."""

    def convergence(self, *, maximise: bool = False) -> Convergence:
        """The report of sum-product (marginals and samples), or of max-product (`map`)."""
        return self.engine.convergence(maximise=maximise)

    def check(self, *, maximise: bool = False) -> None:
        """Warn if the messages did not settle."""
        if not (report := self.convergence(maximise=maximise)).converged:
            message = f"loopy propagation did not converge in {report.starts} start(s); try more damping or iterations"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def marginals(self) -> dict[str, Tensor]:
        self.check()
        return super().marginals()

    def sample(self, count: int | None = None, *, generator: torch.Generator | None = None) -> dict[str, Tensor]:
        self.check()
        return super().sample(count, generator=generator)

    def map(self) -> dict[str, Tensor]:
        self.check(maximise=True)
        if self.engine.graph.score(self.engine.map()) == -torch.inf:
            raise InputError("max-product found no possible assignment; try more restarts, or the junction tree")
        return super().map()
