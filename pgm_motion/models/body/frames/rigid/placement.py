"""How one recording's bodies depart from the training data: where their markers were placed, and the tolerance left.

`PlacementProgram` has both as latent sites. Here they are estimated by EM, from the best labelings of some frames.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from pgm_motion.models.body.frames.job import FrameJob
from pgm_motion.models.body.frames.rigid.rigid_body import RigidBody
from pgm_motion.models.body.frames.rigid.rigid_families import USUAL_TOLERANCE
from pgm_motion.models.body.frames.rigid.rigid_scene import DETECTIONS, LEAST_CLUTTER, rates_from
from pgm_motion.models.body.frames.rigid.shape import members_of
from pgm_motion.models.body.frames.rigid.sightings import FOLDS, WIDTHS, Sightings, shifts_of
from pgm_motion.models.body.frames.runs import Run, blocks_of, sample_numbers
from pgm_motion.models.body.tracklets.linking import Tracklets
from pgm_motion.models.scene import CompleteScene, Scene
from pgm_motion.ops.indices import MISSING

PLACEMENT_SD = 0.03  # radii, along each axis
SIZE_SD = 0.07
SAMPLE = 24  # frames
ROUNDS = 3
SETTLED = 0.98  # the share of labels that a round leaves alone, after which none follows
STEPS = 4  # of Gauss and Newton's method
SELDOM = 0.75  # of the bodies: a part that fewer show is sought further away, by a second climb
LOOSE = Scene(tolerance=(0.06, 0.05, 0.12), detection=DETECTIONS[1], clutter=LEAST_CLUTTER)  # of its first search


class Placement(NamedTuple):
    """The trained body as it is placed by the frames outside each fold."""

    without: list[RigidBody]
    fold_of_frame: np.ndarray

    def unaware_of(self, frames: range) -> RigidBody:
        return self.without[self.fold_of_frame[frames.start]]


class PlacementMode(NamedTuple):
    """Where a climb has got to, with the program's density at its last search."""

    offsets: np.ndarray  # (1 + fold, part, axis): given all frames, and then without each fold
    share: float  # of the training scatter
    scene: CompleteScene
    log_density: float = -np.inf
    least_seen: float = 1.0  # the share of bodies that show the rarest part


def place(trained: RigidBody, job: FrameJob, scene: CompleteScene) -> tuple[RigidBody, CompleteScene]:
    """The body in the placement of a job's frames, and the scene with the tolerance that held-out ones still need."""
    frames = job.tracklets.frames
    blocks = blocks_of(job.recipe, trained, frames, is_linked=job.linked is not None)
    if scene.adapt is False or len(blocks) == 1:  # where no other frames can teach it
        return trained, scene
    fold_of_frame = np.repeat(np.arange(len(blocks)) * FOLDS // len(blocks), list(map(len, blocks)))
    numbers = sample_numbers(frames, SAMPLE)
    pilot = replace(job, tracklets=Tracklets.alone(frames.take(numbers)))
    climb = partial(_climb, trained, pilot, fold_of_frame[numbers])
    modes = [climb(PlacementMode(np.zeros((1 + FOLDS, *trained.reference.shape)), 1.0, scene))]
    if modes[0].least_seen < SELDOM:  # a marker that is far from its place is never sighted, and so never moved
        modes.append(climb(PlacementMode(modes[0].offsets, modes[0].share, LOOSE.over(modes[0].scene))))
    best = max(modes, key=lambda mode: mode.log_density)
    placement = Placement([placed(trained, own, best.share) for own in best.offsets[1:]], fold_of_frame)
    return replace(placed(trained, best.offsets[0], best.share), adaptation=placement), best.scene


def _climb(trained: RigidBody, pilot: FrameJob, fold_of_frame: np.ndarray, mode: PlacementMode) -> PlacementMode:
    labels = np.array(MISSING)
    for _ in range(ROUNDS):
        runs = pilot.search(placed(trained, mode.offsets[0], mode.share), mode.scene, 0, "Adapting")
        sightings = Sightings.of(trained, runs, mode.scene)
        if not len(sightings.frame):
            break
        mode = _weighed(trained, mode, runs)
        if (runs[0].summary.best == labels).mean() > SETTLED:
            break
        labels = runs[0].summary.best
        fold = fold_of_frame[sightings.frame]
        widths = np.append(mode.scene.tolerance or USUAL_TOLERANCE, mode.share)
        offsets = _likeliest_offsets(sightings, mode.offsets[0], widths, fold)
        means = np.array([sightings.means_at(own) for own in offsets])
        held_out = sightings.local - means[1 + fold, sightings.family]
        *tolerance, share = sightings.likeliest_widths(means[0], held_out, WIDTHS[0, -1]).tolist()
        shown = Scene(tolerance=tuple(tolerance)).over(rates_from(trained, runs, mode.scene).over(mode.scene))
        mode = mode._replace(offsets=offsets, share=share, scene=pilot.given.over(shown))
    return mode


def _weighed(trained: RigidBody, mode: PlacementMode, runs: list[Run]) -> PlacementMode:
    """By a search in its own placement and scene."""
    offsets = mode.offsets[0].ravel()
    log_prior = -offsets @ _prior_precision(trained) @ offsets / 2
    log_likelihood = runs[0].without_body.sum() + sum(run.log_ratio(mode.scene.presence).sum() for run in runs)
    seen = (runs[0].summary.best[runs[0].holds_body] != MISSING).mean(0)
    return mode._replace(log_density=log_prior + log_likelihood, least_seen=seen.min())


def _prior_precision(body: RigidBody) -> np.ndarray:
    of_size = SIZE_SD * np.nan_to_num(body.reference).ravel()
    return np.linalg.inv(np.outer(of_size, of_size) + (PLACEMENT_SD * body.radius) ** 2 * np.eye(of_size.size))


def _likeliest_offsets(sightings: Sightings, start: np.ndarray, widths: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """First given all folds; and then, by one step from there, without each."""
    precision = _prior_precision(sightings.body)
    is_counted = np.vstack([np.ones(FOLDS), 1 - np.eye(FOLDS)])
    offsets = start[None]
    for remaining in reversed(range(STEPS)):
        curvature, gradient = sightings.equations(offsets[0], widths, fold)
        counted = is_counted[:1] if remaining else is_counted
        pull = counted @ gradient - precision @ offsets[0].ravel()
        steps = np.linalg.solve(np.tensordot(counted, curvature, 1) + precision, pull[..., None])
        offsets = offsets[0] + steps.reshape(-1, *start.shape)
    return offsets


def placed(body: RigidBody, placement: np.ndarray, share: float) -> RigidBody:
    """With each part moved by its (part, axis) offset in the reference pose, and this share of its scatter."""
    shape = body.shape
    members = members_of(shape.neighbours).reshape(-1, 4)
    shifts = shifts_of(body.reference, placement, members, shape.sizes.ravel())
    return replace(
        body, shape=shape._replace(mean=shape.mean + shifts.reshape(shape.mean.shape), scatter=share * shape.scatter)
    )
