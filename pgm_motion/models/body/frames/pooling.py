"""From marginals to verdicts: pooling a tracklet's frames, and giving no name to two tracklets at once."""

import numpy as np

from pgm_motion.ops.compiled import kernel

CLUTTER = -1
FLOOR = 1e-3  # under which one frame's marginal cannot count against a name
TIE = 0.8  # a name this probable beside clutter is given, so that one of two coincident points gets it
LEAST_NAMED = 0.02
ALIKE = 0.2  # the correlation between the errors of one tracklet's frames, which have one person and view in common


@kernel
def add_evidence(
    evidence: np.ndarray,
    clutter: np.ndarray,
    marginal: np.ndarray,
    tracklet: np.ndarray,
    point: np.ndarray,
    first: np.ndarray,
) -> None:
    """Add (row, part) marginals to the (tracklet, name) `evidence`, and take them from each point's `clutter` share.

    `first` is the column of each row's first part.
    """
    for row in range(len(marginal)):
        for part in range(marginal.shape[1]):
            if marginal[row, part] > 0:
                evidence[tracklet[row], first[row] + part] += np.log1p(marginal[row, part] / FLOOR)
                clutter[point[row]] -= marginal[row, part]


def pool(evidence: np.ndarray, clutter: np.ndarray, tracklet: np.ndarray) -> np.ndarray:
    """Turn evidence into probabilities, in place, and return the tracklets with the best supported first.

    `clutter` and `tracklet` are of the points that gave evidence. The last name is clutter.
    """
    evidence[:, -1] = np.bincount(tracklet, np.log1p(clutter.clip(0) / FLOOR), len(evidence))
    order = np.argsort(-_support(evidence), kind="stable")
    _normalise(evidence, np.bincount(tracklet, minlength=len(evidence)), ALIKE)
    return order


@kernel
def _support(evidence: np.ndarray) -> np.ndarray:
    """Each tracklet's evidence for its best name. NumPy is slow along so short an axis."""
    best = np.zeros(len(evidence), np.float32)
    for row in range(len(evidence)):
        for name in range(evidence.shape[1] - 1):
            best[row] = max(best[row], evidence[row, name])
    return best


@kernel
def _normalise(evidence: np.ndarray, looks: np.ndarray, alike: float) -> None:
    """Frames that err alike are worth at most 1 / `alike` of one, however many. One look gives its marginal back."""
    for row in range(len(evidence)):
        temper = 1 / (1 + alike * max(looks[row] - 1, 0))
        peak = evidence[row].max() * temper
        total = 0.0
        for name in range(evidence.shape[1]):
            weight = np.exp(evidence[row, name] * temper - peak) - np.exp(-peak) if evidence[row, name] > 0 else 0.0
            evidence[row, name] = weight
            total = total + weight
        for name in range(evidence.shape[1]):
            evidence[row, name] = evidence[row, name] / total if total > 0 else name == evidence.shape[1] - 1


@kernel
def decide(probability: np.ndarray, order: np.ndarray, first: np.ndarray, last: np.ndarray, frames: int) -> np.ndarray:
    """In `order`, give each tracklet its likeliest name that is free from frame `first` to `last`, or CLUTTER."""
    taken = np.zeros((probability.shape[1] - 1, frames), np.bool_)
    verdict = np.full(len(probability), CLUTTER, np.int16)
    for row in order:
        least = max(TIE * probability[row, -1], LEAST_NAMED)
        for name in range(len(taken)):
            if probability[row, name] > least and not taken[name, first[row] : last[row] + 1].any():
                verdict[row] = name
                least = probability[row, name]
        if verdict[row] != CLUTTER:
            taken[verdict[row], first[row] : last[row] + 1] = True
    return verdict


@kernel
def by_frame(
    start: np.ndarray, tracklet: np.ndarray, probability: np.ndarray, verdict: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each (frame, name): the point in that frame which has it, or -1, and the probability that any does."""
    shape = len(start) - 1, probability.shape[1] - 1
    labels = np.full(shape, -1, np.int16)
    seen = np.zeros(shape, np.float32)
    for frame in range(len(labels)):
        for point, number in enumerate(tracklet[start[frame] : start[frame + 1]]):
            if verdict[number] != CLUTTER:
                labels[frame, verdict[number]] = point
            for name in range(shape[1]):
                seen[frame, name] += probability[number, name]
    return labels, seen
