"""A mixture of Gaussians over whole poses, with missing coordinates and an unknown translation (Fanti 3.4.2)."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from pgm_motion.ops.incomplete import conditional_moments, log_density
from pgm_motion.plumbing.workers import spread


class Mixture(NamedTuple):
    """Weights (phase,), means (phase, coordinate) and covariances (phase, coordinate, coordinate)."""

    weight: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray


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
