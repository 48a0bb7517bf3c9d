"""What the trial's program observes of its tracklets: their distances from those nearby, and how their ends meet."""

from typing import NamedTuple

import numpy as np

from pgm_motion.models.body.markers.gathering.board import LOOKS, Board, distance_between
from pgm_motion.ops.compiled import inlined, kernel
from pgm_motion.ops.indices import MISSING

TIES = 8  # of a tracklet, to the nearest others in each of a few of its frames
TIED_FRAMES = 3
BRIDGES = 3  # from a tracklet's end, to the beginnings that are nearest to its path
LONGEST_BRIDGE = 0.3  # seconds, beyond which a path says nothing of where its marker comes back
WIDEST_BRIDGE = 0.3  # radii


class Layout(NamedTuple):
    """Lengths are in body radii."""

    ties: np.ndarray  # (tie, 2) tracklets
    distance: np.ndarray  # (tie,), the mean
    variance: np.ndarray  # (tie,)
    bridges: np.ndarray  # (bridge, 2): a tracklet, and one that begins soon after it ends
    miss: np.ndarray  # (bridge,): how far from the path that beginning is
    gap: np.ndarray  # (bridge,), in seconds
    way: np.ndarray  # (bridge,): how far the marker goes in that time
    seconds: np.ndarray  # (tracklet,)

    @classmethod
    def of(cls, board: Board, tracklet: np.ndarray, fps: float) -> "Layout":
        count = len(board.first) - 1
        keys = np.unique(_near_pairs(board, tracklet))
        ties = np.column_stack(np.divmod(keys[keys != MISSING], count))
        distance, variance = _measure(board, ties).T
        ends = board.by_tracklet[board.first[:-1]]
        by_start = np.argsort(ends)
        found = _bridges(board, by_start, board.frame[ends[by_start]], max(2, round(LONGEST_BRIDGE * fps)))
        is_near = found[..., 0] < WIDEST_BRIDGE
        successor = np.where(is_near, found[..., 1], 0).astype(int)
        is_near &= (
            board.is_astray[ends[successor]] == board.is_astray[ends][:, None]
        )  # a falling marker's path is smooth
        begins = board.frame[ends[successor]]
        stops = board.frame[board.by_tracklet[board.first[1:] - 1]][successor]
        is_rival = (begins <= stops[:, :1]) & (stops >= begins[:, :1])  # of the best. Any other has its own bridge
        origin, slot = np.nonzero(is_near & is_rival)
        _, other, miss, gap, way = found[origin, slot].T
        bridges = np.column_stack([origin, other.astype(int)])
        return cls(ties, distance.copy(), variance.copy(), bridges, miss, gap / fps, way, np.diff(board.first) / fps)


@kernel
def _points(board: Board, tracklet: int) -> np.ndarray:
    return board.by_tracklet[board.first[tracklet] : board.first[tracklet + 1]]


@kernel
def _near_pairs(board: Board, tracklet: np.ndarray) -> np.ndarray:
    """Each as the lower tracklet times their number, plus the higher; padded with MISSING."""
    count = len(board.first) - 1
    keys = np.full((count, TIED_FRAMES, TIES), MISSING)
    gaps = np.empty(TIES)
    for own in range(count):
        points = _points(board, own)
        looks = min(TIED_FRAMES, 1 + len(points) // 5)
        for look in range(looks):
            point = points[(2 * look + 1) * len(points) // (2 * looks)]
            gaps[:] = np.inf
            for other in range(board.start[board.frame[point]], board.start[board.frame[point] + 1]):
                gap = np.float64(distance_between(board, point, other))
                if gap < gaps[-1] and other != point:
                    key = min(own, tracklet[other]) * count + max(own, tracklet[other])
                    for slot in range(TIES):
                        if gap < gaps[slot]:
                            gaps[slot], gap = gap, gaps[slot]
                            keys[own, look, slot], key = key, keys[own, look, slot]
    return keys


@inlined
def _first_from(board: Board, points: np.ndarray, frame: int) -> int:
    """The index of the first of a tracklet's points in this frame or later."""
    low = 0
    high = len(points)
    while low < high:
        middle = (low + high) // 2
        if points[middle] < board.start[frame]:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _measure(board: Board, ties: np.ndarray) -> np.ndarray:
    """The mean and variance of each tie's distance, in a few frames that show both."""
    moments = np.empty((len(ties), 2))
    for tie in range(len(ties)):
        one = _points(board, ties[tie, 0])
        other = _points(board, ties[tie, 1])
        shared = one[
            _first_from(board, one, board.frame[other[0]]) : _first_from(board, one, board.frame[other[-1]] + 1)
        ]
        total = squares = 0.0
        count = 0
        index = len(shared) // (2 * LOOKS)
        while index < len(shared):
            partner = other[_first_from(board, other, board.frame[shared[index]])]
            is_seen = board.frame[partner] == board.frame[shared[index]]
            if is_seen:
                distance = distance_between(board, shared[index], partner)
                total += distance
                squares += distance**2
                count += 1
            index += 1 + is_seen * (len(shared) // LOOKS)
        moments[tie, 0] = total / max(count, 1)
        moments[tie, 1] = max(squares / count - (total / count) ** 2, 0.0) if count else 1.0
    return moments


@kernel
def _bridges(board: Board, by_start: np.ndarray, first_frame: np.ndarray, longest: int) -> np.ndarray:
    """(tracklet, slot) rows of a rank, the other tracklet, the miss, the gap in frames and the way."""
    found = np.full((len(by_start), BRIDGES, 5), np.inf)
    row = np.empty(5)
    for own in range(len(by_start)):
        points = _points(board, own)
        end = board.frame[points[-1]]
        for index in range(np.searchsorted(first_frame, end + 1), np.searchsorted(first_frame, end + longest + 1)):
            row[1] = by_start[index]
            row[3] = first_frame[index] - end
            row[2], row[4] = _path(board, points, _points(board, by_start[index]), row[3])
            row[0] = row[2] * (1 + row[3] / longest)
            for slot in range(BRIDGES if row[0] < found[own, -1, 0] else 0):
                if row[0] < found[own, slot, 0]:
                    for column in range(5):
                        found[own, slot, column], row[column] = row[column], found[own, slot, column]
    return found


@inlined
def _path(board: Board, earlier: np.ndarray, later: np.ndarray, gap: float) -> tuple[float, float]:
    """How far the later begins from where both ends' speeds lead, and how far that is. A lone point has no speed."""
    places = board.places
    sides = (len(earlier) > 1) + (len(later) > 1)
    miss = way = 0.0
    for axis in range(places.shape[1]):
        leaving = places[earlier[-1], axis] - places[earlier[max(len(earlier) - 2, 0)], axis]
        arriving = places[later[min(1, len(later) - 1)], axis] - places[later[0], axis]
        miss += (places[later[0], axis] - places[earlier[-1], axis] - gap * (leaving + arriving) / max(sides, 1)) ** 2
        way += gap**2 * (leaving**2 + arriving**2) / max(sides, 1)
    return np.sqrt(miss), np.sqrt(way if sides else 4 * miss)
