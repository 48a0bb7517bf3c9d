"""Estimating a recording's scene by EM on a sample of its frames. Clean training files say nothing about it."""

import numpy as np
from scipy.optimize import brentq

from pgm_motion.inference.blocks import Run, run_recipe
from pgm_motion.inference.recipe import Search
from pgm_motion.models.fitted import FittedBody
from pgm_motion.models.scene import Frames, Scene
from pgm_motion.ops.em import run_em

SAMPLE = 256
UNIT_SAMPLE = 48
UNIT_EVIDENCE = 10.0  # nats by which another unit must beat the model's own
VELOCITY_BINS = 8
FIRST_DETECTION = 0.6
DETECTION_POOLING = 20  # frames' worth of belief that all parts are seen equally often
LEAST_VISIBLE = 3  # a body that shows fewer parts on average cannot be told from clutter
LEAST_CLUTTER = 0.1
LEAST_REACH = 1 / 3  # so that a body is still found in a corner that it seldom visits
_PILOT = Search(beam=32, margin=10)


def estimate_scene(fitted: FittedBody, frames: Frames, given: Scene) -> Scene:
    """Fill in what `given` leaves out."""
    given.check_axes(fitted.dimensions)
    if given.unit is None:
        given = Scene(unit=_unit(fitted, _sample(frames, UNIT_SAMPLE), given)).over(given)
    sample = _sample(frames, SAMPLE)

    def step(scene: Scene) -> tuple[Scene, float]:
        run = run_recipe(_PILOT, fitted, sample, scene, bursts=given.clutter is None)
        presence = given.presence or estimate_presence(run)
        objective = (run.without_body + run.log_ratio(presence)).mean()
        return given.over(_refit(fitted, run, scene, presence)), float(objective)

    start = _first_guess(fitted, sample, given)
    return run_em(step, start, iterations=12, tolerance=0.03, description="Sizing up the scene").parameters


def estimate_presence(run: Run) -> float:
    """The likeliest share of frames with a body, counting one more frame with and one without."""
    frames = len(run.frames)
    return brentq(lambda share: (run.present(share).sum() + 1) / (frames + 2) - share, 1e-12, 1 - 1e-12)


def _sample(frames: Frames, count: int) -> Frames:
    """Frames that have points, at random so that no rhythm in the recording can bias the sample."""
    filled = np.flatnonzero(frames.counts) if len(frames.points) else np.array([0])
    return frames.take(np.sort(np.random.default_rng(0).permutation(filled)[:count]))


def _unit(fitted: FittedBody, sample: Frames, given: Scene) -> float:
    """One, unless the points only make a body in a unit that differs from the model's by a power of ten."""
    size = np.linalg.norm(_extent(sample, fitted.dimensions)) / fitted.radius
    others = [10.0**power for power in range(-6, 7) if power and 1 < size / 10.0**power < 300]

    def evidence(unit: float) -> float:
        scene = _first_guess(fitted, sample, Scene(unit=unit).over(given))
        run = run_recipe(_PILOT, fitted, sample, scene, bursts=True)
        return float(run.log_ratio(estimate_presence(run)).sum()) - UNIT_EVIDENCE * (unit != 1)

    return max([1.0, *others], key=evidence) if others else 1.0


def _extent(frames: Frames, dimensions: int) -> np.ndarray:
    """The usual size of the region from which a frame's points came."""
    sizes = [
        np.ptp(points[:, :dimensions], axis=0) * (len(points) + 1) / (len(points) - 1)
        for points in np.split(frames.points, frames.start[1:-1])
        if len(points) > 1
    ]
    return np.median(sizes, axis=0) if sizes else np.zeros(dimensions)


def _first_guess(fitted: FittedBody, sample: Frames, given: Scene) -> Scene:
    assert given.unit is not None
    body = np.sqrt(12) * fitted.spread[: fitted.dimensions]
    guess = Scene(
        presence=0.5,
        detection=FIRST_DETECTION,
        clutter=max(1.0, sample.counts.mean() - FIRST_DETECTION * len(fitted.parts)),
        window=np.maximum(_extent(sample, fitted.dimensions) / given.unit, body).tolist(),
        clutter_velocity=_velocity_bins(fitted, sample.points / given.unit, np.ones(len(sample.points))),
    )
    return given.over(guess)


def _refit(fitted: FittedBody, run: Run, scene: Scene, presence: float) -> Scene:
    """The M-step."""
    assert scene.unit is not None
    present, parts = run.present(presence), len(fitted.parts)
    marginal = run.summary.marginal * present[run.frames.frame_of_point, None]
    seen, clutter = marginal.sum(0), np.maximum(1 - marginal.sum(1), 0)
    pooled = (seen.sum() + 2 * FIRST_DETECTION) / (present.sum() * parts + 2)
    pooled = max(pooled, min(FIRST_DETECTION, LEAST_VISIBLE / parts))
    detection = (seen + DETECTION_POOLING * pooled) / (present.sum() + DETECTION_POOLING)
    estimate = Scene(
        presence=presence,
        detection=dict(zip(fitted.parts, np.minimum(detection, 0.995).tolist(), strict=True)),
        clutter=max(LEAST_CLUTTER, (clutter.sum() + 1) / len(run.frames)),
        clutter_velocity=_velocity_bins(fitted, run.frames.points / scene.unit, clutter + 0.01),
        reach=_reach(run, present, scene.unit),
    )
    return estimate.over(scene)


def _reach(run: Run, present: np.ndarray, unit: float) -> list[float]:
    """How far centroids stray, against how far all points do, counting five more frames in which they stray alike."""
    axes = run.origin.shape[1]
    strayed = present @ (run.summary.mean**2 + run.summary.deviation**2)[:, :axes]
    points = run.frames.deviation(run.frames.points[:, :axes] / unit) ** 2
    prior = 5 * points.mean(0)
    ratio = np.divide(strayed + prior, present @ points + prior, out=np.ones(axes), where=prior > 0)
    return np.sqrt(ratio).clip(LEAST_REACH, 3).tolist()


def _velocity_bins(fitted: FittedBody, points: np.ndarray, weights: np.ndarray) -> list[list[float]] | None:
    """Weighted quantiles of each velocity, spread so that clutter is never more peaked than a part can be."""
    velocities = points[:, fitted.dimensions :]
    if not velocities.size:
        return None
    levels = np.linspace(0, 1, VELOCITY_BINS + 1)
    edges = np.quantile(velocities, levels, axis=0, weights=weights, method="inverted_cdf").T
    variances = fitted.mixture.covariance.diagonal(0, 1, 2).reshape(fitted.means.shape)
    noise = np.sqrt(variances[..., fitted.dimensions :].min())
    return (edges + np.sqrt(2 * np.pi) * noise * (levels - 0.5)).tolist()
