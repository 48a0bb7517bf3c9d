"""A recording's points as arrays, grouped by frame."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pgm_motion.data.recording import Recording
from pgm_motion.errors import InputError

MAX_POINTS = 2000


@dataclass(frozen=True, eq=False)
class Frames:
    """A recording's usable points, grouped by frame."""

    start: np.ndarray  # (frame + 1,)
    points: np.ndarray  # (point, feature)
    rows: np.ndarray  # (point,), in the recording's table
    looks: np.ndarray | None = None  # (point, look)

    @classmethod
    def of(cls, recording: Recording, features: list[str], looks: np.ndarray | None = None) -> Self:
        """`looks` has a row for each of the recording's."""
        values = recording.features(features)
        frame = recording.table["frame"].to_numpy()
        rows = np.arange(len(values), dtype=np.int32)
        usable = ~np.isnan(values).any(1)
        if not (usable.all() and recording.table["frame"].is_monotonic_increasing):  # long trials need no copy
            rows = rows[usable][np.argsort(frame[usable], kind="stable")]
            values = values[rows]
            frame = frame[rows]
        start = np.append(np.searchsorted(frame, recording.frames), len(rows))
        if (counts := np.diff(start)).max() > MAX_POINTS:
            crowded = f"frame {recording.frames[counts.argmax()]} has {counts.max()} points"
            raise InputError(f"{recording.name}: {crowded}; the limit is {MAX_POINTS}")
        return cls(start, values, rows, None if looks is None else looks[rows])

    @classmethod
    def joined(cls, pieces: "list[Frames]") -> Self:
        """End to end. `rows` then only numbers the points."""
        start = np.append(0, np.concatenate([piece.counts for piece in pieces]).cumsum())
        looks = [piece.looks for piece in pieces if piece.looks is not None]
        points = np.concatenate([piece.points for piece in pieces])
        return cls(start, points, np.arange(len(points)), np.concatenate(looks) if looks else None)

    def __len__(self) -> int:
        return len(self.start) - 1

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.start)

    @property
    def frame_of_point(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), self.counts)

    def indices(self, frames: np.ndarray) -> np.ndarray:
        """Those of the points in these frames."""
        counts = self.start[frames + 1] - self.start[frames]
        return np.arange(counts.sum()) + np.repeat(self.start[frames] - counts.cumsum() + counts, counts)

    def take(self, frames: np.ndarray) -> "Frames":
        points = self.indices(frames)
        counts = self.start[frames + 1] - self.start[frames]
        return self._with(np.append(0, counts.cumsum()), points)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Average (point, column) values over each frame; zero where it is empty."""
        frame = self.frame_of_point
        sums = np.stack([np.bincount(frame, column, len(self)) for column in values.T], axis=1)
        return sums / np.maximum(self.counts, 1)[:, None]

    def deviation(self, values: np.ndarray) -> np.ndarray:
        """The standard deviation of (point, column) values in each frame."""
        return np.sqrt(self.mean((values - self.mean(values)[self.frame_of_point]) ** 2))

    def only(self, kept: np.ndarray) -> "Frames":
        """The same frames, with just the points of a mask."""
        return self._with(np.append(0, kept.cumsum())[self.start], kept)

    def _with(self, start: np.ndarray, points: np.ndarray) -> "Frames":
        return Frames(start, self.points[points], self.rows[points], None if self.looks is None else self.looks[points])
