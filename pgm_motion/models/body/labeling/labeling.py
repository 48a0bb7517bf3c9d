"""Labeling a recording frame by frame: estimate its scene, search its frames, and pool them over tracklets."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pgm_motion.data.frames import Frames
from pgm_motion.data.recording import POSITIONS, Recording
from pgm_motion.errors import InputError
from pgm_motion.models.body.fitted import FittedBody
from pgm_motion.models.body.gaussian.fitted import GaussianBody
from pgm_motion.models.body.gaussian.scenes import estimate_scene, likely_mirror, likely_unit
from pgm_motion.models.body.labeling.blocks import Run, estimate_presence, run_recipe
from pgm_motion.models.body.labeling.bodies import identify, peel
from pgm_motion.models.body.labeling.kept import Kept, keep_names
from pgm_motion.models.body.labeling.linking import Tracklets, link_frames, with_velocities
from pgm_motion.models.body.labeling.pooling import CLUTTER, add_evidence, decide, pool
from pgm_motion.models.body.labeling.recipe import Recipe
from pgm_motion.models.body.labeling.verdicts import Labeled, LabelUse, Verdicts
from pgm_motion.models.body.rigid.fitted import TOLERANCES, RigidBody
from pgm_motion.models.body.rigid.scenes import estimate_rigid_scene, rates_from
from pgm_motion.models.scene import Scene
from pgm_motion.posterior.groups import usual_draws

ADAPTING_FRAMES = 72  # searched to learn a new person
LEAST_UNRELATED = 50  # frames, below which a refit would only repeat their mistakes


@dataclass(frozen=True, eq=False)
class Labeling(Labeled):
    """`runs` has a run for each body. `fitted` may have adapted to the recording."""

    given: Scene
    runs: list[Run]
    identity: np.ndarray  # (run, frame)


def label_recording(
    fitted: FittedBody,
    recording: Recording,
    recipe: Recipe,
    given: Scene,
    *,
    single_frames: bool,
    use: LabelUse,
    draws: int | None,
    seed: int,
) -> Labeling:
    if len(fitted.features) > fitted.dimensions and not single_frames:
        positions = Frames.of(recording, list(POSITIONS[: fitted.dimensions]))
        recording = with_velocities(recording, fitted.radius * (given.unit or likely_unit(fitted, positions)))
    frames = fitted.frames_of(recording)
    if not len(frames.points) and recording.table[list(POSITIONS[: fitted.dimensions])].notna().all(axis=1).any():
        raise InputError(f"{recording.name}: no point has a velocity, and the model uses them")
    if isinstance(fitted, RigidBody):
        if given.mirrored:
            raise InputError("mirrored does not apply to a rigid body")
        scene = estimate_rigid_scene(fitted, frames, given)
    else:
        assert isinstance(fitted, GaussianBody)
        given = likely_mirror(fitted, frames, given)
        turned = replace(frames, points=frames.points * given.signs(frames.points.shape[1]))
        frames = turned if any(given.mirrored or ()) else frames
        scene = estimate_scene(fitted, frames, given)
    radius = fitted.radius * (scene.unit or 1.0)
    tracklets = Tracklets.alone(frames) if single_frames else link_frames(recording, frames, radius)
    is_unlike_training = fitted.labels_whole_trials and scene.tolerance != TOLERANCES[0]
    if isinstance(fitted, RigidBody) and is_unlike_training and len(frames) >= LEAST_UNRELATED:
        fitted, scene = _adapt(_Job(recipe, given, tracklets, seed), fitted, scene)
    kept = None
    if use == "keep":
        tracklets, kept = keep_names(recording, tracklets, fitted.parts)
        scene = Scene(bodies=max(scene.bodies or 1, kept.subjects)).over(scene)
    job = _Job(recipe, given, tracklets, seed)
    if draws is None:
        draws = usual_draws(len(frames) * len(fitted.parts))
    runs = job.search(fitted, scene, draws if scene.bodies == 1 else 0, "Labeling")
    scene = Scene(presence=given.presence or estimate_presence(runs[0])).over(scene)
    verdicts, identity = job.conclude(fitted, scene, runs, kept)
    spent = [replace(run, summary=run.summary._replace(marginal=np.empty(0))) for run in runs]  # frees memory
    return Labeling(fitted, recording, scene, tracklets, verdicts, use, given, spent, identity)


@dataclass(frozen=True, eq=False)
class _Job:
    recipe: Recipe
    given: Scene
    tracklets: Tracklets
    seed: int

    def search(self, fitted: FittedBody, scene: Scene, draws: int, description: str) -> list[Run]:
        """Each run's `frames.rows` index the points of all frames."""
        frames = self.tracklets.frames
        numbered = replace(frames, rows=np.arange(len(frames.points)))
        linked = self.tracklets.of_point if len(self.tracklets) < len(frames.points) else None
        options = {"bursts": self.given.clutter is None, "draws": draws, "seed": self.seed, "description": description}
        search = partial(run_recipe, self.recipe, fitted, scene=scene, tracklet=linked, **options)  # type: ignore[arg-type]
        return peel(search, numbered, scene.bodies or 1, fitted.radius * (scene.unit or 1.0))

    def conclude(
        self, fitted: FittedBody, scene: Scene, runs: list[Run], kept: Kept | None = None
    ) -> tuple[Verdicts, np.ndarray]:
        """Also returns the identity of each (run, frame)."""
        tracklets = self.tracklets
        parts = len(fitted.parts)
        identities = scene.bodies or 1
        numbers = [tracklets.of_point[run.frames.rows] for run in runs]
        identity = identify(runs, numbers, identities, fitted.radius)
        evidence = np.zeros((len(tracklets), identities * parts + 1), np.float32)
        clutter = np.ones(len(numbers[0]), np.float32)
        for layer, (run, own) in enumerate(zip(runs, numbers, strict=True)):
            present = run.present(self.given.presence or estimate_presence(run)) * (run.holds_body | (layer == 0))
            frame = run.frames.frame_of_point
            marginal = run.summary.marginal
            marginal *= present.astype(np.float32)[frame, None]  # in place: it is the largest array
            add_evidence(evidence, clutter, marginal, own, run.frames.rows, (identity[layer] * parts)[frame])
        order = pool(evidence, clutter, numbers[0])
        there = runs[0].present(self.given.presence) > 0.5 if self.given.presence else runs[0].holds_body
        may_name = np.bincount(numbers[0], there[runs[0].frames.frame_of_point], len(tracklets)) > 0
        order = order[may_name[order]]
        if kept:
            observed = kept.observe(evidence, parts)
            order = np.append(observed, order[~np.isin(order, observed)])
        name = decide(evidence, order, tracklets.spans[0], tracklets.spans[1], len(tracklets.frames))
        return Verdicts.of(tracklets, evidence, name, identities), identity


def _adapt(job: _Job, fitted: RigidBody, scene: Scene) -> tuple[RigidBody, Scene]:
    """Refit a rigid body to the sure labels of some unrelated frames, twice if it fitted badly to begin with."""
    anchors = fitted.poses
    frames = job.tracklets.frames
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
        poses = np.where(sure[frame, identity, :, None], poses / (scene.unit or 1.0), np.nan)
        fitted = replace(RigidBody.learn(fitted.declaration, fitted.parts, np.vstack([poses, anchors])), poses=anchors)
        tolerance = TOLERANCES[2] if remaining else TOLERANCES[1]
        scene = job.given.over(Scene(tolerance=tolerance).over(rates_from(fitted, runs, scene).over(scene)))
    return fitted, scene
