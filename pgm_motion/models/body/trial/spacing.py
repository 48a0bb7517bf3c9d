"""How far apart some markers are through time, and which way round they lie."""

from typing import NamedTuple

import numpy as np

from pgm_motion.ops.compiled import inlined, kernel

PERCENTILES_APART = 3.29  # deviations between a normal's 5th and 95th


class Spacing(NamedTuple):
    """Each is (marker, marker). Where two were never seen together, `frames` is zero and the others are NaN."""

    median: np.ndarray
    early: np.ndarray  # the median of the first fifth, which a marker's falling off later does not change
    deviation: np.ndarray  # from the 5th and 95th percentiles, so that rare poses do
    frames: np.ndarray


def spacing_of(poses: np.ndarray) -> Spacing:
    """From (frame, marker, axis) positions, with NaN for missing ones."""
    return Spacing(*_spacing(np.ascontiguousarray(poses.swapaxes(0, 1), np.float64)))


@kernel
def _spacing(paths: np.ndarray) -> np.ndarray:
    markers, frames, axes = paths.shape
    result = np.full((4, markers, markers), np.nan)
    distances = np.empty(frames)
    for one in range(markers):
        for other in range(one + 1):
            count = 0
            for frame in range(frames):
                squared = 0.0
                for axis in range(axes):
                    squared += (paths[one, frame, axis] - paths[other, frame, axis]) ** 2
                distances[count] = np.sqrt(squared)
                count += not np.isnan(squared)
            result[3, one, other] = count
            if count:
                ordered = distances[:count]
                result[1, one, other] = np.sort(ordered[: 1 + count // 5])[count // 10]
                ordered.sort()
                result[0, one, other] = ordered[count // 2]
                result[2, one, other] = (ordered[19 * count // 20] - ordered[count // 20]) / PERCENTILES_APART
            result[:, other, one] = result[:, one, other]
    return result


@inlined
def twist(pose: np.ndarray, first: int, second: int, third: int, fourth: int) -> float:
    """The signed volume of four markers, as a share of that of a cube of their size. In 2D, the area of three."""
    ax = pose[second, 0] - pose[first, 0]
    ay = pose[second, 1] - pose[first, 1]
    bx = pose[third, 0] - pose[first, 0]
    by = pose[third, 1] - pose[first, 1]
    if pose.shape[1] == 2:
        return (ax * by - ay * bx) / ((ax**2 + ay**2 + bx**2 + by**2 + (ax - bx) ** 2 + (ay - by) ** 2) / 3 + 1e-12)
    az = pose[second, 2] - pose[first, 2]
    bz = pose[third, 2] - pose[first, 2]
    cx = pose[fourth, 0] - pose[first, 0]
    cy = pose[fourth, 1] - pose[first, 1]
    cz = pose[fourth, 2] - pose[first, 2]
    volume = ax * (by * cz - bz * cy) - ay * (bx * cz - bz * cx) + az * (bx * cy - by * cx)
    squares = ax**2 + ay**2 + az**2 + bx**2 + by**2 + bz**2 + cx**2 + cy**2 + cz**2
    mean_square = (4 * squares - (ax + bx + cx) ** 2 - (ay + by + cy) ** 2 - (az + bz + cz) ** 2) / 6  # of its edges
    return volume / (mean_square * np.sqrt(mean_square) + 1e-12)


@inlined
def mean_twist(poses: np.ndarray, first: int, second: int, third: int, fourth: int) -> float:
    """Over the poses that show them all, or zero."""
    total = 0.0
    count = 0
    for number in range(len(poses)):
        value = twist(poses[number], first, second, third, fourth)
        if not np.isnan(value):
            total += value
            count += 1
    return total / max(count, 1)


@kernel
def twists(poses: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """(corner, pose), for (corner, 4) markers. In 2D the fourth repeats the third."""
    result = np.empty((len(corners), len(poses)))
    for row in range(len(corners)):
        for number in range(len(poses)):
            result[row, number] = twist(
                poses[number], corners[row, 0], corners[row, 1], corners[row, 2], corners[row, 3]
            )
    return result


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
    is_taken = np.zeros(count, np.bool_)
    for step in range(count):
        cost = np.where(is_taken, np.inf, closest[:, :step].sum(1))
        order[step] = first[step] if step < len(first) else cost.argmin()
        is_taken[order[step]] = True
        for row in range(count):
            value = looseness[order[step], row]
            for slot in range(3):
                closest[row, slot], value = min(closest[row, slot], value), max(closest[row, slot], value)
    return order
