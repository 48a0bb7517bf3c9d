"""Where a body could start: each phase, part and point, with the support that other points give it.

A seed says that a point is the first visible part, so seeds divide the labelings among them. Its promise is the score
of a star model around it. Promise only ranks the search; no reported number contains it.
"""

from typing import NamedTuple

import numpy as np

from pgm_motion.models.body.displays import Displays
from pgm_motion.models.body.gaussian.beliefs import Forecasts, allocate, allocate_forecasts, begin, forecast, misfit
from pgm_motion.models.body.gaussian.families import Families
from pgm_motion.models.body.hypotheses import Hypotheses
from pgm_motion.ops.compiled import inlined, kernel
from pgm_motion.ops.gaussian import LOG_TWO_PI
from pgm_motion.ops.indices import MISSING

REACH = 20  # steps that a seed's star covers; later ones are taken to gain as those do on average
LANES = 16  # seeds that a processor takes at once. A loop over whole sets of them has no slow remainder
# The rows of `stars`: the best gain so far, the log peak density, then each feature's mean, then each one's precision.
_BEST, _PEAK, _MEAN = range(3)


class Pairs(NamedTuple):
    """Each feature of one part regressed on that of another, as (phase, predicted part, given part, feature)."""

    slope: np.ndarray
    intercept: np.ndarray
    precision: np.ndarray  # halved
    log_norm: np.ndarray  # (phase, predicted part, given part)


class Seeds(NamedTuple):
    """A frame's seeds, grouped by phase and then by step in the order of parts."""

    start: np.ndarray  # (phase, step + 1)
    point: np.ndarray  # (seed,)
    score: np.ndarray  # (seed,), of the labeling up to and including its step
    promise: np.ndarray  # (step, seed), what the steps after this one may add


def build_pairs(mean: np.ndarray, covariance: np.ndarray) -> Pairs:
    """From (phase, part, feature) means and a flattened covariance that includes the globals'."""
    phases, parts, features = mean.shape
    cross = covariance.reshape(phases, parts, features, parts, features).diagonal(0, 2, 4)
    alone = cross.diagonal(0, 1, 2).mT
    slope = cross / alone[:, None]
    variance = np.where(np.eye(parts, dtype=bool)[..., None], 1.0, alone[:, :, None] - slope * cross)
    log_norm = -0.5 * (np.log(variance) + LOG_TWO_PI).sum(-1)
    arrays = slope, mean[:, :, None] - slope * mean[:, None], 0.5 / variance, log_norm
    return Pairs(*(np.ascontiguousarray(array, np.float32) for array in arrays))


def allocate_seeds(families: Families, points: int) -> Seeds:
    phases, parts = families.offset.shape[:2]
    most = phases * parts * points
    return Seeds(
        np.zeros((phases, parts + 1), np.int64),
        np.empty(most, np.int64),
        np.empty(most),
        np.empty((parts, most), np.float32),
    )


def ranked_seeds(
    families: Families, pairs: Pairs, displays: Displays, frame: int, gate: float
) -> tuple[np.ndarray, ...]:
    """A frame's seeds as arrays of phase, part, point and rank (score plus promise)."""
    rows = slice(*displays.start[frame : frame + 2])
    phases = len(families.log_weight)
    points = displays.points[rows]
    log_rival = displays.log_rival[rows]
    seeds = allocate_seeds(families, len(points))
    empty = allocate(families, phases)
    forecasts = allocate_forecasts(families, 1)
    sow(families, points, log_rival, displays.variance[frame], gate, empty, forecasts, seeds)
    appraise(families, pairs, points, log_rival, seeds)
    phase, step = np.divmod(
        np.repeat(np.arange(phases * len(families.order)), np.diff(seeds.start).ravel()), len(families.order)
    )
    used = np.arange(len(step))
    return phase, families.order[step], seeds.point[used], seeds.score[used] + seeds.promise[step, used]


