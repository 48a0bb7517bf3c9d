"""Where a body could start: each phase, part and point, with the support that other points give it.

A seed says that a point is the first visible part, so seeds divide the labelings among them. Its promise is the score
of a star model around it. Promise only ranks the search; no reported number contains it.
"""

from typing import NamedTuple

import numpy as np

from pgm_motion.models.body.displays import Displays
from pgm_motion.models.body.frames.gaussian.beliefs import (
    Forecasts,
    allocate,
    allocate_forecasts,
    begin,
    forecast,
    misfit,
)
from pgm_motion.models.body.frames.gaussian.gaussian_families import Families
from pgm_motion.models.body.hypotheses import Hypotheses
from pgm_motion.ops.compiled import inlined, kernel, lean_kernel
from pgm_motion.ops.gaussian import LOG_TWO_PI
from pgm_motion.ops.indices import MISSING

REACH = 20  # steps that a seed's star covers; later ones are taken to gain as those do on average
AT_ONCE = 4  # points that a seed meets while it is in the registers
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


@lean_kernel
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
            distances = seeds.score[count:]  # measured first, in a loop that vectorises
            for point in range(len(points)):
                distances[point] = misfit(families, points, point, forecasts, 0)
            for point in range(len(points)):
                distance = distances[point]
                seeds.point[np.uint64(count)] = point
                seeds.score[np.uint64(count)] = peak - distance - log_rival[point, np.uint64(part)]
                count += distance < 0.5 * gate * gate
            empty.score[phase] += families.log_missing[part]
        seeds.start[phase, -1] = count


@kernel
def appraise(families: Families, pairs: Pairs, points: np.ndarray, log_rival: np.ndarray, seeds: Seeds) -> None:
    """Fill in each seed's promise."""
    parts = len(families.order)
    stars = np.zeros((2 * len(families.feature_axes) + 2, parts * len(points) + LANES), np.float32)
    values = np.zeros((len(families.feature_axes), stars.shape[1]), np.float32)  # of a phase's seeds' points
    bonus = np.empty(len(points) + AT_ONCE, np.float32)
    for phase in range(len(families.log_weight)):
        start = seeds.start[phase]
        for seed, point in enumerate(seeds.point[start[0] : start[-1]]):
            for a in range(len(families.feature_axes)):
                values[a, seed] = points[point, a]
        seeds.promise[parts - 1, start[0] : start[-1]] = 0.0
        for step in range(parts - 1, 0, -1):
            first = start[max(0, step - REACH)]
            count = start[step] - first
            _expect(families, pairs, values, start, phase, step, stars)
            part = families.order[step]
            candidates = seeds.point[start[step] : start[step + 1]]
            for candidate, point in enumerate(candidates):
                bonus[candidate] = families.log_seen[part] - log_rival[point, part]
            for candidate in range(len(candidates), len(candidates) + AT_ONCE):
                bonus[candidate] = -np.inf
            for candidate in range(0, len(candidates), AT_ONCE):
                _meet(families, values, start[step] - start[0] + candidate, bonus[candidate:], stars, count)
            after = seeds.promise[step, first:]
            before = seeds.promise[step - 1, first:]
            for seed in range(count):
                before[seed] = after[seed] + stars[_BEST, seed]
            seeds.promise[step - 1, start[0] : first] = 0.0
        _extrapolate(seeds, start)


@inlined
def _expect(
    families: Families, pairs: Pairs, values: np.ndarray, start: np.ndarray, phase: int, step: int, stars: np.ndarray
) -> None:
    """Write a column of `stars` for each earlier seed within reach: where it expects this step's part."""
    features = len(families.feature_axes)
    part = families.order[step]
    nearest = max(0, step - REACH)
    for earlier in range(nearest, step):
        given = families.order[earlier]
        source = np.uint64(start[earlier] - start[0])  # unsigned, so that no index is checked for wrapping
        first = np.uint64(start[earlier] - start[nearest])
        count = _in_lanes(start[earlier + 1] - start[earlier])
        _fill(stars[_BEST], first, count, families.log_missing[part])
        _fill(stars[_PEAK], first, count, pairs.log_norm[phase, part, given])
        for a in range(features):
            _fill(stars[_MEAN + features + a], first, count, pairs.precision[phase, part, given, a])
            intercept = pairs.intercept[phase, part, given, a]
            slope = pairs.slope[phase, part, given, a]
            for seed in range(count):
                stars[_MEAN + a, first + seed] = intercept + slope * values[a, source + seed]


@inlined
def _in_lanes(count: int) -> np.uint64:
    return np.uint64((count + LANES - 1) // LANES * LANES)


@inlined
def _fill(row: np.ndarray, first: np.uint64, count: np.uint64, value: float) -> None:
    for index in range(count):
        row[first + index] = value


@inlined
def _meet(families: Families, values: np.ndarray, first: int, bonus: np.ndarray, stars: np.ndarray, count: int) -> None:
    """Let each of a few points be the part, for the seeds whose best it beats. In single precision, this vectorises."""
    features = len(families.feature_axes)
    for seed in range(_in_lanes(count)):
        best = stars[_BEST, seed]
        for candidate in range(AT_ONCE):
            gain = stars[_PEAK, seed] + bonus[candidate]
            for a in range(features):
                gap = values[a, first + candidate] - stars[_MEAN + a, seed]
                gain -= stars[_MEAN + features + a, seed] * gap * gap
            best = gain if gain > best else best
        stars[_BEST, seed] = best


@inlined
def _extrapolate(seeds: Seeds, start: np.ndarray) -> None:
    """Add the promise of the steps beyond each seed's reach."""
    parts = len(seeds.promise)
    for earlier in range(parts - 1 - REACH):
        for seed in range(start[earlier], start[earlier + 1]):
            mean_gain = seeds.promise[earlier, seed] / REACH
            for step in range(earlier, parts):
                seeds.promise[step, seed] += mean_gain * (parts - 1 - max(step, earlier + REACH))
