"""The clique graph on which loopy propagation runs (Fanti 3.3.2): a junction tree whenever the scopes allow one."""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import networkx as nx

from pgm_motion.inference.engines.variables import Scope, Variable, within


class Cluster(NamedTuple):
    scope: Scope
    batch: tuple[int, ...]
    scale: float


@dataclass(frozen=True, eq=False)
class ClusterGraph:
    clusters: list[Cluster]
    home: dict[Scope, int]  # the cluster that holds each factor's scope, and each single variable
    separators: dict[tuple[int, int], Scope]  # of directed edges, towards the roots and then back
    order: list[str]  # of variables: outer plates first, and then those most tied to earlier ones


def cluster_graph(variables: Iterable[Variable], scopes: Iterable[Scope]) -> ClusterGraph:
    """Join the maximal scopes so that those which hold any one variable form a tree, even with plates unrolled."""
    return _cluster_graph(tuple(variables), tuple(scope for scope in dict.fromkeys(scopes) if scope))


@lru_cache(maxsize=64)
def _cluster_graph(listed: tuple[Variable, ...], scopes: tuple[Scope, ...]) -> ClusterGraph:
    variables = {variable.name: variable for variable in listed}
    clusters: list[Cluster] = []
    holders: dict[str, list[int]] = defaultdict(list)
    home = {}
    for scope in sorted([*scopes, *((name,) for name in variables)], key=len, reverse=True):
        batch = tuple(map(max, zip(*(variables[name].batch for name in scope), strict=True)))
        wider = (n for n in holders[scope[0]] if clusters[n].batch == batch and set(scope) <= set(clusters[n].scope))
        home[scope] = next(wider, len(clusters))
        if home[scope] == len(clusters):
            clusters.append(Cluster(scope, batch, max(variables[name].scale for name in scope)))
            for name in scope:
                holders[name].append(home[scope])
    overlaps = nx.Graph()
    for one, two in (pair for numbers in holders.values() for pair in combinations(numbers, 2)):
        crossed = sum(a != b for a, b in zip(clusters[one].batch, clusters[two].batch, strict=True))
        overlaps.add_edge(one, two, weight=len(set(clusters[one].scope) & set(clusters[two].scope)) - crossed / 100)
    backbone = nx.maximum_spanning_tree(overlaps)
    joined = nx.empty_graph(len(clusters))
    for name, numbers in holders.items():
        for one, two in _span(home[name,], numbers, clusters, overlaps, backbone):
            joined.add_edge(one, two, separator=(*joined.get_edge_data(one, two, {}).get("separator", ()), name))
    outward = list(nx.edge_bfs(joined, list(joined)))
    edges = [(two, one) for one, two in reversed(outward)] + outward
    separators = {edge: joined.edges[edge]["separator"] for edge in edges}
    return ClusterGraph(clusters, home, separators, _visiting_order(variables, clusters, holders))


def _span(
    root: int, numbers: list[int], clusters: list[Cluster], overlaps: nx.Graph, backbone: nx.Graph
) -> list[tuple[int, int]]:
    """Prim's tree over a variable's clusters, in which no edge leaves a plate. It prefers the backbone's edges."""
    edges = []
    waiting = set(numbers)
    heap = [(False, 0, root, root)]
    while waiting:
        *_, parent, child = heapq.heappop(heap)
        if child in waiting:
            waiting.remove(child)
            edges.append((parent, child))
            for other in waiting:
                if within(clusters[other].batch, clusters[child].batch):
                    rank = not backbone.has_edge(child, other), -overlaps.edges[child, other]["weight"]
                    heapq.heappush(heap, (*rank, child, other))
    return edges[1:]


def _visiting_order(
    variables: dict[str, Variable], clusters: list[Cluster], holders: dict[str, list[int]]
) -> list[str]:
    """Maximum cardinality search, in which a variable's earlier neighbours share a cluster if the graph is chordal."""
    ties: dict[str, set[str]] = {name: set() for name in variables}
    depth = {name: sum(size > 1 for size in variable.batch) for name, variable in variables.items()}
    order = []
    while ties:
        order.append(name := max(ties, key=lambda name: (-depth[name], len(ties[name]))))
        del ties[name]
        for other in {other for number in holders[name] for other in clusters[number].scope} & ties.keys():
            ties[other].add(name)
    return order
