"""Gaussian algebra: batched conditioning in NumPy, and the small-matrix steps of the compiled kernels."""

import numpy as np

from pgm_motion.ops.compiled import inlined

LOG_TWO_PI = float(np.log(2 * np.pi))


def block(covariance: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return covariance[..., rows[..., :, None], columns[..., None, :]]


def condition(covariance: np.ndarray, wanted: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the regression of the `wanted` coordinates on the `given` ones, and its residual covariance."""
    cross = block(covariance, given, wanted)
    gain = np.linalg.solve(block(covariance, given, given), cross).mT
    return gain, block(covariance, wanted, wanted) - gain @ cross


def coordinates(parts: np.ndarray | list[int], features: int) -> np.ndarray:
    """The indices of these parts' features in a flattened pose."""
    return (np.asarray(parts, int)[:, None] * features + np.arange(features)).ravel()


@inlined
def whiten(matrix: np.ndarray, size: int) -> float:
    """Replace the leading block of a covariance by the inverse of its Cholesky factor, in the lower triangle.

    Returns that inverse's determinant.
    """
    determinant = 1.0
    for row in range(size):
        for column in range(row + 1):
            value = matrix[row, column]
            for inner in range(column):
                value -= matrix[row, inner] * matrix[column, inner]
            matrix[row, column] = value * matrix[column, column] if column < row else 1.0 / np.sqrt(value)
        determinant *= matrix[row, row]
    for row in range(size):
        for column in range(row):
            value = 0.0
            for inner in range(column, row):
                value -= matrix[row, inner] * matrix[inner, column]
            matrix[row, column] = value * matrix[row, row]
    return determinant


@inlined
def factorise(matrix: np.ndarray, size: int) -> None:
    """Replace the lower triangle of a covariance by its Cholesky factor. It may be singular."""
    for row in range(size):
        for column in range(row + 1):
            value = matrix[row, column]
            for inner in range(column):
                value -= matrix[row, inner] * matrix[column, inner]
            if column == row:
                matrix[row, row] = np.sqrt(max(value, 0.0))
            else:
                matrix[row, column] = value / matrix[column, column] if matrix[column, column] > 0 else 0.0


@inlined
def whitened(whitener: np.ndarray, point: np.ndarray | tuple[float, ...], mean: np.ndarray, axis: int) -> float:
    """One coordinate of a point's residual, in deviations."""
    total = 0.0
    for b in range(axis + 1):
        total += whitener[axis, b] * (point[b] - mean[b])
    return total


@inlined
def half_mahalanobis(whitener: np.ndarray, point: np.ndarray | tuple[float, ...], mean: np.ndarray, size: int) -> float:
    """Half a point's squared distance from a mean, in deviations."""
    total = 0.0
    for axis in range(size):
        total += whitened(whitener, point, mean, axis) ** 2
    return 0.5 * total
