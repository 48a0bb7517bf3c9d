"""A beam search that gives points distinct labels, by their distances. It proposes; the callers weigh."""

from typing import NamedTuple

import numpy as np

from pgm_motion.models.body.hypotheses import lowest_kept
from pgm_motion.models.body.markers.densities import UNRELATED_SPREAD, student, twist_chance, unrelated
from pgm_motion.models.body.markers.spacing import mean_twist
from pgm_motion.ops.compiled import inlined, kernel
from pgm_motion.ops.indices import MISSING

MARGIN = 25.0  # nats behind the best
LEAST_RATIO = 0.01  # of a point's ties together, below which a label is not tried


class Points(NamedTuple):
    """In the order of the search. Each is tied to some earlier ones."""

    alone: np.ndarray  # (point, label): the log ratio of having it against having none
    earlier: np.ndarray  # (point, tie), padded with MISSING
    distance: np.ndarray  # (point, tie)
    spread: np.ndarray  # (point, tie)
    corners: np.ndarray  # (corner, 4) points, sorted by their latest
    hand: np.ndarray  # (corner,), 1 or -1


class Labels(NamedTuple):
    distance: np.ndarray  # (label, label), NaN where it is unknown
    variance: np.ndarray
    spread: np.ndarray  # the scale of a tie's spread
    linked: np.ndarray  # the chance that the distance holds
    poses: np.ndarray  # (pose, label, axis), for the corners


@kernel
def search(points: Points, labels: Labels, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return (hypothesis, point) labels, MISSING for none, and their scores."""
    count, choices = points.alone.shape
    beam = np.full((1, count), MISSING, np.int16)
    scores = np.zeros(1)
    taken = np.zeros(choices, np.bool_)
    ratios = np.empty(choices)
    needed_until = _last_needed(points)
    first_corner = 0
    for point in range(count):
        last_corner = first_corner
        while last_corner < len(points.corners) and points.corners[last_corner].max() == point:
            last_corner += 1
        ranks = np.full((len(beam), choices + 1), -np.inf)
        ranks[:, choices] = scores
        best = scores.max()
        for row in range(len(beam)):
            _mark(taken, beam[row], True)
            _tie_ratios(points, labels, beam[row], point, ratios)
            for label in range(choices):
                if not taken[label] and points.alone[point, label] > -np.inf and ratios[label] > LEAST_RATIO:
                    rank = scores[row] + points.alone[point, label] + np.log(ratios[label])
                    if rank > best - MARGIN:
                        beam[row, point] = label
                        ranks[row, label] = rank + _corners(points, labels, beam[row], first_corner, last_corner)
                        best = max(best, ranks[row, label])
            beam[row, point] = MISSING
            _mark(taken, beam[row], False)
        beam, scores = _best_of(beam, ranks, point, needed_until > point, width)
        first_corner = last_corner
    return beam, scores


@inlined
def _mark(taken: np.ndarray, chosen: np.ndarray, value: bool) -> None:
    for label in chosen:
        if label != MISSING:
            taken[label] = value


@inlined
def _tie_ratios(points: Points, labels: Labels, chosen: np.ndarray, point: int, ratios: np.ndarray) -> None:
    for label in range(len(ratios)):
        ratios[label] = 1.0
    for tie in range(points.earlier.shape[1]):
        other = points.earlier[point, tie]
        if other != MISSING and chosen[other] != MISSING:
            distance = points.distance[point, tie]
            spread = points.spread[point, tie]
            rival = unrelated(distance) * student(spread, UNRELATED_SPREAD**2)
            for label in range(len(ratios)):
                offset = distance - labels.distance[chosen[other], label]
                density = student(offset, labels.variance[chosen[other], label] + spread**2)
                density *= student(spread, labels.spread[chosen[other], label] ** 2)
                linked = labels.linked[chosen[other], label]
                ratios[label] *= 1.0 if np.isnan(offset) else linked * density / rival + 1 - linked


@inlined
def _corners(points: Points, labels: Labels, chosen: np.ndarray, first: int, stop: int) -> float:
    ratio = 1.0
    for corner in range(first, stop):
        one = chosen[points.corners[corner, 0]]
        two = chosen[points.corners[corner, 1]]
        three = chosen[points.corners[corner, 2]]
        four = chosen[points.corners[corner, 3]]
        if min(one, two, three, four) != MISSING:
            ratio *= 2 * twist_chance(points.hand[corner] * mean_twist(labels.poses, one, two, three, four))
    return np.log(ratio) if stop > first else 0.0


@kernel
def _last_needed(points: Points) -> np.ndarray:
    """For each point, the last one that is tied to it."""
    last = np.zeros(len(points.earlier), np.int64)
    for point in range(len(last)):
        for other in points.earlier[point]:
            if other != MISSING:
                last[other] = point
    return last


@kernel
def _best_of(
    beam: np.ndarray, ranks: np.ndarray, point: int, is_needed: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Of hypotheses that agree on every point that is still needed, only the best few go on, so that others can."""
    flat = ranks.ravel()
    possible = np.flatnonzero(flat > flat.max() - MARGIN)
    lowest = lowest_kept(flat[possible], 6 * width, MARGIN) if len(possible) > 6 * width else -np.inf
    kept = possible[flat[possible] >= lowest]
    kept = kept if len(kept) else possible
    kept = kept[np.argsort(-flat[kept], kind="mergesort")]
    keys = np.zeros(len(beam), np.int64)
    for row in range(len(beam)):
        for other in range(point):
            keys[row] = keys[row] * 1_000_003 + (beam[row, other] if is_needed[other] else 0)
    chosen = np.empty((min(width, len(kept)), beam.shape[1]), np.int16)
    scores = np.empty(len(chosen))
    met = {0: 0}
    count = 0
    for cell in kept:
        row, label = divmod(cell, ranks.shape[1])
        key = keys[row] * 1_000_003 + (label if is_needed[point] else 0)
        met[key] = met.get(key, 0) + 1
        if count < len(chosen) and (met[key] == 1 or count < width // 8):
            chosen[count] = beam[row]
            chosen[count, point] = label if label < ranks.shape[1] - 1 else MISSING
            scores[count] = flat[cell]
            count += 1
    return chosen[:count], scores[:count]
