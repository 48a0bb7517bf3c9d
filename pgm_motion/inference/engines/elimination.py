"""The structure of a junction tree: an elimination order, its cliques and its cost, found before any table exists."""

import heapq
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations
from math import inf, log, prod

import networkx as nx

from pgm_motion.errors import Intractable
from pgm_motion.inference.engines.variables import Scope, Variable, within

MEMORY_LIMIT = 4 * 2**30
EASY = 3  # a treewidth that is not worth a further search
_Neighbours = dict[str, set[str]]


@dataclass(frozen=True, eq=False)
class Plan:
    """`separators` lists the variables in order of elimination, each with its neighbours then, last to go first."""

    variables: Mapping[str, Variable]
    separators: Mapping[str, Scope]

    @cached_property
    def turns(self) -> dict[str, int]:
        return {name: turn for turn, name in enumerate(self.separators)}

    @cached_property
    def roots(self) -> list[str]:
        return [name for name, separator in self.separators.items() if not separator]

    @cached_property
    def treewidth(self) -> int:
        """The size of the largest clique, less one. The graph's true treewidth is at most this."""
        return max(map(len, self.separators.values()), default=0)

    def shape(self, name: str) -> tuple[int, ...]:
        """Of the table in which a variable is eliminated."""
        variable = self.variables[name]
        return (*variable.batch, *[self.variables[other].size for other in self.separators[name]], variable.size)

    def entries(self, name: str) -> int:
        return prod(self.shape(name))

    def memory(self, item_bytes: int = 8) -> int:
        """Bytes needed: each clique's factors and conditional, and working copies of the largest."""
        return item_bytes * self._numbers_held

    @cached_property
    def _numbers_held(self) -> int:
        entries = [self.entries(name) for name in self.separators]
        return 2 * sum(entries) + 3 * max(entries, default=0)

    def check_memory(self, limit: int, item_bytes: int, alternative: str) -> None:
        if (needed := self.memory(item_bytes)) > limit:
            raise Intractable(
                f"the junction tree has treewidth {self.treewidth} and would need about {gibibytes(needed)}, "
                f"over the limit of {gibibytes(limit)}; {alternative}"
            )

    def cliques(self) -> tuple[nx.DiGraph, dict[str, Scope]]:
        """The maximal cliques, each with an edge to its parent, and the clique in which each variable is eliminated."""
        tree = nx.DiGraph()
        home = dict[str, str]()
        for name in reversed(list(self.separators)):
            separator = self.separators[name]
            parent = home[separator[-1]] if separator else None
            same_plates = parent and self.variables[separator[-1]].batch == self.variables[name].batch
            if parent and same_plates and tree.nodes[parent]["scope"] == separator:
                home[name] = parent
            else:
                home[name] = name
                tree.add_node(name)
                tree.add_edges_from([(name, parent)] if parent else [])
            tree.nodes[home[name]]["scope"] = (*separator, name)
        scopes = nx.get_node_attributes(tree, "scope")
        return nx.relabel_nodes(tree, scopes), {name: scopes[node] for name, node in home.items()}

    def to_networkx(self, item_bytes: int) -> nx.Graph:
        """The junction tree, or forest. Nodes are tuples of names, and each edge has its `separator`."""
        tree = nx.Graph(treewidth=self.treewidth, memory=self.memory(item_bytes))
        cliques = self.cliques()[0]
        tree.add_nodes_from((scope, {"entries": self.entries(scope[-1])}) for scope in cliques)
        for child, parent in cliques.edges:
            tree.add_edge(child, parent, separator=tuple(name for name in child if name in parent))
        return tree


def gibibytes(count: int) -> str:
    return f"{count / 2**30:.3g} GiB" if count < 10**100 else f"10^{len(str(count)) - 10} GiB"


def plan(variables: Iterable[Variable], scopes: Iterable[Scope]) -> Plan:
    """Choose an order by fill-in, by table size and as declared, and keep the cheapest. Inner plates go first."""
    return _plan(tuple(variables), frozenset(scopes))


