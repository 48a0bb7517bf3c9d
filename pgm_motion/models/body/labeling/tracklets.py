"""Linking points from frame to frame into tracklets, which end wherever a link would be a guess."""

import numpy as np

from pgm_motion.ops.compiled import inlined, kernel

# Distances are in body radii.
FIRST_GATE = 0.2  # for a tracklet whose velocity is not known yet
GATE = 0.03  # the least miss of a prediction that is allowed
COINCIDENT = 0.006  # a rival this near makes any link a guess. Markers on fingers are three times as far apart
NEARBY = 0.6  # within which a new point borrows a neighbour's velocity
AMBIGUITY = 0.5  # the nearest candidate must be this much nearer than the next, from both ends of the link
TRACKED_AMBIGUITY = 0.8  # where the file's own tracks make the same link
LONGEST_GAP = 3  # frames
# A live tracklet is a row that starts with its position, and has these columns too.
_VELOCITY = 3
_NOISE = 6
_FRAME = 7
_TRACK = 8
_NUMBER = 9
_AGE = 10


@kernel
def link(
    start: np.ndarray, number: np.ndarray, points: np.ndarray, steps: np.ndarray, track: np.ndarray, radius: float
) -> np.ndarray:
    """Return each point's tracklet, numbered in order of appearance.

    Frames begin at `start` and have these `number`s. `steps` is each point's velocity in lengths a frame, and `track`
    its track in the file (negative for none); either may be empty.
    """
    axes = points.shape[1]
    most = (LONGEST_GAP + 1) * (np.diff(start).max() + 1)
    tracklet = np.empty(len(points), np.int32)
    live = np.zeros((most, 11))
    count = 0
    made = 0
    # the nearest's squared distance, the next's, its index
    rows = np.empty((most, 3))
    columns = np.empty((most, 3))
    for frame in range(len(number)):
        first = start[frame]
        size = start[frame + 1] - start[frame]
        count = _retire(live, count, number[frame])
        rows[:count] = np.inf
        columns[:size] = np.inf
        for slot in range(count):
            gap = number[frame] - live[slot, _FRAME]
            for point in range(size):
                squared = 0.0
                for axis in range(axes):
                    squared += (
                        points[first + point, axis] - live[slot, axis] - gap * live[slot, _VELOCITY + axis]
                    ) ** 2
                _rank(rows, slot, squared, point)
                _rank(columns, point, squared, slot)
        known = count
        for point in range(size):
            row = first + point
            slot = int(columns[point, 2]) if known else -1
            same_track = known > 0 and len(track) > 0 and track[row] >= 0 and track[row] == live[slot, _TRACK]
            if (
                known
                and rows[slot, 2] == point
                and _is_sure(live[slot], rows[slot], columns[point], number[frame], same_track, radius)
            ):
                gap = number[frame] - live[slot, _FRAME]
                live[slot, _NOISE] += 0.2 * (np.sqrt(rows[slot, 0]) / gap - live[slot, _NOISE]) * (live[slot, _AGE] > 0)
                for axis in range(axes):
                    live[slot, _VELOCITY + axis] = (points[row, axis] - live[slot, axis]) / gap
                live[slot, _AGE] += 1
            else:
                slot = count
                count = count + 1
                made = made + 1
                live[slot, _NOISE] = 0.0
                live[slot, _NUMBER] = made - 1
                live[slot, _AGE] = 0
            for axis in range(axes):
                live[slot, axis] = points[row, axis]
                if len(steps):
                    live[slot, _VELOCITY + axis] = steps[row, axis]
                    live[slot, _AGE] = 1
            live[slot, _FRAME] = number[frame]
            live[slot, _TRACK] = track[row] if len(track) else -1
            tracklet[row] = live[slot, _NUMBER]
        for slot in range(known, count if len(steps) == 0 else known):
            _borrow_velocity(live, slot, known, radius)
        for slot in range(known):  # one that lost its point to a guess must not pick it up again later
            if (
                live[slot, _FRAME] != number[frame]
                and size
                and np.sqrt(rows[slot, 0]) < _gate(live[slot], number[frame], radius)
            ):
                live[slot, _FRAME] = -np.inf
    return tracklet


@inlined
def _borrow_velocity(live: np.ndarray, slot: int, known: int, radius: float) -> None:
    """A new point probably moves as the nearest well followed one does."""
    least = (NEARBY * radius) ** 2
    live[slot, _VELOCITY] = live[slot, _VELOCITY + 1] = live[slot, _VELOCITY + 2] = 0.0
    for other in range(known):
        squared = 0.0
        for axis in range(3):
            squared += (live[slot, axis] - live[other, axis]) ** 2
        if squared < least and live[other, _AGE] >= 2 and live[other, _FRAME] == live[slot, _FRAME]:
            least = squared
            for axis in range(3):
                live[slot, _VELOCITY + axis] = live[other, _VELOCITY + axis]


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
    if squared < best[row, 0]:
        best[row, 1] = best[row, 0]
        best[row, 0] = squared
        best[row, 2] = index
    elif squared < best[row, 1]:
        best[row, 1] = squared


@inlined
def _gate(state: np.ndarray, number: int, radius: float) -> float:
    speed = np.sqrt(state[_VELOCITY] ** 2 + state[_VELOCITY + 1] ** 2 + state[_VELOCITY + 2] ** 2)
    return (number - state[_FRAME]) * ((GATE if state[_AGE] else FIRST_GATE) * radius + 0.5 * speed + 4 * state[_NOISE])


@inlined
def _is_sure(
    state: np.ndarray, row: np.ndarray, column: np.ndarray, number: int, same_track: bool, radius: float
) -> bool:
    vouched = same_track and number - state[_FRAME] == 1
    ambiguity = TRACKED_AMBIGUITY if vouched else AMBIGUITY
    rival = min(row[1], column[1])
    clear = row[0] < ambiguity**2 * rival and np.sqrt(rival) > max(
        COINCIDENT * radius, 3 * state[_NOISE] * (not vouched)
    )
    return clear and np.sqrt(row[0]) < _gate(state, number, radius) * (2 if vouched else 1)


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
