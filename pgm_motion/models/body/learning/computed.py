"""Finding the points that a lab's software computed. They have no noise of their own."""

import numpy as np
from scipy.optimize import nnls

from pgm_motion.models.body.frames.rigid.fitted import radius_of
from pgm_motion.models.body.markers.spacing import nearest, spacing_of

EXACT = 2e-5  # radii, or 0.01 mm on a person: no camera system holds a distance so well
NOISIER = 10  # times that, which the noisier markers must show, or all are simulated
LEAST_FRAMES = 10
MOST_FRAMES = 200
LEAST_RUN = 4  # by which those that are proven computed must outnumber the others in it
SOURCES = 10  # the nearest points, of which one may be a mean


def computed_points(poses: np.ndarray) -> np.ndarray:
    """Which of (pose, point, axis) are computed. The points are in the file's order, in which sources come first."""
    sample = poses[:: 1 + len(poses) // MOST_FRAMES] / radius_of(poses)
    spacing = spacing_of(sample)
    others = (spacing.frames >= LEAST_FRAMES) & ~np.eye(poses.shape[1], dtype=bool)
    deviation = np.where(others, spacing.deviation, np.inf)
    steadiest = deviation.min(1)[others.any(1)]
    if not len(steadiest) or (noise := np.quantile(steadiest, 0.8)) < 2 * EXACT:
        return np.zeros(poses.shape[1], bool)
    moves = np.linalg.norm(np.ma.masked_invalid(sample).std(0).filled(0), axis=1) > NOISIER * EXACT
    is_exact = (deviation < min(EXACT, noise / NOISIER)) & np.outer(
        moves, moves
    )  # rounding can hide a still one's noise
    is_tied = np.tril(is_exact).any(1)  # as a real marker is too, whose gap was filled
    sources = nearest(np.where(others & ~is_tied, spacing.median, np.inf), SOURCES)
    is_mean = np.array([_is_mean(sample, point, near[near >= 0]) for point, near in enumerate(sources)])
    return is_mean | _appended(is_mean | is_tied)


def _appended(proven: np.ndarray) -> np.ndarray:
    """Software adds its points after the measured ones, so those among a final run of computed points are too."""
    lead = np.append(np.where(proven, 1, -1)[::-1].cumsum()[::-1], 0)
    return (np.arange(len(proven)) >= lead.argmax()) & (lead.max() >= LEAST_RUN)


def _is_mean(poses: np.ndarray, point: int, sources: np.ndarray) -> bool:
    offsets = poses[:, sources] - poses[:, [point]]
    offsets = offsets[np.isfinite(offsets).all((1, 2))]
    if len(offsets) < LEAST_FRAMES or not len(sources):
        return False
    rows = offsets.swapaxes(1, 2).reshape(-1, len(sources)) / np.sqrt(len(offsets))
    sums_to_one = np.vstack([rows, np.ones(len(sources))]), np.append(np.zeros(len(rows)), 1)
    return bool(nnls(*sums_to_one)[1] < EXACT)
