"""Estimating the scene of a rigid body from a few of a recording's frames."""

from functools import partial

import numpy as np
from scipy.special import gammaln

from pgm_motion.data.frames import Frames
from pgm_motion.errors import InputError
from pgm_motion.models.body.frames.bodies import peel, rows_held
from pgm_motion.models.body.frames.recipe import Search
from pgm_motion.models.body.frames.rigid.rigid_body import BOX, RigidBody, radius_of
from pgm_motion.models.body.frames.rigid.sightings import Sightings
from pgm_motion.models.body.frames.runs import Run, run_recipe, sample_of
from pgm_motion.models.body.frames.unit_and_mirror import FramingPosterior, UnitAndMirror
from pgm_motion.models.body.frames.zooms import SIZES, spacing_ratio, units_by_spacing
from pgm_motion.models.scene import MAX_BODIES, CompleteScene, Scene
from pgm_motion.ops.indices import MISSING

FIRST_TOLERANCE = (0.011, 0.03, 0.02)  # wide, so that EM starts without ruling out a stranger
SAMPLE = 12
UNIT_SAMPLE = 2  # frames in which each unit is tried
CROWDED = 4  # further frames in which to look for bodies
LEAST_CLUTTER = 1.0  # so that no ghost is named merely because ghosts are rare
DETECTIONS = (0.5, 0.95)  # the range of an estimated rate


def estimate_scene(fitted: RigidBody, frames: Frames, given: Scene) -> CompleteScene:
    """Fill in what `given` leaves out. It has the unit."""
    sample = sample_of(frames, SAMPLE, CROWDED)
    scene = _first_guess(fitted, given, min(fitted.radius, _radius_of_points(sample) / (given.unit or 1)))
    search = partial(run_recipe, Search(), fitted, scene=scene, bursts=False)
    runs = peel(search, sample, given.bodies, fitted.radius, scene.unit)
    scene = given.over(Scene(bodies=len(runs)).over(rates_from(fitted, runs, scene).over(scene)))
    sightings = Sightings.of(fitted, runs, scene)
    if given.tolerance or not len(sightings.frame):
        return scene
    means = fitted.shape.mean[sightings.cells]
    widths = sightings.likeliest_widths(means, sightings.local - means[sightings.family], least_share=1)
    return Scene(tolerance=widths[:-1].tolist()).over(scene)


def learning_scene(fitted: RigidBody, frames: Frames, given: Scene, earlier: CompleteScene | None) -> CompleteScene:
    return estimate_scene(fitted, frames, given)


def refit_scene(fitted: RigidBody, run: Run, scene: CompleteScene, presence: float) -> CompleteScene:
    return rates_from(fitted, [run], scene).over(scene)


def rates_from(fitted: RigidBody, runs: list[Run], scene: CompleteScene) -> Scene:
    """The detection rate that the best labelings show, and the clutter near the first body."""
    first = runs[0]
    frames = runs[0].frames
    if not first.holds_body.any():
        return Scene()
    seen = np.concatenate([(run.summary.best[run.holds_body] != MISSING).sum(1) for run in runs])
    offset = frames.points / scene.unit - first.centroid[frames.frame_of_point]
    near = (np.linalg.norm(offset, axis=1) < BOX * fitted.radius) & first.holds_body[frames.frame_of_point]
    clutter = (near & ~np.isin(frames.rows, rows_held(runs))).sum() / first.holds_body.sum()
    detection = np.clip(seen.mean() / len(fitted.parts), *DETECTIONS)
    return Scene(detection=float(detection), clutter=max(LEAST_CLUTTER, float(clutter)))


def framings_of(fitted: RigidBody, frames: Frames, given: Scene) -> FramingPosterior:
    """Other units are proposed where the points' spacing is far from the model's.

    All are weighed against the same clutter, which is as wide as the points, at a rate that is summed out under a flat
    prior. Against a fixed rate, a unit would gain by crowding the points together.
    """
    if given.mirrored:
        raise InputError("mirrored does not apply to a rigid body")
    sample = sample_of(frames, UNIT_SAMPLE, CROWDED)
    radius = _radius_of_points(sample)

    def log_odds(framing: UnitAndMirror) -> np.ndarray:
        scene = Scene(clutter=1).over(_first_guess(fitted, framing.over(given), radius / framing.unit))
        summary = run_recipe(Search(), fitted, sample, scene, bursts=False).summary
        unnamed = sample.counts - (summary.best != MISSING).sum(1)
        return summary.log_odds + gammaln(unnamed + 1) - gammaln(sample.counts + 1)

    ratio = 1.0 if given.unit else spacing_ratio(fitted.poses, sample)
    is_a_zoom = not SIZES[0] < ratio / 10 ** np.round(np.log10(ratio)) < SIZES[1]
    proposed = [given.unit] if given.unit else units_by_spacing(ratio) + [ratio] * is_a_zoom
    return FramingPosterior.weighed([UnitAndMirror(unit, None) for unit in proposed], log_odds)


def _radius_of_points(frames: Frames) -> float:
    """Of the frame in which they spread furthest, which bounds the clutter's spread. Lone points give no bound."""
    radii = [radius_of(points[None]) for points in np.split(frames.points, frames.start[1:-1]) if len(points)]
    return max(radii, default=0) or np.inf


def _first_guess(fitted: RigidBody, given: Scene, radius: float) -> CompleteScene:
    guess = CompleteScene(
        presence=0.5,
        detection=0.85,
        clutter=LEAST_CLUTTER,
        window=(BOX * radius,) * fitted.dimensions,
        bodies=MAX_BODIES,
        tolerance=FIRST_TOLERANCE,
    )
    return given.over(guess)
