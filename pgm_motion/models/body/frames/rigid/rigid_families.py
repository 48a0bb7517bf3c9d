"""Families under rigid invariance: each part is Student-t in the frame of its most rigidly tied visible predecessors.

One order of the parts gives a density, but its first parts are poorly constrained. So there are several orders, which
start far apart, and a labeling's score is the mean of their log scores.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from pgm_motion.models.body.frames.rigid.shape import FREEDOM, NEIGHBOURS, SUBSET_OF_MASK, SUBSET_SIZE, Shape
from pgm_motion.ops.compiled import inlined, kernel
from pgm_motion.ops.gaussian import half_mahalanobis, whiten
from pgm_motion.ops.indices import MISSING
from pgm_motion.ops.local_frames import Frame, frame_of, local_coordinates, ring_size, vector

Tolerance = tuple[float, float, float]  # noise in radii, stretch and bend
USUAL_TOLERANCE = (0.004, 0.005, 0.0)  # of the training person, for simulation


class RigidFamilies(NamedTuple):
    """A shape at one tolerance, in a scene."""

    log_seen: np.ndarray
    log_missing: np.ndarray
    order: np.ndarray
    neighbours: np.ndarray
    rivals: np.ndarray
    affected: np.ndarray  # (part, order, slot): the part and those that it is a neighbour of, padded with MISSING
    mean: np.ndarray
    whitener: np.ndarray
    log_norm: np.ndarray  # minus infinity where the subset was never seen
    log_anywhere: float  # the density of a part with no usable parent
    least_radius: float


def widened(mean: Any, scatter: Any, leverage: Any, eye: Any, noise: Any, stretch: Any, bend: Any) -> Any:
    """By `noise` on every point, a share `stretch` of size, and an angle `bend` at the first parent.

    It takes arrays or tensors, with an identity `eye` of the same kind.
    """
    outer = mean[..., :, None] * mean[..., None, :]
    turning = (mean**2).sum(-1)[..., None, None] * eye - outer
    return scatter + noise**2 * (leverage + 0.01 * eye) + stretch**2 * outer + bend**2 * turning


def are_used(sizes: np.ndarray) -> np.ndarray:
    """Which entries of a covariance belong to a family with so many parents."""
    return np.maximum(*np.indices((3, 3))) < sizes[..., None, None]


def log_student_norm(sizes: np.ndarray) -> np.ndarray:
    return gammaln((FREEDOM + sizes) / 2) - gammaln(FREEDOM / 2) - sizes / 2 * np.log(FREEDOM * np.pi)


def whitened(covariance: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each family's whitener, and the logarithm of its density's peak."""
    whitener = np.where(are_used(sizes), covariance, np.eye(3))
    log_determinant = _whiten_all(whitener.reshape(-1, 3, 3)).reshape(whitener.shape[:-2])
    return np.tril(whitener), log_determinant + log_student_norm(sizes)


def build_rigid(
    shape: Shape, noise: float, stretch: float, bend: float, detection: np.ndarray, volume: float
) -> RigidFamilies:
    mean = np.nan_to_num(shape.mean)
    covariance = widened(mean, shape.scatter, shape.leverage, np.eye(3), noise, stretch, bend)
    whitener, log_norm = whitened(covariance, SUBSET_SIZE)
    log_norm[np.isnan(shape.mean[..., 0])] = -np.inf
    parts = np.arange(len(detection))
    involved = (shape.neighbours == parts[:, None, None, None]).any(-1) | (parts[:, None, None] == parts)
    affected = -np.sort(-np.where(involved, parts, MISSING))[..., : involved.sum(-1).max()]
    logs = np.log(detection), np.log1p(-detection)
    return RigidFamilies(*logs, *shape[:3], affected, mean, whitener, log_norm, -float(np.log(volume)), float(noise))


@kernel
def _whiten_all(matrices: np.ndarray) -> np.ndarray:
    log_determinants = np.empty(len(matrices))
    for row in range(len(matrices)):
        log_determinants[row] = np.log(whiten(matrices[row], 3))
    return log_determinants


@inlined
def visible_parents(
    families: RigidFamilies, labels: np.ndarray, dimensions: int, order: int, part: int
) -> tuple[int, int, int, int]:
    """The subset of a part's neighbours that are its parents, and their points. Subset 0 is that of no parent."""
    mask = count = first = second = third = 0
    for slot in range(NEIGHBOURS):
        neighbour = families.neighbours[order, part, slot]
        if neighbour == MISSING or count == dimensions:
            break
        if labels[neighbour] != MISSING:
            first = labels[neighbour] if count == 0 else first
            second = labels[neighbour] if count == 1 else second
            third = labels[neighbour] if count == 2 else third
            mask = mask | 1 << slot
            count = count + 1
    subset = SUBSET_OF_MASK[mask]
    return (subset if families.log_norm[order, part, subset] > -np.inf else 0), first, second, third


@inlined
def spread_and_ring(
    families: RigidFamilies, frame: Frame, points: np.ndarray, point: int, order: int, part: int, subset: int
) -> tuple[float, float]:
    """One plus a point's squared distance over the degrees of freedom, and the size of its ring."""
    local = local_coordinates(frame, SUBSET_SIZE[subset], points.shape[1], vector(points, point))
    distance = half_mahalanobis(families.whitener[order, part, subset], local, families.mean[order, part, subset], 3)
    return 1 + 2 * distance / FREEDOM, ring_size(local, SUBSET_SIZE[subset], points.shape[1], families.least_radius)


@inlined
def log_density(families: RigidFamilies, spread: float, ring: float, order: int, part: int, subset: int) -> float:
    if subset == 0:
        return families.log_anywhere
    power = spread * spread  # (FREEDOM + size) / 2 is 2, 2.5 or 3, which spares a second logarithm
    power *= spread if SUBSET_SIZE[subset] == 3 else np.sqrt(spread) if SUBSET_SIZE[subset] == 2 else 1.0
    return families.log_norm[order, part, subset] - np.log(power * ring)


@inlined
def family_score(
    families: RigidFamilies, points: np.ndarray, log_clutter: float, labels: np.ndarray, order: int, part: int
) -> float:
    """A part's log likelihood ratio against clutter, in one order."""
    if labels[part] == MISSING:
        return families.log_missing[part]
    subset, first, second, third = visible_parents(families, labels, points.shape[1], order, part)
    frame = frame_of(points, first, second, third)
    spread, ring = spread_and_ring(families, frame, points, labels[part], order, part, subset)
    return families.log_seen[part] + log_density(families, spread, ring, order, part, subset) - log_clutter


@kernel
def score_labeling(families: RigidFamilies, points: np.ndarray, log_clutter: float, labels: np.ndarray) -> float:
    total = 0.0
    for order in range(len(families.order)):
        for part in range(len(labels)):
            total += family_score(families, points, log_clutter, labels, order, part)
    return total / len(families.order)
