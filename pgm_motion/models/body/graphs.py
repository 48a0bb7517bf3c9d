"""Graphs over parts: choosing one greedily, and describing it."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import combinations

import networkx as nx
import numpy as np

from pgm_motion.ops.gaussian import condition, coordinates

Parents = tuple[tuple[int, ...], ...]
FamilyCost = Callable[[int, tuple[int, ...]], float]


def entropy_cost(weight: np.ndarray, covariance: np.ndarray, features: int) -> FamilyCost:
    """The entropy of a part given some parents, averaged over phases, up to a constant."""

    @cache
    def cost(part: int, parents: tuple[int, ...]) -> float:
        _, residual = condition(covariance, coordinates([part], features), coordinates(list(parents), features))
        return 0.5 * float(weight @ np.linalg.slogdet(residual)[1])

    return cost


def greedy_graph(cost: FamilyCost, parts: int, fan_in: int, decomposable: bool) -> Parents:
    """Grow a graph from the steadiest part, always adding the part that its parents predict best (Fanti 3.2.3).

    In a decomposable graph, a part's parents lie within one earlier family, so that they form a clique. Otherwise
    they are any earlier parts, chosen one at a time.
    """
    first = min(range(parts), key=lambda part: cost(part, ()))
    parents: dict[int, tuple[int, ...]] = {first: ()}
    cliques = {(first,)[:fan_in]}

    def best_parents(part: int) -> tuple[int, ...]:
        if decomposable:
            return min(sorted(cliques), key=lambda clique: cost(part, clique))
        chosen: tuple[int, ...] = ()
        for _ in range(min(fan_in, len(parents))):
            larger = [tuple(sorted((*chosen, other))) for other in parents if other not in chosen]
            chosen = min(larger, key=lambda option: cost(part, option))
        return chosen

    while len(parents) < parts:
        options = [(part, best_parents(part)) for part in range(parts) if part not in parents]
        part, chosen = min(options, key=lambda option: cost(*option) - cost(option[0], ()))
        parents[part] = chosen
        family = sorted((part, *chosen))
        cliques = {tuple(family)} if len(family) <= fan_in else cliques | set(combinations(family, fan_in))
    return tuple(parents[part] for part in range(parts))


def directed(parents: Sequence[Sequence[int]]) -> nx.DiGraph:
    graph = nx.DiGraph()
    graph.add_nodes_from(range(len(parents)))
    graph.add_edges_from((parent, part) for part, family in enumerate(parents) for parent in family)
    return graph


def is_decomposable(parents: Parents) -> bool:
    """Whether the families themselves are the cliques of a junction tree."""
    moral = nx.moral_graph(directed(parents))
    families = [{part, *family} for part, family in enumerate(parents)]
    return nx.is_chordal(moral) and all(
        any(set(clique) <= family for family in families) for clique in nx.find_cliques(moral)
    )
