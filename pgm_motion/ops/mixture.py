"""A mixture of Gaussians over whole poses, with missing coordinates and an unknown translation (Fanti 3.4.2)."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from pgm_motion.ops.compiled import kernel
from pgm_motion.ops.gaussian import LOG_TWO_PI, whiten
from pgm_motion.workers import spread


class Mixture(NamedTuple):
    """Weights (phase,), means (phase, coordinate) and covariances (phase, coordinate, coordinate)."""

    weight: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray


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


def log_joint(poses: np.ndarray, mixture: Mixture, translation: np.ndarray) -> np.ndarray:
    """Each (pose, phase) log density, with the translation integrated out."""
    covariances = mixture.covariance + translation @ translation.T
    densities = spread(lambda k: log_density(poses, mixture.mean[k], covariances[k]), range(len(covariances)))
    return np.log(mixture.weight) + np.transpose(list(densities))


def em_step(
    poses: np.ndarray, mixture: Mixture, translation: np.ndarray, floor: np.ndarray, pooling: float
) -> tuple[Mixture, float]:
    """One step of EM. Returns the new mixture of centred poses, and the old one's mean log density.

    `translation` is (coordinate, axis), scaled so that it has a wide unit-normal prior. `floor` is a variance added to
    each coordinate. Each phase's covariance is shrunk to the mean of all, as if that had `pooling` frames behind it.
    """
    covariances = mixture.covariance + translation @ translation.T
    phases = range(len(mixture.weight))
    joint = log_joint(poses, mixture, translation)
    shares = softmax(joint, axis=1)
    centring = np.eye(len(translation)) - translation @ np.linalg.pinv(translation)

    def moments(phase: int) -> tuple[np.ndarray, np.ndarray]:
        rows = shares[:, phase] > 1e-8
        weights = shares[rows, phase]
        _, filled, unknown = conditional_moments(poses[rows], mixture.mean[phase], covariances[phase], weights)
        mean = (weights @ filled + 1e-8 * mixture.mean[phase]) / (weights.sum() + 1e-8)
        scatter = (filled - mean).T * weights @ (filled - mean) + unknown
        # The floor is in `unknown` already for the coordinates that were missing.
        return centring @ mean, centring @ scatter @ centring + np.diag(floor * (weights @ ~np.isnan(poses[rows])))

    means, scatters = map(np.array, zip(*spread(moments, phases), strict=True))
    counts = shares.sum(0)
    pooled = scatters.sum(0) / len(poses)
    updated = (scatters + pooling * pooled) / (counts + pooling)[:, None, None]
    objective = float((joint.max(1) - np.log(shares.max(1))).mean())
    return Mixture((counts + 1) / (counts + 1).sum(), means, updated), objective
