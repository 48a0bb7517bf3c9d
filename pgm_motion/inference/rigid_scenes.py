"""Estimating the scene of a rigid body from a few of a recording's frames."""

import numpy as np
from scipy.spatial import KDTree

from pgm_motion.data.frames import Frames
from pgm_motion.inference.blocks import Run, run_recipe
from pgm_motion.inference.bodies import holds_body, peel
from pgm_motion.inference.recipe import Search
from pgm_motion.inference.scenes import sample_of
from pgm_motion.models.rigid import TOLERANCES, RigidBody
from pgm_motion.models.scene import MAX_BODIES, Scene
from pgm_motion.ops.families import MISSING
from pgm_motion.ops.rigid import score_labelings

SAMPLE = 12
CROWDED = 4  # further frames, among those with most points, in which to count bodies
LEAST_CLUTTER = 1.0  # so that no ghost is named merely because ghosts are rare
LEAST_DETECTION, MOST_DETECTION = 0.5, 0.95


def estimate_rigid_scene(fitted: RigidBody, frames: Frames, given: Scene) -> Scene:
    """Fill in what `given` leaves out."""
    crowded = np.flatnonzero(frames.counts >= 0.9 * frames.counts.max())
    sample = sample_of(frames, SAMPLE, np.random.default_rng(0).permutation(crowded)[:CROWDED])
    guess = Scene(unit=_unit(fitted, sample), tolerance=TOLERANCES[2], window=fitted.usual_scene().window)
    scene = given.over(Scene(presence=0.5, detection=0.85, clutter=2, bodies=MAX_BODIES).over(guess))
    radius = fitted.radius * (scene.unit or 1.0)
    runs = peel(lambda each: run_recipe(Search(), fitted, each, scene, bursts=True), sample, scene.bodies or 1, radius)
    scene = given.over(Scene(bodies=len(runs)).over(rates_from(fitted, runs).over(scene)))
    displays, found = fitted.displays(sample, scene), holds_body(runs[0], 0)

    def evidence(tolerance: tuple[float, float, float]) -> float:
        families = fitted.families(Scene(tolerance=tolerance).over(scene))
        return float(score_labelings(families, displays, runs[0].summary.best)[found].sum())

    return given.over(Scene(tolerance=max(TOLERANCES, key=evidence) if found.any() else None).over(scene))


def rates_from(fitted: RigidBody, runs: list[Run]) -> Scene:
    """The detection rate and the clutter that the best labelings show, in the frames that hold a body."""
    found = [holds_body(run, layer) for layer, run in enumerate(runs)]
    if not found[0].any():
        return Scene()
    seen = np.concatenate([(run.summary.best[own] != MISSING).sum(1) for run, own in zip(runs, found, strict=True)])
    clutter = (runs[0].frames.counts[found[0]].sum() - seen.sum()) / found[0].sum()
    detection = np.clip(seen.mean() / len(fitted.parts), LEAST_DETECTION, MOST_DETECTION)
    return Scene(detection=float(detection), clutter=max(LEAST_CLUTTER, float(clutter)))


def _unit(fitted: RigidBody, sample: Frames) -> float:
    """The power of ten that best matches the spacing of the points to that of the model's parts."""

    def spacing(sets: list[np.ndarray]) -> float:
        gaps = [KDTree(own).query(own, [2])[0] for points in sets if len(own := np.unique(points, axis=0)) > 2]
        return float(np.median(np.concatenate(gaps))) if gaps else np.nan

    ratio = spacing(np.split(sample.points, sample.start[1:-1])) / spacing(
        [p[~np.isnan(p[:, 0])] for p in fitted.poses]
    )
    return 10.0 ** round(np.log10(ratio)) if np.isfinite(ratio) and not 0.2 < ratio < 5 else 1.0
