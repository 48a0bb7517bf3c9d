"""How one recording's bodies depart from the training data: where their markers were placed, and the tolerance left.

`PlacementProgram` has both as latent sites. Here they are estimated by EM, from the best labelings of some frames.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pgm_motion.models.body.frames.job import FrameJob
from pgm_motion.models.body.frames.rigid.rigid_body import RigidBody
from pgm_motion.models.body.frames.rigid.rigid_families import USUAL_TOLERANCE
from pgm_motion.models.body.frames.rigid.rigid_scene import rates_from
from pgm_motion.models.body.frames.rigid.shape import members_of
from pgm_motion.models.body.frames.rigid.sightings import FOLDS, WIDTHS, Sightings, shifts_of
from pgm_motion.models.body.frames.runs import blocks_of, sample_numbers
from pgm_motion.models.body.tracklets.linking import Tracklets
from pgm_motion.models.scene import CompleteScene, Scene
from pgm_motion.ops.indices import MISSING

PLACEMENT_SD = 0.03  # radii, along each axis
SIZE_SD = 0.07
SAMPLE = 24  # frames
ROUNDS = 3
SETTLED = 0.98  # the share of labels that a round leaves alone, after which none follows
STEPS = 4  # of Gauss and Newton's method


class Placement(NamedTuple):
    """The trained body as it is placed by the frames outside each fold."""

    without: list[RigidBody]
    fold_of_frame: np.ndarray

    def unaware_of(self, frames: range) -> RigidBody:
        return self.without[self.fold_of_frame[frames.start]]


def place(trained: RigidBody, job: FrameJob, scene: CompleteScene) -> tuple[RigidBody, CompleteScene]:
    """The body in the placement of a job's frames, and the scene with the tolerance that held-out ones still need."""
    frames = job.tracklets.frames
    blocks = blocks_of(job.recipe, trained, frames, is_linked=job.linked is not None)
    if scene.adapt is False or len(blocks) == 1:  # where no other frames can teach it
        return trained, scene
    fold_of_frame = np.repeat(np.arange(len(blocks)) * FOLDS // len(blocks), list(map(len, blocks)))
    numbers = sample_numbers(frames, SAMPLE)
    pilot = replace(job, tracklets=Tracklets.alone(frames.take(numbers)))
    offsets = np.zeros((1 + FOLDS, *trained.reference.shape))
    body, labels = trained, np.array(MISSING)
    share = 1.0
    for _ in range(ROUNDS):
        runs = pilot.search(body, scene, 0, "Adapting")
        sightings = Sightings.of(trained, runs, scene)
        if not len(sightings.frame) or (runs[0].summary.best == labels).mean() > SETTLED:
            break
        labels = runs[0].summary.best
        fold = fold_of_frame[numbers][sightings.frame]
        offsets = _likeliest_offsets(sightings, offsets[0], np.append(scene.tolerance or USUAL_TOLERANCE, share), fold)
        means = np.array([sightings.means_at(own) for own in offsets])
        held_out = sightings.local - means[1 + fold, sightings.family]
        *tolerance, share = sightings.likeliest_widths(means[0], held_out, WIDTHS[0, -1]).tolist()
        scene = job.given.over(Scene(tolerance=tuple(tolerance)).over(rates_from(trained, runs, scene).over(scene)))
        body = placed(trained, offsets[0], share)
    placement = Placement([placed(trained, own, share) for own in offsets[1:]], fold_of_frame)
    return replace(body, adaptation=placement), scene


def _likeliest_offsets(sightings: Sightings, start: np.ndarray, widths: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """First given all folds; and then, by one step from there, without each."""
    body = sightings.body
    of_size = SIZE_SD * np.nan_to_num(body.reference).ravel()
    precision = np.linalg.inv(np.outer(of_size, of_size) + (PLACEMENT_SD * body.radius) ** 2 * np.eye(start.size))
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
