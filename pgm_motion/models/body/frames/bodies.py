"""Several bodies: finding each among the points that the others leave, and keeping their identities."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree

from pgm_motion.data.frames import Frames
from pgm_motion.models.body.displays import rows_of
from pgm_motion.models.body.frames.runs import Run
from pgm_motion.models.scene import MAX_BODIES
from pgm_motion.ops.indices import MISSING

SURE_OF_ANOTHER = 12.0  # log odds; Poisson clutter reaches them in under one frame in 100,000
OFTEN = 0.3  # of the frames with a body: the share in which lesser odds establish another
SAME_PLACE = 0.01  # radii
APART = 0.5  # radii between two centroids, within which bodies may pass but not stay
NEW_IDENTITY = 5.0  # radii from where a body was last seen, beyond which an unused identity is likelier


def peel(search: Callable[[Frames], Run], frames: Frames, most: int | None, radius: float, unit: float) -> list[Run]:
    """Search again and again, each time without the points of the bodies found.

    There are up to `most` bodies or, without it, as many as are beyond doubt. `radius` is in the model's unit.
    """
    runs = [search(frames)]
    first = runs[0].holds_body
    # A body of few parts never reaches the usual odds, so another need only be half as convincing as the first.
    least = min(SURE_OF_ANOTHER, float(np.median(runs[0].summary.log_odds[first])) / 2) if first.any() else np.inf
    while len(runs) < (most or MAX_BODIES):
        run = runs[-1]
        left = run.holds_body[run.frames.frame_of_point]
        parts = run.summary.best.shape[1]
        for frame in np.flatnonzero(run.holds_body):
            rows = slice(*run.frames.start[frame : frame + 2])
            labels = run.summary.best[frame]
            places = run.frames.points[rows, : run.origin.shape[1]]
            # A marker that is reported twice is not a second body's.
            left[rows] = KDTree(places[labels[labels != MISSING]]).query(places)[0] > SAME_PLACE * radius * unit
            left[rows] &= 3 * left[rows].sum() >= parts
        if not left.any():
            break
        further = replace(search(run.frames.only(left)), least_odds=least)
        # A point or two that could be parts do not establish a body, however often they are there.
        shown = further.holds_body & ((further.summary.best != MISSING).sum(1) >= min(parts, max(3, parts / 4)))
        # Nor do further points on a body that is found, of which a tracker gives many.
        for found in runs:
            shown &= np.linalg.norm(further.centroid - found.centroid, axis=1) > APART * radius
        usual = shown.sum() >= max(OFTEN * first.sum(), 3)
        sure = (further.summary.log_odds[shown] > SURE_OF_ANOTHER).any()
        if not (further.holds_body.any() and (most or usual or sure)):
            break
        runs.append(further)
    return runs


def rows_held(runs: list[Run]) -> np.ndarray:
    """The recording's rows that the bodies' best labelings name, as (body, part), with MISSING for an unseen part."""
    return np.concatenate(
        [rows_of(run.frames.rows, run.frames.start, run.summary.best)[run.holds_body] for run in runs]
    )


def identify(runs: list[Run], tracklets: list[np.ndarray], identities: int, radius: float) -> np.ndarray:
    """Return each (run, frame) body's identity: the one with which it shares most tracklets, or else the nearest.

    `tracklets` numbers each run's points, and `radius` is in the model's unit.
    """
    frames = len(runs[0].frames)
    identity = np.zeros((len(runs), frames), int)
    if identities == 1:
        return identity
    is_there = np.array([run.holds_body for run in runs])
    centroid = np.array([run.centroid for run in runs])
    last_place = np.full((identities, centroid.shape[-1]), np.nan)
    owner = np.full(tracklets[0].max(initial=0) + 1, -1)
    for frame in range(frames):
        cost = np.zeros((len(runs), identities))
        held = {}
        for layer in np.flatnonzero(is_there[:, frame]):
            labels = runs[layer].summary.best[frame]
            held[layer] = tracklets[layer][runs[layer].frames.start[frame] + labels[labels != MISSING]]
            distance = np.nan_to_num(
                np.linalg.norm(last_place - centroid[layer, frame], axis=1) / radius, nan=NEW_IDENTITY
            )
            cost[layer] = distance - 100 * np.bincount(owner[held[layer]] + 1, minlength=identities + 1)[1:]
        identity[:, frame] = linear_sum_assignment(cost)[1]
        for layer, held_tracklets in held.items():
            owner[held_tracklets] = identity[layer, frame]
            last_place[identity[layer, frame]] = centroid[layer, frame]
    return identity
