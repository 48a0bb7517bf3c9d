"""What belongs to the recording being labeled, and not to the body: clutter, occlusion and where a body may be."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Annotated, Any, Self, TypeVar

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator, model_validator
from scipy.special import softmax

from pgm_motion.data.frames import Frames
from pgm_motion.errors import InputError, suggest
from pgm_motion.models.schema import Declaration

MAX_BODIES = 32
BEHIND = 0.35  # of its usual detection rate, with which a part of an occluded body is seen
MOST_DETECTION = 1 - 1e-12  # so that a frame with too few points keeps a finite score
UNEVEN = 0.05  # the share of bodies whose parts are seen each by itself, however even the rest are
LEARNABLE = ("presence", "detection", "clutter")
Rate = Annotated[float, Field(gt=0, le=1)]
AnyScene = TypeVar("AnyScene", bound="Scene")


def is_tensor(value: object) -> bool:
    """Without importing torch."""
    return hasattr(value, "requires_grad")


class Scene(Declaration):
    """The conditions of one recording. Whatever is left out is estimated from it.

    For a program, `presence`, `detection` and `clutter` may be tensors, to be learned.

    Attributes:
        presence: The share of frames that hold a body.
        detection: The chance that a part of a present body is seen: one for all parts, or one for each by name.
        occlusion: The share of bodies that are behind something, so that most of their parts are hidden together.
        evenness: How closely the number of parts seen keeps to its usual value, as one over a variance. At zero, each
            part is seen or not by itself.
        clutter: The mean number of clutter points in a frame.
        bursts: Whether a frame has more, if its number of points proves that. By default, unless `clutter` is given.
        window: The size, along each axis, of the region over which clutter is spread evenly.
        clutter_velocity: For each axis, ascending edges of bins that hold equal shares of the clutter's velocities.
        clumping: The share of clutter that is near another point and moves with it, as corners on one object do.
        centre: The middle of the window, and of the centroid's range. By default, the mean of each frame's points.
        centroid_sd: The centroid's deviation from `centre` along each axis. By default it follows `reach`.
        reach: That deviation as a share of the deviation of each frame's points.
        bodies: The most bodies in one frame.
        tolerance: How far a rigid body may depart from its training data: noise on each point in body radii, a share of
            its size, and an angle in radians at each joint.
        likeness: The share of parts that look as they did in training. Zero leaves appearance out.
        mirrored: For each axis of a picture, whether it runs the other way than in training, as when someone walks
            the other way or y runs down. The other settings are of the picture turned back.
        adapt: Whether unrelated frames may show how their people differ from the training data's. By default they may.
        unit: How many of the recording's units of length make one of the model's. Lengths above are in the model's.
    """

    presence: Rate | None = None
    detection: Rate | dict[str, Rate] | None = None
    occlusion: float | None = Field(default=None, ge=0, lt=1)
    evenness: NonNegativeFloat | None = None
    clutter: NonNegativeFloat | None = None
    bursts: bool | None = None
    window: Sequence[PositiveFloat] | None = None
    clutter_velocity: Sequence[Sequence[float]] | None = None
    clumping: float | None = Field(default=None, ge=0, lt=1)
    centre: Sequence[float] | None = None
    centroid_sd: Sequence[PositiveFloat] | None = None
    reach: Sequence[PositiveFloat] | None = None
    bodies: int | None = Field(default=None, ge=1, le=MAX_BODIES)
    tolerance: tuple[PositiveFloat, NonNegativeFloat, NonNegativeFloat] | None = None
    likeness: float | None = Field(default=None, ge=0, le=1)
    mirrored: tuple[bool, bool] | None = None
    adapt: bool | None = None
    unit: PositiveFloat | None = None

    @field_validator(*LEARNABLE, mode="wrap")
    @classmethod
    def _keep_tensor(cls, value: Any, check: Callable[[Any], Any]) -> Any:
        if not is_tensor(value):
            return check(value)
        from pgm_motion.compiling.hooks import paused  # which imports torch

        with paused():  # a replay need not look at the numbers again
            for number in value.reshape(-1).tolist():
                check(number)
        return value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(len(edges) < 2 or (np.diff(edges) <= 0).any() for edges in self.clutter_velocity or ()):
            raise ValueError("clutter_velocity: each axis needs two or more edges, ascending")
        return self

    def over(self, other: AnyScene) -> AnyScene:
        """This scene, with what it leaves out taken from another. It is complete if that one is."""
        return type(other)(**dict(other) | {name: value for name, value in self if value is not None})

    @property
    def has_bursts(self) -> bool:
        return self.clutter is None if self.bursts is None else self.bursts

    def check_axes(self, dimensions: int) -> None:
        for name in ("window", "clutter_velocity", "centre", "centroid_sd", "reach", "mirrored"):
            if (value := getattr(self, name)) is not None and len(value) != dimensions:
                raise InputError(f"the scene's {name} has {len(value)} axes, but the model is {dimensions}D")

    def signs(self, columns: int) -> np.ndarray:
        """By which positions, and then any velocities, turn from the picture's axes to the model's, or back."""
        return np.resize(np.where(self.mirrored or False, -1, 1), columns).astype(np.int8)

    def turned(self, frames: Frames) -> Frames:
        """A picture's points, in the model's axes."""
        if not any(self.mirrored or ()):
            return frames
        return replace(frames, points=frames.points * self.signs(frames.points.shape[1]))


class CompleteScene(Scene):
    """A scene with nothing left to estimate. Without a `centre` or a `centroid_sd`, each frame has its own."""

    presence: Rate
    detection: Rate | dict[str, Rate]
    occlusion: float = Field(default=0.0, ge=0, lt=1)
    evenness: NonNegativeFloat = 0.0
    clutter: NonNegativeFloat
    window: Sequence[PositiveFloat]
    clumping: float = Field(default=0.0, ge=0, lt=1)
    bodies: int = Field(default=1, ge=1, le=MAX_BODIES)
    likeness: float = Field(default=0.0, ge=0, le=1)
    unit: PositiveFloat = 1.0

    def plain(self, parts: list[str]) -> "CompleteScene":
        """With numbers in place of tensors."""
        numbers = {name: value.tolist() for name, value in self if is_tensor(value)}
        if isinstance(rates := numbers.get("detection"), list):
            if len(rates) != len(parts):
                raise InputError(f"detection has {len(rates)} rates, and the body {len(parts)} parts")
            numbers["detection"] = dict(zip(parts, rates, strict=True))
        return Scene(**numbers).over(self)

    def occluded(self) -> "CompleteScene":
        """The scene of a body that is known to be behind something."""
        rates = self.detection
        lowered = {name: BEHIND * rate for name, rate in rates.items()} if isinstance(rates, dict) else BEHIND * rates
        return Scene(detection=lowered, occlusion=0, evenness=0).over(self)

    def empty_frame_log_odds(self, parts: list[str]) -> float:
        """That a body shows none of these parts."""
        scenes = self, self.occluded()
        missed = [np.prod(1 - each.detection_rates(parts)) * each.count_weights(parts)[0] for each in scenes]
        return float(np.log(np.dot(missed, [1 - self.occlusion, self.occlusion]) + np.finfo(float).tiny))

    def count_weights(self, parts: list[str]) -> np.ndarray:
        """For each number of parts seen: its chance, over that if each were seen or not by itself."""
        if not self.evenness:
            return np.ones(len(parts) + 1)
        rates = self.detection_rates(parts)
        by_itself = reduce(np.convolve, np.column_stack([1 - rates, rates]))
        nearness = softmax(-0.5 * self.evenness * (np.arange(len(parts) + 1) - rates.sum()) ** 2)
        return UNEVEN + (1 - UNEVEN) * nearness / (by_itself @ nearness)

    def detection_rates(self, parts: list[str]) -> np.ndarray:
        """The detection rate of each of these parts."""
        if not isinstance(self.detection, dict):
            return np.full(len(parts), min(self.detection, MOST_DETECTION), float)
        if unknown := [name for name in self.detection if name not in parts]:
            raise InputError(f"detection: {unknown[0]!r} is not a part; {suggest(unknown[0], parts)}")
        if absent := [name for name in parts if name not in self.detection]:
            raise InputError(f"detection: give a rate for {absent[0]!r} too, or one rate for all parts")
        return np.minimum([self.detection[name] for name in parts], MOST_DETECTION)

    def log_clutter_density(self, velocities: np.ndarray) -> np.ndarray:
        """The log density of one clutter point, for each row of (point, axis) velocities. There may be no axes."""
        density = np.full(len(velocities), -np.log(np.asarray(self.window)).sum())
        for values, edges in zip(velocities.T, self.clutter_velocity or (), strict=False):
            widths = np.diff(edges)
            density -= np.log(len(widths) * widths)[np.searchsorted(edges[1:-1], values)]
        return density
