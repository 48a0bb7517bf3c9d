"""From frames to tracklets: the posterior of `TemporalProgram`'s names, and verdicts that give none to two at once."""

import numpy as np

from pgm_motion.models.body.tracklets.linking import Tracklets
from pgm_motion.ops.compiled import kernel
from pgm_motion.ops.indices import MISSING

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
    names = np.empty((len(labels), len(tracklets)), np.int16)
    in_turn = np.argsort(tracklets.of_point, kind="stable")
    _witness(labels, frames.start, in_turn, tracklets.spans[2], moments, names)
    return names


@kernel
def _witness(
    labels: np.ndarray, start: np.ndarray, in_turn: np.ndarray, length: np.ndarray, moments: np.ndarray, out: np.ndarray
) -> None:
    """`in_turn` has each tracklet's points, one tracklet after another."""
    of_point = np.empty(len(in_turn), np.int16)
    for draw in range(len(labels)):
        of_point[:] = CLUTTER
        for frame in range(labels.shape[1]):
            for part in range(labels.shape[2]):
                if labels[draw, frame, part] != MISSING:
                    of_point[start[frame] + labels[draw, frame, part]] = part
        first = 0
        for tracklet in range(len(length)):
            out[draw, tracklet] = of_point[in_turn[first + int(moments[draw] * length[tracklet])]]
            first += length[tracklet]


def as_labels(names: np.ndarray, tracklets: Tracklets, probability: np.ndarray) -> np.ndarray:
    """(draw, frame, part) points of (draw, tracklet) names. Of two in a frame with one name, the likelier is shown."""
    labels = np.full((len(names), len(tracklets.frames), probability.shape[1] - 1), MISSING, np.int16)
    _show(names, tracklets.frames.start, tracklets.of_point, probability, labels)
    return labels


@kernel
def _show(names: np.ndarray, start: np.ndarray, tracklet: np.ndarray, probability: np.ndarray, out: np.ndarray) -> None:
    for frame in range(len(start) - 1):
        own = tracklet[start[frame] : start[frame + 1]]
        for draw in range(len(names)):
            for slot in range(len(own)):
                name = names[draw, own[slot]]
                if name != CLUTTER:
                    rival = out[draw, frame, name]
                    if rival == MISSING or probability[own[slot], name] > probability[own[rival], name]:
                        out[draw, frame, name] = slot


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
