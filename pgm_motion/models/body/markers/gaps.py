"""Filling a marker's gap from its conditional distribution given its neighbours.

In the frame of the parts most rigidly tied to it, a marker has a steady mean and covariance: that is its family in the
rigid model, here fitted around the gap. What is left moves smoothly, so it is a Gaussian process that the frames on
both sides of the gap pin down.
"""

from itertools import combinations

import numpy as np

from pgm_motion.ops.compiled import kernel
from pgm_motion.ops.local_frames import frame_of

NEIGHBOURS = 6
BLENDED = 4
CONTEXT = 2.0  # seconds on each side from which a family is fitted
MEMORIES = np.geomspace(0.15, 0.5, 12)  # seconds: the length scales that the process may have
LAG = 3  # parts of the gap, over one of which that scale is measured
MOST_LAG = 0.3  # seconds
PINS = 12  # frames on each side that condition it
LEAST_NOISE = 1e-3  # of the variance


def fill_gap(
    poses: np.ndarray, part: int, gap: slice, looseness: np.ndarray, fps: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return a part's (frame, axis) positions in a gap, and their deviations. `looseness` is to each other part."""
    first = max(0, gap.start - round(CONTEXT * fps))
    poses = np.ascontiguousarray(poses[first : gap.stop + round(CONTEXT * fps)], float)
    inside = np.arange(gap.start, gap.stop) - first
    dimensions = poses.shape[2]
    visible = ~np.isnan(poses[..., 0])
    steady = visible[inside[0] - 1 : inside[-1] + 2].all(0)
    neighbours = [other for other in looseness.argsort() if steady[other]][:NEIGHBOURS]
    world = (
        np.zeros((len(poses), dimensions)),
        np.broadcast_to(np.eye(dimensions), (len(poses), dimensions, dimensions)),
    )
    frames = [_frames(poses, np.array([*parents, 0][:3])) for parents in combinations(neighbours, dimensions)]
    estimates = sorted(
        (_in_frame(poses[:, part], *frame, inside, fps) for frame in [*frames, world]), key=lambda e: e[1].mean()
    )
    places, variances = map(np.array, zip(*estimates[:BLENDED], strict=True))
    weights = variances**-2.0 / (variances**-2.0).sum(0)
    place = (weights[..., None] * places).sum(0)
    # The estimates share their evidence, so blending is not counted as making them surer.
    return place, np.sqrt((weights * (variances + ((places - place) ** 2).sum(-1))).sum(0))


@kernel
def _frames(poses: np.ndarray, parents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    dimensions = poses.shape[2]
    origin = np.empty((len(poses), dimensions))
    axes = np.empty((len(poses), dimensions, dimensions))
    for row in range(len(poses)):
        frame = frame_of(poses[row], parents[0], parents[1], parents[2])
        for a in range(dimensions):
            origin[row, a] = frame[0][a]
            for b in range(dimensions):
                axes[row, a, b] = frame[1 + a][b]
    return origin, axes


def _in_frame(
    track: np.ndarray, origin: np.ndarray, axes: np.ndarray, inside: np.ndarray, fps: float
) -> tuple[np.ndarray, np.ndarray]:
    """Positions in the gap, and their total variance."""
    local = np.einsum("tab,tb->ta", axes, track - origin)
    known = np.flatnonzero(~np.isnan(local).any(1))
    pins = np.concatenate([known[known < inside[0]][-PINS:], known[known > inside[-1]][:PINS]])
    mean = local[known].mean(0)
    variance = local[known].var(0).sum()
    jitter = np.diff(local, 2, axis=0)
    jitter = (jitter[~np.isnan(jitter).any(1)] ** 2).sum(1)
    noise = np.clip(jitter.mean() / 6 / (variance + 1e-24), LEAST_NOISE, 1) if len(jitter) else 1.0
    memory = _memory(local, variance, len(inside), fps)
    covariance = (1 - noise) * _matern(pins[:, None] - pins, memory) + noise * np.eye(len(pins))
    cross = (1 - noise) * _matern(inside[:, None] - pins, memory)
    gain = np.linalg.solve(covariance, cross.T).T
    filled = origin[inside] + np.einsum("tab,ta->tb", axes[inside], mean + gain @ (local[pins] - mean))
    return filled, (variance + 1e-24) * (1 - (gain * cross).sum(1))


def _memory(local: np.ndarray, variance: float, gap: int, fps: float) -> float:
    """The length scale, in frames, at which the process changes over part of the gap as much as the marker does."""
    lag = max(1, min(gap // LAG, round(fps * MOST_LAG)))
    changes = ((local[lag:] - local[:-lag]) ** 2).sum(1)
    changes = changes[np.isfinite(changes)]
    correlation = 1 - changes.mean() / (2 * variance + 1e-24) if len(changes) else 0.0
    return float(np.interp(correlation, _matern(lag, MEMORIES * fps), MEMORIES * fps))


def _matern(lag: np.ndarray | int, memory: np.ndarray | float) -> np.ndarray:
    distance = np.sqrt(3) * np.abs(lag) / memory
    return (1 + distance) * np.exp(-distance)
