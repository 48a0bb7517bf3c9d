"""Whether a tracklet keeps a track's distances from its neighbours, and takes up its path where that broke off."""

from typing import NamedTuple

import numpy as np

from pgm_motion.models.body.markers.gathering.board import LOOKS, Board, distance_between, point_of
from pgm_motion.models.body.markers.proposal_laws import MOVES, STILL, student, student_in_space, unrelated
from pgm_motion.ops.compiled import inlined, kernel
from pgm_motion.ops.indices import MISSING

MOST_TIES = 6  # visible neighbours that are used, the steadiest first
NEARBY = 0.12  # radii by which a ghost near a marker misses it
UNSUPPORTED = -2.0  # the log odds where none of a track's neighbours is seen
LONGEST_BRIDGE = 30  # frames of a gap, beyond which a path says nothing of where its marker comes back
LEAST_MISS = 0.015  # radii by which it misses that place after any gap
DRIFT = 0.002  # further radii for each frame of the gap
SWERVE = 0.4  # and a share of the way that it goes in them
ASTRAY = 0.3  # radii by which another point nearby misses it
JUMPS = 0.02  # the chance that a marker's path misleads
LAGGING = -5.0  # the log odds of a marker that stands still while its steadiest neighbours move


class Ties(NamedTuple):
    distance: np.ndarray  # (track, track)
    variance: np.ndarray
    log_prior: np.ndarray  # (track,): the log odds that a point continues it, before any distance is seen
    neighbours: np.ndarray  # (track, neighbour), the steadiest first, padded with MISSING


@inlined
def _fit(board: Board, ties: Ties, point: int, track: int, slack: float) -> tuple[float, int]:
    """A point's log ratio as this track, and from how many neighbours. However many, it has only so many axes."""
    frame = board.frame[point]
    axes = board.places.shape[1]
    ratio = 1.0
    used = 0
    for neighbour in ties.neighbours[track]:
        if neighbour == MISSING or used == MOST_TIES:
            break
        other = point_of(board, frame, neighbour)
        if other == MISSING or other == point:  # noqa: SIM109, as Numba's tuples have one type
            continue
        distance = distance_between(board, point, other)
        offset = distance - ties.distance[track, neighbour]
        variance = ties.variance[track, neighbour] + slack**2
        ratio *= 2 * student(offset, variance) / (student(offset, 9 * variance + NEARBY**2) + unrelated(distance))
        used += 1
    return np.log(ratio) * min(1.0, (axes + 1) / max(used, 1)), used


@kernel
def continuation_scores(board: Board, ties: Ties, tracklets: np.ndarray, slack: float, may_evict: bool) -> np.ndarray:
    """(tracklet, track) log ratios: the mean over a few frames, since they all say much the same.

    Unless it `may_evict`, it is minus infinity where another tracklet has that track at the same time.
    """
    scores = np.full((len(tracklets), board.owner.shape[1]), -np.inf)
    for row in range(len(tracklets)):
        points = board.by_tracklet[board.first[tracklets[row]] : board.first[tracklets[row] + 1]]
        for track in range(scores.shape[1]):
            if may_evict or _is_free(board, points, track):
                total = 0.0
                looks = 0
                for point in points[:: 1 + len(points) // LOOKS]:
                    ratio, used = _fit(board, ties, point, track, slack)
                    total += ratio
                    looks += used > 0
                scores[row, track] = total / looks + ties.log_prior[track] if looks else UNSUPPORTED
                scores[row, track] += LAGGING * _lags(board, ties, points, track)
                scores[row, track] += np.log(_bridge(board, points, track, 1) * _bridge(board, points[::-1], track, -1))
    return scores


@inlined
def _bridge(board: Board, points: np.ndarray, track: int, direction: int) -> float:
    """The ratio for a tracklet's first point being where the track was heading. Time runs in this direction."""
    frame = board.frame[points[0]]
    for gap in range(1, LONGEST_BRIDGE):
        last = point_of(board, frame - direction * gap, track)
        if last != MISSING:
            if board.is_astray[last] or board.is_astray[points[0]]:  # a marker that falls has no break in its path
                return 1.0
            before = point_of(board, frame - direction * (gap + 1), track)
            following = points[min(1, len(points) - 1)]
            return _path_ratio(board, last if before == MISSING else before, last, points[0], following, gap)
    return 1.0


@inlined
def _path_ratio(board: Board, before: int, last: int, first: int, following: int, gap: int) -> float:
    """For four points on one path, with a gap between the second and third. A side with one point has no speed."""
    sides = (before != last) + (first != following)
    if not sides:
        return 1.0
    places = board.places
    miss = 0.0
    speed = 0.0
    for axis in range(places.shape[1]):
        leaving = places[last, axis] - places[before, axis]
        arriving = places[following, axis] - places[first, axis]
        miss += (places[first, axis] - places[last, axis] - gap * (leaving + arriving) / sides) ** 2
        speed += (leaving**2 + arriving**2) / sides
    scale = LEAST_MISS + gap * (DRIFT + SWERVE * np.sqrt(speed))
    return JUMPS + (1 - JUMPS) * student_in_space(miss, scale) / student_in_space(miss, scale + ASTRAY)


@inlined
def _lags(board: Board, ties: Ties, points: np.ndarray, track: int) -> bool:
    """Whether a tracklet stays where it began, while each of the track's steadiest neighbours moves."""
    looks = points[:: 1 + len(points) // LOOKS]
    for point in looks:
        if distance_between(board, looks[0], point) > STILL:
            return False
    for neighbour in ties.neighbours[track, : board.places.shape[1]]:
        if neighbour == MISSING or _travel(board, looks, neighbour) < MOVES:
            return False
    return True


@inlined
def _travel(board: Board, looks: np.ndarray, track: int) -> float:
    """How far a track gets from where it first is, in the frames of these points."""
    first = MISSING
    furthest = 0.0
    for look in looks:
        point = point_of(board, board.frame[look], track)
        if point != MISSING:
            first = point if first == MISSING else first
            furthest = max(furthest, distance_between(board, first, point))
    return furthest


@inlined
def _is_free(board: Board, points: np.ndarray, track: int) -> bool:
    for point in points:
        holder = point_of(board, board.frame[point], track)
        if holder != MISSING and holder != point:
            return False
    return True
