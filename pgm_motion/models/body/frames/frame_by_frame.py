"""Labeling a recording frame by frame: estimate its scene, search its frames, and pool them over tracklets."""

from dataclasses import dataclass, replace

import numpy as np

from pgm_motion.data.recording import POSITIONS, Recording
from pgm_motion.errors import InputError
from pgm_motion.models.body.fitted_body import FittedBody
from pgm_motion.models.body.frames.estimators import adapted, estimate_scene, framings_of
from pgm_motion.models.body.frames.job import FrameJob
from pgm_motion.models.body.frames.recipe import Recipe
from pgm_motion.models.body.frames.runs import Run, estimate_presence
from pgm_motion.models.body.frames.unit_and_mirror import FramingPosterior
from pgm_motion.models.body.frames.verdicts import Labeled
from pgm_motion.models.body.lapses import LapseRates
from pgm_motion.models.body.tracklets.kept import keep_names
from pgm_motion.models.body.tracklets.linking import Tracklets, link_frames
from pgm_motion.models.scene import Scene
from pgm_motion.posterior.groups import usual_draws


@dataclass(frozen=True, eq=False)
class LabeledFrames(Labeled):
    """`runs` has a run for each body. `fitted` may have adapted to the recording."""

    given: Scene
    runs: list[Run]
    identity: np.ndarray  # (run, frame)
    lapses: LapseRates
    framings: FramingPosterior


def label_recording(
    fitted: FittedBody,
    recording: Recording,
    recipe: Recipe,
    given: Scene,
    *,
    single_frames: bool,
    keeps_names: bool,
    draws: int | None,
    seed: int,
) -> LabeledFrames:
    if not single_frames:
        recording = fitted.completed(recording, given)
    frames = fitted.frames_of(recording)
    if not len(frames.points) and recording.table[list(POSITIONS[: fitted.dimensions])].notna().all(axis=1).any():
        raise InputError(f"{recording.name}: no point has a velocity, and the model uses them")
    if recipe.markov_chains:
        if given.evenness:
            raise InputError(f"the recipe {recipe.name!r} takes each part to be seen by itself; leave out evenness")
        given = Scene(evenness=0).over(given)
    framings = framings_of(fitted, frames, given)
    framed = framings.ranked()[0].over(given)
    frames = framed.turned(frames)
    scene = estimate_scene(fitted, frames, framed)
    tracklets = Tracklets.alone(frames) if single_frames else link_frames(recording, frames, fitted.radius * scene.unit)
    fitted, scene = adapted(fitted, FrameJob(recipe, given, tracklets, seed), scene)
    kept = None
    if keeps_names:
        tracklets, kept = keep_names(recording, tracklets, fitted.parts)
        scene = Scene(bodies=max(scene.bodies, kept.subjects)).over(scene)
    job = FrameJob(recipe, given, tracklets, seed)
    if draws is None:
        draws = usual_draws(len(frames) * len(fitted.parts))
    runs = job.search(fitted, scene, draws if scene.bodies == 1 else 0, "Labeling")
    scene = Scene(presence=given.presence or estimate_presence(runs[0]), bursts=given.has_bursts).over(scene)
    verdicts, identity, lapses = job.conclude(fitted, scene, runs, kept)
    spent = [replace(run, summary=run.summary._replace(marginal=np.empty(0))) for run in runs]  # frees memory
    labeled = fitted, recording, scene, tracklets, verdicts, keeps_names
    return LabeledFrames(*labeled, given, spent, identity, lapses, framings)
