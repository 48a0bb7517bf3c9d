"""Loopy belief propagation on the clique graph, in its sum-product and max-product forms (Fanti 3.3.3)."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pgm_motion.errors import InputError, suggest
from pgm_motion.inference.engines.clusters import cluster_graph
from pgm_motion.inference.engines.compiled_messages import FLOOR, CompiledMessages
from pgm_motion.inference.engines.factors import (
    Assignment,
    Factor,
    FactorGraph,
    check_possible,
    exponentiate,
    sum_plates,
    with_zeros,
)
from pgm_motion.inference.engines.flat import is_compiled
from pgm_motion.inference.engines.torch_messages import TorchMessages, reduced

SCHEDULES = ("sweep", "random", "parallel")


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
        for factor in graph.factors:
            if not factor.scope:
                check_possible(factor.table, f"the discrete sites (see {factor.name!r})")

    @property
    def order(self) -> list[str]:
        return self.structure.order

    def convergence(self, *, maximise: bool = False) -> Convergence:
        """The report of sum-product, which marginals and samples use, or of max-product, which `map` uses."""
        return self._maximised[1] if maximise else self._summed[1]

    def marginals(self) -> dict[str, Tensor]:
        """Each variable's belief, as (*plates, value)."""
        alike = defaultdict(list)  # variables that lie alike in their beliefs are worked out together
        for name in self.graph.variables:
            belief = self._summed[0][self.structure.home[name,]]
            alike[belief.table.shape, len(belief.scope), belief.scope.index(name)].append((name, belief))
        marginals: dict[str, Tensor] = {}
        for members in alike.values():
            names, beliefs = zip(*members, strict=True)
            stack = Factor(beliefs[0].scope, torch.stack([belief.table for belief in beliefs]))
            tables = reduced(stack, names[:1], maximise=False).softmax(-1).to(self.graph.factors[0].table.dtype)
            marginals.update(zip(names, tables.unbind(), strict=True))
        return {name: marginals[name] for name in self.graph.variables}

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

    @cached_property
    def _holders(self) -> dict[str, list[int]]:
        holders: dict[str, list[int]] = {name: [] for name in self.graph.variables}
        for number, cluster in enumerate(self.structure.clusters):
            for name in cluster.scope:
                holders[name].append(number)
        return holders

    @cached_property
    def _forbidding(self) -> dict[str, list[Factor]]:
        """For each variable, its factors that have zeros."""
        forbidding: dict[str, list[Factor]] = {name: [] for name in self.graph.variables}
        for factor in with_zeros(self.graph):
            for name in factor.scope:
                forbidding[name].append(factor)
        return forbidding

    def _starts(self, *, maximise: bool) -> list[tuple[list[Factor], Convergence]]:
        rng = np.random.default_rng(self.settings.seed)
        runs = [self._propagate(rng, maximise, restart=0)]
        while not runs[-1][1].converged and len(runs) <= self.settings.restarts:
            runs.append(self._propagate(rng, maximise, restart=len(runs)))
        return runs

    def _propagate(self, rng: np.random.Generator, maximise: bool, restart: int) -> tuple[list[Factor], Convergence]:
        settings = self.settings
        kind = CompiledMessages if self.graph.variables and is_compiled(self.graph.factors[0].table) else TorchMessages
        messages = kind(self.graph, self.structure, maximise)
        order = np.arange(len(self.structure.separators))
        if restart:
            messages.perturb(rng)
        # A start that would not settle gets another order, and more damping.
        damping = max(settings.damping, min(1 - 0.5**restart, 0.9))
        for iteration in range(1, settings.iterations + 1):
            if restart or settings.schedule == "random":
                rng.shuffle(order)
            residuals = messages.update(order, float(damping), settings.schedule == "parallel")
            report = Convergence(bool((residuals <= settings.tolerance).all()), iteration, 1, residuals)
            if report.converged:
                break
        return messages.beliefs(), report

    def _conditional(self, beliefs: list[Factor], name: str, assignment: Assignment, *, maximise: bool) -> Tensor:
        """Condition the belief that knows most of the assignment, and avoid values that a factor forbids."""
        variable = self.graph.variables[name]
        holders = [beliefs[number] for number in self._holders[name] if beliefs[number].batch == variable.batch]
        belief = max(holders, key=lambda belief: sum(other in assignment for other in belief.scope))
        kept = tuple(other for other in belief.scope if other == name or other in assignment)
        table = Factor(kept, reduced(belief, kept, maximise)).at(assignment).clamp(min=FLOOR)
        for factor in self._forbidding[name]:
            if all(other == name or other in assignment for other in factor.scope):
                table = table + 2 * FLOOR * sum_plates(factor.at(assignment) == -torch.inf, variable.batch, 1)
        return table
