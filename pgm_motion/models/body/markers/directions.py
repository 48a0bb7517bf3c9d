"""Which way each marker lies from each other, on average, in axes that turn with the body."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from pgm_motion.models.body.markers.spacing import MarkerDistances, nearest
from pgm_motion.ops.indices import MISSING

ATTACHED = 1.3  # radii: two markers that stay nearer than this are on one thing
STEADY = 0.12  # if their distance spreads by less than this too
ALIGNMENTS = 3  # rounds of bringing the poses to their mean
MOST_POSES = 60
GUIDES = 4  # of each marker: its steadiest ties, by whose directions the poses are aligned


def mean_directions(poses: np.ndarray, spacing: MarkerDistances) -> np.ndarray:
    """(axis, marker, other) mean unit vectors, which are short where they wander and zero between separate things."""
    shown = spacing.frames.diagonal()
    is_lasting = 2 * shown > np.max(np.where(spacing.frames > 0, shown, 0), axis=1)
    reach = np.nan_to_num(spacing.median + 3 * spacing.deviation, nan=np.inf)
    is_attached = (reach < ATTACHED) & (spacing.deviation < STEADY) & np.outer(is_lasting, is_lasting)
    thing = connected_components(is_attached)[1]
    thing = np.where(is_lasting, thing, thing[np.where(is_lasting, reach, np.inf).argmin(1)])
    rare = np.isfinite(poses[:, ~is_lasting, 0]).argmax(0)
    sample = poses[np.union1d(np.arange(0, len(poses), 1 + len(poses) // MOST_POSES), rare)].astype(float)
    looseness = np.where(np.outer(is_lasting, is_lasting), spacing.deviation + 0.02 * spacing.median, np.inf)
    directions = np.zeros((3, len(thing), len(thing)))
    for number in np.flatnonzero(np.bincount(thing) >= 3):
        members = np.flatnonzero(thing == number)
        directions[:, members[:, None], members] = _mean_offsets(
            sample[:, members], looseness[np.ix_(members, members)]
        )
    directions /= np.fmax(spacing.median, np.linalg.norm(directions, axis=0)) + 1e-9
    return directions


def best_turns(products: np.ndarray) -> np.ndarray:
    """The rotations that take some vectors nearest to others, from sums of (other, vector) outer products."""
    left, _, right = np.linalg.svd(products)
    left[..., -1] *= np.sign(np.linalg.det(left @ right))[..., None]
    return left @ right


def _mean_offsets(poses: np.ndarray, looseness: np.ndarray) -> np.ndarray:
    """By generalised Procrustes analysis of directions, since that of places would swing round with the legs.

    Each pair's mean is over the poses that show both.
    """
    guides = nearest(looseness, GUIDES)
    one, slot = np.nonzero(guides != MISSING)
    ties = poses[:, guides[one, slot]] - poses[:, one]
    ties = np.nan_to_num(ties / (np.linalg.norm(ties, axis=2, keepdims=True) + 1e-9))
    shown = ties.any(2).sum(1)
    is_usable = 3 * shown >= shown.max()
    mean = ties[shown.argmax()]
    for _ in range(ALIGNMENTS):
        turns = best_turns(mean.T @ ties[is_usable]).swapaxes(1, 2)
        mean = (ties[is_usable] @ turns).mean(0)
    aligned = np.nan_to_num(poses[is_usable]) @ turns
    seen = np.isfinite(poses[is_usable, :, 0]).astype(float)
    sums = seen.T @ aligned.transpose(2, 0, 1)
    return (sums - sums.swapaxes(1, 2)) / (seen.T @ seen).clip(1)
