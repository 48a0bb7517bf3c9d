"""Exact inference on factor tables: evidence, marginals, MAP and samples (Fanti 3.3.1 and 3.3.2)."""

from functools import cached_property, reduce

import torch
from torch import Tensor

from pgm_motion.inference.engines.compiled_sums import CompiledSums
from pgm_motion.inference.engines.elimination import MEMORY_LIMIT, plan
from pgm_motion.inference.engines.factors import (
    Assignment,
    FactorGraph,
    ancestral_sample,
    sum_plates,
)
from pgm_motion.inference.engines.flat import end_to_end, is_compiled
from pgm_motion.inference.engines.torch_sums import TorchSums, collect, max_out

APPROXIMATE = "use loopy propagation or sample propagation instead"


class JunctionTree:
    """Exact answers about a factor graph, batched over its plates. Work is done on first use, and kept.

    Raises `Intractable`, before allocating, if the cliques would take over `memory_limit` bytes, and
    `ImpossibleEvidence` if no assignment has any weight.
    """

    def __init__(self, graph: FactorGraph, *, memory_limit: int = MEMORY_LIMIT) -> None:
        self.graph = graph
        self.plan = plan(graph.variables.values(), (factor.scope for factor in graph.factors))
        self.plan.check_memory(memory_limit, graph.factors[0].table.element_size(), APPROXIMATE)

    @property
    def order(self) -> list[str]:
        """The order in which to assign the variables."""
        return list(self.plan.separators)[::-1]

    def log_evidence(self, *, batched: bool = False) -> Tensor:
        """The log of the total weight, differentiable. If `batched`, one for each index of the shared plates."""
        constants = self._sums.constants
        if batched:
            batch = self.graph.shared_batch
            total = reduce(torch.add, (factor.scale * sum_plates(factor.table.double(), batch) for factor in constants))
        else:
            total = end_to_end([f.table if f.scale == 1 else f.scale * f.table.double() for f in constants]).sum()
        return total.to(self.graph.factors[0].table.dtype)

    def conditional(self, name: str, assignment: Assignment) -> Tensor:
        """Weights of a variable's values, given those before it in `order`."""
        return self._sums.conditional(name).at(assignment)

    def marginals(self) -> dict[str, Tensor]:
        """Each variable's probabilities, as (*plates, value)."""
        return self._sums.marginals()

    def sample(self, count: int | None = None, generator: torch.Generator | None = None) -> dict[str, Tensor]:
        """Draw exact samples, as (count, *plates), or just one without that dimension."""
        return ancestral_sample(self, count, generator)

    def map(self) -> dict[str, Tensor]:
        """The most probable assignment, by dynamic programming."""
        choices = collect(self.graph, self.plan, max_out)[0]
        assignment = dict[str, Tensor]()
        for name in self.order:
            assignment[name] = choices[name].at(assignment).squeeze(-1).expand(self.graph.variables[name].batch)
        return {name: assignment[name] for name in self.graph.variables}

    @cached_property
    def _sums(self) -> CompiledSums | TorchSums:
        kind = CompiledSums if self.graph.variables and is_compiled(self.graph.factors[0].table) else TorchSums
        return kind(self.graph, self.plan)
