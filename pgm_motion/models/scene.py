"""What belongs to the recording being labeled, and not to the body: clutter, occlusion and where a body may be."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from pgm_motion.data.recording import Recording
from pgm_motion.errors import InputError, suggest
from pgm_motion.models.schema import Declaration

MAX_POINTS = 2000
Rate = Annotated[float, Field(gt=0, le=1)]


class Scene(Declaration):
    """The conditions of one recording. Whatever is left out is estimated from it.

    Attributes:
        presence: The share of frames that hold a body.
        detection: The chance that a part of a present body is seen: one for all parts, or one for each by name.
        clutter: The mean number of clutter points in a frame.
        window: The size, along each axis, of the region over which clutter is spread evenly.
        clutter_velocity: For each axis, ascending edges of bins that hold equal shares of the clutter's velocities.
        centre: The middle of the window, and of the centroid's range. By default, the mean of each frame's points.
        centroid_sd: The centroid's deviation from `centre` along each axis. By default it follows `reach`.
        reach: That deviation as a share of the deviation of each frame's points.
        unit: How many of the recording's units of length make one of the model's. Lengths above are in the model's.
    """

    presence: Rate | None = None
    detection: Rate | dict[str, Rate] | None = None
    clutter: PositiveFloat | None = None
    window: Sequence[PositiveFloat] | None = None
    clutter_velocity: Sequence[Sequence[float]] | None = None
    centre: Sequence[float] | None = None
    centroid_sd: Sequence[PositiveFloat] | None = None
    reach: Sequence[PositiveFloat] | None = None
    unit: PositiveFloat | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(len(edges) < 2 or (np.diff(edges) <= 0).any() for edges in self.clutter_velocity or ()):
            raise ValueError("clutter_velocity: each axis needs two or more edges, ascending")
        return self

    def over(self, other: "Scene") -> "Scene":
        """This scene, with what it leaves out taken from another."""
        return Scene(**other.model_dump() | self.model_dump(exclude_none=True))

    def check_axes(self, dimensions: int) -> None:
        for name in ("window", "clutter_velocity", "centre", "centroid_sd", "reach"):
            if (value := getattr(self, name)) is not None and len(value) != dimensions:
                raise InputError(f"the scene's {name} has {len(value)} axes, but the model is {dimensions}D")

    def detection_rates(self, parts: list[str]) -> np.ndarray:
        """The detection rate of each of these parts."""
        if not isinstance(self.detection, dict):
            return np.full(len(parts), self.detection, float)
        if unknown := [name for name in self.detection if name not in parts]:
            raise InputError(f"detection: {unknown[0]!r} is not a part; {suggest(unknown[0], parts)}")
        if absent := [name for name in parts if name not in self.detection]:
            raise InputError(f"detection: give a rate for {absent[0]!r} too, or one rate for all parts")
        return np.array([self.detection[name] for name in parts])

    def log_clutter_density(self, velocities: np.ndarray) -> np.ndarray:
        """The log density of one clutter point, for each row of (point, axis) velocities. There may be no axes."""
        density = np.full(len(velocities), -np.log(np.asarray(self.window)).sum())
        for values, edges in zip(velocities.T, self.clutter_velocity or (), strict=False):
            widths = np.diff(edges)
            density -= np.log(len(widths) * widths)[np.searchsorted(edges[1:-1], values)]
        return density


@dataclass(frozen=True)
class Frames:
    """A recording's usable points, grouped by frame."""

    start: np.ndarray  # (frame + 1,)
    points: np.ndarray  # (point, feature)
    rows: np.ndarray  # (point,), in the recording's table

    @classmethod
    def of(cls, recording: Recording, features: list[str]) -> Self:
        values, frame = recording.features(features), recording.table["frame"].to_numpy()
        rows = np.flatnonzero(~np.isnan(values).any(1))
        rows = rows[np.argsort(frame[rows], kind="stable")]
        start = np.append(np.searchsorted(frame[rows], recording.frames), len(rows))
        if (counts := np.diff(start)).max() > MAX_POINTS:
            crowded = f"frame {recording.frames[counts.argmax()]} has {counts.max()} points"
            raise InputError(f"{recording.name}: {crowded}; the limit is {MAX_POINTS}")
        return cls(start, values[rows], rows)

    def __len__(self) -> int:
        return len(self.start) - 1

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.start)

    @property
    def frame_of_point(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), self.counts)

    def take(self, frames: np.ndarray) -> "Frames":
        counts = self.counts[frames]
        start = np.append(0, counts.cumsum())
        points = np.arange(start[-1]) + np.repeat(self.start[frames] - start[:-1], counts)
        return Frames(start, self.points[points], self.rows[points])

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Average (point, column) values over each frame; zero where it is empty."""
        frame = self.frame_of_point
        sums = np.stack([np.bincount(frame, column, len(self)) for column in values.T], axis=1)
        return sums / np.maximum(self.counts, 1)[:, None]

    def deviation(self, values: np.ndarray) -> np.ndarray:
        """The standard deviation of (point, column) values in each frame."""
        return np.sqrt(self.mean((values - self.mean(values)[self.frame_of_point]) ** 2))
