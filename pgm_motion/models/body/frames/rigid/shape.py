"""What a rigid body learns: each part's coordinates in the frame of every subset of its nearest predecessors."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from pgm_motion.ops.compiled import inlined, kernel
from pgm_motion.ops.distances import pair_distances
from pgm_motion.ops.gaussian import half_mahalanobis, whiten
from pgm_motion.ops.indices import MISSING
from pgm_motion.ops.local_frames import Vector, frame_of, local_coordinates, vector
from pgm_motion.plumbing.workers import in_parallel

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

    @property
    def sizes(self) -> np.ndarray:
        """(order, part, subset) numbers of parents."""
        return np.broadcast_to(SUBSET_SIZE, self.mean.shape[:-1])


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
    moments = zip(
        *in_parallel(lambda nearest: _moments(poses, members_of(nearest), float(noise)), list(neighbours)), strict=True
    )
    return Shape(order, neighbours, np.ascontiguousarray(rivals), *map(np.array, moments))


def members_of(neighbours: np.ndarray) -> np.ndarray:
    """(..., part, subset, 4): each family's parents and then its part, which also fills the slots of absent parents."""
    parents = neighbours[..., np.pad(SUBSETS, ((0, 0), (0, 1)), constant_values=MISSING)]
    is_parent = np.arange(4) < SUBSET_SIZE[:, None]
    return np.where(is_parent, parents, np.arange(neighbours.shape[-2])[:, None, None])


def _grow(looseness: np.ndarray, start: int) -> list[int]:
    order = [start]
    rest = [part for part in range(len(looseness)) if part != start]
    while rest:
        order.append(rest.pop(int(np.sort(looseness[np.ix_(rest, order)])[:, :3].sum(1).argmin())))
    return order


@kernel
def _moments(poses: np.ndarray, families: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    parts, dimensions = poses.shape[1:]
    mean = np.full((parts, len(SUBSETS), 3), np.nan)
    scatter = np.zeros((parts, len(SUBSETS), 3, 3))
    leverage = np.zeros((parts, len(SUBSETS), 3, 3))
    local = np.empty((len(poses), 3))
    slopes = np.empty((3, 4, 3))
    root = np.empty((3, 3))
    for part in range(parts):
        for subset in range(1, len(SUBSETS)):
            size = SUBSET_SIZE[subset]
            count = 0
            example = 0
            members = families[part, subset]
            if size > dimensions or min(members[0], members[1], members[2]) == MISSING:
                continue
            for pose in range(len(poses)):
                place = locate(poses[pose], members, size)
                if not np.isnan(place[0] + place[1] + place[2]):
                    local[count, 0], local[count, 1], local[count, 2] = place
                    count = count + 1
                    example = pose
            if count:
                slopes_at(poses[example].copy(), members, size, noise, slopes)
                for a, b, slot, axis in np.ndindex(3, 3, 4, dimensions):
                    leverage[part, subset, a, b] += slopes[a, slot, axis] * slopes[b, slot, axis]
                _fit_student(local[:count], size, noise, root, mean[part, subset], scatter[part, subset])
    return mean, scatter, leverage


@inlined
def locate(pose: np.ndarray, members: np.ndarray, size: int) -> Vector:
    frame = frame_of(pose, members[0], members[1], members[2])
    return local_coordinates(frame, size, pose.shape[1], vector(pose, members[3]))


@inlined
def slopes_at(pose: np.ndarray, members: np.ndarray, size: int, step: float, out: np.ndarray) -> None:
    """How the local coordinates change as each member moves along each axis, as (local, member, axis)."""
    before = locate(pose, members, size)
    out[:] = 0
    for number in range(size + 1):
        slot = number if number < size else 3
        for axis in range(pose.shape[1]):
            pose[members[slot], axis] += step
            after = locate(pose, members, size)
            pose[members[slot], axis] -= step
            for a in range(3):
                out[a, slot, axis] = (after[a] - before[a]) / step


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
