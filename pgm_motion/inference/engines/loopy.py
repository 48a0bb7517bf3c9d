"""Loopy belief propagation on the clique graph, in its sum-product and max-product forms (Fanti 3.3.3)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pgm_motion.errors import InputError, suggest
from pgm_motion.inference.engines.clusters import cluster_graph
from pgm_motion.inference.engines.factors import (
    Assignment,
    Factor,
    FactorGraph,
    check_possible,
    exponentiate,
    product,
    sum_plates,
)
from pgm_motion.inference.engines.variables import Scope

SCHEDULES = ("sweep", "random", "parallel")
_FLOOR = -1e9  # stands for minus infinity in messages, so that one can be taken out of a belief again
_Edge = tuple[int, int]


@dataclass(frozen=True)
class LoopySettings:
    """How messages are passed.

    Attributes:
        iterations: The most times that each message is updated in one start.
        tolerance: A start has converged once no update would move a message's probabilities by more.
        damping: The share of the old log message that an update keeps.
        schedule: "sweep" goes to the roots and back, "random" shuffles that, "parallel" updates all at once.
        restarts: Further starts, from random messages in random order, while none has converged.
        seed: Of that randomness.
    """

    iterations: int = 100
    tolerance: float = 1e-6
    damping: float = 0.0
    schedule: Literal["sweep", "random", "parallel"] = "sweep"
    restarts: int = 2
    seed: int = 0

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "LoopySettings":
        if unknown := [key for key in settings if key not in cls.__annotations__]:
            raise InputError(f"unknown setting {unknown[0]!r}; {suggest(unknown[0], cls.__annotations__)}")
        return cls(**settings)

    def __post_init__(self) -> None:
        if self.schedule not in SCHEDULES:
            raise InputError(f"unknown schedule {self.schedule!r}; choose from {', '.join(SCHEDULES)}")
        if not (0 <= self.damping < 1 and self.iterations >= 1 and self.restarts >= 0):
            raise InputError("loopy propagation needs 0 <= damping < 1, iterations >= 1 and restarts >= 0")


class Convergence(NamedTuple):
    """How propagation ended. `residuals` has the last change for each index of the plates that all sites share."""

    converged: bool
    iterations: int
    starts: int
    residuals: Tensor

    @property
    def residual(self) -> float:
        return float(self.residuals.max())


class Loopy:
    """Approximate answers about a factor graph, exact where its cliques form a tree. They are not differentiable."""

    def __init__(self, graph: FactorGraph, settings: LoopySettings | None = None) -> None:
        self.graph = graph
        self.settings = settings or LoopySettings()
        self.structure = cluster_graph(graph.variables.values(), (factor.scope for factor in graph.factors))
        self._members: list[list[Factor]] = [[] for _ in self.structure.clusters]
        self._holders: dict[str, list[int]] = {name: [] for name in graph.variables}
        for factor in graph.factors:
            if factor.scope:
                self._members[self.structure.home[factor.scope]].append(factor)
            else:
                check_possible(factor.table, f"the discrete sites (see {factor.name!r})")
        self._potentials = [self._potential(number) for number in range(len(self._members))]

    @property
    def order(self) -> list[str]:
        return self.structure.order

    def convergence(self, *, maximise: bool = False) -> Convergence:
        """The report of sum-product, which marginals and samples use, or of max-product, which `map` uses."""
        return self._maximised[1] if maximise else self._summed[1]

    def marginals(self) -> dict[str, Tensor]:
        """Each variable's belief, as (*plates, value)."""
        beliefs = self._summed[0]
        dtype = self.graph.factors[0].table.dtype
        return {
            name: _reduce(beliefs[self.structure.home[name,]], (name,), maximise=False).softmax(-1).to(dtype)
            for name in self.graph.variables
        }

    def conditional(self, name: str, assignment: Assignment) -> Tensor:
        """Weights of a variable's values, given those before it in `order`."""
        table = self._conditional(self._summed[0], name, assignment, maximise=False)
        return exponentiate(table)[0].to(self.graph.factors[0].table.dtype)

    def map(self) -> dict[str, Tensor]:
        """The best assignment that any start of max-product decoded."""
        return self._maximised[0]

    @cached_property
    def _summed(self) -> tuple[list[Factor], Convergence]:
        runs = self._starts(maximise=False)
        beliefs, report = min(runs, key=lambda run: run[1].residual)
        return beliefs, report._replace(starts=len(runs))

    @cached_property
    def _maximised(self) -> tuple[dict[str, Tensor], Convergence]:
        runs = self._starts(maximise=True)
        batch = self.graph.shared_batch
        best = {}
        best_score = None
        for beliefs, _ in runs:
            decoded: dict[str, Tensor] = {}
            for name in self.order:
                decoded[name] = self._conditional(beliefs, name, decoded, maximise=True).argmax(-1)
            score = self.graph.score(decoded, batch)
            if best_score is not None:
                decoded = {name: torch.where(score > best_score, decoded[name], best[name]) for name in decoded}
            best = decoded
            best_score = score if best_score is None else torch.maximum(score, best_score)
        residuals = torch.stack([report.residuals for _, report in runs]).amin(0)
        converged = bool((residuals <= self.settings.tolerance).all())
        report = Convergence(converged, runs[-1][1].iterations, len(runs), residuals)
        return {name: best[name] for name in self.graph.variables}, report

    def _potential(self, number: int) -> Tensor:
        scope, batch, scale = self.structure.clusters[number]
        for name in scope:
            self._holders[name].append(number)
        shape = (*batch, *(self.graph.variables[name].size for name in scope))
        zeros = self.graph.factors[0].table.new_zeros(shape, dtype=torch.float64)
        return product([Factor(scope, zeros, scale), *self._members[number]], scope, batch, scale).detach()

    def _starts(self, *, maximise: bool) -> list[tuple[list[Factor], Convergence]]:
        rng = np.random.default_rng(self.settings.seed)
        runs = [self._propagate(rng, maximise, restart=0)]
        while not runs[-1][1].converged and len(runs) <= self.settings.restarts:
            runs.append(self._propagate(rng, maximise, restart=len(runs)))
        return runs

    def _propagate(self, rng: np.random.Generator, maximise: bool, restart: int) -> tuple[list[Factor], Convergence]:
        settings = self.settings
        edges = list(self.structure.separators)
        batch = self.graph.shared_batch
        state = _Messages(self, maximise)
        for edge in edges if restart else ():
            old = state.messages[edge]
            state.put(edge, old + torch.as_tensor(rng.normal(size=old.shape), device=old.device))
        # A start that would not settle gets another order, and more damping.
        damping = max(settings.damping, min(1 - 0.5**restart, 0.9))
        for iteration in range(1, settings.iterations + 1):
            if restart or settings.schedule == "random":
                rng.shuffle(edges)
            residuals = self.graph.factors[0].table.new_zeros(batch, dtype=torch.float64)
            updates = ((edge, state.compute(edge)) for edge in edges)
            for edge, new in list(updates) if settings.schedule == "parallel" else updates:
                old = state.messages[edge]
                change = (new.exp() - old.exp()).abs()
                inner = [dim for dim in range(new.dim()) if dim >= len(batch) or batch[dim] == 1]
                residuals = torch.maximum(residuals, change.amax(inner, keepdim=True).reshape(batch))
                state.put(edge, torch.lerp(new, old, damping) if damping else new)
            report = Convergence(bool((residuals <= settings.tolerance).all()), iteration, 1, residuals)
            if report.converged:
                break
        for belief in state.beliefs:
            _normalised(belief.table, belief.scope)
        return state.beliefs, report

    def _conditional(self, beliefs: list[Factor], name: str, assignment: Assignment, *, maximise: bool) -> Tensor:
        """Condition the belief that knows most of the assignment, and avoid values that a factor forbids."""
        variable = self.graph.variables[name]
        holders = [beliefs[number] for number in self._holders[name] if beliefs[number].batch == variable.batch]
        belief = max(holders, key=lambda belief: sum(other in assignment for other in belief.scope))
        kept = tuple(other for other in belief.scope if other == name or other in assignment)
        table = Factor(kept, _reduce(belief, kept, maximise)).at(assignment).clamp(min=_FLOOR)
        for number in self._holders[name]:
            scope = self.structure.clusters[number].scope
            if all(other == name or other in assignment for other in scope):
                forbidden = Factor(scope, self._potentials[number]).at(assignment) == -torch.inf
                table = table + 2 * _FLOOR * sum_plates(forbidden, variable.batch, 1)
        return table


