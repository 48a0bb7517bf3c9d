"""Linking markers from one frame to the next, by their own motion and by that of their rigid neighbours.

A marker that moves by its spacing in a frame lands where its neighbour was. Only the pattern around it shows that.
A tracklet ends wherever a link is in doubt, and the trial's program then weighs how the pieces join.
"""

from typing import NamedTuple

import numpy as np

from pgm_motion.ops.compiled import inlined, kernel
from pgm_motion.ops.indices import MISSING

# Lengths are in body radii.
CANDIDATES = 6  # the points nearest to where a marker is heading
WITNESSES = 6  # its nearest neighbours
LEAST_SCALE = 0.004  # of the miss of that heading
FIRST_SCALE = 0.12  # for a point that has just appeared
ALONE = 0.035  # with no rival this near, and a small miss, a link needs no witness
BIRTH = 0.5  # the scale at which a link is no likelier than one point's vanishing and another's appearing
STRETCH = 0.003  # by which a rigid distance changes in a frame, and
STRETCH_BY_STEP = 0.06  # this share of the step too
SWING = 0.25  # radians by which it turns
LOOSE = 0.15  # the chance that a witness is not on the same segment
DOUBLE = 0.01  # no two markers are this near
SURE = 4.0  # nats ahead of any other link, and of none
PASSES = 2


class _LinkCandidates(NamedTuple):
    """For each point of the earlier of two frames. Its last candidate is always none."""

    velocity: np.ndarray  # (point, axis)
    scale: np.ndarray
    candidates: np.ndarray  # (point, candidate): points of the later frame, or MISSING
    own: np.ndarray  # (point, candidate): log ratios by its own motion
    belief: np.ndarray  # (point, candidate): with its witnesses, and less the best
    is_clear: np.ndarray


