"""Several bodies: finding each among the points that the others leave, and keeping their identities."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree

from pgm_motion.data.frames import Frames
from pgm_motion.inference.blocks import Run
from pgm_motion.ops.families import MISSING

SURE_OF_ANOTHER = 12.0  # log odds; Poisson clutter reaches them in under one frame in 100,000
SAME_PLACE = 0.01  # radii
NEW_IDENTITY = 5.0  # radii from where a body was last seen, beyond which an unused identity is likelier


def peel(search: Callable[[Frames], Run], frames: Frames, most: int, radius: float) -> list[Run]:
    """Search again and again, each time without the points of the bodies found, for up to `most` bodies."""
    runs = [search(frames)]
    while len(runs) < most:
        run = runs[-1]
        found, parts = holds_body(run, len(runs) - 1), run.summary.best.shape[1]
        left = found[run.frames.frame_of_point]
        for frame in np.flatnonzero(found):
            rows, labels = slice(*run.frames.start[frame : frame + 2]), run.summary.best[frame]
            places = run.frames.points[rows, : run.origin.shape[1]]
            # A marker that is reported twice is not a second body's.
            left[rows] = KDTree(places[labels[labels != MISSING]]).query(places)[0] > SAME_PLACE * radius
            left[rows] &= 3 * left[rows].sum() >= parts
        if not left.any() or not holds_body(further := search(run.frames.only(left)), len(runs)).any():
            break
        runs.append(further)
    return runs


def holds_body(run: Run, layer: int) -> np.ndarray:
    return (run.summary.log_odds > (SURE_OF_ANOTHER if layer else 0)) & (run.summary.best != MISSING).any(1)


def identify(runs: list[Run], tracklets: list[np.ndarray], identities: int, radius: float) -> np.ndarray:
    """Return each (run, frame) body's identity: the one with which it shares most tracklets, or else the nearest.

    `tracklets` numbers each run's points, and `radius` is in the model's unit.
    """
    frames = len(runs[0].frames)
    identity = np.zeros((len(runs), frames), int)
    if identities == 1:
        return identity
    found = np.array([holds_body(run, layer) for layer, run in enumerate(runs)])
    centroid = np.array([run.origin + run.summary.mean[:, :-2] for run in runs])
    last_place, owner = np.full((identities, centroid.shape[-1]), np.nan), np.full(tracklets[0].max(initial=0) + 1, -1)
    for frame in range(frames):
        cost, held = np.zeros((len(runs), identities)), {}
        for layer in np.flatnonzero(found[:, frame]):
            labels = runs[layer].summary.best[frame]
            held[layer] = tracklets[layer][runs[layer].frames.start[frame] + labels[labels != MISSING]]
            distance = np.nan_to_num(
                np.linalg.norm(last_place - centroid[layer, frame], axis=1) / radius, nan=NEW_IDENTITY
            )
            cost[layer] = distance - 100 * np.bincount(owner[held[layer]] + 1, minlength=identities + 1)[1:]
        identity[:, frame] = linear_sum_assignment(cost)[1]
        for layer, own in held.items():
            owner[own], last_place[identity[layer, frame]] = identity[layer, frame], centroid[layer, frame]
    return identity
