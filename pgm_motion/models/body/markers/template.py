"""What the trial's model knows before it sees a trial: the training poses' distances, and its priors.

Each track has a state. It is a marker of the set, placed as in training (snug), as on another day or person (moved), or
far off; or a spare that is worn near some marker's place; or it is elsewhere, as a reflection is. Lengths are in radii.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, logsumexp

from pgm_motion.models.body.markers.evidence import Evidence
from pgm_motion.models.body.markers.spacing import spacing_of

SNUG, MOVED, FAR, SPARE, ELSEWHERE = range(5)
PLACEMENTS = ("snug", "moved", "far", "spare", "elsewhere")
OFFSET = np.array([0.008, 0.03, 0.08, 0.1])  # how far from its place each of the first four lies, along a tie
# And as a share of the distance to the nearest other marker: a wand in mid-thigh has no landmark to go on.
OFFSET_BY_ROOM = np.array([0.0, 0.05, 0.5, 0.0])
# For the training session's own placement, and for another:
PLACEMENT_CHANCES = np.array([[0.95, 0.04, 0.01], [0.03, 0.86, 0.11]])
BUILD = np.array([0.015, 0.06])  # the share by which a distance differs beyond the overall size
SIZES = np.exp(np.linspace(-0.6, 0.36, 49))
SIZE_DEVIATION = np.array([0.01, 0.08])
SPARE_CHANCE = 0.3  # that a track with no name is worn
MIRRORED_CHANCE = 1e-15  # only a lopsided set can show a mirror, and then by far more than this
LEAST_SPREAD = 0.01
JOINT_SPREAD = 0.055  # of a distance: its spread that training need not have shown, as a static trial cannot
MOST_LINKED = 0.97
LINKED_WITHIN = 1.05  # the distance at which half of that remains, as more joints lie between
TWIST_POSES = 4


class Template(NamedTuple):
    distance: np.ndarray  # (part, part), NaN for a pair that was never seen together
    variance: np.ndarray  # (part, part), of that distance in training
    spread: np.ndarray  # (part, part): the scale of its spread through a trial
    linked: np.ndarray  # (part, part): the chance that a trial keeps that distance, whatever the pose
    offset: np.ndarray  # (part, placement): the variance that it adds to a tie
    poses: np.ndarray  # a few, as (pose, part, axis), that say which way round a corner is

    @classmethod
    def of(cls, poses: np.ndarray) -> "Template":
        """From (pose, part, axis) positions in radii, with NaN for missing ones."""
        spacing = spacing_of(poses)
        spread = LEAST_SPREAD + 1.5 * spacing.deviation + JOINT_SPREAD * spacing.median
        linked = MOST_LINKED / (1 + ((spacing.median + spacing.deviation) / LINKED_WITHIN) ** 3)
        room = np.nanmin(np.where(np.eye(len(spread)), 1, spacing.median), axis=1)
        offset = OFFSET**2 + (room[:, None] * OFFSET_BY_ROOM) ** 2
        stretches = np.array_split(np.arange(len(poses)), min(TWIST_POSES, len(poses)))
        fullest = [stretch[np.isnan(poses[stretch]).sum((1, 2)).argmin()] for stretch in stretches]
        examples = np.ascontiguousarray(poses[fullest], np.float64)
        return cls(spacing.median, spacing.deviation**2, spread, np.nan_to_num(linked), offset, examples)


def size_log_chances() -> np.ndarray:
    """(session, size)."""
    log_density = -2 * np.log1p((np.log(SIZES) / SIZE_DEVIATION[:, None]) ** 2 / 3)
    return log_density - logsumexp(log_density, axis=1, keepdims=True)


def count_log_chances(tracks: int, parts: int) -> np.ndarray:
    """Of each number of named tracks. The first unused name or unnamed track costs most, and further ones little."""
    named = np.arange(min(tracks, parts) + 1)
    log_weight = -1.5 * np.log1p(parts - named) - np.log1p(tracks - named)
    return log_weight - logsumexp(log_weight)


def naming_log_chances(tracks: int, parts: int) -> np.ndarray:
    """For each number of named tracks, that of any one way to choose them and their names."""
    named = np.arange(min(tracks, parts) + 1)
    subsets = gammaln(tracks + 1) - gammaln(named + 1) - gammaln(tracks - named + 1)
    return count_log_chances(tracks, parts) - subsets - gammaln(parts + 1) + gammaln(parts - named + 1)


# A track's coverage is a mixture of Beta(shape, 1). The rows are for a marker, a spare and what is elsewhere.
COVERAGE_SHAPES = np.array([14.0, 6.0, 2.0, 0.5])
COVERAGE_WEIGHTS = np.array([[0.85, 0.148, 0.002, 0.0], [0.008, 0.002, 0.02, 0.97], [0.12, 0.03, 0.05, 0.8]])
STILL_CHANCES = np.array([0.002, 0.002, 0.5])  # that each stands still while all its neighbours move


def kind_log_densities(evidence: Evidence) -> np.ndarray:
    """(track, marker or spare or elsewhere): of what a track shows by itself."""
    coverage = (COVERAGE_SHAPES * evidence.coverage[:, None] ** (COVERAGE_SHAPES - 1)) @ COVERAGE_WEIGHTS.T
    stillness = np.where(evidence.is_still[:, None], STILL_CHANCES, 1 - STILL_CHANCES)
    return np.log(coverage) + np.log(stillness) * evidence.is_among_moving[:, None]
