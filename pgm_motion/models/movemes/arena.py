"""Zones and objects on the ground, given as places or as tracked landmarks, with a scale."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from pgm_motion.models.schema import Declaration, from_toml
from pgm_motion.plumbing.files import PathLike

Point = str | tuple[float, float]  # a landmark's name, or a place in the recording's coordinates
WHOLE = "arena"  # the name of everywhere


class Zone(Declaration):
    """A polygon, or the surroundings of a line or of an object.

    Attributes:
        points: One for an object, two for a line, or the corners in their order.
        size: Shrinks or grows it about its middle: 0.5 halves its sides.
        margin: How far beyond it still counts as inside, in the arena's unit.
        outside: Whether the zone is all the rest.
        keypoint: The part that must be inside. By default it is the body's middle.
    """

    points: tuple[Point, ...] = Field(min_length=1)
    size: float = Field(default=1.0, gt=0)
    margin: float = Field(default=0.0, ge=0)
    outside: bool = False
    keypoint: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.points) < 3 and not self.margin:
            raise ValueError("a zone of one or two points needs a margin")
        return self


class Arena(Declaration):
    """Attributes:
    zones: By name.
    ruler: Two points that are `length` apart. Without it, one of the recording's coordinates is that long.
    unit: The name of the unit of `length`, such as "cm".
    """

    zones: dict[str, Zone] = Field(default_factory=dict)
    ruler: tuple[Point, Point] | None = None
    length: float = Field(default=1.0, gt=0)
    unit: str = "units"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bad := [name for name in self.zones if name == WHOLE or "/" in name or not name.strip()]:
            raise ValueError(f"a zone cannot be named {bad[0]!r}")
        return self

    @classmethod
    def read(cls, path: PathLike) -> "Arena":
        return from_toml(path, ["arena"], lambda _: cls)

    @property
    def landmarks(self) -> list[str]:
        points = [*(self.ruler or ()), *(point for zone in self.zones.values() for point in zone.points)]
        return list(dict.fromkeys(point for point in points if isinstance(point, str)))

    def laid_out(self, find: Callable[[str], complex]) -> "Floor":
        """In one recording, where `find` gives a landmark's place."""

        def places(points: tuple[Point, ...]) -> np.ndarray:
            return np.array([find(point) if isinstance(point, str) else complex(*point) for point in points])

        with np.errstate(divide="ignore"):
            scale = self.length / (np.abs(np.diff(places(self.ruler))[0]) if self.ruler else 1.0)
        corners = [scale * places(zone.points) for zone in self.zones.values()]
        return Floor(list(self.zones.values()), corners, float(scale))


class Floor(NamedTuple):
    """Places are complex numbers, in the arena's unit."""

    zones: list[Zone]
    corners: list[np.ndarray]
    scale: float  # that unit's for each of the recording's

    def distance(self, number: int, path: np.ndarray) -> np.ndarray:
        """From a zone: negative inside."""
        zone = self.zones[number]
        middle = self.corners[number].mean()
        corners = middle + zone.size * (self.corners[number] - middle)
        nearest = np.full(len(path), np.inf)
        winding = np.zeros(len(path))
        for start, end in zip(corners, np.roll(corners, -1), strict=True):
            side = end - start
            along = (((path - start) * side.conjugate()).real / (abs(side) ** 2 + 1e-30)).clip(0, 1)
            nearest = np.minimum(nearest, np.abs(path - start - along * side))
            winding += np.angle((end - path) * (start - path).conjugate())
        beyond = np.where(np.abs(winding) > np.pi, -nearest, nearest) - zone.margin
        return -beyond if zone.outside else beyond
