"""Labeling a recording: estimate its scene, search its frames, and pool what they say over tracklets."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from pgm_motion.data.frames import Frames
from pgm_motion.data.recording import POSITIONS, Recording
from pgm_motion.errors import InputError
from pgm_motion.models.body.displays import rows_of
from pgm_motion.models.body.fitted import FittedBody
from pgm_motion.models.body.gaussian.fitted import GaussianBody
from pgm_motion.models.body.gaussian.scenes import estimate_scene, likely_unit
from pgm_motion.models.body.labeling.blocks import Run, estimate_presence, run_recipe
from pgm_motion.models.body.labeling.bodies import identify, peel
from pgm_motion.models.body.labeling.linking import Tracklets, link_frames, with_velocities
from pgm_motion.models.body.labeling.pooling import CLUTTER, add_evidence, by_frame, decide, pool
from pgm_motion.models.body.labeling.recipe import Recipe
from pgm_motion.models.body.rigid.families import score_labelings
from pgm_motion.models.body.rigid.fitted import TOLERANCES, RigidBody
from pgm_motion.models.body.rigid.scenes import estimate_rigid_scene, rates_from
from pgm_motion.models.scene import Scene
from pgm_motion.posterior.groups import usual_draws

ADAPTING_FRAMES = 72  # searched to learn a new person
ADAPTING_POSES = 360
LEAST_UNRELATED = 50  # frames, below which a refit would only repeat their mistakes


class Verdicts(NamedTuple):
    """A name is an identity and a part, numbered identity by identity."""

    probability: np.ndarray  # (tracklet, name), and last of clutter
    name: np.ndarray  # (tracklet,), or CLUTTER
    labels: np.ndarray  # (frame, identity, part): a point of that frame, or MISSING
    seen: np.ndarray  # (frame, identity, part)
    identity: np.ndarray  # (run, searched frame)


@dataclass(frozen=True, eq=False)
class Labeling:
    """`runs` has a run for each body of the frames that were `searched`. `fitted` may have adapted to the recording."""

    fitted: FittedBody
    recording: Recording
    scene: Scene
    given: Scene
    tracklets: Tracklets
    searched: np.ndarray
    runs: list[Run]
    verdicts: Verdicts


def label_recording(
    fitted: FittedBody,
    recording: Recording,
    recipe: Recipe,
    given: Scene,
    *,
    single_frames: bool,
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
        scene = estimate_rigid_scene(fitted, frames, given)
    else:
        assert isinstance(fitted, GaussianBody)
        scene = estimate_scene(fitted, frames, given)
    radius = fitted.radius * (scene.unit or 1.0)
    searched = np.arange(len(frames))
    tracklets = Tracklets.alone(frames) if single_frames else link_frames(recording, frames, radius)
    job = _Job(recipe, given, tracklets, seed)
    if isinstance(fitted, RigidBody):
        linked = len(tracklets) < len(frames.points)
        searched = tracklets.key_frames(recording.rate()) if linked else searched
        if scene.tolerance != TOLERANCES[0] and (linked or len(frames) >= LEAST_UNRELATED):
            fitted, scene = _adapt(job, fitted, scene, searched)
    if draws is None:
        draws = usual_draws(len(searched) * len(fitted.parts))
    runs = job.search(fitted, scene, searched, draws if scene.bodies == 1 else 0, "Labeling")
    scene = Scene(presence=given.presence or estimate_presence(runs[0])).over(scene)
    verdicts = job.conclude(fitted, scene, searched, runs)
    spent = [replace(run, summary=run.summary._replace(marginal=np.empty(0))) for run in runs]  # frees memory
    return Labeling(fitted, recording, scene, given, tracklets, searched, spent, verdicts)


@dataclass(frozen=True, eq=False)
class _Job:
    recipe: Recipe
    given: Scene
    tracklets: Tracklets
    seed: int

    def search(self, fitted: FittedBody, scene: Scene, searched: np.ndarray, draws: int, description: str) -> list[Run]:
        """Each run's `frames.rows` index the points of all frames."""
        frames = self.tracklets.frames
        chosen = replace(
            frames if len(searched) == len(frames) else frames.take(searched), rows=frames.indices(searched)
        )
        linked = self.tracklets.of_point if len(self.tracklets) < len(frames.points) else None
        options = {"bursts": self.given.clutter is None, "draws": draws, "seed": self.seed, "description": description}
        search = partial(run_recipe, self.recipe, fitted, scene=scene, tracklet=linked, **options)  # type: ignore[arg-type]
        return peel(search, chosen, scene.bodies or 1, fitted.radius * (scene.unit or 1.0))

    def conclude(self, fitted: FittedBody, scene: Scene, searched: np.ndarray, runs: list[Run]) -> Verdicts:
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
            point = np.searchsorted(runs[0].frames.rows, run.frames.rows)
            add_evidence(evidence, clutter, marginal, own, point, (identity[layer] * parts)[frame])
        order = pool(evidence, clutter, numbers[0])
        there = runs[0].present(self.given.presence) > 0.5 if self.given.presence else runs[0].holds_body
        may_name = np.bincount(numbers[0], there[runs[0].frames.frame_of_point], len(tracklets)) > 0
        name = decide(evidence, order[may_name[order]], tracklets.spans[0], tracklets.spans[1], len(tracklets.frames))
        labels, seen = by_frame(tracklets.frames.start, tracklets.of_point, evidence, name)
        if isinstance(fitted, RigidBody) and len(tracklets) < len(tracklets.frames.points):
            unfounded = self._unfounded(fitted, scene, searched, labels) & (name != CLUTTER)
            name[unfounded] = CLUTTER
            evidence[unfounded] = 0
            evidence[unfounded, -1] = 1
            if unfounded.any():
                del labels, seen
                labels, seen = by_frame(tracklets.frames.start, tracklets.of_point, evidence, name)
        return Verdicts(
            evidence, name, labels.reshape(-1, identities, parts), seen.reshape(-1, identities, parts), identity
        )

    def _unfounded(self, fitted: RigidBody, scene: Scene, searched: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The tracklets that are part of a likely body in no frame, as when frames agree only on the wrong model."""
        frames = self.tracklets.frames
        founded = np.zeros(len(self.tracklets) + 1, bool)
        families = fitted.families(scene)
        own = frames.take(searched)
        displays = fitted.displays(own, scene)
        tracklet = self.tracklets.of_point[frames.indices(searched)]
        for each in labels[searched].reshape(len(searched), -1, len(fitted.parts)).swapaxes(0, 1):
            likely = score_labelings(families, displays, np.ascontiguousarray(each)) > 0
            founded[rows_of(tracklet, own.start, each)[likely]] = True
        return ~founded[:-1]


def _adapt(job: _Job, fitted: RigidBody, scene: Scene, keys: np.ndarray) -> tuple[RigidBody, Scene]:
    """Refit a rigid body to the recording's own pooled labels, twice if it fitted badly to begin with."""
    frames = job.tracklets.frames
    anchors = fitted.poses
    sample = keys[np.unique(np.linspace(0, len(keys) - 1, ADAPTING_FRAMES).astype(int))]
    for remaining in reversed(range(1 + (scene.tolerance == TOLERANCES[-1]))):
        runs = job.search(fitted, scene, sample, 0, "Adapting")
        verdicts = job.conclude(fitted, scene, sample, runs)
        frame, _ = np.nonzero((verdicts.labels[sample] != CLUTTER).mean(2) > 0.5)
        if len(frame) < 3:
            break
        chosen = np.unique(np.linspace(0, len(frames) - 1, ADAPTING_POSES // (scene.bodies or 1)).astype(int))
        chosen = np.union1d(chosen, sample[frame])
        labels = verdicts.labels[chosen]
        sure = verdicts.seen[chosen] > 0.9
        poses = frames.points[
            frames.start[chosen, None, None] + labels.clip(0) - (frames.counts[chosen] == 0)[:, None, None]
        ]
        poses = np.where(((labels != CLUTTER) & sure)[..., None], poses / (scene.unit or 1.0), np.nan).reshape(
            -1, *anchors.shape[1:]
        )
        poses = poses[(~np.isnan(poses[..., 0])).mean(1) > 0.5]
        if len(poses) < 3:
            break
        fitted = replace(RigidBody.learn(fitted.declaration, fitted.parts, np.vstack([poses, anchors])), poses=anchors)
        tolerance = TOLERANCES[2] if remaining else TOLERANCES[1]
        scene = job.given.over(Scene(tolerance=tolerance).over(rates_from(fitted, runs, scene).over(scene)))
    return fitted, scene
