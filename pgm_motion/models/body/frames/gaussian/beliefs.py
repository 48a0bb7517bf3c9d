"""Hypotheses about a frame, each with a Gaussian belief about the globals, which a Kalman step updates."""

from typing import NamedTuple

import numpy as np

from pgm_motion.models.body.displays import Displays
from pgm_motion.models.body.frames.gaussian.gaussian_families import Families, family_mean
from pgm_motion.models.body.hypotheses import Hypotheses
from pgm_motion.ops.compiled import inlined, kernel
from pgm_motion.ops.gaussian import LOG_TWO_PI, half_mahalanobis, whiten, whitened
from pgm_motion.ops.indices import MISSING


class Forecasts(NamedTuple):
    """Where each hypothesis expects the next part, and how seeing it would move the globals."""

    mean: np.ndarray  # (hypothesis, feature)
    whitener: np.ndarray  # (hypothesis, feature, feature), lower triangle
    update: np.ndarray  # (hypothesis, feature, global)


def allocate(families: Families, count: int) -> Hypotheses:
    size = len(families.global_axes)
    return Hypotheses(
        np.zeros(count, np.int64),
        np.zeros(count, np.int64),
        np.empty((count, len(families.order)), np.int16),
        np.empty(count),
        np.empty((count, size)),
        np.empty((count, size, size)),
    )


def allocate_forecasts(families: Families, count: int) -> Forecasts:
    features = len(families.feature_axes)
    size = len(families.global_axes)
    return Forecasts(
        np.empty((count, features)), np.empty((count, features, features)), np.empty((count, features, size))
    )


def distinct(frame: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Drop repeated labelings of a frame, and sort by frame. Also returns where each given one went."""
    rows, inverse = np.unique(np.column_stack([frame, labels]), axis=0, return_inverse=True)
    return rows[:, 0], rows[:, 1:].astype(np.int16), inverse.ravel()


def rescore(
    families: Families, displays: Displays, frame: np.ndarray, labels: np.ndarray, phase: np.ndarray | None = None
) -> Hypotheses:
    """Score (labeling, part) labelings of these frames in the full program: in the given phases, or else in each."""
    if phase is None:
        phases = len(families.log_weight)
        phase = np.tile(np.arange(phases), len(frame))
        frame = frame.repeat(phases)
        labels = labels.repeat(phases, 0)
    scored = allocate(families, len(frame))
    scored.frame[:] = frame
    scored.phase[:] = phase
    scored.labels[:] = labels
    _rescore(families, displays, scored, allocate_forecasts(families, 1))
    return scored


@kernel
def _rescore(families: Families, displays: Displays, scored: Hypotheses, forecasts: Forecasts) -> None:
    for row in range(len(scored.frame)):
        frame = scored.frame[row]
        first = displays.start[frame]
        points = displays.points[first:]
        begin(families, displays.variance[frame], scored, row)
        for part in families.order:
            point = scored.labels[row, part]
            if point == MISSING:
                scored.score[row] += families.log_missing[part]
            else:
                peak = forecast(families, points, scored, row, part, forecasts, 0)
                scored.score[row] += peak - misfit(families, points, point, forecasts, 0)
                scored.score[row] -= displays.log_rival[first + point, part]
                observe(families, points, point, forecasts, 0, scored, row)


@inlined
def begin(families: Families, variance: np.ndarray, hypotheses: Hypotheses, row: int) -> None:
    """Give a row its phase's prior weight and the prior belief about the globals."""
    hypotheses.score[row] = families.log_weight[hypotheses.phase[row]]
    for g in range(len(families.global_axes)):
        hypotheses.mean[row, g] = 0.0
        for h in range(len(families.global_axes)):
            hypotheses.covariance[row, g, h] = variance[g] if g == h else 0.0


@inlined
def forecast(
    families: Families, points: np.ndarray, hypotheses: Hypotheses, row: int, part: int, out: Forecasts, slot: int
) -> float:
    """Fill `slot` with a row's forecast of a part. Returns the log of its detection rate times its peak density."""
    features = len(families.feature_axes)
    size = len(families.global_axes)
    phase = hypotheses.phase[row]
    mean = out.mean[slot]
    whitener = out.whitener[slot]
    update = out.update[slot]
    pattern = family_mean(families, points, hypotheses.labels[row], phase, part, mean)
    loading = families.loading[phase, part, pattern]
    for a in range(features):
        for g in range(size):
            mean[a] += loading[a, g] * hypotheses.mean[row, g]
            total = 0.0
            for h in range(size):
                total += loading[a, h] * hypotheses.covariance[row, h, g]
            update[a, g] = total
        for b in range(a + 1):
            total = families.covariance[phase, part, pattern, a, b]
            for g in range(size):
                total += update[a, g] * loading[b, g]
            whitener[a, b] = total
    determinant = whiten(whitener, features)
    for a in range(features - 1, -1, -1):
        for g in range(size):
            total = 0.0
            for b in range(a + 1):
                total += whitener[a, b] * update[b, g]
            update[a, g] = total
    return families.log_seen[part] + np.log(determinant) - features * LOG_TWO_PI / 2


@inlined
def misfit(families: Families, points: np.ndarray, point: int, forecasts: Forecasts, slot: int) -> float:
    """Half a point's squared Mahalanobis distance from a forecast."""
    return half_mahalanobis(forecasts.whitener[slot], points[point], forecasts.mean[slot], len(families.feature_axes))


@inlined
def observe(
    families: Families,
    points: np.ndarray,
    point: int,
    forecasts: Forecasts,
    slot: int,
    hypotheses: Hypotheses,
    row: int,
) -> None:
    """Update a row's belief about the globals, now that the forecast part is at `point`."""
    for a in range(len(families.feature_axes)):
        white = whitened(forecasts.whitener[slot], points[point], forecasts.mean[slot], a)
        for g in range(len(families.global_axes)):
            hypotheses.mean[row, g] += forecasts.update[slot, a, g] * white
            for h in range(len(families.global_axes)):
                hypotheses.covariance[row, g, h] -= forecasts.update[slot, a, g] * forecasts.update[slot, a, h]
