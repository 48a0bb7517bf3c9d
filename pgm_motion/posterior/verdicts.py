"""From marginals to one name for each point."""

import numpy as np
from scipy.optimize import linear_sum_assignment

CLUTTER = -1


def decide(marginal: np.ndarray, start: np.ndarray, may_name: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each point a part or CLUTTER, so that most are expected to be right and no part is used twice in a frame.

    `marginal` is (point, part), grouped into frames at `start`. Frames that may not have names get none. Returns the
    verdicts and their probabilities.
    """
    frame, points = np.repeat(np.arange(len(may_name)), np.diff(start)), np.arange(len(marginal))
    clutter, part = 1 - marginal.sum(1), marginal.argmax(1)
    part[(marginal[points, part] <= clutter) | ~may_name[frame]] = CLUTTER
    used, counts = np.unique((frame * marginal.shape[1] + part)[part != CLUTTER], return_counts=True)
    for contested in np.unique(used[counts > 1] // marginal.shape[1]):
        rows = points[start[contested] : start[contested + 1]]
        gain = np.maximum(marginal[rows] - clutter[rows, None], 0)
        chosen, names = linear_sum_assignment(gain, maximize=True)
        part[rows] = CLUTTER
        part[rows[chosen]] = np.where(gain[chosen, names] > 0, names, CLUTTER)
    return part, np.where(part == CLUTTER, clutter, marginal[points, part]).clip(0, 1)