class _Messages:
    """One start's messages, with the beliefs that they give. A message has the plates of both its ends."""

    def __init__(self, engine: Loopy, maximise: bool) -> None:
        self.clusters = engine.structure.clusters
        self.separators = engine.structure.separators
        self.maximise = maximise
        self.beliefs = [
            Factor(c.scope, table.clone()) for c, table in zip(self.clusters, engine._potentials, strict=True)
        ]
        self.messages: dict[_Edge, Tensor] = {}
        for (source, target), separator in self.separators.items():
            batch = map(max, self.clusters[source].batch, self.clusters[target].batch)
            sizes = (engine.graph.variables[name].size for name in separator)
            self.messages[source, target] = self.beliefs[source].table.new_zeros((*batch, *sizes))

    def compute(self, edge: _Edge) -> Tensor:
        separator = self.separators[edge]
        total = _reduce(self.beliefs[edge[0]], separator, self.maximise)
        return _normalised(total - self.messages[edge[::-1]], separator)

    def put(self, edge: _Edge, message: Tensor) -> None:
        source = self.clusters[edge[0]]
        target = self.clusters[edge[1]]
        change = Factor(self.separators[edge], message - self.messages[edge], max(source.scale, target.scale))
        self.beliefs[edge[1]].table.add_(product([change], target.scope, target.batch, target.scale))
        self.messages[edge] = message


def _reduce(belief: Factor, kept: Scope, maximise: bool) -> Tensor:
    """Sum or maximise over the variables that are not kept, and put the others in that order."""
    dims = [index - len(belief.scope) for index, name in enumerate(belief.scope) if name not in kept]
    table = belief.table if not dims else belief.table.amax(dims) if maximise else belief.table.logsumexp(dims)
    return Factor(tuple(name for name in belief.scope if name in kept), table).over(kept)


def _normalised(table: Tensor, scope: Scope) -> Tensor:
    peak = table.amax(list(range(-len(scope), 0)), keepdim=True)
    check_possible(peak.masked_fill(peak < _FLOOR / 10, -torch.inf), f"the sites tied to {scope[0]!r}")
    return (table - peak).clamp(min=_FLOOR)
