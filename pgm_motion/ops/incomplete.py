"""A Gaussian's density and moments where some coordinates are missing."""

import numpy as np

from pgm_motion.ops.compiled import kernel
from pgm_motion.ops.gaussian import LOG_TWO_PI, whiten


def log_density(poses: np.ndarray, mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """The Gaussian log density of each row's visible coordinates; NaN marks the others."""
    return conditional_moments(poses, mean, covariance, np.zeros(len(poses)))[0]


def conditional_moments(
    poses: np.ndarray, mean: np.ndarray, covariance: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's log density, the rows completed by conditional means, and Σ weight x conditional covariance."""
    missing = np.isnan(poses)
    precision = np.linalg.inv(covariance)
    residual = np.where(missing, 0.0, poses - mean)
    pull = residual @ precision
    density = -0.5 * ((pull * residual).sum(1) + (~missing).sum(1) * LOG_TWO_PI + np.linalg.slogdet(covariance)[1])
    spread = np.zeros_like(covariance)
    if missing.any():
        _integrate_missing(missing, precision, pull, weights, residual, density, spread)
    return density, residual + mean, spread


@kernel
def _integrate_missing(
    missing: np.ndarray,
    precision: np.ndarray,
    pull: np.ndarray,
    weights: np.ndarray,
    residual: np.ndarray,
    density: np.ndarray,
    spread: np.ndarray,
) -> None:
    """Correct, in place, results that took missing coordinates at their means. Only their block is factorised."""
    root = np.empty_like(precision)
    for row in range(len(missing)):
        gone = np.nonzero(missing[row])[0]
        for a in range(len(gone)):
            for b in range(a + 1):
                root[a, b] = precision[gone[a], gone[b]]
        whiten(root, len(gone))
        for a in range(len(gone)):
            white = 0.0
            for b in range(a + 1):
                white += root[a, b] * pull[row, gone[b]]
            density[row] += 0.5 * white * white + np.log(root[a, a])
            for b in range(a + 1):
                residual[row, gone[b]] -= root[a, b] * white
                if weights[row] > 0:
                    for c in range(a + 1):
                        spread[gone[b], gone[c]] += weights[row] * root[a, b] * root[a, c]