def narrow_plan(variables: Iterable[Variable], scopes: Iterable[Scope], most_states: int) -> Plan:
    """The same, but it gives up as soon as a clique has more joint states, which on a large grid is at once."""
    listed = tuple(variables)
    smallest = max(2, min((variable.size for variable in listed), default=2))
    order = _plan(listed, frozenset(scopes), log(most_states, smallest))
    if any(order.entries(v.name) > most_states * prod(v.batch) for v in listed):
        raise Intractable(f"a clique has over {most_states:,} joint states")
    return order


@lru_cache(maxsize=1024)
def _plan(listed: tuple[Variable, ...], scopes: frozenset[Scope], widest: float = inf) -> Plan:
    variables = {variable.name: variable for variable in listed}

    if declared := _as_declared(variables, scopes):
        return declared

    sizes = {variable.name: variable.size for variable in listed}

    def weight(name: str, neighbours: _Neighbours) -> tuple[int, ...]:
        return (prod(map(sizes.__getitem__, neighbours[name]), start=sizes[name]),)

    def fill(name: str, neighbours: _Neighbours) -> tuple[int, ...]:
        around = neighbours[name]
        present = sum(map(len, map(around.intersection, map(neighbours.__getitem__, around))))
        return (len(around) * (len(around) - 1) - present, *weight(name, neighbours))

    best = None
    for cost in (fill, weight, lambda *_: ()):  # a sweep is the best order on a grid, which greed never finds
        try:
            order = _greedy(variables, scopes, cost, best.treewidth + (cost is weight) if best else widest)
        except Intractable as error:
            refusal = error
        else:
            best = min(best or order, order, key=Plan.memory)
            if cost is weight and best.treewidth <= EASY:
                break
    if best is None:
        raise refusal
    return best


def _as_declared(variables: dict[str, Variable], scopes: Iterable[Scope]) -> Plan | None:
    """The last variable first, if that ties no two that were not tied, as on a chain or a tree. No order is better."""
    number = {name: index for index, name in enumerate(variables)}
    earlier: _Neighbours = {name: set() for name in variables}
    for scope in scopes:
        for one, two in combinations(sorted(scope, key=number.__getitem__), 2):
            earlier[two].add(one)
    separators = {}
    for name in reversed(variables):
        separator = separators[name] = tuple(sorted(earlier[name], key=number.__getitem__))
        if separator and not earlier[separator[-1]].issuperset(separator[:-1]):
            return None
        batch = variables[name].batch
        if batch and not all(within(batch, variables[other].batch) for other in separator):
            return None
    return Plan(variables, separators)


def _greedy(
    variables: dict[str, Variable],
    scopes: Iterable[Scope],
    cost: Callable[[str, _Neighbours], tuple[int, ...]],
    widest: float = inf,
) -> Plan:
    neighbours: _Neighbours = {name: set() for name in variables}
    for scope in scopes:
        for name in scope:
            neighbours[name].update(set(scope) - {name})
    number = {name: index for index, name in enumerate(variables)}

    has_plates = any(variable.batch for variable in variables.values())

    def key(name: str) -> tuple[int, ...]:
        ready = not has_plates or all(
            within(variables[name].batch, variables[other].batch) for other in neighbours[name]
        )
        return (not ready, *cost(name, neighbours), -number[name])

    keys = {name: key(name) for name in variables}
    heap = sorted((value, name) for name, value in keys.items())
    eliminated: _Neighbours = {}
    while heap:
        value, name = heapq.heappop(heap)
        if keys.get(name) != value:
            continue
        if value[0]:
            raise Intractable(
                f"{name!r} is tied to sites in a plate that crosses its own, so neither can be summed out by plate; "
                "loop over one of the plates instead"
            )
        del keys[name]
        around = eliminated[name] = neighbours.pop(name)
        if len(around) > widest:
            raise Intractable("another order is narrower")
        changed = set(around)
        for other in around:
            neighbours[other].remove(name)
        for one, two in combinations(around, 2):
            if two not in neighbours[one]:
                changed |= neighbours[one] & neighbours[two]
                neighbours[one].add(two)
                neighbours[two].add(one)
        for other in changed:
            keys[other] = key(other)
            heapq.heappush(heap, (keys[other], other))
    turn = {name: index for index, name in enumerate(eliminated)}
    return Plan(variables, {name: tuple(sorted(eliminated[name], key=lambda n: -turn[n])) for name in eliminated})
