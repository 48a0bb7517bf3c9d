"""A trial's points, and the tracks that they are in so far."""

from typing import NamedTuple

import numpy as np

from pgm_motion.models.body.tracklets.linking import Tracklets
from pgm_motion.ops.compiled import inlined, kernel
from pgm_motion.ops.indices import MISSING

LOOKS = 8  # frames of a tracklet in which it is compared


class Board(NamedTuple):
    """A trial's points in body radii, and which of them each track has in each frame."""

    start: np.ndarray  # (frame + 1,)
    places: np.ndarray  # (point, axis)
    frame: np.ndarray  # (point,)
    by_tracklet: np.ndarray  # the points, tracklet by tracklet
    first: np.ndarray  # (tracklet + 1,), where each begins in that
    owner: np.ndarray  # (frame, track): a point of that frame, or MISSING
    is_astray: np.ndarray  # (point,): whether its tracklet has left a track

    @classmethod
    def of(cls, tracklets: Tracklets, radius: float) -> "Board":
        frames = tracklets.frames
        places = np.divide(frames.points, radius, dtype=np.float32, order="C")
        frame = np.repeat(np.arange(len(frames), dtype=np.int32), frames.counts)
        first = np.append(0, tracklets.spans[2].cumsum())
        owner = np.empty((len(frames), 0), np.int16)
        return cls(
            frames.start, places, frame, _grouped(tracklets.of_point, first), first, owner, np.zeros(len(frame), bool)
        )

    def with_tracks(self, count: int) -> "Board":
        return self._replace(
            owner=np.pad(self.owner, ((0, 0), (0, count - self.owner.shape[1])), constant_values=MISSING)
        )

    def points_of(self, tracklet: int) -> np.ndarray:
        return self.by_tracklet[self.first[tracklet] : self.first[tracklet + 1]]

    def in_the_way(self, tracklet: int, track: int) -> np.ndarray:
        """The points that a track has in a tracklet's frames."""
        frames = self.frame[self.points_of(tracklet)]
        owner = self.owner[frames, track]
        return (self.start[frames] + owner)[owner != MISSING]

    def move(self, tracklet: int, before: int, after: int) -> None:
        points = self.points_of(tracklet)
        frames = self.frame[points]
        if before != MISSING:
            self.owner[frames, before] = MISSING
        if after != MISSING:
            self.owner[frames, after] = points - self.start[frames]

    def best_frame(self, tracklet: int) -> int:
        """One of its frames in which many tracks are seen."""
        points = self.points_of(tracklet)
        frames = self.frame[points[:: 1 + len(points) // LOOKS]]
        return int(frames[(self.owner[frames] != MISSING).sum(1).argmax()])

    def poses(self, frames: np.ndarray) -> np.ndarray:
        owner = self.owner[frames]
        return np.where(owner[..., None] == MISSING, np.nan, self.places[self.start[frames, None] + owner.clip(0)])

    def extents(self) -> np.ndarray:
        """How far each tracklet goes, in a few of its frames."""
        looks = np.linspace(self.first[:-1], self.first[1:] - 1, LOOKS, axis=1).astype(int)
        return np.linalg.norm(np.ptp(self.places[self.by_tracklet[looks]], axis=1), axis=1)


@kernel
def _grouped(tracklet: np.ndarray, first: np.ndarray) -> np.ndarray:
    order = np.empty(len(tracklet), np.int32)
    filled = first.copy()
    for point in range(len(tracklet)):
        order[filled[tracklet[point]]] = point
        filled[tracklet[point]] += 1
    return order


@inlined
def distance_between(board: Board, one: int, other: int) -> float:
    squared = 0.0
    for axis in range(board.places.shape[1]):
        squared += (board.places[one, axis] - board.places[other, axis]) ** 2
    return np.sqrt(squared)


@inlined
def point_of(board: Board, frame: int, track: int) -> int:
    """The point that a track has in a frame, or MISSING; also where there is no such frame."""
    if frame < 0 or frame >= len(board.owner) or board.owner[frame, track] == MISSING:
        return MISSING
    return board.start[frame] + board.owner[frame, track]
