"""Estimating a recording's scene by EM on a sample of its frames. Clean training files say nothing about it."""

import math
from functools import partial

import numpy as np
from scipy.special import softmax

from pgm_motion.data.frames import Frames
from pgm_motion.models.body.frames.bodies import peel, rows_held
from pgm_motion.models.body.frames.gaussian.gaussian_body import GaussianBody
from pgm_motion.models.body.frames.recipe import Search
from pgm_motion.models.body.frames.runs import Run, estimate_presence, run_recipe, sample_of
from pgm_motion.models.body.frames.zooms import extent_of
from pgm_motion.models.scene import CompleteScene, Scene
from pgm_motion.ops.em import run_em

SAMPLE = 256  # frames, enough for rates to a few percent
CROWDED = 24  # further ones in which to look for bodies
USUAL_PARTS = 24  # a frame of a body with more says as much as several
CLUMPING_EVIDENCE = 0.5  # nats a frame
VELOCITY_BINS = 8  # few enough for each to hold many points
FIRST_DETECTION = 0.6  # low, so that EM starts without ruling out half-hidden bodies
DETECTION_POOLING = 20  # frames' worth of belief that all parts are seen equally often
MOSTLY_SEEN = 0.5  # a detection rate below which a body that shows few parts is no surprise
EVENNESSES = (0.0, 1.0, 4.0)
EVENNESS_EVIDENCE = 10.0  # nats by which any must beat none
LEAST_VISIBLE = 3  # a body that shows fewer parts on average cannot be told from clutter
LEAST_CLUTTER = 0.1  # points a frame, so that a stray one stays possible
LEAST_REACH = 1 / 3  # so that a body is still found in a corner that it seldom visits
PILOT = Search(beam=32, margin=10)


def estimate_scene(fitted: GaussianBody, frames: Frames, given: Scene) -> CompleteScene:
    """Fill in what `given` leaves out. It has the unit, and the frames are in the model's axes."""
    sample = sample_for(fitted, frames, SAMPLE)

    def step(scene: CompleteScene) -> tuple[CompleteScene, float]:
        run = run_recipe(PILOT, fitted, sample, scene, bursts=given.has_bursts)
        presence = given.presence or estimate_presence(run)
        objective = (run.without_body + run.log_ratio(presence)).mean()
        return given.over(refit_scene(fitted, run, scene, presence)), float(objective)

    climb = partial(run_em, step, iterations=12, tolerance=0.03, description="Sizing up the scene")
    scene = climb(first_guess(fitted, sample, given)).parameters
    is_mostly_seen = scene.detection_rates(fitted.parts).mean() >= MOSTLY_SEEN
    if given.detection is None and given.occlusion is None and is_mostly_seen:
        scene = Scene(occlusion=_occlusion(fitted, sample, scene)).over(scene)
    if given.detection is None and given.evenness is None and not is_mostly_seen:
        scene = Scene(evenness=_evenness(fitted, sample, scene)).over(scene)
        scene = climb(scene).parameters if scene.evenness else scene
    return scene if given.bodies else _with_bodies(fitted, frames, sample, scene, given)


def sample_for(fitted: GaussianBody, frames: Frames, count: int, crowded: int = 0) -> Frames:
    return sample_of(frames, math.ceil(count * min(1, USUAL_PARTS / len(fitted.parts))), crowded)


def _with_bodies(
    fitted: GaussianBody, frames: Frames, sample: Frames, scene: CompleteScene, given: Scene
) -> CompleteScene:
    """Count them. Each is sought as one of two, so that a burst of clutter is not taken for a crowd."""
    search = partial(run_recipe, PILOT, fitted, scene=Scene(bodies=2).over(scene), bursts=given.has_bursts)
    runs = peel(search, sample_for(fitted, frames, SAMPLE, CROWDED), None, fitted.radius, scene.unit)
    scene = Scene(bodies=len(runs)).over(scene)
    if len(runs) == 1 or given.clutter is not None:
        return scene
    # The other bodies had been taken for clutter. Its rate is that of the sample alone, which crowds do not bias.
    clutter = np.isin(sample.rows, rows_held(runs), invert=True).sum() / len(sample)
    return Scene(clutter=max(LEAST_CLUTTER, clutter)).over(scene)


def _evenness(fitted: GaussianBody, sample: Frames, scene: CompleteScene) -> float:
    """It tells a faint likeness in clutter from a body that shows few parts. It is zero unless it is clear."""

    def evidence(evenness: float) -> float:
        run = run_recipe(PILOT, fitted, sample, Scene(evenness=evenness).over(scene), bursts=True)
        return run.log_ratio(estimate_presence(run)).sum() - EVENNESS_EVIDENCE * (evenness > 0)

    return max(EVENNESSES, key=evidence)


def _occlusion(fitted: GaussianBody, sample: Frames, scene: CompleteScene) -> float:
    """The likeliest share of bodies that are behind something, counting one more that is and one that is not."""
    runs = (run_recipe(PILOT, fitted, sample, each, bursts=True) for each in (scene, scene.occluded()))
    log_odds = np.column_stack([np.zeros(len(sample)), *(run.summary.log_odds for run in runs)])
    shares = np.full(3, 1 / 3)  # of frames with no body, one in view, and one occluded
    for _ in range(50):
        shares = softmax(log_odds + np.log(shares), axis=1).sum(0) + 1
    return float(shares[2] / shares[1:].sum())


