"""How crowded each point's neighbourhood is, for clutter that comes in clumps."""

import numpy as np

from pgm_motion.ops.compiled import kernel
from pgm_motion.ops.gaussian import LOG_TWO_PI


def log_neighbour_density(start: np.ndarray, points: np.ndarray, bandwidth: np.ndarray) -> np.ndarray:
    """The log of a Gaussian kernel density at each (point, feature), from the other points of its frame."""
    with np.errstate(divide="ignore"):
        return np.log(_mean_kernel(start, points / bandwidth)) - (np.log(bandwidth) + LOG_TWO_PI / 2).sum()


@kernel
def _mean_kernel(start: np.ndarray, points: np.ndarray) -> np.ndarray:
    total = np.zeros(len(points))
    for frame in range(len(start) - 1):
        others = start[frame + 1] - start[frame] - 1
        for one in range(start[frame], start[frame + 1]):
            for two in range(start[frame], one):
                squared = 0.0
                for axis in range(points.shape[1]):
                    squared += (points[one, axis] - points[two, axis]) ** 2
                if squared < 50:
                    total[one] += np.exp(-0.5 * squared) / others
                    total[two] += np.exp(-0.5 * squared) / others
    return total
