"""Families under rigid invariance: each part is Student-t in the frame of its most rigidly tied visible predecessors.

One order of the parts gives a density, but its first parts are poorly constrained. So there are several orders, which
start far apart, and a labeling's score is the mean of their log scores.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from pgm_motion.models.body.displays import Displays
from pgm_motion.ops.compiled import inlined, kernel
from pgm_motion.ops.distances import pair_distances
from pgm_motion.ops.gaussian import half_mahalanobis, whiten
from pgm_motion.ops.indices import MISSING
from pgm_motion.ops.local_frames import Frame, Vector, frame_of, local_coordinates, ring_size, vector
from pgm_motion.workers import in_parallel

ORDERS = 5
NEIGHBOURS = 8
FREEDOM = 3.0  # degrees, of Student's t
RIVALS = 5
SUBSETS = np.array([[*s, *[MISSING] * (3 - n)] for n in range(4) for s in combinations(range(NEIGHBOURS), n)])
SUBSET_SIZE = (SUBSETS != MISSING).sum(1)
SUBSET_OF_MASK = np.zeros(2**NEIGHBOURS, np.int64)
SUBSET_OF_MASK[np.where(SUBSETS == MISSING, 0, 1 << SUBSETS.clip(0)).sum(1)] = np.arange(len(SUBSETS))


class Shape(NamedTuple):
    """What is learned. Moments are (order, part, subset of neighbours, ...), and NaN if that was never seen."""

    order: np.ndarray  # (order, part)
    neighbours: np.ndarray  # (order, part, slot): earlier parts, the most rigidly tied first, padded with MISSING
    rivals: np.ndarray  # (part, slot): the nearest parts, with which it could be confused
    mean: np.ndarray  # (3,)
    scatter: np.ndarray  # (3, 3)
    leverage: np.ndarray  # (3, 3): the covariance that unit noise on the part and its parents would cause


class RigidFamilies(NamedTuple):
    """A shape at one tolerance, in a scene."""

    log_weight: np.ndarray  # (1,): there is one phase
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


def learn_shape(poses: np.ndarray, noise: float) -> Shape:
    """Learn from (pose, part, axis) positions, with NaN for missing ones. `noise` is a small length."""
    distance, looseness = pair_distances(poses)
    parts = len(distance)
    starts = [int(distance.sum(1).argmin())]
    while len(starts) < min(ORDERS, parts):
        starts.append(int(distance[starts].min(0).argmax()))
    order = np.array([_grow(looseness, start) for start in starts])
    neighbours = np.full((len(order), parts, NEIGHBOURS), MISSING)
    for number, step in np.ndindex(order.shape):
        part = order[number, step]
        earlier = order[number, :step]
        nearest = earlier[looseness[part, earlier].argsort(kind="stable")[:NEIGHBOURS]]
        neighbours[number, part, : len(nearest)] = nearest
    rivals = (distance - np.eye(parts)).argsort(1, kind="stable")[:, 1 : RIVALS + 1]
    poses = np.ascontiguousarray(poses, float)
    moments = zip(*in_parallel(lambda nearest: _moments(poses, nearest, float(noise)), list(neighbours)), strict=True)
    return Shape(order, neighbours, np.ascontiguousarray(rivals), *map(np.array, moments))


def _grow(looseness: np.ndarray, start: int) -> list[int]:
    order = [start]
    rest = [part for part in range(len(looseness)) if part != start]
    while rest:
        order.append(rest.pop(int(np.sort(looseness[np.ix_(rest, order)])[:, :3].sum(1).argmin())))
    return order


@kernel
def _moments(poses: np.ndarray, neighbours: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    parts, dimensions = poses.shape[1:]
    mean = np.full((parts, len(SUBSETS), 3), np.nan)
    scatter = np.zeros((parts, len(SUBSETS), 3, 3))
    leverage = np.zeros((parts, len(SUBSETS), 3, 3))
    local = np.empty((len(poses), 3))
    members = np.empty(4, np.int64)
    root = np.empty((3, 3))
    for part in range(parts):
        for subset in range(1, len(SUBSETS)):
            size = SUBSET_SIZE[subset]
            count = 0
            example = 0
            for slot in range(4):
                members[slot] = neighbours[part, SUBSETS[subset, slot]] if slot < size else part
            if size > dimensions or min(members[0], members[1], members[2]) == MISSING:
                continue
            for pose in range(len(poses)):
                place = _locate(poses[pose], members, size)
                if not np.isnan(place[0] + place[1] + place[2]):
                    local[count, 0], local[count, 1], local[count, 2] = place
                    count = count + 1
                    example = pose
            if count:
                _propagate_noise(poses[example].copy(), members, size, noise, leverage[part, subset])
                _fit_student(local[:count], size, noise, root, mean[part, subset], scatter[part, subset])
    return mean, scatter, leverage


@inlined
def _locate(pose: np.ndarray, members: np.ndarray, size: int) -> Vector:
    frame = frame_of(pose, members[0], members[1], members[2])
    return local_coordinates(frame, size, pose.shape[1], vector(pose, members[3]))


@inlined
def _propagate_noise(pose: np.ndarray, members: np.ndarray, size: int, step: float, out: np.ndarray) -> None:
    before = _locate(pose, members, size)
    for slot in range(size + 1):
        member = members[slot if slot < size else 3]
        for axis in range(pose.shape[1]):
            pose[member, axis] += step
            after = _locate(pose, members, size)
            pose[member, axis] -= step
            for a in range(3):
                for b in range(3):
                    out[a, b] += (after[a] - before[a]) * (after[b] - before[b]) / step**2


@inlined
def _fit_student(
    local: np.ndarray, size: int, noise: float, root: np.ndarray, mean: np.ndarray, scatter: np.ndarray
) -> None:
    """Plain moments, and then one reweighting for heavy tails."""
    for turn in range(2):
        total = x = y = z = xx = xy = xz = yy = yz = zz = 0.0
        for row in range(len(local)):
            weight = (FREEDOM + size) / (FREEDOM + 2 * half_mahalanobis(root, local[row], mean, 3)) if turn else 1.0
            a = local[row, 0]
            b = local[row, 1]
            c = local[row, 2]
            total = total + weight
            x = x + weight * a
            y = y + weight * b
            z = z + weight * c
            xx = xx + weight * a * a
            xy = xy + weight * a * b
            xz = xz + weight * a * c
            yy = yy + weight * b * b
            yz = yz + weight * b * c
            zz = zz + weight * c * c
        mean[0] = x / total
        mean[1] = y / total
        mean[2] = z / total
        for a, products in enumerate(((xx, xy, xz), (xy, yy, yz), (xz, yz, zz))):
            for b in range(3):
                scatter[a, b] = products[b] / total - mean[a] * mean[b]
                root[a, b] = scatter[a, b] + noise**2 * (a == b)
        whiten(root, 3)


def build_rigid(
    shape: Shape, dimensions: int, noise: float, stretch: float, bend: float, detection: np.ndarray, volume: float
) -> RigidFamilies:
    """Widen a shape by `noise` on every point, a share `stretch` of size, and an angle `bend` at the first parent."""
    mean = np.nan_to_num(shape.mean)
    used = np.arange(3) < SUBSET_SIZE[:, None]
    outer = mean[..., :, None] * mean[..., None, :]
    turning = (mean**2).sum(-1)[..., None, None] * np.eye(3) - outer
    covariance = shape.scatter + noise**2 * (shape.leverage + 0.01 * np.eye(3)) + stretch**2 * outer + bend**2 * turning
    whitener = np.where(used[:, :, None] & used[:, None], covariance, np.eye(3))
    log_norm = _whiten_all(whitener.reshape(-1, 3, 3)).reshape(mean.shape[:-1])
    log_norm += gammaln((FREEDOM + SUBSET_SIZE) / 2) - gammaln(FREEDOM / 2) - SUBSET_SIZE / 2 * np.log(FREEDOM * np.pi)
    log_norm[np.isnan(shape.mean[..., 0])] = -np.inf
    parts = np.arange(len(detection))
    involved = (shape.neighbours == parts[:, None, None, None]).any(-1) | (parts[:, None, None] == parts)
    affected = -np.sort(-np.where(involved, parts, MISSING))[..., : involved.sum(-1).max()]
    logs = np.zeros(1), np.log(detection), np.log1p(-detection)
    return RigidFamilies(
        *logs, *shape[:3], affected, mean, np.tril(whitener), log_norm, -float(np.log(volume)), float(noise)
    )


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


@kernel
def score_labelings(families: RigidFamilies, displays: Displays, labels: np.ndarray) -> np.ndarray:
    """The score of one labeling in each frame."""
    scores = np.empty(len(labels))
    for frame in range(len(labels)):
        first = displays.start[frame]
        last = displays.start[frame + 1]
        if first < last:
            scores[frame] = score_labeling(
                families, displays.points[first:last], displays.log_clutter[first], labels[frame]
            )
        else:
            scores[frame] = families.log_missing.sum()
    return scores
