"""Frames of points as the body's kernels take them."""

import math
from typing import NamedTuple

import numpy as np

from pgm_motion.ops.compiled import inlined, kernel
from pgm_motion.ops.indices import MISSING


class Displays(NamedTuple):
    """Frames of points, each measured from its own origin, with what the scene says about them."""

    start: np.ndarray  # (frame + 1,), where each frame's points begin
    points: np.ndarray  # (point, feature)
    log_clutter: np.ndarray  # (point,), the log intensity of clutter there
    variance: np.ndarray  # (frame, global), of the globals' zero-mean normal prior
    clutter: np.ndarray  # (frame,), the expected number of clutter points
    origin: np.ndarray  # (frame, axis)
    log_rival: np.ndarray  # (point, part), `log_clutter` less the log ratio by which the point looks like the part

    @property
    def frame_of_point(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.origin)), np.diff(self.start))

    def take(self, is_chosen: np.ndarray) -> "Displays":
        """Some of the frames."""
        counts = np.diff(self.start)
        of_points = is_chosen.repeat(counts)
        return Displays(
            start=np.append(0, counts[is_chosen].cumsum()).astype(self.start.dtype),
            points=self.points[of_points],
            log_clutter=self.log_clutter[of_points],
            variance=self.variance[is_chosen],
            clutter=self.clutter[is_chosen],
            origin=self.origin[is_chosen],
            log_rival=self.log_rival[of_points],
        )

    def log_likelihood_without_body(self) -> np.ndarray:
        """Each frame's log density as a Poisson process of clutter."""
        return np.bincount(self.frame_of_point, self.log_clutter, len(self.origin)) - self.clutter


def rows_of(rows: np.ndarray, start: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Turn (..., frame, part) points within their frames into entries of `rows`."""
    samples = np.ascontiguousarray(labels, np.int16).reshape(math.prod(labels.shape[:-2]), *labels.shape[-2:])
    return _rows_of(rows.astype(np.int32, copy=False), start.astype(np.int64), samples).reshape(labels.shape)


@kernel
def _rows_of(rows: np.ndarray, start: np.ndarray, labels: np.ndarray) -> np.ndarray:
    result = np.empty(labels.shape, np.int32)
    for sample, frame, part in np.ndindex(labels.shape):
        point = labels[sample, frame, part]
        result[sample, frame, part] = MISSING if point == MISSING else rows[start[frame] + point]
    return result


@inlined
def is_taken(labels: np.ndarray, point: int) -> bool:
    """Whether some part has this point."""
    count = 0
    for part in range(len(labels)):
        count += labels[part] == point
    return count > 0
