"""A rigid body on someone else's unrelated frames. A trial has no need of this: its program infers the placement."""

from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from pgm_motion.models.body.frames.job import Job
from pgm_motion.models.body.frames.pooling import CLUTTER
from pgm_motion.models.body.frames.rigid.scenes import TOLERANCES, rates_from
from pgm_motion.models.body.tracklets.linking import Tracklets
from pgm_motion.models.scene import CompleteScene, Scene

if TYPE_CHECKING:
    from pgm_motion.models.body.frames.rigid.fitted import RigidBody

Rigid = TypeVar("Rigid", bound="RigidBody")
ADAPTING_FRAMES = 72  # searched to learn a new person
LEAST_UNRELATED = 50  # frames, below which a refit would only repeat their mistakes


def adapt(job: Job, fitted: Rigid, scene: CompleteScene) -> tuple[Rigid, CompleteScene]:
    """Refit a rigid body to the sure labels of some unrelated frames, twice if it fitted badly to begin with."""
    anchors = fitted.poses
    frames = job.tracklets.frames
    is_needless = fitted.dimensions == 2 or scene.tolerance == TOLERANCES[0]
    if scene.adapt is False or is_needless or len(frames) < LEAST_UNRELATED:
        return fitted, scene
    sample = frames.take(np.unique(np.linspace(0, len(frames) - 1, ADAPTING_FRAMES).astype(int)))
    job = replace(job, tracklets=Tracklets.alone(sample))
    for remaining in reversed(range(1 + (scene.tolerance == TOLERANCES[-1]))):
        runs = job.search(fitted, scene, 0, "Adapting")
        verdicts = job.conclude(fitted, scene, runs)[0]
        sure = (verdicts.labels != CLUTTER) & (verdicts.seen > 0.9)
        frame, identity = np.nonzero(sure.mean(2) > 0.5)
        if len(frame) < 3:
            break
        poses = sample.points[sample.start[frame, None] + verdicts.labels[frame, identity].clip(0)]
        poses = np.where(sure[frame, identity, :, None], poses / scene.unit, np.nan)
        fitted = replace(fitted.learn(fitted.declaration, fitted.parts, np.vstack([poses, anchors])), poses=anchors)
        tolerance = TOLERANCES[2] if remaining else TOLERANCES[1]
        scene = job.given.over(Scene(tolerance=tolerance).over(rates_from(fitted, runs, scene).over(scene)))
    return fitted, scene
