"""Learning a graph by MCMC over its arcs (Fanti 3.4.1)."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from pgm_motion.models.body.graphs import FamilyCost, Parents

RESTARTS = 4  # chains, so that R-hat can compare them
DRAWS = 200  # kept of each
COOLING = 0.7  # the share of each run in which the temperature falls to one


class GraphTrace(NamedTuple):
    """Draws at a temperature of one, as (chain, draw)."""

    description_length: np.ndarray
    arcs: np.ndarray


def bic_cost(entropy: FamilyCost, frames: int, weights_an_arc: int) -> FamilyCost:
    """A family's description length in nats (3.43), from the entropy of its part given its parents."""
    penalty = weights_an_arc / 2 * float(np.log(frames))
    return lambda part, parents: frames * (entropy(part, parents) - entropy(part, ())) + penalty * len(parents)


def mcmc_graph(
    cost: FamilyCost, start: Parents, fan_in: int, decomposable: bool, rng: np.random.Generator
) -> tuple[Parents, GraphTrace]:
    """The cheapest graph met in several annealed runs: the first from `start`, and the others from no arcs."""
    parts = len(start)
    length = int(np.clip(120 * parts**2, 10_000, 60_000))
    strongest = [min(cost(part, (other,)) for other in range(parts) if other != part) for part in range(parts)]
    hottest = max(1.0, -0.3 * float(np.mean(strongest)))
    cooled = np.geomspace(1, 1 / hottest, int(COOLING * length))
    kept = set(np.linspace(len(cooled), length - 1, DRAWS).astype(int).tolist())
    best = (sum(map(cost, range(parts), start)), start)
    draws = []
    for run in range(RESTARTS):
        temperatures = np.append(hottest * cooled if run else np.ones_like(cooled), np.ones(length - len(cooled)))
        walk = metropolis(cost, ((),) * parts if run else start, fan_in, decomposable, temperatures, rng)
        for step, met in enumerate(walk):
            best = met if met[0] < best[0] - 1e-9 else best
            if step in kept:
                draws.append((met[0], sum(map(len, met[1]))))
    return best[1], GraphTrace(*np.reshape(draws, (RESTARTS, DRAWS, 2)).transpose(2, 0, 1))


def metropolis(
    cost: FamilyCost,
    graph: Parents,
    fan_in: int,
    decomposable: bool,
    temperatures: np.ndarray,
    rng: np.random.Generator,
) -> Iterator[tuple[float, Parents]]:
    """Yield the cost and graph after each step. Every move is as likely as its undoing, so no ratio corrects it."""
    total = sum(map(cost, range(len(graph)), graph))
    size = len(temperatures)
    picks = np.column_stack([rng.integers(3, size=size), rng.integers(len(graph), size=(size, 3))]).tolist()
    for pick, allowance in zip(picks, (temperatures * rng.exponential(size=size)).tolist(), strict=True):
        families = _move(graph, *pick)
        if families and all(len(family) <= fan_in for family in families.values()):
            rise = sum(cost(part, family) - cost(part, graph[part]) for part, family in families.items())
            if rise < allowance:
                moved = tuple(families.get(part, family) for part, family in enumerate(graph))
                if not any(_is_own_ancestor(moved, part) for part in families) and (
                    not decomposable or _perfect(moved)
                ):
                    graph = moved
                    total = total + rise
        yield total, graph


def _move(graph: Parents, kind: int, part: int, other: int, third: int) -> dict[int, tuple[int, ...]]:
    """The families after adding or deleting an arc, reversing it, or doing both of the first two at once."""
    parents = set(graph[part])
    if part == other:
        return {}
    if kind == 0:
        changed = {part: parents ^ {other}}
    elif kind == 1:
        changed = {part: parents - {other}, other: {*graph[other], part}} if other in parents else {}
    else:  # a full family could otherwise change only by way of a much poorer one
        changed = (
            {part: parents ^ {other, third}} if other in parents and third not in parents and third != part else {}
        )
    return {member: tuple(sorted(family)) for member, family in changed.items()}


def _is_own_ancestor(graph: Parents, part: int) -> bool:
    met = set()
    waiting = list(graph[part])
    while waiting:
        if (ancestor := waiting.pop()) not in met:
            met.add(ancestor)
            waiting += graph[ancestor]
    return part in met


def _perfect(graph: Parents) -> bool:
    """Whether all parents of a part are joined, which makes the families the cliques of a junction tree."""
    return all(a in graph[b] or b in graph[a] for family in graph for a, b in combinations(family, 2))
