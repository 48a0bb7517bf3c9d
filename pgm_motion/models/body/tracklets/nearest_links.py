"""Linking points from frame to frame into tracklets, which end wherever a link would be a guess."""

import numpy as np

from pgm_motion.ops.compiled import inlined, kernel

# Distances are in body radii.
FIRST_GATE = 0.2  # for a tracklet whose velocity is not known yet
GATE = 0.03  # the least miss of a prediction that is allowed
FIRST_NOISE = 0.002  # the usual miss of a prediction, until a tracklet or a neighbour has shown its own
NEARBY = 0.6  # within which a new point borrows a neighbour's velocity
RIVAL_NOISES = 3.0  # a rival within this many usual misses makes any link a guess
AMBIGUITY = 0.5  # the nearest candidate must be this much nearer than the next, from both ends of the link
TRACKED_AMBIGUITY = 0.8  # where the file's own tracks make the same link
TRACKED_GATE = 2.0  # by which the gate is then wider
LONGEST_GAP = 3  # frames
# A live tracklet is a row that starts with its position, and has these columns too.
_VELOCITY = 3
_NOISE = 6
_FRAME = 7
_TRACK = 8
_NUMBER = 9
_AGE = 10
# A live tracklet's nearest points, and a point's nearest tracklets, are a row of these.
_NEAREST = 0  # a squared distance
_NEXT = 1
_INDEX = 2


@kernel
def link(
    start: np.ndarray, number: np.ndarray, points: np.ndarray, steps: np.ndarray, track: np.ndarray, radius: float
) -> np.ndarray:
    """Return each point's tracklet, numbered in order of appearance.

    Frames begin at `start` and have these `number`s. `steps` is each point's velocity in lengths a frame, and `track`
    its track in the file (negative for none); either may be empty.
    """
    most = (LONGEST_GAP + 1) * (np.diff(start).max() + 1)
    tracklet = np.empty(len(points), np.int32)
    live = np.zeros((most, 11))
    count = 0
    made = 0
    near_points = np.empty((most, 3))
    near_slots = np.empty((most, 3))
    for frame in range(len(number)):
        here = points[start[frame] : start[frame + 1]]
        known = count = _retire(live, count, number[frame])
        _find_nearest(live[:known], here, number[frame], radius, near_points, near_slots)
        for point in range(len(here)):
            row = start[frame] + point
            own_track = track[row] if len(track) else -1
            slot = int(near_slots[point, _INDEX])
            is_mutual = slot >= 0 and near_points[slot, _INDEX] == point
            if is_mutual and _is_sure(
                live[slot], near_points[slot], near_slots[point], number[frame], own_track, radius
            ):
                _extend(live[slot], here[point], number[frame], np.sqrt(near_points[slot, _NEAREST]))
            else:
                slot = count
                _begin(live[slot], made, radius)
                count += 1
                made += 1
            for axis in range(points.shape[1]):
                live[slot, axis] = here[point, axis]
                if len(steps):
                    live[slot, _VELOCITY + axis] = steps[row, axis]
                    live[slot, _AGE] = 1
            live[slot, _FRAME] = number[frame]
            live[slot, _TRACK] = own_track
            tracklet[row] = live[slot, _NUMBER]
        for slot in range(known, count if len(steps) == 0 else known):
            _borrow_from_neighbour(live, slot, known, radius)
        for slot in range(known):  # one that lost its point to a guess must not pick it up again later
            was_near = near_points[slot, _NEAREST] < _gate(live[slot], number[frame], radius) ** 2
            if was_near and live[slot, _FRAME] != number[frame]:
                live[slot, _FRAME] = -np.inf
    return tracklet


@kernel
def _find_nearest(
    live: np.ndarray, points: np.ndarray, number: int, radius: float, near_points: np.ndarray, near_slots: np.ndarray
) -> None:
    """Rank points and predictions by their distances. Only pairs near enough to make or spoil a link are looked at."""
    for nearest in (near_points[: len(live)], near_slots[: len(points)]):
        nearest[:] = np.inf
        nearest[:, _INDEX] = -1
    reach = 0.0
    for slot in range(len(live)):
        reach = max(reach, _gate(live[slot], number, radius) * TRACKED_GATE / TRACKED_AMBIGUITY)
    order = points[:, 0].argsort()
    along = points[order, 0]
    for slot in range(len(live)):
        gap = number - live[slot, _FRAME]
        expected = live[slot, 0] + gap * live[slot, _VELOCITY]
        for point in order[np.searchsorted(along, expected - reach) :]:
            if points[point, 0] > expected + reach:
                break
            squared = 0.0
            for axis in range(points.shape[1]):
                squared += (points[point, axis] - live[slot, axis] - gap * live[slot, _VELOCITY + axis]) ** 2
            _rank(near_points, slot, squared, point)
            _rank(near_slots, point, squared, slot)


