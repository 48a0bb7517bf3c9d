"""The units and zooms of a recording, against a model's, that are worth weighing."""

import numpy as np
from scipy.spatial import KDTree

from pgm_motion.data.frames import Frames
from pgm_motion.models.body.fitted_body import FittedBody
from pgm_motion.models.body.frames.runs import sample_of

EXTENT_SAMPLE = 48  # frames
SPACING_SAMPLE = 16  # frames
SPACING_POSES = 12
SIZES = (0.7, 1.4)  # of a body, beside the model's, that need no other unit
SPACINGS = (0.2, 6.0)  # of its points, that other markers or clutter could explain


def nearest_unit(ratio: float) -> float:
    """The ratio of two usual units of length, metric or inches, that is nearest to a measured one."""
    ratios = np.outer(10.0 ** np.arange(-9, 10), [1, 2.54, 1 / 2.54])
    return float(ratios.flat[(np.abs(np.log(ratios / ratio)) + np.array([0, 0.3, 0.3])).argmin()])  # metric is likelier


def extent_of(frames: Frames, dimensions: int) -> np.ndarray:
    """The usual size of the region from which a frame's points came."""
    sizes = [
        np.ptp(points[:, :dimensions], axis=0) * (len(points) + 1) / (len(points) - 1)
        for points in np.split(frames.points, frames.start[1:-1])
        if len(points) > 1
    ]
    return np.median(sizes, axis=0) if sizes else np.zeros(dimensions)


def unit_by_extent(fitted: FittedBody, frames: Frames) -> float:
    """A first guess among clutter: one, unless the points' extent is then absurd beside the model's."""
    size = np.linalg.norm(extent_of(sample_of(frames, EXTENT_SAMPLE), fitted.dimensions)) / fitted.radius
    return 1.0 if size == 0 or 0.5 < size < 100 else 10.0 ** np.floor(np.log10(size / 2))


def spacing_ratio(poses: np.ndarray, frames: Frames) -> float:
    """The usual distance from a point to the nearest other, over that in some poses. One if it is near, or unknown."""
    sample = sample_of(frames, SPACING_SAMPLE)
    seen = [pose[~np.isnan(pose[:, 0])] for pose in poses[:: 1 + len(poses) // SPACING_POSES]]
    ratio = _spacing(np.split(sample.points, sample.start[1:-1])) / _spacing(seen)
    return ratio if np.isfinite(ratio) and not SIZES[0] < ratio < SIZES[1] else 1.0


def _spacing(sets: list[np.ndarray]) -> float:
    distinct = [np.unique(points, axis=0) for points in sets]
    gaps = [KDTree(points).query(points, [2])[0] for points in distinct if len(points) > 2]
    return float(np.median(np.concatenate(gaps))) if gaps else np.nan


def units_by_spacing(ratio: float) -> list[float]:
    """The usual units that could explain a `spacing_ratio`, the expected one first."""
    could_be_same = SPACINGS[0] < ratio < SPACINGS[1]
    return list(dict.fromkeys([1.0] * could_be_same + [nearest_unit(ratio), 1.0]))
