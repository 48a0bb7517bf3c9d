"""A point's coordinates relative to its parents, which no rotation or translation changes.

With as many parents as dimensions, they are Cartesian in the parents' right-handed frame, so a mirror image differs.
With two parents in 3D they are axial and radial, and with one parent there is only the distance. Vectors are tuples of
three numbers, which stay in registers; in 2D the third is zero.
"""

import numpy as np

from pgm_motion.ops.compiled import inlined

Vector = tuple[float, float, float]
Frame = tuple[Vector, Vector, Vector, Vector]  # the origin, and three axes


@inlined
def vector(points: np.ndarray, row: int) -> Vector:
    return (
        np.float64(points[row, 0]),
        np.float64(points[row, 1]),
        np.float64(points[row, 2] if points.shape[1] > 2 else 0),
    )


@inlined
def minus(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inlined
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def _unit(a: Vector) -> Vector:
    inverse = 1 / np.sqrt(dot(a, a) + 1e-200)
    return a[0] * inverse, a[1] * inverse, a[2] * inverse


@inlined
def frame_of(points: np.ndarray, first: int, second: int, third: int) -> Frame:
    """The frame of these rows of `points`. Rows beyond the number of parents may be anything."""
    origin = vector(points, first)
    along = _unit(minus(vector(points, second), origin))
    normal = _unit(_cross(along, minus(vector(points, third), origin))) if points.shape[1] > 2 else (0.0, 0.0, 1.0)
    return origin, along, _cross(normal, along), normal


@inlined
def local_coordinates(frame: Frame, parents: int, dimensions: int, point: Vector) -> Vector:
    offset = minus(point, frame[0])
    if parents == dimensions:
        return dot(offset, frame[1]), dot(offset, frame[2]), dot(offset, frame[3])
    if parents == 2:
        axial = dot(offset, frame[1])
        return axial, np.sqrt(max(dot(offset, offset) - axial * axial, 0.0)), 0.0
    return np.sqrt(dot(offset, offset)), 0.0, 0.0


@inlined
def ring_size(local: Vector, parents: int, dimensions: int, least: float) -> float:
    """The measure of the points that share these coordinates: a circle or sphere, of radius at least `least`."""
    if parents == dimensions:
        return 1.0
    radius = max(local[1] if parents == 2 else local[0], least)
    return 2 * np.pi * radius if dimensions - parents == 1 else 4 * np.pi * radius * radius
