"""Gibbs sampling of discrete sites with the Gaussian ones summed out exactly (Paskin 2003).

The Gaussians' junction tree has a clique for all that each block of discrete sites touches. A tour passes one message
at each step, and weighs each value of the blocks there by the Gaussian integral over that clique.
"""

from collections import defaultdict
from collections.abc import Collection
from math import prod
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.special import softmax

from pgm_motion.inference.chain import Values
from pgm_motion.inference.gaussian_tree import GaussianTree, Place
from pgm_motion.inference.linear_gaussian import LinearGaussian, Node, linear_gaussian
from pgm_motion.inference.table_chain import starting_indices
from pgm_motion.inference.tracing import Tracing

BLOCK_STATES = 256


class _Piece(NamedTuple):
    """A `Piece` in NumPy, which is quicker on small arrays."""

    nodes: tuple[Node, ...]
    columns: np.ndarray
    constant: np.ndarray
    shift: np.ndarray
    precision: np.ndarray


class CollapsedChain:
    """Each draw has the Gaussian sites too, from their exact conditional."""

    def __init__(self, tracing: Tracing, model: LinearGaussian, hidden: Collection[str], start: Values) -> None:
        self.tracing = tracing
        self.model = model
        self.hidden = hidden
        self.rng = np.random.default_rng(int(torch.randint(2**62, ())))
        self.state = {
            name: index.cpu().numpy().copy() for name, index in starting_indices(tracing, tracing.graph, start).items()
        }
        self.pieces = [_Piece(*piece[:2], *(table.cpu().numpy() for table in piece[2:])) for piece in model.pieces]
        self.touching: dict[Node, list[int]] = defaultdict(list)
        for number, piece in enumerate(model.pieces):
            for node in piece.nodes:
                self.touching[node].append(number)
        blocks = dict.fromkeys(piece.nodes for piece in model.pieces if prod(piece.constant.shape) <= BLOCK_STATES)
        paired = {node for block in blocks if len(block) > 1 for node in block}
        self.blocks = [block for block in blocks if len(block) > 1] + [(n,) for n in self.touching if n not in paired]
        reaches = [np.unique(np.concatenate([piece.columns for piece in self._pieces_of(b)])) for b in self.blocks]
        self.tree = GaussianTree([piece.columns for piece in self.pieces] + reaches, model.size)
        self.visits: dict[int, list[tuple[tuple[Node, ...], Place]]] = defaultdict(list)
        for block, place in zip(self.blocks, self.tree.places[len(self.pieces) :], strict=True):
            self.visits[place.clique].append((block, place))
        self.forget()
        self._solve()

    @classmethod
    def of(cls, tracing: Tracing, hidden: Collection[str], start: Values) -> Self | None:
        """None unless all of the model's continuous sites are linear-Gaussian, with a proper joint density."""
        with torch.no_grad():
            model = linear_gaussian(tracing)
        try:
            return cls(tracing, model, hidden, start) if model else None
        except np.linalg.LinAlgError:
            return None

    def advance(self) -> None:
        for clique in self.tree.tour():
            for block, place in self.visits[clique]:
                self._resample(block, place)
        mean, variance = self._solve()
        self.moments += np.array([np.ones_like(mean), mean, mean**2 + variance])

    def forget(self) -> None:
        variables = self.tracing.variables
        self.totals = {name: np.zeros((*variable.batch, variable.size)) for name, variable in variables.items()}
        self.moments = np.zeros((3, self.model.size))
        self.best: tuple[float, Values] = (-np.inf, {})

    def estimates(self) -> dict[str, Values]:
        mean, square = self.moments[1:] / self.moments[0].clip(1)
        shares = {
            name: torch.as_tensor(total / total.sum(-1, keepdims=True).clip(1)) for name, total in self.totals.items()
        }
        return {
            "marginals": {name: self.tracing.trim(name, table, 1) for name, table in shares.items()},
            "means": self._by_site(mean),
            "variances": self._by_site(square - mean**2),
            "best": self.best[1],
        }

    def _by_site(self, x: np.ndarray) -> Values:
        like = self.tracing.record.values
        return {name: torch.as_tensor(x[columns]).to(like[name]) for name, columns in self.model.columns.items()}

    def _at(self, piece: _Piece, chosen: dict[Node, np.ndarray]) -> tuple:
        return tuple(chosen[node] if node in chosen else self.state[node[0]][node[1]] for node in piece.nodes)

    def _pieces_of(self, block: Collection[Node]) -> list[_Piece]:
        return [self.pieces[number] for number in sorted({n for node in block for n in self.touching[node]})]

    def _solve(self) -> tuple[np.ndarray, np.ndarray]:
        """Work the beliefs out afresh, so that rounding cannot build up, and draw. Returns the means and variances."""
        chosen = [(piece, self._at(piece, {})) for piece in self.pieces]
        placed = zip(self.tree.places, chosen, strict=False)
        self.tree.load((place, piece.shift[at], piece.precision[at]) for place, (piece, at) in placed)
        x, mean, variance = self.tree.draw(self.rng)
        self.log_joint = 0.0
        for piece, at in chosen:
            touched = x[piece.columns]
            self.log_joint += float(
                piece.constant[at] + (piece.shift[at] - piece.precision[at] @ touched / 2) @ touched
            )
        values = {name: self.tracing.value(name, torch.tensor(index)) for name, index in self.state.items()}
        values |= self._by_site(x)
        self.values = {name: value for name, value in values.items() if name not in self.hidden}
        if self.log_joint > self.best[0]:
            self.best = self.log_joint, values
        return mean, variance

    def _resample(self, block: tuple[Node, ...], place: Place) -> None:
        sizes = [self.tracing.variables[name].size for name, _ in block]
        options = dict(zip(block, np.indices(sizes).reshape(len(block), -1), strict=True))
        constant, shift, precision = self._changes(options, self.tree.columns[place.clique][place.positions])
        belief = self.tree.beliefs[place.clique]
        if len(place.positions):
            before = belief.marginal(place.positions)
            mean = np.linalg.solve(before.precision, before.shift)  # measured from it, large terms do not cancel
            pull = shift - precision @ mean
            after = before.precision + precision
            gain = (shift + pull) @ mean + (pull * np.linalg.solve(after, pull[..., None])[..., 0]).sum(1)
            constant += (gain - np.linalg.slogdet(after)[1]) / 2
        chances = softmax(constant)
        drawn = self.rng.choice(len(chances), p=chances)
        belief.add(place.positions, shift[drawn], precision[drawn])
        for (name, index), values in options.items():
            self.state[name][index] = values[drawn]
            self.totals[name][index] += np.bincount(values, chances)

    def _changes(self, options: dict[Node, np.ndarray], columns: np.ndarray) -> tuple[np.ndarray, ...]:
        """What each of a block's options would add to the log density's constant, shift and precision."""
        count = len(next(iter(options.values())))
        constant = np.zeros(count)
        shift = np.zeros((count, len(columns)))
        precision = np.zeros((count, len(columns), len(columns)))
        for piece in self._pieces_of(options):
            new = self._at(piece, options)
            old = self._at(piece, {})
            positions = np.searchsorted(columns, piece.columns)
            constant += piece.constant[new] - piece.constant[old]
            shift[:, positions] += piece.shift[new] - piece.shift[old]
            precision[:, positions[:, None], positions] += piece.precision[new] - piece.precision[old]
        return constant, shift, precision
