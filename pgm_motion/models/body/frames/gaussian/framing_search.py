"""Proposing the units and mirrors in which a picture may show a body."""

from functools import cache, partial
from itertools import product

import numpy as np

from pgm_motion.data.frames import Frames
from pgm_motion.models.body.frames.gaussian.gaussian_body import GaussianBody
from pgm_motion.models.body.frames.gaussian.gaussian_scene import PILOT, first_guess, sample_for
from pgm_motion.models.body.frames.runs import run_recipe
from pgm_motion.models.body.frames.unit_and_mirror import FramingPosterior, UnitAndMirror
from pgm_motion.models.body.frames.zooms import extent_of, unit_by_extent
from pgm_motion.models.scene import Scene

SCREENING = 12  # frames in which each of the many framings is tried
WEIGHING = 48  # frames in which the best of them are, with each power of ten
FINALISTS = 2
ZOOM_STEP = 1.2  # the site `scale` covers what lies between two zooms
SURE_OF_A_BODY = 3.0  # nats a frame, with which the zooms of other mirrors are not tried
WHOLE_BODY = 1.5  # nats a part and frame, with which only the nearest zooms are tried


def framings_of(fitted: GaussianBody, frames: Frames, given: Scene) -> FramingPosterior:
    sample = sample_for(fitted, frames, WEIGHING)
    few = sample_for(fitted, sample, SCREENING)
    size = np.linalg.norm(extent_of(sample, fitted.dimensions)) / fitted.radius
    powers = [1.0, *(10.0**power for power in range(-6, 7) if power and 1 < size / 10.0**power < 300)]
    units = [given.unit] if given.unit else powers
    mirrors = _mirrors(fitted, given)

    @cache
    def log_odds(tried: Frames, framing: UnitAndMirror) -> np.ndarray:
        scene = framing.over(given)
        turned = scene.turned(tried)
        return run_recipe(PILOT, fitted, turned, first_guess(fitted, turned, scene), bursts=True).summary.log_odds

    def screened(options: list[UnitAndMirror]) -> list[UnitAndMirror]:
        return FramingPosterior.weighed(options, partial(log_odds, few)).ranked()

    def strength(framing: UnitAndMirror) -> float:
        return float(log_odds(few, framing).clip(0).mean())

    def at_each_zoom(mirror: tuple[bool, bool] | None) -> list[UnitAndMirror]:
        usual = screened([UnitAndMirror(unit, mirror) for unit in units])
        steps = 2 if strength(usual[0]) > WHOLE_BODY * len(fitted.parts) else 80
        zooms = usual[0].unit * ZOOM_STEP ** np.arange(-steps, steps + 1)
        return usual + [UnitAndMirror(zoom, mirror) for zoom in zooms.tolist() if 1 < size / zoom < 60]

    met = screened([UnitAndMirror(given.unit or unit_by_extent(fitted, few), mirror) for mirror in mirrors])
    if not given.unit:
        open_mirrors = [met[0].mirrored] if strength(met[0]) > SURE_OF_A_BODY else mirrors
        met = screened(met + [framing for mirror in open_mirrors for framing in at_each_zoom(mirror)])
    best = met[0]
    plainer = [UnitAndMirror(best.unit, mirrors[0]), *(UnitAndMirror(unit, best.mirrored) for unit in units)]
    return FramingPosterior.weighed([*plainer, *met[:FINALISTS]], partial(log_odds, sample))


def _mirrors(fitted: GaussianBody, given: Scene) -> list[tuple[bool, bool] | None]:
    """A body that was learned from video is a detector of one motion, and its direction is part of that."""
    if given.mirrored or fitted.dimensions != 2 or fitted.is_from_video:
        return [given.mirrored]
    return [(x, y) for x, y in product((False, True), repeat=2)]
