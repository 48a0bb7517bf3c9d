"""What the trial's model observes of some tracks. However long the trial, each of these counts once."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree

from pgm_motion.models.body.markers.densities import MOVES, STILL, STILL_SPREAD, UNRELATED_SPREAD
from pgm_motion.models.body.markers.spacing import nearest, spacing_of, twists

TIES = 6  # of each track, to its nearest and steadiest
SPREAD_WEIGHT = 2.0  # a tie that changes by a length is as poor as one that is this many times longer
BRIEF = (0.45, 0.7)  # between these coverages, a track's ties grow from as few as fix a point
CORNERS = 3  # of each track
LEAST_COVERAGE = 0.01


class Evidence(NamedTuple):
    """Lengths are in radii. Which tracks are tied, are among moving ones or make a corner is taken as given."""

    coverage: np.ndarray  # (track,)
    is_still: np.ndarray  # (track,)
    is_among_moving: np.ndarray  # (track,): only then does its stillness tell a reflection from a marker
    ties: np.ndarray  # (tie, 2) tracks
    distance: np.ndarray  # (tie,), the median
    spread: np.ndarray  # (tie,)
    chance_spread: np.ndarray  # (tie,): the scale of that spread, if the two have nothing to do with each other
    corners: np.ndarray  # (corner, 4) tracks; in 2D the fourth repeats the third
    hand: np.ndarray  # (corner,), 1 if it is right-handed and otherwise -1
    bending: np.ndarray  # (track, track): the spread of any two, which only the rival of a rigid thing observes
    apart: np.ndarray  # (track, track): their median distance, which only tells one body from the next

    @classmethod
    def of(cls, poses: np.ndarray, coverage: np.ndarray, travel: np.ndarray) -> "Evidence":
        """From (frame, track, axis) positions, with NaN for missing ones, and how far each track is seen to go."""
        coverage = coverage.clip(LEAST_COVERAGE, 1)
        spacing = spacing_of(poses)
        looseness = spacing.median + SPREAD_WEIGHT * spacing.deviation
        neighbours = nearest(looseness / np.sqrt(coverage), TIES)  # a brief track is seldom another's neighbour
        allowed = np.interp(coverage, BRIEF, (poses.shape[2], TIES))
        neighbours[np.arange(neighbours.shape[1]) >= allowed[:, None]] = -1
        tied = np.zeros((len(coverage), len(coverage) + 1), bool)
        np.put_along_axis(tied, neighbours, True, 1)
        backbone = minimum_spanning_tree(np.nan_to_num((looseness + 1e-6) / np.outer(coverage, coverage)))
        tied = tied[:, :-1] | (backbone.toarray() > 0)
        one, other = np.nonzero(np.triu(tied | tied.T, 1))
        corners, hand = _corners(np.asarray(poses[:: 1 + len(poses) // 24], float), neighbours)
        ties = np.column_stack([one, other])
        is_still = travel < STILL
        is_among_moving = np.append(travel > MOVES, False)[neighbours[:, : poses.shape[2]]].all(1)
        chance = np.where(is_still[one] & is_still[other], STILL_SPREAD, UNRELATED_SPREAD)
        return cls(
            coverage,
            is_still,
            is_among_moving,
            ties,
            spacing.median[one, other],
            spacing.deviation[one, other],
            chance,
            corners,
            hand,
            np.nan_to_num(spacing.deviation),
            np.nan_to_num(spacing.median),
        )


def _corners(poses: np.ndarray, neighbours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each track, those with its neighbours that are most plainly one way round all through the trial."""
    chosen: dict[frozenset[int], tuple[list[int], float]] = {}
    for track, near in enumerate(neighbours):
        options = [[track, *others, others[-1]][:4] for others in combinations(near[near >= 0], poses.shape[2])]
        if len(options) < 2:
            continue
        values = twists(poses, np.array(options))
        shown = np.isfinite(values).sum(1).clip(1)
        mean = np.nansum(values, 1) / shown
        plainness = np.abs(mean) - 2 * np.sqrt(np.nansum((values - mean[:, None]) ** 2, 1) / shown)
        fresh = [row for row in np.argsort(-plainness) if plainness[row] > 0 and frozenset(options[row]) not in chosen]
        chosen |= {frozenset(options[row]): (options[row], np.sign(mean[row])) for row in fresh[:CORNERS]}
    corners = np.array([corner for corner, _ in chosen.values()], np.int64).reshape(-1, 4)
    return corners, np.array([hand for _, hand in chosen.values()], float)
