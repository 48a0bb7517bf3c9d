"""Factor tables over discrete variables: the one interface between models and engines.

A table holds logarithms. Its leading dimensions are plates, the same number throughout a graph and of size one where
they do not apply; then comes a dimension for each variable of its scope. A variable in a plate stands for one
variable at each index, and a factor in a plate for one factor at each index.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import Tensor

from pgm_motion.errors import ImpossibleEvidence
from pgm_motion.inference.engines.variables import Scope, Variable

Assignment = Mapping[str, Tensor]


@dataclass(frozen=True, eq=False)
class Factor:
    """A table that counts `scale` times."""

    scope: Scope
    table: Tensor
    scale: float = 1.0
    name: str = ""

    @property
    def batch(self) -> tuple[int, ...]:
        return tuple(self.table.shape[: self.table.dim() - len(self.scope)])

    def over(self, scope: Scope) -> Tensor:
        """The table with a dimension for each variable of a wider scope, in that order."""
        depth = len(self.batch)
        order = [depth + self.scope.index(name) for name in scope if name in self.scope]
        shape = [self.table.shape[depth + self.scope.index(name)] if name in self.scope else 1 for name in scope]
        return self.table.permute((*range(depth), *order)).reshape((*self.batch, *shape))

    def at(self, assignment: Assignment) -> Tensor:
        """Fix the variables that are assigned. Their values may have sample dimensions before the plates."""
        fixed = [name for name in self.scope if name in assignment]
        if not fixed:
            return self.table
        plates = [
            torch.arange(size, device=self.table.device).reshape(size, *[1] * (len(self.batch) - dim - 1))
            for dim, size in enumerate(self.batch)
        ]
        free = [name for name in self.scope if name not in assignment]
        return self.over((*fixed, *free))[(*plates, *(assignment[name] for name in fixed))]

    def given(self, assignment: Assignment) -> "Factor":
        """The factor over the variables that are not assigned."""
        free = tuple(name for name in self.scope if name not in assignment)
        return self if free == self.scope else Factor(free, self.at(assignment), self.scale, self.name)


@dataclass(frozen=True, eq=False)
class FactorGraph:
    """An unnormalised distribution: the product of the factors."""

    variables: Mapping[str, Variable]
    factors: Sequence[Factor]

    def given(self, assignment: Assignment) -> "FactorGraph":
        """The graph over the variables that are not assigned."""
        free = {name: variable for name, variable in self.variables.items() if name not in assignment}
        return FactorGraph(free, [factor.given(assignment) for factor in self.factors])

    def with_tables(self, flat: Tensor) -> "FactorGraph":
        """With other tables of the same shapes, from one array."""
        pieces = flat.to(self.factors[0].table).split([factor.table.numel() for factor in self.factors])
        pairs = zip(self.factors, pieces, strict=True)
        return FactorGraph(self.variables, [replace(old, table=new.view(old.table.shape)) for old, new in pairs])

    def score(self, assignment: Assignment, batch: tuple[int, ...] | None = None) -> Tensor:
        """The log weight of a full assignment, summed over all plates but those that `batch` keeps."""
        kept = batch or (1,) * len(self.factors[0].batch)
        total = sum(factor.scale * sum_plates(factor.at(assignment), kept) for factor in self.factors)
        assert isinstance(total, Tensor)
        return total if batch else total.reshape(total.shape[: total.dim() - len(kept)])

    @property
    def shared_batch(self) -> tuple[int, ...]:
        """The plates that hold every variable, along which the graph falls into independent problems."""
        batches = [variable.batch for variable in self.variables.values()] or [f.batch for f in self.factors]
        batches += [factor.batch for factor in self.factors if factor.scope]
        return tuple(sizes[0] if len(set(sizes)) == 1 else 1 for sizes in zip(*batches, strict=True))


class Engine(Protocol):
    """What every engine gives: a distribution over assignments, as a chain of conditionals."""

    graph: FactorGraph

    @property
    def order(self) -> list[str]: ...

    def conditional(self, name: str, assignment: Assignment) -> Tensor: ...

    def marginals(self) -> dict[str, Tensor]: ...

    def map(self) -> dict[str, Tensor]: ...


def ancestral_sample(engine: Engine, count: int | None, generator: torch.Generator | None) -> dict[str, Tensor]:
    """Draw (count, *plates) assignments from an engine's conditionals, or one without that dimension."""
    assignment: dict[str, Tensor] = {}
    for name in engine.order:
        variable = engine.graph.variables[name]
        shape = (*([] if count is None else [count]), *variable.batch, variable.size)
        assignment[name] = draw(engine.conditional(name, assignment).expand(shape), generator)
    return {name: assignment[name] for name in engine.graph.variables}


def with_zeros(graph: FactorGraph) -> list[Factor]:
    """The factors that forbid some values. Most graphs have none, which one look at them all shows."""
    if torch.cat([factor.table.reshape(-1) for factor in graph.factors]).min() > -torch.inf:
        return []
    return [factor for factor in graph.factors if (factor.table == -torch.inf).any()]


def sum_plates(table: Tensor, batch: tuple[int, ...], variables: int = 0) -> Tensor:
    """Multiply a factor's copies over the plates that `batch` lacks; `variables` dimensions follow the plates."""
    dims = [dim - len(batch) - variables for dim, size in enumerate(batch) if size == 1]
    dims = [dim for dim in dims if table.shape[dim] > 1]
    return table.sum(dims, keepdim=True) if dims else table


def product(factors: Iterable[Factor], scope: Scope, batch: tuple[int, ...], scale: float = 1.0) -> Tensor:
    """The log product of one or more factors, as seen by variables of this `batch` and `scale`."""
    tables = []
    for factor in factors:
        table = sum_plates(factor.over(scope), batch, len(scope))
        tables.append(table if factor.scale == scale else table * (factor.scale / scale))
    tables.sort(key=torch.numel)  # so that only the last addition is of full size
    return sum(tables[1:], tables[0])


def safe_log(weights: Tensor) -> Tensor:
    """The logarithm, with a zero gradient where it is minus infinity."""
    empty = weights == 0
    return weights.masked_fill(empty, 1).log().masked_fill(empty, -torch.inf)


def exponentiate(table: Tensor) -> tuple[Tensor, Tensor]:
    """Return weights whose largest along the last dimension is one (or zero), and the logarithm taken out."""
    peak = table.detach().amax(-1, keepdim=True)
    peak = peak.masked_fill(peak == -torch.inf, 0)
    # On some processors, exp2 is several times as fast as exp.
    return (table - peak).mul_(1 / math.log(2)).exp2_(), peak.squeeze(-1)


def draw(weights: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """Sample an index of the last dimension in proportion to its weights."""
    cumulative = weights.detach().cumsum(-1)
    level = torch.rand((*weights.shape[:-1], 1), generator=generator, dtype=weights.dtype, device=weights.device)
    return (cumulative < (1 - level) * cumulative[..., -1:]).sum(-1)


def check_possible(log_weight: Tensor, what: str) -> None:
    if not torch.isfinite(log_weight).all():
        cause = "has probability zero" if (log_weight == -torch.inf).any() else "gives a NaN or infinite density"
        raise ImpossibleEvidence(f"the evidence {cause}, whatever the values of {what}")
