"""Marker sets: which points are physical markers, on which segment each lies, and which may be taken off."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from pgm_motion.errors import suggest
from pgm_motion.models.schema import Declaration, from_toml

SHIPPED = Path(__file__).parents[2] / "marker_sets"
LEAST_SHARED = 6  # names of a convention by which it is recognised
_SIDES = re.compile(r"left|right|[lr]", re.IGNORECASE)
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


class MarkerSet(Declaration):
    """Its names match a file's whatever their letter case.

    Attributes:
        segments: The markers on each segment.
        markers: Those whose segment is not known.
        calibration: Markers that are worn in the static trial alone.
        optional: Markers that are often taken off after the static trial.
        unanchored: Markers with no bony landmark, such as wands, whose place differs most between people.
        computed: Patterns, such as "[LR]HJC", of the points that software adds.
        under: For a marker that a device hides, the device's three markers. Their arms meet at right angles there.
        inferred: Markers whose place was worked out from others, and not seen in training.
        places: Each marker's place in its segment's own axes, in any one unit.
    """

    segments: dict[str, tuple[str, ...]] = {}  # noqa: RUF012, as Pydantic copies defaults
    markers: tuple[str, ...] = ()
    calibration: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    unanchored: tuple[str, ...] = ()
    inferred: tuple[str, ...] = ()
    computed: tuple[str, ...] = ()
    under: dict[str, tuple[str, str, str]] = {}  # noqa: RUF012
    places: dict[str, tuple[float, float, float]] = {}  # noqa: RUF012

    @property
    def names(self) -> list[str]:
        return [*(name for names in self.segments.values() for name in names), *self.markers]

    @property
    def segment_of(self) -> dict[str, str]:
        return {name: segment for segment, names in self.segments.items() for name in names}

    def is_computed(self, name: str) -> bool:
        return name not in self.names and any(fnmatchcase(name.upper(), each.upper()) for each in self.computed)

    def renamed(self, names: Mapping[str, str]) -> "MarkerSet":
        """With just these markers, under their new names."""

        def kept(markers: Iterable[str]) -> Any:
            return tuple(names[marker] for marker in markers if marker in names)

        lists = {
            key: kept(getattr(self, key)) for key in ("markers", "calibration", "optional", "unanchored", "inferred")
        }
        devices = {marker: kept(arms) for marker, arms in self.under.items()}
        return MarkerSet(
            segments={segment: kept(markers) for segment, markers in self.segments.items() if kept(markers)},
            computed=self.computed,
            under={names[marker]: arms for marker, arms in devices.items() if marker in names and len(arms) == 3},
            places={names[marker]: place for marker, place in self.places.items() if marker in names},
            **lists,
        )

    def spelled_as(self, labels: Iterable[str]) -> "MarkerSet":
        spelling = {label.upper(): label for label in labels}
        return self.renamed({name: spelling.get(name.upper(), name) for name in self.names})

    def extended(self, other: "MarkerSet") -> "MarkerSet":
        """With another's markers too, and whatever more it says of these."""
        other = other.spelled_as(self.names)
        added = other.renamed({name: name for name in other.names if name not in self.names})
        segments = {
            segment: self.segments.get(segment, ()) + added.segments.get(segment, ())
            for segment in self.segments | added.segments
        }
        lists = {
            key: list(dict.fromkeys(getattr(self, key) + getattr(other, key)))
            for key in ("calibration", "optional", "unanchored", "computed")
        }
        return self.but(
            segments=segments, markers=self.markers + added.markers, under=other.under | self.under, **lists
        )

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = self.names
        if twice := [name for name, count in Counter(map(str.upper, names)).items() if count > 1]:
            raise ValueError(f"the marker {twice[0]!r} stands twice")
        arms = [arm for device in self.under.values() for arm in device]
        for name in (*self.calibration, *self.optional, *self.unanchored, *self.under, *arms, *self.places):
            if name not in names:
                raise ValueError(f"{name!r} is in neither `segments` nor `markers`; {suggest(name, names)}")
        return self


def read_toml_set(path: Path) -> MarkerSet:
    return from_toml(path, ["marker_set"], lambda _: MarkerSet)


@cache
def conventions() -> dict[str, MarkerSet]:
    """The sets that we ship, by name."""
    return {path.stem: read_toml_set(path) for path in sorted(SHIPPED.glob("*.toml"))}


def recognised(labels: Sequence[str]) -> MarkerSet:
    """All that the conventions say whose names these labels use."""
    known = MarkerSet()
    for convention in conventions().values():
        spelled = convention.spelled_as(labels)
        if len(set(spelled.names) & set(labels)) >= LEAST_SHARED:
            known = known.extended(spelled)
    return known


def twins_of(names: Sequence[str]) -> list[int]:
    """For each name, the index of that on the body's other side, or its own."""
    index = {name.lower(): number for number, name in enumerate(names)}

    def twin(name: str) -> int:
        sides = _SIDES.finditer(name)
        mirrored = (name[: side.start()] + _OTHER_SIDE[side[0]] + name[side.end() :] for side in sides)
        return next((index[other] for other in mirrored if other in index), index[name])

    twins = [twin(name.lower()) for name in names]
    return [other if twins[other] == own else own for own, other in enumerate(twins)]


def sides_of(names: Sequence[str]) -> list[str]:
    """For each name, "left" or "right" if it has a twin, and otherwise "middle"."""

    def side(name: str, twin: str) -> str:
        return next(
            ("left" if own == "l" else "right" for own, other in zip(name, twin, strict=False) if own != other),
            "middle",
        )

    return [side(name.lower(), names[twin].lower()) for name, twin in zip(names, twins_of(names), strict=True)]
