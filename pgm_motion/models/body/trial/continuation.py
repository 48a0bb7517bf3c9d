"""Whether a tracklet keeps a track's distances from its neighbours: as a whole, and frame by frame."""

from typing import NamedTuple

import numpy as np

from pgm_motion.models.body.labeling.linking import Tracklets
from pgm_motion.models.body.trial.densities import STILL, student, unrelated
from pgm_motion.models.body.trial.spacing import Spacing
from pgm_motion.ops.compiled import inlined, kernel
from pgm_motion.ops.indices import MISSING

LOOKS = 8  # frames of a tracklet in which it is compared
MOST_TIES = 6  # visible neighbours that are used, the steadiest first
NEARBY = 0.12  # radii by which a ghost near a marker misses it
DEPARTED = 0.12  # radii by which even the better of a marker's ties must be off, for it to have left its place
LEFT_BEHIND = 0.04  # the same, for one that lies still while all its neighbours move
RESTING = 10  # frames: if a tracklet ends so long at rest, it may have lain there for most of the trial
HOLDING = 4  # of its nearest neighbours, of which two must keep their distance
UNSUPPORTED = -2.0  # the log odds where none of a track's neighbours is seen
LEAVING = 12.0  # frames' worth of evidence, for a tracklet to leave its track


class Board(NamedTuple):
    """A trial's points in body radii, and which of them each track has in each frame."""

    start: np.ndarray  # (frame + 1,)
    places: np.ndarray  # (point, axis)
    frame: np.ndarray  # (point,)
    by_tracklet: np.ndarray  # the points, tracklet by tracklet
    first: np.ndarray  # (tracklet + 1,), where each begins in that
    owner: np.ndarray  # (frame, track): a point of that frame, or MISSING

    @classmethod
    def of(cls, tracklets: Tracklets, radius: float) -> "Board":
        frames = tracklets.frames
        places = np.divide(frames.points, radius, dtype=np.float32, order="C")
        frame = np.repeat(np.arange(len(frames), dtype=np.int32), frames.counts)
        first = np.append(0, tracklets.spans[2].cumsum())
        owner = np.empty((len(frames), 0), np.int16)
        return cls(frames.start, places, frame, _grouped(tracklets.of_point, first), first, owner)

    def with_tracks(self, count: int) -> "Board":
        return self._replace(
            owner=np.pad(self.owner, ((0, 0), (0, count - self.owner.shape[1])), constant_values=MISSING)
        )

    def move(self, tracklet: int, before: int, after: int) -> None:
        points = self.by_tracklet[self.first[tracklet] : self.first[tracklet + 1]]
        frames = self.frame[points]
        if before != MISSING:
            self.owner[frames, before] = MISSING
        if after != MISSING:
            self.owner[frames, after] = points - self.start[frames]

    def best_frame(self, tracklet: int) -> int:
        """One of its frames in which many tracks are seen."""
        points = self.by_tracklet[self.first[tracklet] : self.first[tracklet + 1]]
        frames = self.frame[points[:: 1 + len(points) // LOOKS]]
        return int(frames[(self.owner[frames] != MISSING).sum(1).argmax()])

    def poses(self, frames: np.ndarray) -> np.ndarray:
        owner = self.owner[frames]
        return np.where(owner[..., None] == MISSING, np.nan, self.places[self.start[frames, None] + owner.clip(0)])

    def extents(self) -> np.ndarray:
        """How far each tracklet goes, in a few of its frames."""
        looks = np.linspace(self.first[:-1], self.first[1:] - 1, LOOKS, axis=1).astype(int)
        return np.linalg.norm(np.ptp(self.places[self.by_tracklet[looks]], axis=1), axis=1)


class Ties(NamedTuple):
    distance: np.ndarray  # (track, track)
    variance: np.ndarray
    log_prior: np.ndarray  # (track,): the log odds that a point continues it, before any distance is seen
    neighbours: np.ndarray  # (track, neighbour), the steadiest first, padded with MISSING


@kernel
def _grouped(tracklet: np.ndarray, first: np.ndarray) -> np.ndarray:
    order = np.empty(len(tracklet), np.int32)
    filled = first.copy()
    for point in range(len(tracklet)):
        order[filled[tracklet[point]]] = point
        filled[tracklet[point]] += 1
    return order


@inlined
def _distance(board: Board, one: int, other: int) -> float:
    squared = 0.0
    for axis in range(board.places.shape[1]):
        squared += (board.places[one, axis] - board.places[other, axis]) ** 2
    return np.sqrt(squared)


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
        other = board.start[frame] + board.owner[frame, neighbour]
        if board.owner[frame, neighbour] == MISSING or other == point:
            continue
        distance = _distance(board, point, other)
        offset = distance - ties.distance[track, neighbour]
        variance = ties.variance[track, neighbour] + slack**2
        ratio *= 2 * student(offset, variance) / (student(offset, 9 * variance + NEARBY**2) + unrelated(distance))
        used += 1
    return np.log(ratio) * min(1.0, (axes + 1) / max(used, 1)), used


@kernel
def continuation_scores(board: Board, ties: Ties, tracklets: np.ndarray, slack: float) -> np.ndarray:
    """(tracklet, track) log ratios: the mean over a few frames, since they all say much the same.

    It is minus infinity where another tracklet has that track at the same time.
    """
    scores = np.full((len(tracklets), board.owner.shape[1]), -np.inf)
    for row in range(len(tracklets)):
        points = board.by_tracklet[board.first[tracklets[row]] : board.first[tracklets[row] + 1]]
        for track in range(scores.shape[1]):
            if _is_free(board, points, track):
                total = 0.0
                looks = 0
                for point in points[:: 1 + len(points) // LOOKS]:
                    ratio, used = _fit(board, ties, point, track, slack)
                    total += ratio
                    looks += used > 0
                scores[row, track] = total / looks + ties.log_prior[track] if looks else UNSUPPORTED
    return scores


@inlined
def _is_free(board: Board, points: np.ndarray, track: int) -> bool:
    for point in points:
        frame = board.frame[point]
        if board.owner[frame, track] != MISSING and board.owner[frame, track] != point - board.start[frame]:
            return False
    return True


@inlined
def _holds(board: Board, usual: np.ndarray, neighbours: np.ndarray, point: int, track: int) -> float:
    """From 1, where two of a point's ties are as usual, to -1 where they are far off. Ties across a joint may be."""
    frame = board.frame[point]
    least = np.inf
    second = np.inf
    slowest = np.inf
    used = 0
    for neighbour in neighbours[track]:
        if neighbour != MISSING and used < HOLDING and board.owner[frame, neighbour] != MISSING:
            other = board.start[frame] + board.owner[frame, neighbour]
            miss = abs(_distance(board, point, other) - usual[track, neighbour])
            second = min(second, max(least, miss))
            least = min(least, miss)
            slowest = min(slowest, _step(board, frame, neighbour))
            used += 1
    departed = LEFT_BEHIND if 0 < 4 * _step(board, frame, track) < slowest else DEPARTED
    return max(1 - (least + second) / (2 * departed), -1.0) if used == HOLDING else 0.0


@inlined
def _step(board: Board, frame: int, track: int) -> float:
    """How far a track has come since the last frame, or zero if that did not show it."""
    if frame == 0 or board.owner[frame - 1, track] == MISSING:
        return 0.0
    before = board.start[frame - 1] + board.owner[frame - 1, track]
    return _distance(board, before, board.start[frame] + board.owner[frame, track])


@kernel
def strays(board: Board, spacing: Spacing, neighbours: np.ndarray, track_of: np.ndarray) -> np.ndarray:
    """The points at which a tracklet has left its track for good, as one does when its marker falls off: by Viterbi."""
    astray = np.zeros(len(board.places), np.bool_)
    for tracklet in np.flatnonzero(track_of != MISSING):
        points = board.by_tracklet[board.first[tracklet] : board.first[tracklet + 1]]
        lead = np.empty(len(points))  # of being on the track over having left it
        has_come_to_rest = _distance(board, points[-1], points[max(len(points) - RESTING, 0)]) < STILL / 4
        usual = spacing.early if has_come_to_rest else spacing.median
        carried = LEAVING
        for step in range(len(points)):
            lead[step] = carried + _holds(board, usual, neighbours, points[step], track_of[tracklet])
            carried = min(max(lead[step], -LEAVING), LEAVING)
        step = len(points) - 1
        has_left = lead[step] < 0
        while has_left:  # one that ends in its place has only been pulled about with the skin
            astray[points[step]] = True
            step -= 1
            has_left = step >= 0 and lead[step] < LEAVING
    return astray
