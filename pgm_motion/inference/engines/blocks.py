"""Exact inference on a block of variables given the rest, with all tables in one array and all values in another."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from itertools import combinations
from math import prod
from typing import NamedTuple

import networkx as nx
import numpy as np

from pgm_motion.errors import ImpossibleEvidence
from pgm_motion.inference.engines.elimination import MEMORY_LIMIT, Plan, plan
from pgm_motion.inference.engines.factors import FactorGraph
from pgm_motion.inference.engines.flat import Shape, starts_of
from pgm_motion.inference.engines.summing import Summing, schedule_of
from pgm_motion.inference.engines.variables import Scope, Variable
from pgm_motion.ops.compiled import kernel


def elements_of(variables: Mapping[str, Variable]) -> dict[str, np.ndarray]:
    """Where in a state each variable is, in the shape of its plates."""
    starts = starts_of(prod(variable.batch) for variable in variables.values())
    return {
        name: np.arange(start, stop).reshape(variable.batch)
        for (name, variable), start, stop in zip(variables.items(), starts, starts[1:], strict=False)
    }


class _Offsets(NamedTuple):
    """For each row, the sum of some elements of a state, each times its stride."""

    first: np.ndarray  # (row + 1,)
    element: np.ndarray
    stride: np.ndarray

    @classmethod
    def of(cls, parts: Iterable[tuple[Shape, list[np.ndarray], list[int]]]) -> "_Offsets":
        """Each part has a row for each index of its plates, with these variables' elements and strides."""
        counts = [0]
        elements = [np.empty(0, np.int64)]
        strides = []
        for batch, its_elements, its_strides in parts:
            counts += [len(its_strides)] * prod(batch)
            strides += its_strides * prod(batch)
            spread = [
                each.ravel() if each.shape == batch else np.broadcast_to(each, batch).ravel() for each in its_elements
            ]
            elements.append(np.array(spread, np.int64).T.ravel())
        return cls(np.cumsum(counts), np.concatenate(elements), np.array(strides, np.int64))


