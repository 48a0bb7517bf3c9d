"""How often a body is wrong beyond its own doubt. A tracker's noisy labels teach a model that lapses."""

from typing import NamedTuple

import numpy as np


class Lapses(NamedTuple):
    """Both are measured on training frames, labeled blind. Clean labels leave them near zero."""

    misnamed: float = 0.0  # the share of the names given that belong to another point
    unplaced: float = 0.0  # for each point that is named, how many parts are taken for clutter

    @classmethod
    def of(cls, given: np.ndarray, probability: np.ndarray, truth: np.ndarray) -> "Lapses":
        """From each point's verdict, the probability of that, and its true name. Clutter's name is empty."""
        is_named = given != ""
        excess = probability - (given == truth)
        named = 1 + probability[is_named].sum()
        return cls(float(max(excess[is_named].sum(), 0) / named), float(max(excess[~is_named].sum(), 0) / named))

    def allow_for(self, probability: np.ndarray, points: np.ndarray) -> None:
        """Move what lapses take from (tracklet, name or clutter) probabilities to all names alike, in place."""
        if not any(self):
            return
        clutter = points @ probability[:, -1]
        unplaced = min(1.0, self.unplaced * (points.sum() - clutter) / max(clutter, 1))
        lapsed = self.misnamed * (1 - probability[:, -1]) + unplaced * probability[:, -1]
        probability[:, :-1] *= 1 - self.misnamed
        probability[:, -1] *= 1 - unplaced
        probability[:, :-1] += lapsed[:, None] / (probability.shape[1] - 1)
