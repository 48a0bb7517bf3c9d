"""A family's factor as a Gaussian potential over the globals, in every phase at once (Fanti 3.32).

A potential is a (row, phase) array. Its rows are the lower triangle of a symmetric matrix Q, and its log value at
the globals g is -z'Qz / 2 with z = (g, 1). Potentials multiply by adding. Phases come last, so that loops vectorise.
"""

from typing import NamedTuple

import numpy as np

from pgm_motion.models.body.frames.gaussian.gaussian_families import Families
from pgm_motion.ops.compiled import inlined
from pgm_motion.ops.indices import MISSING


class Whitened(NamedTuple):
    """The families in units of their own deviations, each as (part, pattern, ..., phase)."""

    residual: np.ndarray  # (feature, input): linear in the part's point, its parents' points, and one
    loading: np.ndarray  # (feature, global)
    fixed: np.ndarray  # (row,): the share of the potential that does not depend on the points


def whiten_families(families: Families) -> Whitened:
    whitener = families.whitener
    gains = [-whitener @ gain for gain in np.moveaxis(families.gain, 3, 0)]
    residual = np.concatenate([whitener, *gains, -whitener @ families.offset[..., None]], -1)
    loading = whitener @ families.loading
    size = loading.shape[-1]
    matrix = np.zeros((*loading.shape[:3], size + 1, size + 1))
    matrix[..., :size, :size] = loading.mT @ loading
    matrix[..., size, size] = -2 * (families.log_norm + families.log_seen[:, None])
    fixed = matrix[(..., *np.tril_indices(size + 1))]
    return Whitened(*(np.ascontiguousarray(np.moveaxis(array, 0, -1)) for array in (residual, loading, fixed)))


@inlined
def row_of(a: int, b: int) -> int:
    return a * (a + 1) // 2 + b


@inlined
def family_potential(
    families: Families,
    whitened: Whitened,
    points: np.ndarray,
    log_rival: np.ndarray,
    labels: np.ndarray,
    part: int,
    residual: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write a part's potential under these labels into `out`. `residual` is scratch, one for each phase."""
    features = len(families.feature_axes)
    size = len(families.global_axes)
    phases = len(residual)
    point = labels[part]
    pattern = 0
    flat = out.flat
    if point == MISSING:
        for index in range(out.size):
            flat[index] = 0.0
        for k in range(phases):
            out[-1, k] = -2 * families.log_missing[part]
        return
    for slot, parent in enumerate(families.parents[part]):
        pattern |= (parent != MISSING and labels[parent] != MISSING) << slot
    fixed = whitened.fixed[part, pattern].flat
    for index in range(out.size):
        flat[index] = fixed[index]
    for a in range(features):
        weights = whitened.residual[part, pattern, a]
        for k in range(phases):
            residual[k] = weights[-1, k]
        for member in range(families.parents.shape[1] + 1):
            if member == 0 or pattern >> (member - 1) & 1:
                place = points[labels[families.parents[part, member - 1]] if member else point]
                for k in range(phases):
                    for b in range(features):
                        residual[k] += weights[member * features + b, k] * place[b]
        for g in range(size):
            for k in range(phases):
                out[row_of(size, g), k] -= whitened.loading[part, pattern, a, g, k] * residual[k]
        for k in range(phases):
            out[-1, k] += residual[k] ** 2 + (2 * log_rival[point, part] if a == 0 else 0.0)


@inlined
def prior_potential(families: Families, variance: np.ndarray, out: np.ndarray) -> None:
    """The prior of the phase and the globals, less a constant that `integrate` leaves out too."""
    size = len(families.global_axes)
    log_determinant = 0.0
    for g in range(size):
        log_determinant += np.log(variance[g])
    for k in range(out.shape[1]):
        for row in range(len(out)):
            out[row, k] = 0.0
        for g in range(size):
            out[row_of(g, g), k] = 1 / variance[g]
        out[-1, k] = log_determinant - 2 * families.log_weight[k]


@inlined
def accumulate(total: np.ndarray, potential: np.ndarray, out: np.ndarray) -> None:
    """Write the product of two potentials into `out`, which may be the first."""
    one = total.flat
    two = potential.flat
    target = out.flat
    for index in range(out.size):
        target[index] = one[index] + two[index]


@inlined
def integrate(families: Families, potential: np.ndarray, determinant: np.ndarray) -> float:
    """The log of a potential's integral over the globals and sum over the phases. It is destroyed in the process."""
    size = len(families.global_axes)
    phases = len(determinant)
    for k in range(phases):
        determinant[k] = 1.0
    for g in range(size):
        pivot = potential[row_of(g, g)]
        for k in range(phases):
            determinant[k] *= pivot[k]
            pivot[k] = 1 / pivot[k]
        for a in range(g + 1, size + 1):
            for b in range(g + 1, a + 1):
                target = potential[row_of(a, b)]
                left = potential[row_of(a, g)]
                right = potential[row_of(b, g)]
                for k in range(phases):
                    target[k] -= left[k] * right[k] * pivot[k]
    least = np.inf
    total = 0.0
    for k in range(phases):
        least = min(least, potential[-1, k])
    for k in range(phases):
        if potential[-1, k] < least + 100:  # beyond this a phase adds nothing to a double
            total += np.exp(0.5 * (least - potential[-1, k])) / np.sqrt(determinant[k])
    return np.log(total) - 0.5 * least
