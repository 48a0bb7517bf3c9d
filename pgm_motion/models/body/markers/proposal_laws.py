"""Densities for proposals. Lengths are in body radii."""

import numpy as np

from pgm_motion.ops.compiled import inlined

FREEDOM = 3.0  # degrees, of every Student's t here
# The distance between two points that have nothing to do with each other.
UNRELATED_DISTANCE = 1.0
UNRELATED_DEVIATION = 0.8
STILL = 0.02  # a track that goes no further stands still
MOVES = 0.1  # a track that goes further plainly moves


@inlined
def student(offset: float, variance: float) -> float:
    """Student's t, without its constant. `variance` is the square of its scale."""
    tail = 1 + offset**2 / (FREEDOM * variance)
    return 1 / (tail**2 * np.sqrt(variance))


@inlined
def student_in_space(squared_offset: float, scale: float) -> float:
    """Its spherical form in three dimensions."""
    return 1 / ((1 + squared_offset / (FREEDOM * scale**2)) * scale) ** 3


@inlined
def unrelated(distance: float) -> float:
    return student(distance - UNRELATED_DISTANCE, UNRELATED_DEVIATION**2)