def link_rigidly(start: np.ndarray, ticks: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Each point's tracklet, in order of appearance. Frames begin at `start`, and are at these `ticks` in time.

    It spoils `places`.
    """
    most = np.diff(start).max()
    slots = most, CANDIDATES + 1
    frame = _LinkCandidates(
        np.zeros((most, 3)),
        np.full(most, FIRST_SCALE),
        np.full(slots, MISSING),
        np.zeros(slots),
        np.zeros(slots),
        np.zeros(most, np.bool_),
    )
    return _link(frame, start, ticks, places)


@kernel
def _link(frame: _LinkCandidates, start: np.ndarray, ticks: np.ndarray, places: np.ndarray) -> np.ndarray:
    tracklet = np.empty(len(places), np.int32)
    count = 0
    for number in range(len(ticks)):
        follows = number > 0 and ticks[number] - ticks[number - 1] == 1
        first = start[number - follows]
        earlier = places[first : start[number]]
        later = places[start[number] : start[number + 1]]
        _propose(frame, earlier, later)
        _hear_witnesses(frame, earlier, later)
        origin, is_sure = _match(frame, len(earlier), len(later))
        for point in range(len(later)):
            tracklet[start[number] + point] = tracklet[first + origin[point]] if is_sure[point] else count
            count += not is_sure[point]
        _carry_on(frame, earlier, later, origin)
    return tracklet


@inlined
def _squared(one: np.ndarray, row: int, x: float, y: float, z: float) -> float:
    return (one[row, 0] - x) ** 2 + (one[row, 1] - y) ** 2 + (one[row, 2] - z) ** 2


@inlined
def _find_nearest(points: np.ndarray, x: float, y: float, z: float, rows: np.ndarray, squares: np.ndarray) -> None:
    """Write the rows nearest to a place, padded with MISSING, and their squared distances."""
    for slot in range(len(rows)):
        rows[slot] = MISSING
        squares[slot] = np.inf
    for row in range(len(points)):
        squared = _squared(points, row, x, y, z)
        if squared < squares[len(rows) - 1]:
            for slot in range(len(rows)):
                if squared < squares[slot]:
                    squares[slot], squared = squared, squares[slot]
                    rows[slot], row = row, rows[slot]


@kernel
def _propose(frame: _LinkCandidates, earlier: np.ndarray, later: np.ndarray) -> None:
    order = np.argsort(later[:, 0])
    along = later[order, 0]
    _hide_doubles(later, order)
    squares = np.empty(CANDIDATES)
    for point in range(len(earlier)):
        x = earlier[point, 0] + frame.velocity[point, 0]
        y = earlier[point, 1] + frame.velocity[point, 1]
        z = earlier[point, 2] + frame.velocity[point, 2]
        scale = frame.scale[point]
        reach = max(ALONE, 6 * scale)
        within = 0
        for slot in range(CANDIDATES + 1):
            frame.candidates[point, slot] = MISSING
        for index in range(np.searchsorted(along, x - reach), len(along)):
            if along[index] > x + reach:
                break
            squared = _squared(later, order[index], x, y, z)
            if squared < reach**2:
                within += 1
                squares[0] = squared
                frame.candidates[point, 0] = order[index]
        frame.is_clear[point] = within == 1 and squares[0] < (2 * scale) ** 2 and scale < ALONE
        if not frame.is_clear[point]:
            _find_nearest(later, x, y, z, frame.candidates[point, :CANDIDATES], squares)
        for slot in range(CANDIDATES):
            frame.own[point, slot] = -np.inf
            if frame.candidates[point, slot] != MISSING:
                frame.own[point, slot] = 3 * np.log(BIRTH / (scale + squares[slot] / (3 * scale)))
        _believe(frame, point, frame.own[point])


@inlined
def _hide_doubles(points: np.ndarray, order: np.ndarray) -> None:
    """Of a marker that is seen twice, one point goes on and the other links to nothing. `order` is by x."""
    for index, point in enumerate(order):
        for other in order[index + 1 :]:
            if points[other, 0] - points[point, 0] > DOUBLE:
                break
            if _squared(points, other, points[point, 0], points[point, 1], points[point, 2]) < DOUBLE**2:
                points[other, 1] = np.nan


@inlined
def _believe(frame: _LinkCandidates, point: int, scores: np.ndarray) -> None:
    best = 0.0
    for score in scores:
        best = max(best, score)
    for slot in range(len(scores)):
        frame.belief[point, slot] = scores[slot] - best


@kernel
def _hear_witnesses(frame: _LinkCandidates, earlier: np.ndarray, later: np.ndarray) -> None:
    """Each witness adds the best that any of its own candidates says of a link."""
    witnesses: np.ndarray = np.empty(WITNESSES + 1, np.int64)
    squares = np.empty(WITNESSES + 1)
    scores = np.empty(CANDIDATES + 1)
    for _ in range(PASSES):
        for point in range(len(earlier)):
            if frame.is_clear[point]:
                continue
            _find_nearest(earlier, earlier[point, 0], earlier[point, 1], earlier[point, 2], witnesses, squares)
            for slot in range(CANDIDATES + 1):
                scores[slot] = frame.own[point, slot]
                if frame.candidates[point, slot] != MISSING and scores[slot] > -3 * SURE:
                    for witness in witnesses:
                        if witness != MISSING and witness != point:
                            scores[slot] += _testimony(frame, earlier, later, point, slot, witness)
            _believe(frame, point, scores)


@inlined
def _testimony(
    frame: _LinkCandidates, earlier: np.ndarray, later: np.ndarray, point: int, slot: int, witness: int
) -> float:
    target = frame.candidates[point, slot]
    length = np.sqrt(_squared(earlier, witness, earlier[point, 0], earlier[point, 1], earlier[point, 2]))
    step = np.sqrt(_squared(later, target, earlier[point, 0], earlier[point, 1], earlier[point, 2]))
    stretch = STRETCH + STRETCH_BY_STEP * step
    swing = stretch + SWING * length
    x = later[target, 0] + earlier[witness, 0] - earlier[point, 0]
    y = later[target, 1] + earlier[witness, 1] - earlier[point, 1]
    z = later[target, 2] + earlier[witness, 2] - earlier[point, 2]
    best = frame.belief[witness, CANDIDATES]
    for theirs in range(CANDIDATES):
        other = frame.candidates[witness, theirs]
        if other != MISSING and other != target and frame.belief[witness, theirs] > -2 * SURE:
            change = np.sqrt(_squared(later, other, later[target, 0], later[target, 1], later[target, 2])) - length
            misfit = (1 + (change / stretch) ** 2 / 3) * (1 + _squared(later, other, x, y, z) / (3 * swing**2))
            best = max(best, frame.belief[witness, theirs] + np.log(LOOSE + 4 / misfit**2))
    return max(best, -SURE)


@kernel
def _match(frame: _LinkCandidates, earlier: int, later: int) -> tuple[np.ndarray, np.ndarray]:
    """Each later point's likeliest origin, or MISSING; and whether that link is sure."""
    origin = np.full(later, MISSING)
    lead = np.zeros(later)
    claims = np.full((later, 2), -np.inf)  # the best and the second best, by their own motion
    for point in range(earlier):
        slot = frame.belief[point].argmax()
        target = frame.candidates[point, slot]
        if target == MISSING:
            continue
        second = -np.inf
        for other in range(CANDIDATES + 1):
            second = max(second, frame.belief[point, other]) if other != slot else second
        claim = min(frame.own[point, slot], 2 * SURE) - frame.belief[point, CANDIDATES]
        claims[target, 1] = max(claims[target, 1], min(claims[target, 0], claim))
        if claim > claims[target, 0]:
            claims[target, 0] = claim
            origin[target] = point
            lead[target] = -second
    return origin, np.minimum(lead, claims[:, 0] - claims[:, 1] - SURE) > SURE


@kernel
def _carry_on(frame: _LinkCandidates, earlier: np.ndarray, later: np.ndarray, origin: np.ndarray) -> None:
    """Even a doubtful link passes on its motion. A point with none moves as the nearest that has one."""
    velocity = np.zeros((len(later), 3))
    scale = np.full(len(later), FIRST_SCALE)
    for point in range(len(later)):
        if origin[point] != MISSING:
            squared = 0.0
            for axis in range(3):
                velocity[point, axis] = later[point, axis] - earlier[origin[point], axis]
                squared += (velocity[point, axis] - frame.velocity[origin[point], axis]) ** 2
            scale[point] = max(LEAST_SCALE, 0.5 * (frame.scale[origin[point]] + np.sqrt(squared)))
    for point in range(len(later)):
        source = point
        least = BIRTH**2
        for other in range(len(later) if origin[point] == MISSING else 0):
            squared = _squared(later, other, later[point, 0], later[point, 1], later[point, 2])
            if origin[other] != MISSING and squared < least:
                least = squared
                source = other
        frame.scale[point] = scale[point]
        for axis in range(3):
            frame.velocity[point, axis] = velocity[source, axis]
