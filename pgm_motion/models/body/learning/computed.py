"""Finding the points that a lab's software computed. They have no noise of their own."""

from collections.abc import Collection, Sequence

import numpy as np
from scipy.optimize import nnls

from pgm_motion.models.body.frames.rigid.rigid_body import radius_of
from pgm_motion.models.body.markers.spacing import spacing_of

ROUNDINGS = 6  # of single precision, within which a value is exact
LEAST_NOISE = 30  # roundings. With less, the points were simulated, or filtered flat
EXACT = 0.1  # of the markers' noise
MOST_MISS = 5e-6  # radii, or 0.003 mm on a person: no camera system is as good
LEAST_FRAMES = 10
MOST_FRAMES = 200
LEAST_RUN = 4  # by which those that are proven computed must outnumber the others in it
SOURCES = (4, 8)  # the fewest and most of the nearest points, from which one may have been computed


def computed_points(poses: np.ndarray, names: Sequence[str], physical: Collection[str]) -> np.ndarray:
    """Which of (pose, point, axis) are exact functions of the others. The points are in the file's order.

    One that is said to be `physical` is computed only if it is a mean of others, as a sacrum's marker often is.
    """
    sample = poses[:: 1 + len(poses) // MOST_FRAMES].astype(float) / radius_of(poses)
    rounding = float(np.spacing(np.float32(np.nanquantile(np.abs(sample), 0.9)))) / np.sqrt(12)
    noise, sources = _noise(sample, rounding)
    exact = min(EXACT * noise, MOST_MISS) if sources else ROUNDINGS * rounding
    spacing = spacing_of(sample - np.nanmean(sample, (0, 1)))
    others = (spacing.frames >= LEAST_FRAMES) & ~np.eye(len(names), dtype=bool)
    moves = np.ma.masked_invalid(sample).std(0).filled(0).max(1) > LEAST_NOISE * rounding
    is_rigid = others & (spacing.deviation < exact) & np.outer(moves, moves)
    if is_rigid.any(1)[: 1 + len(names) // 3].mean() > 0.9 and is_rigid.any(1).mean() > 0.9:  # all are simulated
        return np.zeros(len(names), bool)
    is_physical = np.array([name in physical for name in names])
    is_sorted = list(names) in (sorted(names), sorted(names, key=str.lower))
    is_earlier = np.tri(len(names), k=-1, dtype=bool)  # software appends what it computes, unless the file was sorted
    is_computed = _appended((is_rigid & is_earlier).any(1), is_sorted) & ~is_physical
    may_be_source = others & (is_earlier | is_sorted)

    def nearest(point: int) -> np.ndarray:
        distances = np.where(may_be_source[point] & ~is_computed, spacing.median[point], np.inf)
        return np.argsort(distances)[: min(sources, np.isfinite(distances).sum())]

    def is_mean(point: int) -> bool:
        return _miss_as_mean(sample, point, nearest(point)) < exact

    suspects = np.flatnonzero(moves & ~is_physical & ~is_computed).tolist()[::-1]
    if is_sorted:
        suspects.sort(key=lambda point: (not is_rigid[point].any(), not is_mean(point), -len(names[point])))
    for point in suspects:
        is_computed[point] = is_mean(point) or _miss_as_function(sample, point, nearest(point)) < exact
    for point in np.flatnonzero(moves & is_physical).tolist():
        is_computed[point] = is_mean(point)
    return is_computed | (_appended(is_computed, is_sorted) & ~is_physical)


def _noise(poses: np.ndarray, rounding: float) -> tuple[float, int]:
    """The noise on a coordinate, and from how many sources a point can be predicted without explaining that too.

    Filtered data vary in few directions, so that there any marker can be predicted, and the number is zero.
    """
    usual = poses[:, np.isfinite(poses[..., 0]).mean(0) > 0.9]
    whole = usual[np.isfinite(usual).all((1, 2))]
    if len(whole) < LEAST_FRAMES or not whole.size:
        return 0.0, 0
    rows = (whole - whole.mean(0)).reshape(len(whole), -1)
    levels = np.linalg.svd(rows, compute_uv=False) / np.sqrt(max(rows.shape))
    directions = (levels[: int(0.8 * len(levels))] > LEAST_NOISE * rounding).sum()
    for_each = 2 * poses.shape[2]
    sources = min(SOURCES[1], int(directions // for_each))
    return (float(levels[for_each * sources - 1]), sources) if sources >= SOURCES[0] else (0.0, 0)


def _appended(proven: np.ndarray, is_sorted: bool) -> np.ndarray:
    """Those in a final run of computed points are computed too. In a sorted file, such a run has no gaps."""
    lead = np.append(np.where(proven, 1, -len(proven) if is_sorted else -1)[::-1].cumsum()[::-1], 0)
    return (np.arange(len(proven)) >= lead.argmax()) & (lead.max() >= LEAST_RUN)


def _offsets(poses: np.ndarray, point: int, sources: np.ndarray) -> np.ndarray:
    offsets = poses[:, sources] - poses[:, [point]]
    return offsets[np.isfinite(offsets).all((1, 2))]


def _miss_as_mean(poses: np.ndarray, point: int, sources: np.ndarray) -> float:
    offsets = _offsets(poses, point, sources)
    if len(offsets) < LEAST_FRAMES or not len(sources):
        return np.inf
    rows = offsets.swapaxes(1, 2).reshape(-1, len(sources)) / np.sqrt(len(offsets))
    sums_to_one = np.vstack([rows, np.ones(len(sources))]), np.append(np.zeros(len(rows)), 1)
    return float(nnls(*sums_to_one)[1])


def _miss_as_function(poses: np.ndarray, point: int, sources: np.ndarray) -> float:
    """Over the small motions of a static trial, any smooth function is linear."""
    chosen = poses[:, [point, *sources]]
    chosen = chosen[np.isfinite(chosen).all((1, 2))]
    freedom = len(chosen) - len(sources) * poses.shape[2] - 1
    if freedom < LEAST_FRAMES / 2 or not len(sources):
        return np.inf
    chosen = chosen - chosen.mean(0)
    inputs = chosen[:, 1:].reshape(len(chosen), -1)
    misses = chosen[:, 0] - inputs @ np.linalg.lstsq(inputs, chosen[:, 0])[0]
    return float(np.sqrt((misses**2).mean(1).sum() / freedom))
