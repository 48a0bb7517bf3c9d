"""Grouping a sequence of symbols into longer states, without being told how many: movemes into actions, and so on up.

Every short block starts as a state of its own. Viterbi under a sticky chain then alternates with merging the states
whose Dirichlet-multinomial evidence gains most, until no merge gains.
"""

import numpy as np
from scipy.special import gammaln

from pgm_motion.models.chains import Grouping
from pgm_motion.ops.hmm import viterbi

CONCENTRATION = 0.5  # Jeffreys' prior on each symbol's share
MOST_BLOCKS = 200


def _evidence(counts: np.ndarray) -> np.ndarray:
    total = CONCENTRATION * counts.shape[-1]
    return (
        (gammaln(counts + CONCENTRATION) - gammaln(CONCENTRATION)).sum(-1)
        + gammaln(total)
        - gammaln(counts.sum(-1) + total)
    )


def _chain(counts: np.ndarray, length: float, temper: float) -> Grouping:
    size, leave = len(counts), 1 / max(length, 2)
    usage = (counts + CONCENTRATION) / (counts + CONCENTRATION).sum(1, keepdims=True)
    return Grouping(np.full(size, 1 / size), (1 - leave) * np.eye(size) + leave / size, np.arange(size), temper, usage)


def fit_grouping(symbols: np.ndarray, follows: np.ndarray, kinds: int, length: float, temper: float) -> Grouping:
    """`length` is a state's typical number of steps, and each step counts `temper` times."""
    block = max(1, round(length / 2))
    path = np.arange(len(symbols)) // block
    counts = _counts(path, symbols, kinds, temper)
    counts = counts[np.unique(np.linspace(0, len(counts) - 1, MOST_BLOCKS).astype(int))]
    for _ in range(100):
        size, counts = len(counts), _merged(counts)
        chain = _chain(counts, length, temper)
        path = viterbi(temper * chain.log_likelihood(symbols), np.log(chain.initial), np.log(chain.transition), follows)
        before, counts = counts, _counts(path, symbols, kinds, temper)
        if len(counts) == size and np.array_equal(before, counts):
            break
    return _chain(counts[np.argsort(-counts.sum(1), kind="stable")], length, temper)


def _counts(path: np.ndarray, symbols: np.ndarray, kinds: int, temper: float) -> np.ndarray:
    counts = np.bincount(path * kinds + symbols, minlength=(path.max() + 1) * kinds).reshape(-1, kinds)
    return temper * counts[counts.any(1)]


def _merged(counts: np.ndarray) -> np.ndarray:
    """Make the best merges that gain: up to a fifth of the states, each at most once."""
    own = _evidence(counts)
    gain = np.triu(_evidence(counts[:, None] + counts) - own[:, None] - own, 1)
    counts, kept = counts.copy(), np.ones(len(counts), bool)
    for _ in range(max(1, len(counts) // 5)):
        one, two = np.unravel_index(gain.argmax(), gain.shape)
        if gain[one, two] <= 0:
            break
        counts[one], kept[two] = counts[one] + counts[two], False
        gain[[one, two]] = gain[:, [one, two]] = 0
    return counts[kept]
