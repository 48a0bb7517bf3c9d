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

    def rates_in(self, probability: np.ndarray, points: np.ndarray) -> "LapseRates":
        """In a recording with these (tracklet, name or clutter) probabilities, and each tracklet's points."""
        clutter = points @ probability[:, -1]
        return LapseRates(self.misnamed, min(1.0, float(self.unplaced * (points.sum() - clutter) / max(clutter, 1))))


class LapseRates(NamedTuple):
    """The chance that a tracklet's name is any at all, if it looks like a part and if it looks like clutter."""

    of_named: float = 0.0
    of_clutter: float = 0.0

    def allow_for(self, probability: np.ndarray) -> np.ndarray:
        """From (tracklet, name or clutter) probabilities of how each looks to those of what it is, in place."""
        if any(self):
            lapsed = self.of_named * (1 - probability[:, -1]) + self.of_clutter * probability[:, -1]
            probability[:, :-1] *= 1 - self.of_named
            probability[:, -1] *= 1 - self.of_clutter
            probability[:, :-1] += lapsed[:, None] / (probability.shape[1] - 1)
        return probability

    def drawn(self, looks: np.ndarray, parts: int, rng: np.random.Generator) -> np.ndarray:
        """From draws of how the tracklets look to those of their names, in place. Clutter is negative."""
        most = max(self)
        tried = rng.choice(looks.size, rng.binomial(looks.size, most), replace=False)
        rate = np.where(looks.flat[tried] < 0, self.of_clutter, self.of_named)
        lapsed = tried[most * rng.random(len(tried)) < rate]
        looks.flat[lapsed] = rng.integers(parts, size=len(lapsed))
        return looks
