"""What fits to different shares of the data agree on."""

import numpy as np
from scipy.special import entr

REPRODUCED = 0.4  # the least overlap, as a Dice score, between a moveme and its counterpart in the other fits


def counterparts(rival: np.ndarray, kept: np.ndarray, count: int) -> np.ndarray:
    """For each of the rival's movemes, the kept one with which it shares most steps."""
    return _shared(rival, kept, count).argmax(1)


def reproduced_groups(kept: np.ndarray, rivals: list[np.ndarray], count: int) -> np.ndarray:
    """Number the kept movemes by their use, joining each that the rivals do not find to that which they take it for."""
    group = np.arange(count)
    while rivals:
        labels = group[kept]
        confusion = np.zeros((count, count))
        for rival in rivals:
            confusion += _shared(labels, counterparts(rival, labels, count)[rival], count)
        sizes = confusion.sum(0) + confusion.sum(1)
        overlap = np.where(sizes > 0, 2 * confusion.diagonal() / sizes.clip(1), np.inf)
        worst = overlap.argmin()
        if overlap[worst] >= REPRODUCED:
            break
        group[group == worst] = np.where(np.arange(count) == worst, -1, confusion[worst] + confusion[:, worst]).argmax()
    use = np.bincount(group[kept], minlength=count)
    return np.unique(np.argsort(-use, kind="stable").argsort()[group], return_inverse=True)[1]


def agreement_of(one: np.ndarray, other: np.ndarray, count: int) -> float:
    """The adjusted mutual information, with chance measured on one shuffle. scikit-learn's takes seconds to import."""

    def entropy(*labels: np.ndarray) -> float:
        return float(entr(_shared(labels[0], labels[-1], count) / len(one)).sum())

    by_chance = entropy(one, np.random.default_rng(0).permutation(other))
    room = by_chance - (entropy(one) + entropy(other)) / 2
    return (by_chance - entropy(one, other)) / room if room > 0 else 1.0


def _shared(one: np.ndarray, other: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(one * count + other, minlength=count**2).reshape(count, count)
