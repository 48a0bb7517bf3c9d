"""Loopy propagation's messages in torch's own operations, which run on any device."""

import numpy as np
import torch
from torch import Tensor

from pgm_motion.inference.engines.clusters import ClusterGraph
from pgm_motion.inference.engines.compiled_messages import FLOOR
from pgm_motion.inference.engines.factors import Factor, FactorGraph, check_possible, product
from pgm_motion.inference.engines.variables import Scope

_Edge = tuple[int, int]


class TorchMessages:
    """As `CompiledMessages`."""

    def __init__(self, graph: FactorGraph, structure: ClusterGraph, maximise: bool) -> None:
        self.clusters = structure.clusters
        self.separators = structure.separators
        self.maximise = maximise
        self.batch = graph.shared_batch
        self.like = graph.factors[0].table.new_zeros((), dtype=torch.float64)

        def zeros(batch: tuple[int, ...], scope: Scope) -> Tensor:
            return self.like.new_zeros((*batch, *(graph.variables[name].size for name in scope)))

        self.tables = [Factor(cluster.scope, zeros(cluster.batch, cluster.scope)) for cluster in self.clusters]
        for factor in graph.factors:
            if factor.scope:
                self._add(structure.home[factor.scope], factor)
        self.messages = {
            (one, two): zeros(tuple(map(max, self.clusters[one].batch, self.clusters[two].batch)), separator)
            for (one, two), separator in self.separators.items()
        }

    def perturb(self, rng: np.random.Generator) -> None:
        for edge, old in self.messages.items():
            self._put(edge, torch.as_tensor(rng.normal(size=old.shape), device=old.device))

    def update(self, order: np.ndarray, damping: float, at_once: bool) -> Tensor:
        edges = list(self.separators)
        residuals = self.like.new_zeros(self.batch)
        updates = ((edges[number], self._compute(edges[number])) for number in order)
        for edge, new in list(updates) if at_once else updates:
            old = self.messages[edge]
            change = (new.exp() - old.exp()).abs()
            inner = [dim for dim in range(new.dim()) if dim >= len(self.batch) or self.batch[dim] == 1]
            residuals = torch.maximum(residuals, change.amax(inner, keepdim=True).reshape(self.batch))
            self._put(edge, torch.lerp(new, old, damping) if damping else new)
        return residuals

    def beliefs(self) -> list[Factor]:
        for belief in self.tables:
            _normalised(belief.table, belief.scope)
        return self.tables

    def _compute(self, edge: _Edge) -> Tensor:
        separator = self.separators[edge]
        total = reduced(self.tables[edge[0]], separator, self.maximise)
        return _normalised(total - self.messages[edge[::-1]], separator)

    def _put(self, edge: _Edge, message: Tensor) -> None:
        scale = max(self.clusters[number].scale for number in edge)
        self._add(edge[1], Factor(self.separators[edge], message - self.messages[edge], scale))
        self.messages[edge] = message

    def _add(self, cluster: int, factor: Factor) -> None:
        self.tables[cluster].table.add_(product([factor], *self.clusters[cluster]).detach())


def reduced(belief: Factor, kept: Scope, maximise: bool) -> Tensor:
    """Sum or maximise over the variables that are not kept, and put the others in that order."""
    dims = [index - len(belief.scope) for index, name in enumerate(belief.scope) if name not in kept]
    table = belief.table if not dims else belief.table.amax(dims) if maximise else belief.table.logsumexp(dims)
    return Factor(tuple(name for name in belief.scope if name in kept), table).over(kept)


def _normalised(table: Tensor, scope: Scope) -> Tensor:
    peak = table.amax(list(range(-len(scope), 0)), keepdim=True)
    check_possible(peak.masked_fill(peak < FLOOR / 10, -torch.inf), f"the sites tied to {scope[0]!r}")
    return (table - peak).clamp(min=FLOOR)
