"""Where a tracklet leaves its track, as it does when its marker falls off."""

import numpy as np

from pgm_motion.models.body.markers.gathering.board import Board, distance_between, point_of
from pgm_motion.models.body.markers.proposal_laws import STILL, student
from pgm_motion.models.body.markers.spacing import MarkerDistances
from pgm_motion.ops.compiled import inlined, kernel
from pgm_motion.ops.indices import MISSING

SKIN = 0.03  # radii by which a marker that is still in its place misses a tie that holds
ADRIFT = 0.35  # and by which it misses one across a joint, or any once it has come off
ACROSS_JOINT = 0.3  # the chance that a tie is of that kind
LEFT_BEHIND = -2.0  # the log odds of a frame in which a marker lies still while all its neighbours move
RESTING = 10  # frames: if a tracklet ends so long at rest, it may have lain there for most of the trial
HOLDING = 4  # of its nearest neighbours, by which it is judged
LEAVING = 24.0  # nats, for a tracklet to leave its track. They are many, as one frame is much like the next


@inlined
def _holds(board: Board, usual: np.ndarray, neighbours: np.ndarray, point: int, track: int) -> float:
    """A point's log ratio for being in its place, against having come off."""
    frame = board.frame[point]
    ratio = 1.0
    slowest = np.inf
    used = 0
    for neighbour in neighbours[track]:
        other = MISSING if neighbour == MISSING else point_of(board, frame, neighbour)
        if other != MISSING and used < HOLDING:
            miss = distance_between(board, point, other) - usual[track, neighbour]
            ratio *= ACROSS_JOINT + (1 - ACROSS_JOINT) * student(miss, SKIN**2) / student(miss, ADRIFT**2)
            slowest = min(slowest, _step(board, frame, neighbour))
            used += 1
    is_left_behind = 0 < 4 * _step(board, frame, track) < slowest
    return np.log(ratio) + LEFT_BEHIND * is_left_behind if used == HOLDING else 0.0


@inlined
def _step(board: Board, frame: int, track: int) -> float:
    """How far a track has come since the last frame, or zero if that did not show it."""
    before = point_of(board, frame - 1, track)
    return 0.0 if before == MISSING else distance_between(board, before, point_of(board, frame, track))


@kernel
def _have_come_to_rest(board: Board, track_of: np.ndarray) -> np.ndarray:
    """For each track, whether one of its tracklets ends at rest."""
    rests = np.zeros(board.owner.shape[1], np.bool_)
    for tracklet in np.flatnonzero(track_of != MISSING):
        points = board.by_tracklet[board.first[tracklet] : board.first[tracklet + 1]]
        if len(points) >= RESTING:
            rests[track_of[tracklet]] |= distance_between(board, points[-1], points[-RESTING]) < STILL / 4
    return rests


@kernel
def strays(board: Board, spacing: MarkerDistances, neighbours: np.ndarray, track_of: np.ndarray) -> np.ndarray:
    """The points at which a tracklet has left its track for good, as one does when its marker falls off: by Viterbi."""
    astray = np.zeros(len(board.places), np.bool_)
    has_come_to_rest = _have_come_to_rest(board, track_of)
    for tracklet in np.flatnonzero(track_of != MISSING):
        points = board.by_tracklet[board.first[tracklet] : board.first[tracklet + 1]]
        lead = np.empty(len(points))  # of being on the track over having left it
        usual = spacing.early if has_come_to_rest[track_of[tracklet]] else spacing.median
        carried = LEAVING
        for step in range(len(points)):
            lead[step] = carried + _holds(board, usual, neighbours, points[step], track_of[tracklet])
            carried = min(max(lead[step], -LEAVING), LEAVING)
        step = len(points) - 1
        has_left = lead[step] < 0
        while has_left:  # one that ends in its place has only been pulled about with the skin
            astray[points[step]] = True
            step -= 1
            lies_there = distance_between(board, points[step], points[-1]) < STILL
            has_left = step >= 0 and (lead[step] < LEAVING or lies_there)
    return astray
