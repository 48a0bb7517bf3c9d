"""Linking points from frame to frame into tracklets, which end wherever a link would be a guess."""

import numpy as np

from pgm_motion.ops.compiled import inlined, kernel

# Distances are in body radii.
FIRST_GATE = 0.2  # for a tracklet whose velocity is not known yet
GATE = 0.03
NEARBY = 0.6
AMBIGUITY = 0.5  # the nearest candidate must be this much nearer than the next, from both ends of the link
TRACKED_AMBIGUITY = 0.8  # where the file's own tracks make the same link
LONGEST_GAP = 3  # frames
_POSITION, _VELOCITY, _NOISE, _FRAME, _TRACK, _NUMBER, _AGE = 0, 3, 6, 7, 8, 9, 10


@kernel
def link(
    start: np.ndarray, number: np.ndarray, points: np.ndarray, steps: np.ndarray, track: np.ndarray, radius: float
) -> np.ndarray:
    """Return each point's tracklet, numbered in order of appearance.

    Frames begin at `start` and have these `number`s. `steps` is each point's velocity in lengths a frame, and `track`
    its track in the file (negative for none); either may be empty.
    """
    axes, most = points.shape[1], (LONGEST_GAP + 1) * (np.diff(start).max() + 1)
    tracklet, live, count, made = np.empty(len(points), np.int32), np.zeros((most, 11)), 0, 0
    rows, columns = np.empty((most, 3)), np.empty((most, 3))  # the nearest's squared distance, the next's, its index
    for frame in range(len(number)):
        first, size = start[frame], start[frame + 1] - start[frame]
        count = _retire(live, count, number[frame])
        rows[:count], columns[:size] = np.inf, np.inf
        for own in range(count):
            gap = number[frame] - live[own, _FRAME]
            for point in range(size):
                squared = 0.0
                for axis in range(axes):
                    squared += (points[first + point, axis] - live[own, axis] - gap * live[own, _VELOCITY + axis]) ** 2
                _rank(rows, own, squared, point)
                _rank(columns, point, squared, own)
        known = count
        for point in range(size):
            row, own = first + point, int(columns[point, 2]) if known else -1
            same_track = known > 0 and len(track) > 0 and track[row] >= 0 and track[row] == live[own, _TRACK]
            if (
                known
                and rows[own, 2] == point
                and _is_sure(live[own], rows[own], columns[point], number[frame], same_track, radius)
            ):
                gap = number[frame] - live[own, _FRAME]
                live[own, _NOISE] += 0.2 * (np.sqrt(rows[own, 0]) / gap - live[own, _NOISE]) * (live[own, _AGE] > 0)
                for axis in range(axes):
                    live[own, _VELOCITY + axis] = (points[row, axis] - live[own, axis]) / gap
                live[own, _AGE] += 1
            else:
                own, count, made = count, count + 1, made + 1
                live[own, _NOISE], live[own, _NUMBER], live[own, _AGE] = 0.0, made - 1, 0
            for axis in range(axes):
                live[own, axis] = points[row, axis]
                if len(steps):
                    live[own, _VELOCITY + axis], live[own, _AGE] = steps[row, axis], 1
            live[own, _FRAME], live[own, _TRACK] = number[frame], track[row] if len(track) else -1
            tracklet[row] = live[own, _NUMBER]
        for own in range(known, count if len(steps) == 0 else known):
            _borrow_velocity(live, own, known, radius)
        for own in range(known):  # one that lost its point to a guess must not pick it up again later
            if (
                live[own, _FRAME] != number[frame]
                and size
                and np.sqrt(rows[own, 0]) < _gate(live[own], number[frame], radius)
            ):
                live[own, _FRAME] = -np.inf
    return tracklet


@inlined
def _borrow_velocity(live: np.ndarray, own: int, known: int, radius: float) -> None:
    """A new point probably moves as the nearest well followed one does."""
    least = (NEARBY * radius) ** 2
    live[own, _VELOCITY] = live[own, _VELOCITY + 1] = live[own, _VELOCITY + 2] = 0.0
    for other in range(known):
        squared = 0.0
        for axis in range(3):
            squared += (live[own, axis] - live[other, axis]) ** 2
        if squared < least and live[other, _AGE] >= 2 and live[other, _FRAME] == live[own, _FRAME]:
            least = squared
            for axis in range(3):
                live[own, _VELOCITY + axis] = live[other, _VELOCITY + axis]


@inlined
def _retire(live: np.ndarray, count: int, number: int) -> int:
    kept = 0
    for own in range(count):
        if number - live[own, _FRAME] <= (LONGEST_GAP if live[own, _AGE] else 1):
            for column in range(live.shape[1]):
                live[kept, column] = live[own, column]
            kept += 1
    return kept


@inlined
def _rank(best: np.ndarray, row: int, squared: float, index: int) -> None:
    if squared < best[row, 0]:
        best[row, 0], best[row, 1], best[row, 2] = squared, best[row, 0], index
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
    clear = row[0] < ambiguity**2 * rival and np.sqrt(rival) > max(GATE * radius, 3 * state[_NOISE] * (not vouched))
    return clear and np.sqrt(row[0]) < _gate(state, number, radius) * (2 if vouched else 1)


@kernel
def spans(start: np.ndarray, tracklet: np.ndarray) -> np.ndarray:
    """Each tracklet's first and last frame, by index, and its number of points."""
    found = np.zeros((3, tracklet.max() + 1 if len(tracklet) else 0), np.int32)
    for frame in range(len(start) - 1):
        for own in tracklet[start[frame] : start[frame + 1]]:
            found[0, own] = found[0, own] if found[2, own] else frame
            found[1, own], found[2, own] = frame, found[2, own] + 1
    return found