@inlined
def sow(
    families: Families,
    points: np.ndarray,
    log_rival: np.ndarray,
    variance: np.ndarray,
    gate: float,
    empty: Hypotheses,
    forecasts: Forecasts,
    seeds: Seeds,
) -> None:
    """List, for each phase and part, the points within `gate` deviations of its prior.

    The first rows of `empty` become the hypotheses, one a phase, in which every part is missing.
    """
    count = 0
    for phase in range(len(families.log_weight)):
        empty.phase[phase] = phase
        for part in families.order:
            empty.labels[phase, part] = MISSING
        begin(families, variance, empty, phase)
        for step, part in enumerate(families.order):
            seeds.start[phase, step] = count
            peak = empty.score[phase] + forecast(families, points, empty, phase, part, forecasts, 0)
            for point in range(len(points)):
                distance = misfit(families, points, point, forecasts, 0)
                seeds.point[count] = point
                seeds.score[count] = peak - distance - log_rival[point, part]
                count += distance < 0.5 * gate * gate
            empty.score[phase] += families.log_missing[part]
        seeds.start[phase, -1] = count


@kernel
def appraise(families: Families, pairs: Pairs, points: np.ndarray, log_rival: np.ndarray, seeds: Seeds) -> None:
    """Fill in each seed's promise."""
    parts = len(families.order)
    stars = np.zeros((2 * len(families.feature_axes) + 2, parts * len(points) + LANES), np.float32)
    single = points.astype(np.float32)
    for phase in range(len(families.log_weight)):
        start = seeds.start[phase]
        seeds.promise[parts - 1, start[0] : start[-1]] = 0.0
        for step in range(parts - 1, 0, -1):
            first = start[max(0, step - REACH)]
            count = start[step] - first
            _expect(families, pairs, single, seeds, phase, step, stars)
            part = families.order[step]
            for point in seeds.point[start[step] : start[step + 1]]:
                _meet(families, single[point], families.log_seen[part] - log_rival[point, part], stars, count)
            after = seeds.promise[step, first:]
            before = seeds.promise[step - 1, first:]
            for seed in range(count):
                before[seed] = after[seed] + stars[_BEST, seed]
            seeds.promise[step - 1, start[0] : first] = 0.0
        _extrapolate(seeds, start)


@inlined
def _expect(
    families: Families, pairs: Pairs, points: np.ndarray, seeds: Seeds, phase: int, step: int, stars: np.ndarray
) -> None:
    """Write a column of `stars` for each earlier seed within reach: where it expects this step's part."""
    features = len(families.feature_axes)
    part = families.order[step]
    start = seeds.start[phase]
    nearest = max(0, step - REACH)
    for earlier in range(nearest, step):
        given = families.order[earlier]
        own = seeds.point[start[earlier] : start[earlier + 1]]
        first = np.uint64(start[earlier] - start[nearest])  # unsigned, so that no index is checked for wrapping
        for seed in range(np.uint64(len(own))):
            stars[_BEST, first + seed] = families.log_missing[part]
            stars[_PEAK, first + seed] = pairs.log_norm[phase, part, given]
        for a in range(features):
            intercept = pairs.intercept[phase, part, given, a]
            slope = pairs.slope[phase, part, given, a]
            precision = pairs.precision[phase, part, given, a]
            for seed in range(np.uint64(len(own))):
                stars[_MEAN + a, first + seed] = intercept + slope * points[np.uint64(own[seed]), a]
                stars[_MEAN + features + a, first + seed] = precision


@inlined
def _meet(families: Families, point: np.ndarray, bonus: float, stars: np.ndarray, count: int) -> None:
    """Let a point be the part for each seed whose best it beats. The loop is in single precision, and vectorises."""
    features = len(families.feature_axes)
    best = stars[_BEST]
    for seed in range((count + LANES - 1) // LANES * LANES):
        gain = stars[_PEAK, seed] + np.float32(bonus)
        for a in range(features):
            gap = point[a] - stars[_MEAN + a, seed]
            gain -= stars[_MEAN + features + a, seed] * gap * gap
        best[seed] = gain if gain > best[seed] else best[seed]


@inlined
def _extrapolate(seeds: Seeds, start: np.ndarray) -> None:
    """Add the promise of the steps beyond each seed's reach."""
    parts = len(seeds.promise)
    for earlier in range(parts - 1 - REACH):
        for seed in range(start[earlier], start[earlier + 1]):
            mean_gain = seeds.promise[earlier, seed] / REACH
            for step in range(earlier, parts):
                seeds.promise[step, seed] += mean_gain * (parts - 1 - max(step, earlier + REACH))
