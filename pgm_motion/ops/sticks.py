"""Which parts to join in a picture of a body."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree

MOST_POSES = 200
NEAR, FAR = 0.1, 0.9  # quantiles of a pair's distances
STRETCHING = 4.0  # times as much as their length, since a hand passes a thigh but does not stay
IN_SEGMENT = 3  # neighbours of each part


def sticks_of(poses: np.ndarray, segments: Sequence[str | None] = ()) -> list[list[int]]:
    """From (pose, part, axis) places with NaN: a tree of the pairs that stay near, and each segment's own."""
    poses = poses[:: 1 + len(poses) // MOST_POSES]
    distances = np.sort([np.linalg.norm(poses - poses[:, [part]], axis=-1) for part in range(poses.shape[1])], axis=1)
    together = np.isfinite(distances).sum(1, keepdims=True)
    near, far = (np.take_along_axis(distances, (share * together).astype(int), axis=1)[:, 0] for share in (NEAR, FAR))
    cost = np.nan_to_num(far + STRETCHING * (far - near))  # one of zero is no edge
    segment = np.array(segments or [None] * len(cost))
    is_in_segment = (segment == segment[:, None]) & segment.astype(bool) & (cost > 0)
    is_joined = minimum_spanning_tree(np.where(is_in_segment, cost / 1000, cost)).toarray() > 0
    rank = np.where(is_in_segment, cost, np.inf).argsort(1).argsort(1)
    is_joined |= is_in_segment & (rank < IN_SEGMENT)
    return np.argwhere(np.triu(is_joined | is_joined.T)).tolist()