@inlined
def _begin(state: np.ndarray, tracklet: int, radius: float) -> None:
    for axis in range(3):
        state[_VELOCITY + axis] = 0.0
    state[_NOISE] = FIRST_NOISE * radius
    state[_NUMBER] = tracklet
    state[_AGE] = 0


@inlined
def _extend(state: np.ndarray, point: np.ndarray, number: int, miss: float) -> None:
    gap = number - state[_FRAME]
    if state[_AGE]:
        state[_NOISE] += 0.2 * (miss / gap - state[_NOISE])
    for axis in range(len(point)):
        state[_VELOCITY + axis] = (point[axis] - state[axis]) / gap
    state[_AGE] += 1


@inlined
def _borrow_from_neighbour(live: np.ndarray, slot: int, known: int, radius: float) -> None:
    """A new point probably moves as the nearest well followed one does, and is measured as finely."""
    least = np.inf
    nearest = -1
    for other in range(known):
        squared = 0.0
        for axis in range(3):
            squared += (live[slot, axis] - live[other, axis]) ** 2
        if squared < least and live[other, _AGE] >= 2 and live[other, _FRAME] == live[slot, _FRAME]:
            least = squared
            nearest = other
    if nearest >= 0:
        live[slot, _NOISE] = min(live[slot, _NOISE], live[nearest, _NOISE])
    if least < (NEARBY * radius) ** 2:
        for axis in range(3):
            live[slot, _VELOCITY + axis] = live[nearest, _VELOCITY + axis]


@inlined
def _retire(live: np.ndarray, count: int, number: int) -> int:
    kept = 0
    for slot in range(count):
        if number - live[slot, _FRAME] <= (LONGEST_GAP if live[slot, _AGE] else 1):
            for column in range(live.shape[1]):
                live[kept, column] = live[slot, column]
            kept += 1
    return kept


@inlined
def _rank(best: np.ndarray, row: int, squared: float, index: int) -> None:
    if squared < best[row, _NEAREST]:
        best[row, _NEXT] = best[row, _NEAREST]
        best[row, _NEAREST] = squared
        best[row, _INDEX] = index
    elif squared < best[row, _NEXT]:
        best[row, _NEXT] = squared


@inlined
def _gate(state: np.ndarray, number: int, radius: float) -> float:
    speed = np.sqrt(state[_VELOCITY] ** 2 + state[_VELOCITY + 1] ** 2 + state[_VELOCITY + 2] ** 2)
    return (number - state[_FRAME]) * ((GATE if state[_AGE] else FIRST_GATE) * radius + 0.5 * speed + 4 * state[_NOISE])


@inlined
def _is_sure(
    state: np.ndarray, near_points: np.ndarray, near_slots: np.ndarray, number: int, track: int, radius: float
) -> bool:
    miss = np.sqrt(near_points[_NEAREST])
    rival = np.sqrt(min(near_points[_NEXT], near_slots[_NEXT]))
    gate = _gate(state, number, radius)
    if track >= 0 and track == state[_TRACK] and number - state[_FRAME] == 1:
        return miss < min(TRACKED_AMBIGUITY * rival, TRACKED_GATE * gate)
    return miss < min(AMBIGUITY * rival, gate) and rival > RIVAL_NOISES * state[_NOISE]


@kernel
def spans(start: np.ndarray, tracklet: np.ndarray) -> np.ndarray:
    """Each tracklet's first and last frame, by index, and its number of points."""
    extents = np.zeros((3, tracklet.max() + 1 if len(tracklet) else 0), np.int32)
    for frame in range(len(start) - 1):
        for number in tracklet[start[frame] : start[frame + 1]]:
            extents[0, number] = extents[0, number] if extents[2, number] else frame
            extents[1, number] = frame
            extents[2, number] += 1
    return extents


@kernel
def split(tracklet: np.ndarray, kind: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each point's new tracklet, and each new tracklet's old one."""
    current = np.full(count, -1, np.int32)
    last_kind = np.zeros(count, np.int32)
    numbers = np.empty(len(tracklet), np.int32)
    parents: list[int] = []
    for point in range(len(tracklet)):
        old = tracklet[point]
        if current[old] < 0 or last_kind[old] != kind[point]:
            current[old] = len(parents)
            last_kind[old] = kind[point]
            parents.append(old)
        numbers[point] = current[old]
    return numbers, np.array(parents)
