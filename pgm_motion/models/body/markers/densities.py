"""The densities of the trial's model. Lengths are in body radii."""

import math

import numpy as np

from pgm_motion.ops.compiled import inlined, kernel

FREEDOM = 3.0  # degrees, of every Student's t here
LOG_PEAK = math.lgamma(2) - math.lgamma(1.5) - 0.5 * math.log(3 * math.pi)
# The distance between two points that have nothing to do with each other, and its spread through time.
UNRELATED_DISTANCE = 1.0
UNRELATED_DEVIATION = 0.8
UNRELATED_SPREAD = 0.3
STILL = 0.02  # a track that goes no further stands still
STILL_SPREAD = 0.03  # and two of those keep their distance, whatever they are
MOVES = 0.1  # a track that goes further plainly moves
ODD_TWIST = 0.1  # the chance that a corner is the other way round, as across a joint it may be
FLAT_TWIST = 0.06  # below it a corner is too flat to have a way round


@inlined
def student(offset: float, variance: float) -> float:
    """Student's t, without its constant. `variance` is the square of its scale."""
    tail = 1 + offset**2 / (FREEDOM * variance)
    return 1 / (tail**2 * np.sqrt(variance))


@kernel
def students(offsets: np.ndarray, variances: np.ndarray) -> np.ndarray:
    densities = np.empty(len(offsets))
    for index in range(len(offsets)):
        densities[index] = student(offsets[index], variances[index])
    return densities


@inlined
def student_in_space(squared_offset: float, scale: float) -> float:
    """Its spherical form in three dimensions."""
    return 1 / ((1 + squared_offset / (FREEDOM * scale**2)) * scale) ** 3


@inlined
def unrelated(distance: float) -> float:
    return student(distance - UNRELATED_DISTANCE, UNRELATED_DEVIATION**2)


@inlined
def twist_chance(expected: float) -> float:
    """That a corner is right-handed, where the training poses give it this twist."""
    return 0.5 + (0.5 - ODD_TWIST) * expected / np.sqrt(expected**2 + FLAT_TWIST**2)
