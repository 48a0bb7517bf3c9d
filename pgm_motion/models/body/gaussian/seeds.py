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
    """Fill in each seed's promise. The inner loops run over seeds in single precision, so that they vectorise."""
    features = len(families.feature_axes)
    parts = len(families.order)
    most = parts * len(points)
    values = np.empty((features, most), np.float32)
    means = np.empty((features, most), np.float32)
    precisions = np.empty((features, most), np.float32)
    peaks = np.empty(most, np.float32)
    best = np.empty(most, np.float32)
    target = np.empty(features, np.float32)
    for phase in range(len(families.log_weight)):
        start = seeds.start[phase] - seeds.start[phase, 0]
        chosen = seeds.point[seeds.start[phase, 0] : seeds.start[phase, -1]]
        for seed in range(len(chosen)):
            seeds.promise[parts - 1, seeds.start[phase, 0] + seed] = 0.0
            for a in range(features):
                values[a, seed] = points[chosen[seed], a]
        for step in range(parts - 1, 0, -1):
            part = families.order[step]
            nearest = max(0, step - REACH)
            for earlier in range(nearest, step):
                given = families.order[earlier]
                for seed in range(start[earlier], start[earlier + 1]):
                    peaks[seed] = pairs.log_norm[phase, part, given]
                    best[seed] = families.log_missing[part]
                    for a in range(features):
                        means[a, seed] = pairs.intercept[phase, part, given, a]
                        means[a, seed] += pairs.slope[phase, part, given, a] * values[a, seed]
                        precisions[a, seed] = pairs.precision[phase, part, given, a]
            for candidate in range(start[step], start[step + 1]):
                bonus = np.float32(families.log_seen[part] - log_rival[chosen[candidate], part])
                for a in range(features):
                    target[a] = values[a, candidate]
                for seed in range(start[nearest], start[step]):
                    gain = peaks[seed] + bonus
                    for a in range(features):
                        gap = target[a] - means[a, seed]
                        gain -= precisions[a, seed] * gap * gap
                    best[seed] = gain if gain > best[seed] else best[seed]
            after = seeds.promise[step, seeds.start[phase, 0] :]
            before = seeds.promise[step - 1, seeds.start[phase, 0] :]
            for seed in range(start[nearest], start[step]):
                before[seed] = after[seed] + best[seed]
            before[: start[nearest]] = 0.0
        for earlier in range(parts - 1 - REACH):
            for seed in range(seeds.start[phase, earlier], seeds.start[phase, earlier + 1]):
                mean_gain = seeds.promise[earlier, seed] / REACH
                for step in range(earlier, parts):
                    seeds.promise[step, seed] += mean_gain * (parts - 1 - max(step, earlier + REACH))