def learning_scene(fitted: GaussianBody, frames: Frames, given: Scene, earlier: CompleteScene | None) -> CompleteScene:
    return earlier or first_guess(fitted, frames, given)


def first_guess(fitted: GaussianBody, sample: Frames, given: Scene) -> CompleteScene:
    assert given.unit is not None
    body = np.sqrt(12) * fitted.spread[: fitted.dimensions]
    guess = CompleteScene(
        presence=0.5,
        detection=FIRST_DETECTION,
        likeness=0.5 if sample.looks is not None else 0.0,
        clutter=max(1.0, sample.counts.mean() - FIRST_DETECTION * len(fitted.parts)),
        window=np.maximum(extent_of(sample, fitted.dimensions) / given.unit, body).tolist(),
        clutter_velocity=_velocity_bins(fitted, sample.points / given.unit, np.ones(len(sample.points))),
    )
    return given.over(guess)


def refit_scene(fitted: GaussianBody, run: Run, scene: CompleteScene, presence: float) -> CompleteScene:
    """The M-step."""
    present = run.present(presence)
    parts = len(fitted.parts)
    marginal = run.summary.marginal * present[run.frames.frame_of_point, None]
    seen = marginal.sum(0)
    clutter = np.maximum(1 - marginal.sum(1), 0)
    pooled = (seen.sum() + 2 * FIRST_DETECTION) / (present.sum() * parts + 2)
    pooled = max(pooled, min(FIRST_DETECTION, LEAST_VISIBLE / parts))
    usual = 1 if fitted.detection is None else fitted.detection / fitted.detection.mean()
    detection = (seen + DETECTION_POOLING * np.minimum(pooled * usual, 1)) / (present.sum() + DETECTION_POOLING)
    estimate = Scene(
        presence=presence,
        detection=dict(zip(fitted.parts, np.minimum(detection, 0.995).tolist(), strict=True)),
        clutter=max(LEAST_CLUTTER, (clutter.sum() + 1) / len(run.frames)),
        clutter_velocity=_velocity_bins(fitted, run.frames.points / scene.unit, clutter + 0.01),
        clumping=_clumping(fitted, run.frames, scene, clutter),
        reach=_reach(run, present, scene.unit),
        likeness=_likeness(fitted, run.frames, marginal, scene.likeness),
    )
    return estimate.over(scene)


def _clumping(fitted: GaussianBody, frames: Frames, scene: CompleteScene, clutter: np.ndarray) -> float:
    """The likeliest tenth, for points that are clutter with these chances. It is zero unless it is clear."""
    points = frames.points / scene.unit
    shares = np.arange(10) / 10
    ratio = fitted.log_clump_density(frames.start, points) - scene.log_clutter_density(points[:, fitted.dimensions :])
    evidence = clutter @ np.log1p(shares * np.expm1(ratio.clip(max=50))[:, None])
    return float(shares[(evidence - CLUMPING_EVIDENCE * len(frames) * (shares > 0)).argmax()])


def _likeness(fitted: GaussianBody, frames: Frames, marginal: np.ndarray, likeness: float) -> float:
    """The share of named points whose looks their part explains, counting one more that it does and one not."""
    if not likeness or frames.looks is None or not fitted.appearance:
        return likeness
    unlike = (1 - likeness) * np.exp(-fitted.appearance.log_ratio(frames.looks, likeness).clip(-50))
    return float(((marginal * (1 - unlike)).sum() + 1) / (marginal.sum() + 2))


def _reach(run: Run, present: np.ndarray, unit: float) -> list[float]:
    """How far centroids stray, against how far all points do, counting five more frames in which they stray alike."""
    axes = run.origin.shape[1]
    strayed = present @ (run.summary.mean**2 + run.summary.deviation**2)[:, :axes]
    points = run.frames.deviation(run.frames.points[:, :axes] / unit) ** 2
    prior = 5 * points.mean(0)
    ratio = np.divide(strayed + prior, present @ points + prior, out=np.ones(axes), where=prior > 0)
    return np.sqrt(ratio).clip(LEAST_REACH, 3).tolist()


def _velocity_bins(fitted: GaussianBody, points: np.ndarray, weights: np.ndarray) -> list[list[float]] | None:
    """Weighted quantiles of each velocity, spread so that clutter is never more peaked than a part can be."""
    velocities = points[:, fitted.dimensions :]
    if not velocities.size:
        return None
    levels = np.linspace(0, 1, VELOCITY_BINS + 1)
    edges = np.quantile(velocities, levels, axis=0, weights=weights, method="inverted_cdf").T
    variances = fitted.mixture.covariance.diagonal(0, 1, 2).reshape(fitted.means.shape)
    noise = np.sqrt(variances[..., fitted.dimensions :].min())
    return (edges + np.sqrt(2 * np.pi) * noise * (levels - 0.5)).tolist()
