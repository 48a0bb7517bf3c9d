"""Exact inference on factor tables: evidence, marginals, MAP and samples (Fanti 3.3.1 and 3.3.2)."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from pgm_motion.inference.engines.elimination import MEMORY_LIMIT, plan
from pgm_motion.inference.engines.factors import (
    Assignment,
    Factor,
    FactorGraph,
    ancestral_sample,
    check_possible,
    exponentiate,
    product,
    safe_log,
    sum_plates,
)

# From a clique's log table: what to keep for the way back, and the message over all but its last variable.
_Reduction = Callable[[Tensor], tuple[Tensor, Tensor]]
RECENTRING = 16  # messages, after which one's level is set aside, lest a long chain's total swamp its differences
APPROXIMATE = "use loopy propagation or sample propagation instead"


def _max_out(table: Tensor) -> tuple[Tensor, Tensor]:
    best = table.detach().max(-1, keepdim=True)
    return best.indices, best.values.squeeze(-1)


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
        batch = self.graph.shared_batch
        total = sum(
            constant.scale * (sum_plates(constant.table.double(), batch) if batched else constant.table.double().sum())
            for constant in self._summed[1]
        )
        assert isinstance(total, Tensor)
        return total.to(self.graph.factors[0].table.dtype)

    def conditional(self, name: str, assignment: Assignment) -> Tensor:
        """Weights of a variable's values, given those before it in `order`."""
        return self._summed[0][name].at(assignment)

    def marginals(self) -> dict[str, Tensor]:
        """Each variable's probabilities, as (*plates, value)."""
        children: dict[str, list[str]] = defaultdict(list)
        for name, separator in self.plan.separators.items():
            children[separator[-1] if separator else ""].append(name)
        sent: dict[str, Factor] = {}
        marginals = {}
        for name in self.order:
            clique = self._summed[0][name]
            total = clique.table.sum(-1)
            share = 1 / total.masked_fill(total == 0, 1)
            if name in sent:
                share = share * sent.pop(name).table
            joint = Factor(clique.scope, clique.table * share[..., None])
            sent.update((child, _marginalise(joint, self.plan.separators[child])) for child in children[name])
            smallest = min((sent[child] for child in children[name]), key=lambda f: len(f.scope), default=joint)
            marginals[name] = _marginalise(smallest, (name,)).table
        return {name: marginals[name] for name in self.graph.variables}

    def sample(self, count: int | None = None, generator: torch.Generator | None = None) -> dict[str, Tensor]:
        """Draw exact samples, as (count, *plates), or just one without that dimension."""
        return ancestral_sample(self, count, generator)

    def map(self) -> dict[str, Tensor]:
        """The most probable assignment, by dynamic programming."""
        choices = self._collect(_max_out)[0]
        assignment = dict[str, Tensor]()
        for name in self.order:
            assignment[name] = choices[name].at(assignment).squeeze(-1).expand(self.graph.variables[name].batch)
        return {name: assignment[name] for name in self.graph.variables}

    @cached_property
    def _summed(self) -> tuple[dict[str, Factor], list[Factor]]:
        # One allocation for all cliques spares the page faults that would cost more than the arithmetic.
        sizes = [self.plan.entries(name) for name in self.plan.separators]
        differentiable = torch.is_grad_enabled() and any(factor.table.requires_grad for factor in self.graph.factors)
        spaces = iter(() if differentiable else self.graph.factors[0].table.new_empty(sum(sizes)).split(sizes))

        def sum_out(table: Tensor) -> tuple[Tensor, Tensor]:
            weights, peak = exponentiate(table, None if differentiable else next(spaces).view(table.shape))
            return weights, safe_log(weights.sum(-1)) + peak

        return self._collect(sum_out)

    def _collect(self, reduce: _Reduction) -> tuple[dict[str, Factor], list[Factor]]:
        """Pass messages to the roots. Returns what each clique kept, and the factors left with no variable."""
        turn = {name: index for index, name in enumerate(self.plan.separators)}
        buckets: dict[str | None, list[Factor]] = defaultdict(list)
        for factor in self.graph.factors:
            buckets[min(factor.scope, key=turn.__getitem__, default=None)].append(factor)
        kept = {}
        for name, separator in self.plan.separators.items():
            variable = self.graph.variables[name]
            scope = (*separator, name)
            factors = buckets.pop(name, None) or [Factor((name,), self._zeros(*variable.batch, variable.size))]
            table = product(factors, scope, variable.batch, variable.scale)
            memo, message = reduce(table.expand(*variable.batch, *table.shape[len(variable.batch) :]))
            kept[name] = Factor(scope, memo)
            if separator and turn[name] % RECENTRING == RECENTRING - 1:
                level = message.detach().flatten(len(variable.batch)).amax(-1).nan_to_num(0, 0, 0)
                message = message - level.reshape(*level.shape, *[1] * len(separator))
                buckets[None].append(Factor((), level, variable.scale, name))
            buckets[separator[-1] if separator else None].append(Factor(separator, message, variable.scale, name))
        for constant in buckets[None]:
            check_possible(constant.table, f"the sites tied to {constant.name!r}")
        return kept, buckets[None]

    def _zeros(self, *shape: int) -> Tensor:
        return self.graph.factors[0].table.new_zeros(shape)


def _marginalise(joint: Factor, kept: tuple[str, ...]) -> Factor:
    """Sum a table of probabilities over the variables that are not kept."""
    dims = [index - len(joint.scope) for index, name in enumerate(joint.scope) if name not in kept]
    return Factor(tuple(name for name in joint.scope if name in kept), joint.table.sum(dims) if dims else joint.table)
