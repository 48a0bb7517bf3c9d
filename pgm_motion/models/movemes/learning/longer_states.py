"""Grouping a sequence of symbols into longer states, without being told how many: movemes into actions, and so on up.

Every short block starts as a state of its own. Viterbi under a sticky chain then alternates with merging the states
whose Dirichlet-multinomial evidence gains most, until no merge gains. A second pass makes brief visits unlikely, and
drops the states that never fill one typical length.
"""

from functools import partial

import numpy as np
from scipy.special import gammaln

from pgm_motion.models.movemes.markov import Grouping
from pgm_motion.ops.hmm import viterbi

CONCENTRATION = 0.5  # Jeffreys' prior on each symbol's share
MOST_BLOCKS = 200
STAGES = 4  # of a visit, which make its length negative binomial


def fit_grouping(
    symbols: np.ndarray, follows: np.ndarray, kinds: int, length: float, temper: float, most: int = MOST_BLOCKS
) -> Grouping:
    """`length` is a state's typical number of steps, and each step counts `temper` times. There are at `most` states.

    `symbols` is (view, step): the same steps as several fits spell them. Their evidence is averaged, so that one fit's
    accidents make no state. The result reads the first view.
    """
    blocks = np.arange(symbols.shape[1]) // max(1, round(length / 2))
    counts = _counts(blocks, symbols, kinds, temper)
    counts = counts[np.unique(np.linspace(0, len(counts) - 1, MOST_BLOCKS).astype(int))]
    for stages in (1, STAGES):
        for _ in range(200):
            size = len(counts)
            counts = _merged(counts, most)
            first = _chain(counts[:, 0], length, temper, stages)
            usages = np.log(_usage(counts)).transpose(1, 2, 0)
            evidence = temper * np.mean([usage[own] for usage, own in zip(usages, symbols, strict=True)], axis=0)
            path = viterbi(partial(_of_stages, evidence, stages), first.initial, first.transition, follows)
            before = counts
            counts = _counts(first.owner[path], symbols, kinds, temper)
            filled = counts[:, 0].sum(1) / temper
            if stages > 1 and 1 < len(counts) == size and filled.min() < length:
                counts = np.delete(counts, filled.argmin(), axis=0)
            elif len(counts) == size and np.array_equal(before, counts):
                break
    return _chain(counts[np.argsort(-counts[:, 0].sum(1), kind="stable"), 0], length, temper, STAGES)


def _of_stages(evidence: np.ndarray, stages: int, rows: slice) -> np.ndarray:
    return evidence[rows].repeat(stages, 1)


def _evidence(counts: np.ndarray) -> np.ndarray:
    total = CONCENTRATION * counts.shape[-1]
    by_symbol = (gammaln(counts + CONCENTRATION) - gammaln(CONCENTRATION)).sum(-1)
    return (by_symbol + gammaln(total) - gammaln(counts.sum(-1) + total)).mean(-1)


def _chain(counts: np.ndarray, length: float, temper: float, stages: int) -> Grouping:
    size = len(counts)
    leave = min(0.5, stages / length)
    inside = (1 - leave) * np.eye(stages) + leave * np.eye(stages, k=1)
    onward = np.kron(np.full((size, size), 1 / size), np.outer(1 - inside.sum(1), np.eye(stages)[0]))
    owner = np.arange(size).repeat(stages)
    transition = np.kron(np.eye(size), inside) + onward.clip(0)
    return Grouping(np.full(len(owner), 1 / len(owner)), transition, owner, temper, _usage(counts)[owner])


def _usage(counts: np.ndarray) -> np.ndarray:
    return (counts + CONCENTRATION) / (counts + CONCENTRATION).sum(-1, keepdims=True)


def _counts(path: np.ndarray, symbols: np.ndarray, kinds: int, temper: float) -> np.ndarray:
    """(state, view, symbol), for the states in use."""
    used, state = np.unique(path, return_inverse=True)
    counts = [np.bincount(state * kinds + spelled, minlength=len(used) * kinds) for spelled in symbols]
    return temper * np.reshape(counts, (len(symbols), -1, kinds)).swapaxes(0, 1)


def _merged(counts: np.ndarray, most: int) -> np.ndarray:
    """Make the best merges that gain, or are needed to leave `most`: up to a fifth of the states, each at most once."""
    alone = _evidence(counts)
    first, second = np.triu_indices(len(counts), 1)
    gain = np.full((len(counts), len(counts)), -np.inf)
    gain[first, second] = _evidence(counts[first] + counts[second]) - alone[first] - alone[second]
    counts = counts.copy()
    kept = np.ones(len(counts), bool)
    for _ in range(max(1, len(counts) // 5)):
        one, two = np.unravel_index(gain.argmax(), gain.shape)
        if gain[one, two] <= (0 if kept.sum() <= most else -np.inf):
            break
        counts[one] = counts[one] + counts[two]
        kept[two] = False
        gain[[one, two]] = gain[:, [one, two]] = -np.inf
    return counts[kept]
