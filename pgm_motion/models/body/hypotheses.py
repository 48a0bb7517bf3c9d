"""What a search of some frames returns."""

from typing import NamedTuple

import numpy as np

from pgm_motion.ops.compiled import inlined


class Hypotheses(NamedTuple):
    """Labelings with their phases. A score is a log likelihood ratio against clutter, the globals integrated out."""

    frame: np.ndarray  # (hypothesis,), ascending
    phase: np.ndarray  # (hypothesis,)
    labels: np.ndarray  # (hypothesis, part), a point of that frame or MISSING
    score: np.ndarray  # (hypothesis,)
    mean: np.ndarray  # (hypothesis, global)
    covariance: np.ndarray  # (hypothesis, global, global), of no size where the labels fix them all


class Effort(NamedTuple):
    """The settings of the recipe `Search`."""

    beam: int
    margin: float
    gate: float


@inlined
def lowest_kept(ranks: np.ndarray, width: int, margin: float) -> float:
    """The lowest rank to keep. Bisection counts without branching, and so beats a partial sort."""
    high = -np.inf
    for rank in ranks:
        high = max(high, rank)
    low = high - margin
    for attempt in range(14):
        middle = (low + high) / 2 if attempt else low
        above = 0
        for index in range(len(ranks)):
            above += ranks[index] >= middle
        if above > width:
            low = middle
        elif attempt == 0 or above == width:
            return middle
        else:
            high = middle
    return high
