"""The style of the people in one recording: how their poses depart from the training data's, and how often each occurs.

`StyleProgram` has it as latent sites. Here it is estimated by stochastic EM, one batch of frames at a time.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pgm_motion.models.body.frames.gaussian.gaussian_body import GaussianBody
from pgm_motion.models.body.frames.gaussian.gaussian_families import global_loadings
from pgm_motion.models.body.frames.gaussian.gaussian_scene import PILOT
from pgm_motion.models.body.frames.job import FrameJob
from pgm_motion.models.body.frames.runs import Run, run_recipe
from pgm_motion.models.scene import CompleteScene
from pgm_motion.ops.indices import MISSING
from pgm_motion.plumbing.progress import steps

# The priors, as numbers of frames that say as much. They were chosen by leaving out each training walker in turn.
BUILD_FRAMES = 10.0  # of a part's offset in all phases
GAIT_FRAMES = 3.0  # of its further offset in one phase
WEIGHT_FRAMES = 50.0  # of the phases' weights
WARY = 0.02  # the chance of a body that is assumed of a frame, so that a faint likeness in clutter teaches nothing
BATCH = 128  # frames
MOST_BATCHES = 12
EVIDENCE = 10.0  # nats gained or lost on frames that a style has not seen, after which it is checked no further


class Departures(NamedTuple):
    """A row for each part that is seen in each draw of a frame's labels."""

    frame: np.ndarray
    phase: np.ndarray
    part: np.ndarray
    weight: np.ndarray  # that of its draw
    share: np.ndarray  # that, divided among the draw's parts
    departure: np.ndarray  # (sighting, feature), from where the body expects it

    @classmethod
    def of(cls, fitted: GaussianBody, run: Run, numbers: np.ndarray, scene: CompleteScene) -> "Departures":
        """From a run over the frames with these numbers. A draw counts by the chance that its frame has a body."""
        draws = run.summary.draws
        is_seen = draws.labels != MISSING
        *draw, part = np.nonzero(is_seen)
        frame = draw[0]
        phase = draws.phase[*draw]
        points = run.frames.points[run.frames.start[frame] + draws.labels[is_seen]] / scene.unit
        points[:, : fitted.dimensions] -= run.origin[frame]
        mean = fitted.means[phase, part]
        expected = mean + np.einsum("nfg,ng->nf", global_loadings(mean, fitted.dimensions), draws.shared[*draw])
        weight = run.present(WARY)[frame] / draws.phase[0].size
        return cls(numbers[frame], phase, part, weight, weight / is_seen.sum(-1)[*draw], points - expected)


class Style(NamedTuple):
    trained: GaussianBody
    sightings: Departures

    def along_with(self, further: Departures) -> "Style":
        return self._replace(sightings=Departures(*map(np.concatenate, zip(self.sightings, further, strict=True))))

    def unaware_of(self, frames: range) -> GaussianBody | None:
        is_kept = ~np.isin(self.sightings.frame, frames)
        if is_kept.all():
            return None
        return self._replace(sightings=Departures(*(column[is_kept] for column in self.sightings))).body()

    def body(self) -> GaussianBody:
        """In the likeliest style, taking each sighting as a separate measure of its part's offset."""
        trained = self.trained
        phases, parts, _ = trained.means.shape
        rows = self.sightings
        cell = rows.phase.astype(int) * parts + rows.part
        seen = np.bincount(cell, rows.weight, phases * parts).reshape(phases, parts, 1)
        totals = [np.bincount(cell, rows.weight * values, phases * parts) for values in rows.departure.T]
        departure = np.stack(totals, -1).reshape(trained.means.shape)
        trust = GAIT_FRAMES / (seen + GAIT_FRAMES)  # what is left of a phase's evidence after its own offset
        build = (trust * departure).sum(0) / ((trust * seen).sum(0) + BUILD_FRAMES)
        gait = (departure - seen * build) / (seen + GAIT_FRAMES)
        mean = (trained.means + build + gait).reshape(phases, -1)
        weight = np.bincount(rows.phase, rows.share, phases) + WEIGHT_FRAMES * trained.weights
        return replace(trained, mixture=trained.mixture._replace(weight=weight / weight.sum(), mean=mean))


def adapt(fitted: GaussianBody, job: FrameJob, scene: CompleteScene) -> tuple[GaussianBody, CompleteScene]:
    """The body in the style of a job's unrelated frames. Linked ones err alike, and would teach it their mistakes."""
    frames = job.tracklets.frames
    if scene.adapt is False or fitted.is_from_video or 2 * len(job.tracklets) < len(frames.points):
        return fitted, scene
    order = np.random.default_rng(job.seed).permutation(np.flatnonzero(frames.counts))[: BATCH * MOST_BATCHES]
    if len(order) < 2 * BATCH:
        return fitted, scene

    def search(body: GaussianBody, batch: np.ndarray) -> Run:
        return run_recipe(PILOT, body, frames.take(batch), scene, bursts=True, draws=2, seed=job.seed)

    first, *others = map(np.sort, np.array_split(order, len(order) // BATCH))
    style = Style(fitted, Departures.of(fitted, search(fitted, first), first, scene))
    gain = 0.0
    for batch in steps(others, "Adapting", len(others)):
        run = search(style.body(), batch)
        if gain < EVIDENCE:
            gain += (run.log_ratio(scene.presence) - search(fitted, batch).log_ratio(scene.presence)).sum()
        if gain < -EVIDENCE:
            break
        style = style.along_with(Departures.of(fitted, run, batch, scene))
    return (replace(style.body(), adaptation=style) if gain > 0 else fitted), scene
