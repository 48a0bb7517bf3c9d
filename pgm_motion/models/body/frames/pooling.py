"""From frames to tracklets: the posterior of `TemporalProgram`'s names, and verdicts that give none to two at once."""

import numpy as np

from pgm_motion.models.body.tracklets.linking import Tracklets
from pgm_motion.ops.compiled import kernel

CLUTTER = -1
TIE = 0.8  # a name this probable beside clutter is given, so that one of two coincident points gets it
LEAST_NAMED = 0.02


@kernel
def add_marginals(totals: np.ndarray, marginal: np.ndarray, tracklet: np.ndarray, first: np.ndarray) -> None:
    """Add (point, part) marginals to the (tracklet, name) `totals`. `first` is the name of each point's first part."""
    for row in range(len(marginal)):
        for part in range(marginal.shape[1]):
            totals[tracklet[row], first[row] + part] += marginal[row, part]


def pool(totals: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Turn the totals over so many points into their means, in place. The last name, clutter, gets the rest.

    Returns the tracklets, with the best supported first.
    """
    return np.argsort(-_averaged(totals, points), kind="stable")


@kernel
def _averaged(totals: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Returns each tracklet's largest total. NumPy is slow along so short an axis."""
    largest = np.zeros(len(totals), np.float32)
    for row in range(len(totals)):
        named = 0.0
        for name in range(totals.shape[1] - 1):
            named += totals[row, name]
            largest[row] = max(largest[row], totals[row, name])
        whole = max(points[row], named, 1.0)  # several bodies may each claim a point
        for name in range(totals.shape[1] - 1):
            totals[row, name] /= whole
        totals[row, -1] = 1 - named / whole
    return largest


def witnessed(labels: np.ndarray, tracklets: Tracklets, moments: np.ndarray) -> np.ndarray:
    """(draw, tracklet) parts or CLUTTER: what (draw, frame, part) labels make of each at that share of its length."""
    frames = tracklets.frames
    length = tracklets.spans[2]
    in_turn = np.argsort(tracklets.of_point, kind="stable")
    first = length.cumsum() - length
    names = np.empty((len(labels), len(tracklets)), np.int16)
    for drawn, moment, own in zip(labels, moments, names, strict=True):
        frame, part = np.nonzero(drawn >= 0)
        of_point = np.full(len(frames.points), CLUTTER, np.int16)
        of_point[frames.start[frame] + drawn[frame, part]] = part
        own[:] = of_point[in_turn[first + (moment * length).astype(int)]]
    return names


def as_labels(names: np.ndarray, tracklets: Tracklets, parts: int) -> np.ndarray:
    """(draw, frame, part) points of (draw, tracklet) names. Of two in a frame with one name, the later is shown."""
    frames = tracklets.frames
    frame = frames.frame_of_point
    slot = np.arange(len(frame)) - frames.start[frame]
    labels = np.full((len(names), len(frames), parts + 1), -1, np.int16)
    for own, drawn in zip(names, labels, strict=True):
        drawn[frame, own[tracklets.of_point]] = slot
    return labels[..., :-1]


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