class Slices:
    """Where, among a graph's tables, those entries lie that agree with a state on all variables but the `free`."""

    def __init__(self, graph: FactorGraph, free: Collection[str]) -> None:
        """With none free, every factor has a slice; and otherwise those of the free variables."""
        elements = elements_of(graph.variables)
        starts = starts_of(factor.table.numel() for factor in graph.factors)
        self.factors: list[tuple[Scope, Shape, float]] = []
        self.names = []
        patterns = [np.empty(0, np.int64)]
        widths: list[int] = []
        parts = []
        for factor, start in zip(graph.factors, starts.tolist(), strict=False):
            is_free = tuple(name in free for name in factor.scope)
            if free and not any(is_free):
                continue
            pattern, strides = _pattern(tuple(factor.table.shape), is_free)
            self.factors.append((tuple(name for name in factor.scope if name in free), pattern.shape, factor.scale))
            self.names.append(factor.name)
            patterns.append(start + pattern.ravel())
            batch = factor.batch
            widths += [pattern.size // max(prod(batch), 1)] * prod(batch)
            parts.append((batch, [elements[name] for name in factor.scope if name not in free], strides))
        self._layout = np.concatenate(patterns), starts_of(widths), *_Offsets.of(parts)
        self.scales = np.repeat([scale for *_, scale in self.factors], [prod(shape) for _, shape, _ in self.factors])

    def at(self, state: np.ndarray) -> np.ndarray:
        return _places(*self._layout, state)


@lru_cache(maxsize=256)
def _pattern(shape: Shape, is_free: tuple[bool, ...]) -> tuple[np.ndarray, list[int]]:
    """A table's entries where the fixed variables are at their first values, and those variables' strides."""
    depth = len(shape) - len(is_free)
    pattern = np.arange(prod(shape)).reshape(shape)[(..., *(slice(None) if free else 0 for free in is_free))]
    return pattern.copy(), [prod(shape[depth + dim + 1 :]) for dim, free in enumerate(is_free) if not free]


class Block:
    """`load` some tables and a state, and then draw the block's variables or ask for their marginals."""

    def __init__(self, graph: FactorGraph, names: Collection[str]) -> None:
        self.slices = Slices(graph, set(names))
        variables = [variable for name, variable in graph.variables.items() if name in names]
        self.plan = plan(variables, (scope for scope, *_ in self.slices.factors))
        self.plan.check_memory(MEMORY_LIMIT, 8, "sample those sites instead")
        self.summing = Summing(schedule_of(self.plan, tuple(self.slices.factors)))
        self._draws = _draws_of(self.plan, elements_of(graph.variables), self.summing.schedule.clique)

    def load(self, tables: np.ndarray, state: np.ndarray) -> None:
        if not np.isfinite(self.summing.forward(tables.take(self.slices.at(state))).sum()):
            raise ImpossibleEvidence("the evidence has probability zero, whatever the values of the discrete sites")

    def draw(self, state: np.ndarray, rng: np.random.Generator) -> None:
        _draw(*self._draws, self.summing.weights, rng.random(len(self._draws[0])), state)

    def named(self, marginals: np.ndarray) -> dict[str, np.ndarray]:
        """From what `summing.marginals` gives: each variable's, as (*plates, value)."""
        pieces = np.split(marginals, self.summing.schedule.marginal[1:-1])
        variables = (self.plan.variables[name] for name in self.plan.separators)
        return {v.name: piece.reshape(*v.batch, v.size) for v, piece in zip(variables, pieces, strict=True)}


def _draws_of(
    order: Plan, elements: Mapping[str, np.ndarray], cliques: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """A row for each element, in the order of drawing: itself, its size, and where its conditionals start."""
    rows = []
    parts = []
    for name in reversed(list(order.separators)):
        variable = order.variables[name]
        sizes = order.shape(name)[len(variable.batch) :]
        own = elements[name].ravel()
        starts = cliques[order.turns[name]] + prod(sizes) * (own - own[:1])
        rows.append(np.stack([own, np.full(len(own), variable.size), starts], 1))
        strides = [prod(sizes[dim + 1 :]) for dim in range(len(sizes) - 1)]
        parts.append((variable.batch, [elements[other] for other in order.separators[name]], strides))
    return np.concatenate(rows), *_Offsets.of(parts)


@kernel
def _places(
    pattern: np.ndarray,
    edges: np.ndarray,
    first: np.ndarray,
    element: np.ndarray,
    stride: np.ndarray,
    state: np.ndarray,
) -> np.ndarray:
    places = pattern.copy()
    for row in range(len(edges) - 1):
        for term in range(first[row], first[row + 1]):
            offset = stride[term] * state[element[term]]
            for entry in range(edges[row], edges[row + 1]):
                places[entry] += offset
    return places


@kernel
def _draw(
    rows: np.ndarray,
    first: np.ndarray,
    element: np.ndarray,
    stride: np.ndarray,
    weights: np.ndarray,
    uniforms: np.ndarray,
    state: np.ndarray,
) -> None:
    for row in range(len(rows)):
        size, start = rows[row, 1], rows[row, 2]
        for term in range(first[row], first[row + 1]):
            start += stride[term] * state[element[term]]
        total = 0.0
        chosen = 0
        for value in range(size):
            total += weights[start + value]
        left = uniforms[row] * total
        for value in range(size):
            chosen = value if left >= 0 and weights[start + value] > 0 else chosen
            left -= weights[start + value]
        state[rows[row, 0]] = chosen


def covering_blocks(variables: Mapping[str, Variable], scopes: Iterable[Scope], most_states: int) -> list[set[str]]:
    """Blocks that together hold every variable, each a chordal graph with at most so many states in a clique."""
    neighbours: dict[str, set[str]] = {name: set() for name in variables}
    for one, two in (pair for scope in scopes for pair in combinations(scope, 2)):
        neighbours[one].add(two)
        neighbours[two].add(one)
    blocks: list[set[str]] = []
    left = list(variables)
    while left:
        block: set[str] = set()
        parts = nx.utils.UnionFind()
        for name in left:
            touched = defaultdict(list)
            for other in neighbours[name] & block:
                touched[parts[other]].append(other)
            if all(_is_clique([name, *others], variables, neighbours, most_states) for others in touched.values()):
                block.add(name)
                parts.union(name, *touched)
        blocks.append(block)
        left = [name for name in left if name not in block]
    return blocks


def _is_clique(
    names: list[str], variables: Mapping[str, Variable], neighbours: Mapping[str, set[str]], most_states: int
) -> bool:
    is_small = prod(variables[name].size for name in names) <= most_states
    is_one_plate = len({variables[name].batch for name in names}) == 1
    return is_small and is_one_plate and all(two in neighbours[one] for one, two in combinations(names, 2))
