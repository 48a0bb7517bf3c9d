"""A junction tree of Gaussian beliefs, and tours of it that redraw discrete nodes with the Gaussians summed out."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from math import prod
from typing import NamedTuple

import networkx as nx
import numpy as np

from pgm_motion.inference.engines.elimination import plan
from pgm_motion.inference.engines.flat import starts_of
from pgm_motion.inference.engines.tours import Visit, tour
from pgm_motion.inference.engines.variables import Variable
from pgm_motion.inference.gaussians import belief_kernels
from pgm_motion.inference.gaussians.belief_kernels import Cliques, Entries, TourBlocks

BLOCK_STATES = 256
LARGEST_SQUARE = 1e13
Nodes = tuple[int, ...]  # elements of a discrete state


class Piece(NamedTuple):
    """For each joint value of its `nodes`: a peak, and `width` rows over its `columns` and a one."""

    nodes: Nodes
    sizes: tuple[int, ...]
    columns: np.ndarray
    width: int
    scale: float = 1.0

    @property
    def stride(self) -> int:
        return 1 + self.width * (len(self.columns) + 1)


class _CliqueNodes(NamedTuple):
    clique: int
    nodes: Nodes
    pieces: Sequence[int]


class GaussianTree:
    """`load` the pieces at a state before anything else. As a step of a replay, it takes them at its own `state`."""

    def __init__(self, pieces: Sequence[Piece], size: int) -> None:
        self.pieces = pieces
        self.size = size
        self.sizes = {node: count for piece in pieces for node, count in zip(piece.nodes, piece.sizes, strict=True)}
        self._touching: dict[int, list[int]] = defaultdict(list)
        for number, piece in enumerate(pieces):
            for node in piece.nodes:
                self._touching[node].append(number)
        blocks = self._gibbs_blocks()
        reaches = [np.unique(np.concatenate([pieces[n].columns for n in self._pieces_of(nodes)])) for nodes in blocks]
        homes = self._build([piece.columns for piece in pieces] + reaches)
        self._starts = starts_of(piece.stride * prod(piece.sizes) for piece in pieces)
        self._homes = homes[: len(pieces)]
        self._loading = self._entries(zip(self._homes, range(len(pieces)), strict=True))
        placed = zip(homes[len(pieces) :], blocks, strict=True)
        self._gibbs = self._visits([_CliqueNodes(home, nodes, self._pieces_of(nodes)) for home, nodes in placed])
        in_turn = self._in_turn()
        self._filtering = self._visits(in_turn) if in_turn else None
        self._space = np.empty(self._cliques.belief[-1]), np.empty(self._cliques.message[-1])
        self.state = self.first_state()

    def first_state(self) -> np.ndarray:
        return np.zeros(len(self.sizes), np.int64)

    def load(self, flat: np.ndarray, state: np.ndarray) -> float:
        """Start afresh, so that rounding cannot build up. Returns the log integral, or NaN if there is none."""
        self._loaded = flat, state
        return belief_kernels.load(self._cliques, self._loading, *self._space, flat, state)

    def moments(self, rng: np.random.Generator | None = None) -> np.ndarray:
        """The coordinates' means and variances, and a draw."""
        noise = np.zeros(self.size) if rng is None else rng.standard_normal(self.size)
        self._moments = np.empty_like(self._space[0])
        return belief_kernels.solve(self._cliques, *self._space, noise, self._moments)

    def log_density(self, x: np.ndarray) -> float:
        return belief_kernels.log_density(self._cliques, self._loading, *self._loaded, x)

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        """NaN where squares are so large that their rounding could pass for evidence, as after a wild step of NUTS."""
        log_integral = self.load(inputs, self.state)
        is_resolved = self.log_density(np.zeros(self.size)) > -LARGEST_SQUARE
        return np.array([log_integral if is_resolved else np.nan])

    def backward(self, of_results: np.ndarray) -> np.ndarray:
        self.moments()
        return of_results[0] * belief_kernels.gradient(self._cliques, self._loading, self._moments, *self._loaded)

    def tour(self, totals: np.ndarray, rng: np.random.Generator) -> None:
        """Redraw each block of the loaded state. `totals` gains each node's probabilities."""
        uniforms = rng.random(len(self._gibbs[1].clique))
        belief_kernels.tour(self._cliques, *self._gibbs, *self._space, *self._loaded, uniforms, totals, False)

    def leap(self, flat: np.ndarray, state: np.ndarray, rng: np.random.Generator) -> bool:
        """A Metropolis step that redraws all nodes after some point, each given only what comes before it.

        So the later ones follow a change in an earlier one, as when whole tracks are exchanged.
        """
        if self._filtering is None:
            return False
        uniforms = rng.random(len(self._filtering[1].clique))
        kept = rng.integers(len(uniforms)) * (rng.random() < 0.5)
        uniforms[:kept] = belief_kernels.KEEP
        proposed = state.copy()
        there = self._log_weight(flat, proposed, uniforms)
        uniforms[kept:] = belief_kernels.SCORE
        if not there - self._log_weight(flat, state, uniforms) > -rng.exponential():
            return False
        state[:] = proposed
        return True

    def _log_weight(self, flat: np.ndarray, state: np.ndarray, uniforms: np.ndarray) -> float:
        """Of the state that the filter draws, or is held to."""
        assert self._filtering
        for space in self._space:
            space.fill(0)
        log_chance = belief_kernels.tour(
            self._cliques, *self._filtering, *self._space, flat, state, uniforms, np.empty((0, 0)), True
        )
        return self.load(flat, state) - log_chance

    def _pieces_of(self, nodes: Collection[int]) -> list[int]:
        return sorted({number for node in nodes for number in self._touching[node]})

    def _gibbs_blocks(self) -> list[Nodes]:
        scopes = dict.fromkeys(p.nodes for p in self.pieces if len(p.nodes) > 1 and prod(p.sizes) <= BLOCK_STATES)
        paired = {node for nodes in scopes for node in nodes}
        return [*scopes, *((node,) for node in self._touching if node not in paired)]

    def _in_turn(self) -> list[_CliqueNodes] | None:
        """The pieces in the order of a tour, each with the nodes that it first needs. None if those are many."""
        rank = {clique: number for number, clique in enumerate(self._first_visits)}
        homes = [home if len(piece.columns) else None for home, piece in zip(self._homes, self.pieces, strict=True)]
        turns = [
            (len(rank) if home is None else rank[home], bool(p.nodes))
            for home, p in zip(homes, self.pieces, strict=True)
        ]
        decided: set[int] = set()
        added: set[int] = set()
        blocks = []
        for number in sorted(range(len(homes)), key=turns.__getitem__):
            if number in added:
                continue
            clique = self._first_visits[min(turns[number][0], len(rank) - 1)]
            nodes = tuple(node for node in self.pieces[number].nodes if node not in decided)
            if prod(map(self.sizes.__getitem__, nodes)) > BLOCK_STATES:
                return None
            decided.update(nodes)
            near = (other for other in self._pieces_of(nodes) if homes[other] in (None, clique) and other not in added)
            complete = sorted({number, *(other for other in near if decided.issuperset(self.pieces[other].nodes))})
            added.update(complete)
            blocks.append(_CliqueNodes(clique, nodes, complete))
        return blocks

    def _build(self, scopes: list[np.ndarray]) -> list[int]:
        """Returns a clique that holds each scope whole."""
        holders: list[list[int]] = [[] for _ in range(self.size)]
        for number, scope in enumerate(scopes):
            for coordinate in scope.tolist():
                holders[coordinate].append(number)
        # Coordinates that always go together are one variable, named after the first.
        firsts: dict[tuple[int, ...], str] = {}
        owner = [firsts.setdefault(tuple(held), str(coordinate)) for coordinate, held in enumerate(holders)]
        members = defaultdict(list)
        for coordinate, name in enumerate(owner):
            members[name].append(coordinate)
        named = [tuple(dict.fromkeys(owner[coordinate] for coordinate in scope.tolist())) for scope in scopes]
        order = plan([Variable(name, 1 + len(columns)) for name, columns in members.items()], named)
        directed, home = order.cliques()
        numbers = {clique: number for number, clique in enumerate(directed)}
        self.columns = [np.sort(np.concatenate([members[name] for name in clique])) for clique in directed]
        visits = tour(nx.relabel_nodes(directed.to_undirected(), numbers))
        self._first_visits = [0, *(visit.following for visit in visits if visit.is_outward)]
        self._cliques = _cliques_of(self.columns, visits)
        return [numbers[home[min(names, key=order.turns.__getitem__)]] if names else 0 for names in named]

    def _entries(self, placed: Iterable[tuple[int, int]]) -> Entries:
        """Of some pieces, each in a clique."""
        rows = []
        scales = []
        positions = []
        nodes = []
        for clique, number in placed:
            piece = self.pieces[number]
            rows.append((clique, self._starts[number], piece.width))
            scales.append(piece.scale)
            positions.append([*self.columns[clique].searchsorted(piece.columns), len(self.columns[clique])])
            strides = (piece.stride * prod(piece.sizes[place + 1 :]) for place in range(len(piece.nodes)))
            nodes.append([entry for pair in zip(piece.nodes, strides, strict=True) for entry in pair])
        return Entries(
            np.array(rows, np.int64).reshape(-1, 3), np.array(scales, float), *_ragged(positions), *_ragged(nodes)
        )

    def _visits(self, blocks: list[_CliqueNodes]) -> tuple[Entries, TourBlocks]:
        rank = {clique: number for number, clique in enumerate(self._first_visits)}
        blocks = sorted(blocks, key=lambda block: rank[block.clique])
        entries = self._entries((block.clique, number) for block in blocks for number in block.pieces)
        nodes = [[entry for node in block.nodes for entry in (node, self.sizes[node])] for block in blocks]
        cliques = np.array([block.clique for block in blocks], np.int64)
        return entries, TourBlocks(cliques, starts_of(len(block.pieces) for block in blocks), *_ragged(nodes))


