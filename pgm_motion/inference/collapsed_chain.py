"""Gibbs sampling of discrete sites with the Gaussian ones summed out exactly (Paskin 2003).

The Gaussians' joint belief is kept whole. A block of discrete sites changes its precision in a few coordinates, so each
of the block's values is weighed on those alone, and a change is one low-rank update.
"""

from collections import defaultdict
from collections.abc import Collection
from math import prod
from typing import Self

import numpy as np
import torch
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.special import softmax

from pgm_motion.inference.linear_gaussian import LinearGaussian, Node, Piece, linear_gaussian
from pgm_motion.inference.table_chain import Values, starting_indices
from pgm_motion.inference.tracing import Tracing

BLOCK_STATES = 256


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
        self.touching: dict[Node, list[int]] = defaultdict(list)
        for number, piece in enumerate(model.pieces):
            for node in piece.nodes:
                self.touching[node].append(number)
        blocks = dict.fromkeys(piece.nodes for piece in model.pieces if prod(piece.constant.shape) <= BLOCK_STATES)
        paired = {node for block in blocks if len(block) > 1 for node in block}
        self.blocks = [block for block in blocks if len(block) > 1] + [(n,) for n in self.touching if n not in paired]
        self.forget()
        self._solve()

    @classmethod
    def of(cls, tracing: Tracing, hidden: Collection[str], start: Values) -> Self | None:
        """None unless all of the model's continuous sites are linear-Gaussian, with a proper joint density."""
        model = linear_gaussian(tracing)
        try:
            return cls(tracing, model, hidden, start) if model else None
        except np.linalg.LinAlgError:
            return None

    def advance(self) -> None:
        for block in self.blocks:
            self._resample(block)
        self._solve()
        self.moments += np.array([np.ones_like(self.mean), self.mean, self.mean**2 + self.covariance.diagonal()])

    def forget(self) -> None:
        variables = self.tracing.variables
        self.totals = {name: np.zeros((*variable.batch, variable.size)) for name, variable in variables.items()}
        self.moments = np.zeros((3, sum(columns.size for columns in self.model.columns.values())))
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

    def _at(self, piece: Piece, chosen: dict[Node, np.ndarray]) -> tuple:
        return tuple(chosen[node] if node in chosen else self.state[node[0]][node[1]] for node in piece.nodes)

    def _solve(self) -> None:
        """Work the belief out afresh, so that rounding cannot build up, and draw from it."""
        size = self.moments.shape[1]
        precision = np.zeros((size, size))
        shift = np.zeros(size)
        constant = 0.0
        for piece in self.model.pieces:
            at = self._at(piece, {})
            precision[np.ix_(piece.columns, piece.columns)] += piece.precision[at]
            shift[piece.columns] += piece.shift[at]
            constant += piece.constant[at]
        root = cho_factor(precision)
        self.covariance = cho_solve(root, np.eye(size))
        self.mean = self.covariance @ shift
        x = self.mean + solve_triangular(root[0], self.rng.standard_normal(size))
        self.log_joint = float(constant + shift @ x - x @ precision @ x / 2)
        values = {name: self.tracing.value(name, torch.tensor(index)) for name, index in self.state.items()}
        values |= self._by_site(x)
        self.values = {name: value for name, value in values.items() if name not in self.hidden}
        if self.log_joint > self.best[0]:
            self.best = self.log_joint, values

    def _resample(self, block: tuple[Node, ...]) -> None:
        sizes = [self.tracing.variables[name].size for name, _ in block]
        options = dict(zip(block, np.indices(sizes).reshape(len(block), -1), strict=True))
        columns, constant, shift, precision = self._changes(options)
        mean = self.mean[columns]
        covariance = self.covariance[np.ix_(columns, columns)]
        pull = shift - precision @ mean
        widening = np.eye(len(columns)) + covariance @ precision
        narrowed = np.linalg.solve(widening, np.broadcast_to(covariance, widening.shape))
        gain = (shift + pull) @ mean + np.einsum("sa,sab,sb->s", pull, narrowed, pull) - np.linalg.slogdet(widening)[1]
        chances = softmax(constant + gain / 2)
        drawn = self.rng.choice(len(chances), p=chances)
        if precision[drawn].any():
            across = self.covariance[:, columns]
            self.covariance -= across @ precision[drawn] @ np.linalg.solve(widening[drawn], across.T)
        self.mean += self.covariance[:, columns] @ pull[drawn]
        for (name, index), values in options.items():
            self.state[name][index] = values[drawn]
            self.totals[name][index] += np.bincount(values, chances)

    def _changes(self, options: dict[Node, np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The coordinates that a block reaches, and what each of its options would add to the log density's terms."""
        pieces = [self.model.pieces[number] for number in sorted({n for node in options for n in self.touching[node]})]
        columns = np.unique(np.concatenate([piece.columns for piece in pieces]))
        count = len(next(iter(options.values())))
        constant = np.zeros(count)
        shift = np.zeros((count, len(columns)))
        precision = np.zeros((count, len(columns), len(columns)))
        for piece in pieces:
            new = self._at(piece, options)
            old = self._at(piece, {})
            positions = np.searchsorted(columns, piece.columns)
            constant += piece.constant[new] - piece.constant[old]
            shift[:, positions] += piece.shift[new] - piece.shift[old]
            precision[:, positions[:, None], positions] += piece.precision[new] - piece.precision[old]
        return columns, constant, shift, precision
