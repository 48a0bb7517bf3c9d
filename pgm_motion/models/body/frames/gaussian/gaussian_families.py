"""The body's Gaussian families as arrays, which the Pyro program and every compiled recipe read."""

from typing import NamedTuple

import networkx as nx
import numpy as np

from pgm_motion.models.body.frames.gaussian.mixture import Mixture
from pgm_motion.models.body.graphs import Parents, directed
from pgm_motion.ops.compiled import inlined
from pgm_motion.ops.gaussian import LOG_TWO_PI, condition, coordinates
from pgm_motion.ops.indices import MISSING


class Families(NamedTuple):
    """Each part's Gaussian given its visible parents, for each phase and pattern of visible parents.

    Its mean is `offset + loading @ globals + Σ gain[slot] @ parent`. The globals are the centroid, then scale - 1 and
    speed - 1. Bit `slot` of a pattern says that `parents[part, slot]` is visible.
    """

    log_weight: np.ndarray  # (phase,)
    log_seen: np.ndarray  # (part,)
    log_missing: np.ndarray  # (part,)
    order: np.ndarray  # (part,), parents before children
    parents: np.ndarray  # (part, slot), padded with MISSING
    offset: np.ndarray  # (phase, part, pattern, feature)
    loading: np.ndarray  # (phase, part, pattern, feature, global)
    gain: np.ndarray  # (phase, part, pattern, slot, feature, feature)
    covariance: np.ndarray  # (phase, part, pattern, feature, feature)
    whitener: np.ndarray  # the inverse of its Cholesky factor
    log_norm: np.ndarray  # (phase, part, pattern), the log density at the mean
    # Numba takes a tuple's length as a constant, and so unrolls the loops over these axes.
    feature_axes: tuple[int, ...]
    global_axes: tuple[int, ...]

    def scopes(self) -> list[tuple[str, ...]]:
        """Each family's parents and then its part, as the engines name them."""
        return [tuple(str(n) for n in (*family, part) if n != MISSING) for part, family in enumerate(self.parents)]


def global_loadings(mean: np.ndarray, dimensions: int) -> np.ndarray:
    """How the centroid, scale and speed move (..., part, feature) means, as (..., part, feature, global)."""
    loading = np.zeros((*mean.shape, dimensions + 2))
    loading[..., :dimensions, :dimensions] = np.eye(dimensions)
    loading[..., :dimensions, -2] = mean[..., :dimensions]
    loading[..., dimensions:, -1] = mean[..., dimensions:]
    return loading


def build_families(mixture: Mixture, loading: np.ndarray, parents: Parents, detection: np.ndarray) -> Families:
    """Condition each phase's Gaussian on every pattern of visible parents.

    `loading` is (phase, part, feature, global).
    """
    phases, parts, features, size = loading.shape
    slots = max(1, *map(len, parents))
    mean = mixture.mean.reshape(phases, parts, features)
    gain = np.zeros((phases, parts, 2**slots, slots, features, features))
    covariance = np.empty((phases, parts, 2**slots, features, features))
    padded = np.array([[*family, *[MISSING] * (slots - len(family))] for family in parents])
    for pattern in range(2**slots):
        is_visible = (pattern >> np.arange(slots) & 1).astype(bool) & (padded != MISSING)
        for visible in np.unique(is_visible, axis=0):  # the parts that have the same slots are conditioned at once
            alike = np.flatnonzero((is_visible == visible).all(1))
            wanted = coordinates(alike, features).reshape(len(alike), -1)
            given = coordinates(padded[alike][:, visible].ravel(), features).reshape(len(alike), -1)
            weights, covariance[:, alike, pattern] = condition(mixture.covariance, wanted, given)
            weights = weights.reshape(phases, len(alike), features, visible.sum(), features).swapaxes(2, 3)
            gain[:, alike[:, None], pattern, visible.nonzero()[0]] = weights
    whitener = np.tril(np.linalg.inv(np.linalg.cholesky(covariance)))
    return Families(
        log_weight=np.log(mixture.weight),
        log_seen=np.log(detection),
        log_missing=np.log1p(-detection),
        order=np.array(list(nx.topological_sort(directed(parents)))),
        parents=padded,
        offset=np.ascontiguousarray(mean[:, :, None] - np.einsum("kipsab,kisb->kipa", gain, mean[:, padded])),
        loading=np.ascontiguousarray(loading[:, :, None] - np.einsum("kipsab,kisbg->kipag", gain, loading[:, padded])),
        gain=gain,
        covariance=covariance,
        whitener=whitener,
        log_norm=np.log(whitener.diagonal(0, -2, -1)).sum(-1) - features * LOG_TWO_PI / 2,
        feature_axes=tuple(range(features)),
        global_axes=tuple(range(size)),
    )


@inlined
def family_mean(
    families: Families, points: np.ndarray, labels: np.ndarray, phase: int, part: int, mean: np.ndarray
) -> int:
    """Write into `mean` where the parents' labels put a part when the globals are zero. Returns their pattern."""
    features = len(families.feature_axes)
    pattern = 0
    for slot in range(families.parents.shape[1]):
        parent = families.parents[part, slot]
        if parent != MISSING and labels[parent] != MISSING:
            pattern |= 1 << slot
    for a in range(features):
        mean[a] = families.offset[phase, part, pattern, a]
    for slot in range(families.parents.shape[1]):
        if pattern >> slot & 1:
            point = labels[families.parents[part, slot]]
            for a in range(features):
                total = 0.0
                for b in range(features):
                    total += families.gain[phase, part, pattern, slot, a, b] * points[point, b]
                mean[a] += total
    return pattern