def _cliques_of(columns: list[np.ndarray], visits: list[Visit]) -> Cliques:
    parents = np.zeros(len(columns), np.int64)
    shared = [np.empty(0, int)] * len(columns)
    steps = [(0, True)]
    for parent, child, is_outward, *_ in visits:
        if child is not None:
            steps.append((child if is_outward else parent, is_outward))
        if is_outward:
            parents[child] = parent
            shared[child] = np.intersect1d(columns[parent], columns[child], assume_unique=True)

    def shared_last(clique: int, child: int) -> list[int]:
        kept = columns[clique].searchsorted(shared[child]).tolist()
        return [*sorted(set(range(len(columns[clique]))) - set(kept)), *kept, len(columns[clique])]

    return Cliques(
        np.array(steps, np.int64),
        parents,
        np.array([len(kept) + 1 for kept in shared]),
        starts_of((len(own) + 1) ** 2 for own in columns),
        starts_of((len(kept) + 1) ** 2 for kept in shared),
        *_ragged(columns),
        *_ragged([shared_last(child, child) for child in range(len(columns))]),
        *_ragged([shared_last(parent, child) for child, parent in enumerate(parents.tolist())]),
    )


def _ragged(lists: Sequence[Collection[int]]) -> tuple[np.ndarray, np.ndarray]:
    return starts_of(map(len, lists)), np.array([entry for entries in lists for entry in entries], np.int64)
