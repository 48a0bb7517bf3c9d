"""Smith-Waterman local alignment (Fanti 5.4.4.1), with the floor at zero that the thesis's 5.7 leaves out."""

import numpy as np

from pgm_motion.ops.compiled import kernel

MATCH = 5.0
MISMATCH = -2.0
GAP = -1.0


@kernel
def score_table(substitution: np.ndarray) -> np.ndarray:
    """The best score of an alignment that ends at each pair of symbols, under a border of zeros."""
    table = np.zeros((substitution.shape[0] + 1, substitution.shape[1] + 1))
    for a in range(substitution.shape[0]):
        for b in range(substitution.shape[1]):
            table[a + 1, b + 1] = max(
                0.0, table[a, b] + substitution[a, b], table[a, b + 1] + GAP, table[a + 1, b] + GAP
            )
    return table


def traceback(table: np.ndarray, substitution: np.ndarray, end: tuple[int, int]) -> list[tuple[int, int]]:
    """The pairs of symbols that the alignment ending at a cell of the table matches, in order."""
    (a, b) = end
    pairs = []
    while table[a, b] > 0:
        diagonal = table[a - 1, b - 1] + substitution[a - 1, b - 1]
        up = table[a - 1, b] + GAP
        left = table[a, b - 1] + GAP
        if diagonal >= max(up, left):
            a = a - 1
            b = b - 1
            pairs.append((a, b))
        else:
            a, b = (a - 1, b) if up >= left else (a, b - 1)
    return pairs[::-1]


@kernel
def graded(one: np.ndarray, two: np.ndarray) -> np.ndarray:
    """Substitution scores of (step, coordinate) descriptors: a match if equal, a mismatch if they differ by one."""
    scores = np.empty((len(one), len(two)))
    for a in range(len(one)):
        for b in range(len(two)):
            distance = 0.0
            for column in range(one.shape[1]):
                distance += abs(one[a, column] - two[b, column])
            scores[a, b] = MATCH + (MISMATCH - MATCH) * min(distance / one.shape[1], 1.0)
    return scores


@kernel
def similarities(one: np.ndarray, one_cuts: np.ndarray, two: np.ndarray, two_cuts: np.ndarray) -> np.ndarray:
    """Between the codewords into which two runs of descriptors are cut: one for identical, and zero for unrelated."""
    result = np.empty((len(one_cuts) - 1, len(two_cuts) - 1))
    for a in range(len(result)):
        for b in range(result.shape[1]):
            first = one[one_cuts[a] : one_cuts[a + 1]]
            second = two[two_cuts[b] : two_cuts[b + 1]]
            result[a, b] = score_table(graded(first, second)).max() / (MATCH * (len(first) + len(second)) / 2)
    return result


def energy_cuts(energy: np.ndarray, shortest: int, longest: int) -> np.ndarray:
    """Cut at the least energy that the limits on length allow, from start to end (Fanti 5.4.3.2)."""
    cuts = [0]
    while len(energy) - cuts[-1] > longest:
        last = min(cuts[-1] + longest, len(energy) - shortest)
        cuts.append(cuts[-1] + shortest + int(energy[cuts[-1] + shortest : last + 1].argmin()))
    return np.array([*cuts, len(energy)])
