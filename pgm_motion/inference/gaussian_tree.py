"""A junction tree of Gaussian beliefs, in information form, that is kept exact at one clique as a walk moves on.

A step passes one message and takes the edge's last one out again. So the clique at hand can absorb any change in its
own coordinates, wherever the changed terms were first put.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import networkx as nx
import numpy as np

from pgm_motion.inference.engines.elimination import plan
from pgm_motion.inference.engines.variables import Variable


class Belief(NamedTuple):
    """The log density is shift x - x precision x / 2, but for a constant."""

    shift: np.ndarray
    precision: np.ndarray

    def marginal(self, kept: np.ndarray) -> "Belief":
        if len(kept) == len(self.shift):
            return Belief(self.shift.copy(), self.precision.copy())
        rest = np.delete(np.arange(len(self.shift)), kept)
        across = self.precision[rest[:, None], kept]
        gain = np.linalg.solve(self.precision[rest[:, None], rest], across).T
        return Belief(self.shift[kept] - gain @ self.shift[rest], self.precision[kept[:, None], kept] - gain @ across)

    def add(self, at: np.ndarray, shift: np.ndarray, precision: np.ndarray) -> None:
        self.shift[at] += shift
        self.precision[at[:, None], at] += precision


class Place(NamedTuple):
    clique: int
    positions: np.ndarray  # of some coordinates, among the clique's


class _Edge(NamedTuple):
    parent: Place
    child: Place


class GaussianTree:
    """Each of `scopes`, which are sorted coordinates, gets a `Place` in a clique that holds it whole."""

    def __init__(self, scopes: list[np.ndarray], size: int) -> None:
        self.size = size
        holders: list[list[int]] = [[] for _ in range(size)]
        for number, scope in enumerate(scopes):
            for coordinate in scope:
                holders[coordinate].append(number)
        # Coordinates that always go together are one variable, named after the first.
        firsts: dict[tuple[int, ...], int] = {}
        owner = np.array([firsts.setdefault(tuple(held), coordinate) for coordinate, held in enumerate(holders)])
        members = {str(first): np.flatnonzero(owner == first) for first in firsts.values()}
        named = [tuple(map(str, np.unique(owner[scope]))) for scope in scopes]
        order = plan([Variable(name, 1 + len(columns)) for name, columns in members.items()], named)
        directed, home = order.cliques()
        numbers = {clique: number for number, clique in enumerate(directed)}
        self.columns = [np.sort(np.concatenate([members[name] for name in clique])) for clique in directed]
        homes = [numbers[home[min(names, key=order.turns.__getitem__)]] if names else 0 for names in named]
        self.places = [self._place(clique, scope) for clique, scope in zip(homes, scopes, strict=True)]
        tree = nx.relabel_nodes(directed.to_undirected(), numbers)
        # A forest is joined into a tree by edges that share no coordinate.
        tree.add_edges_from((0, min(part)) for part in list(nx.connected_components(tree)) if 0 not in part)
        self.steps = [step for step in nx.dfs_labeled_edges(tree, 0) if step[0] != step[1] and step[2] != "nontree"]
        self.edges = {child: self._edge(parent, child) for parent, child, way in self.steps if way == "forward"}

    def load(self, terms: Iterable[tuple[Place, np.ndarray, np.ndarray]]) -> None:
        """Start afresh from each term's place, shift and precision, and pass messages to the root."""
        self.beliefs = [_flat(len(columns)) for columns in self.columns]
        self.messages = {child: _flat(len(edge.child.positions)) for child, edge in self.edges.items()}
        for place, shift, precision in terms:
            self.beliefs[place.clique].add(place.positions, shift, precision)
        for child, edge in reversed(self.edges.items()):
            self._pass(child, edge.child, edge.parent)

    def tour(self) -> Iterator[int]:
        """Visit each clique once. Its belief is exact, and may be changed, until the next is asked for."""
        yield 0
        for _, child, way in self.steps:
            edge = self.edges[child]
            if way == "forward":
                self._pass(child, edge.parent, edge.child)
                yield child
            else:
                self._pass(child, edge.child, edge.parent)

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From the root: a sample of all coordinates, their means and their variances."""
        sample, mean, variance = np.empty((3, self.size))
        covariances: dict[int, np.ndarray] = {}
        nowhere = Place(0, np.empty(0, int))
        for clique, edge in [(0, _Edge(nowhere, nowhere)), *self.edges.items()]:
            shift, precision = self.beliefs[clique]
            given = edge.child.positions
            rest = np.delete(np.arange(len(shift)), given)
            root = np.linalg.inv(np.linalg.cholesky(precision[rest[:, None], rest])).T
            noise = root @ root.T
            gain = -noise @ precision[rest[:, None], given]
            columns = self.columns[clique]
            mean[columns[rest]] = noise @ shift[rest] + gain @ mean[columns[given]]
            departure = gain @ (sample[columns[given]] - mean[columns[given]])
            sample[columns[rest]] = mean[columns[rest]] + departure + root @ rng.standard_normal(len(rest))
            loading = np.empty((len(shift), len(given)))
            loading[given] = np.eye(len(given))
            loading[rest] = gain
            above = covariances.get(edge.parent.clique, noise)[edge.parent.positions[:, None], edge.parent.positions]
            covariance = covariances[clique] = loading @ above @ loading.T
            covariance[rest[:, None], rest] += noise
            variance[columns] = covariance.diagonal()
        return sample, mean, variance

    def _place(self, clique: int, columns: np.ndarray) -> Place:
        return Place(clique, np.searchsorted(self.columns[clique], columns))

    def _edge(self, parent: int, child: int) -> _Edge:
        shared = np.intersect1d(self.columns[parent], self.columns[child])
        return _Edge(self._place(parent, shared), self._place(child, shared))

    def _pass(self, edge: int, source: Place, target: Place) -> None:
        if len(source.positions):
            new = self.beliefs[source.clique].marginal(source.positions)
            old = self.messages[edge]
            self.beliefs[target.clique].add(target.positions, new.shift - old.shift, new.precision - old.precision)
            self.messages[edge] = new


def _flat(size: int) -> Belief:
    return Belief(np.zeros(size), np.zeros((size, size)))
