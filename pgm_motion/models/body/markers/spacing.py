"""How far apart some markers are through time, and which way round they lie."""

from typing import NamedTuple

import numpy as np

from pgm_motion.ops.compiled import inlined, kernel, lean_kernel
from pgm_motion.ops.indices import MISSING

PERCENTILES_APART = 3.29  # deviations between a normal's 5th and 95th
TWIST_LOOKS = 4
PAIRS_AT_ONCE = 4096  # which bounds the memory


class MarkerDistances(NamedTuple):
    """Each is (marker, marker). Where two were never seen together, `frames` is zero and the others are NaN."""

    median: np.ndarray
    early: np.ndarray  # the median of the first fifth, which a marker's falling off later does not change
    deviation: np.ndarray  # from the 5th and 95th percentiles, so that rare poses do
    frames: np.ndarray


class TrackSpacing(NamedTuple):
    """Of some tracks, as they are proposed."""

    median: np.ndarray  # (track, track), NaN for two that are never seen together
    deviation: np.ndarray
    seconds: np.ndarray  # (track, track), together


def spacing_of(poses: np.ndarray) -> MarkerDistances:
    """From (frame, marker, axis) positions, with NaN for missing ones."""
    paths = np.ascontiguousarray(poses.transpose(1, 2, 0), np.float32)
    result = np.empty((4, len(paths), len(paths)))
    rows, columns = np.tril_indices(len(paths))
    for first in range(0, len(rows), PAIRS_AT_ONCE):
        one = rows[first : first + PAIRS_AT_ONCE]
        other = columns[first : first + PAIRS_AT_ONCE]
        result[:, one, other] = result[:, other, one] = _summarised(*_distances(paths, one, other))
    return MarkerDistances(*result)


def _summarised(distances: np.ndarray, count: np.ndarray) -> MarkerDistances:
    pair = np.arange(len(count))
    first_fifth = distances[:, : 1 + distances.shape[1] // 5]
    early = np.sort(np.where(np.arange(first_fifth.shape[1]) <= count[:, None] // 5, first_fifth, np.nan))
    distances.sort()
    deviation = (distances[pair, 19 * count // 20] - distances[pair, count // 20]) / PERCENTILES_APART
    return MarkerDistances(distances[pair, count // 2], early[pair, count // 10], deviation, count)


@kernel
def _distances(paths: np.ndarray, one: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's distances in the frames that show both, padded with NaN, and the number of those frames."""
    _, axes, frames = paths.shape
    distances = np.full((len(one), frames + 1), np.nan, np.float32)
    count = np.zeros(len(one), np.int64)
    for pair in range(len(one)):
        for frame in range(frames):
            squared = 0.0
            for axis in range(axes):
                squared += (paths[one[pair], axis, frame] - paths[other[pair], axis, frame]) ** 2
            distances[pair, count[pair]] = np.sqrt(squared)
            count[pair] += not np.isnan(squared)
    return distances, count


@inlined
def twist(pose: np.ndarray, first: int, second: int, third: int, fourth: int) -> float:
    """The signed volume of four markers, as a share of that of a cube of their size."""
    ax = pose[second, 0] - pose[first, 0]
    ay = pose[second, 1] - pose[first, 1]
    bx = pose[third, 0] - pose[first, 0]
    by = pose[third, 1] - pose[first, 1]
    az = pose[second, 2] - pose[first, 2]
    bz = pose[third, 2] - pose[first, 2]
    cx = pose[fourth, 0] - pose[first, 0]
    cy = pose[fourth, 1] - pose[first, 1]
    cz = pose[fourth, 2] - pose[first, 2]
    volume = ax * (by * cz - bz * cy) - ay * (bx * cz - bz * cx) + az * (bx * cy - by * cx)
    squares = ax**2 + ay**2 + az**2 + bx**2 + by**2 + bz**2 + cx**2 + cy**2 + cz**2
    mean_square = (4 * squares - (ax + bx + cx) ** 2 - (ay + by + cy) ** 2 - (az + bz + cz) ** 2) / 6  # of its edges
    return volume / (mean_square * np.sqrt(mean_square) + 1e-12)


@lean_kernel
def mean_twist(poses: np.ndarray, shown: np.ndarray, first: int, second: int, third: int, fourth: int) -> float:
    """Over the first few poses that show them all, or zero. `shown` has each marker's poses as bits."""
    left = shown[first] & shown[second] & shown[third] & shown[fourth]
    total = 0.0
    count = 0
    pose = 0
    while left and count < TWIST_LOOKS:
        if left & 1:
            total += twist(poses[pose], first, second, third, fourth)
            count += 1
        left >>= 1
        pose += 1
    return total / max(count, 1)


@kernel
def twists(poses: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """(corner, pose), for (corner, 4) markers."""
    result = np.empty((len(corners), len(poses)))
    for row in range(len(corners)):
        for number in range(len(poses)):
            result[row, number] = twist(
                poses[number], corners[row, 0], corners[row, 1], corners[row, 2], corners[row, 3]
            )
    return result


def listed(marks: np.ndarray) -> np.ndarray:
    """For each row, the columns that are marked, padded with MISSING."""
    columns = np.argsort(~marks, axis=1, kind="stable")[:, : marks.sum(1).max(initial=0)]
    return np.ascontiguousarray(np.where(np.take_along_axis(marks, columns, 1), columns, MISSING))


def nearest(looseness: np.ndarray, count: int) -> np.ndarray:
    """For each row, the columns of its smallest values off the diagonal, padded with -1 where they are not finite."""
    values = np.where(np.isfinite(looseness) & ~np.eye(len(looseness), dtype=bool), looseness, np.inf)
    columns = values.argsort(1, kind="stable")[:, :count]
    return np.where(np.isfinite(np.take_along_axis(values, columns, 1)), columns, -1)


@kernel
def growth_order(looseness: np.ndarray, first: np.ndarray) -> np.ndarray:
    """After the `first` rows, always on to the one whose three closest ties to those before it are the closest."""
    count = len(looseness)
    closest = np.full((count, 3), 1e9)
    order = np.empty(count, np.int64)
    for step in range(count):
        order[step] = first[step] if step < len(first) else _closest_row(closest, min(step, 3))
        for row in range(count):
            value = looseness[order[step], row]
            for slot in range(3):
                closest[row, slot], value = min(closest[row, slot], value), max(closest[row, slot], value)
        closest[order[step], 0] = -np.inf  # which marks it as taken
    return order


@inlined
def _closest_row(closest: np.ndarray, ties: int) -> int:
    """Of those that are not taken. Array expressions would take seconds to compile."""
    best = MISSING
    least = np.inf
    for row in range(len(closest)):
        cost = 0.0
        for slot in range(ties):
            cost += closest[row, slot]
        if closest[row, 0] != -np.inf and (best == MISSING or cost < least):
            best = row
            least = cost
    return best
