"""What a search of some frames returns."""

from typing import NamedTuple

import numpy as np


class Hypotheses(NamedTuple):
    """Labelings with their phases. A score is a log likelihood ratio against clutter, the globals integrated out."""

    frame: np.ndarray  # (hypothesis,), ascending
    phase: np.ndarray  # (hypothesis,), or MISSING if the body has none
    labels: np.ndarray  # (hypothesis, part), a point of that frame or MISSING
    score: np.ndarray  # (hypothesis,)
    mean: np.ndarray  # (hypothesis, global): the centroid's axes, then any scale - 1 and speed - 1
    covariance: np.ndarray  # (hypothesis, global, global), of no size where the labels fix them all


class Effort(NamedTuple):
    """The settings of the recipe `Search`."""

    beam: int
    margin: float
    gate: float
