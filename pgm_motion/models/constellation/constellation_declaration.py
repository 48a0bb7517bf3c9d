"""The declaration of a constellation in several projection spaces (Filipovych and Ribeiro 2 and 3)."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from pgm_motion.data.delimited import BLANKS
from pgm_motion.data.measurements import measurements, usual_measurements
from pgm_motion.data.recording import POSITIONS, Recording
from pgm_motion.errors import InputError, suggest
from pgm_motion.models.schema import Declaration, Model

MAX_PARTS = 64
MAX_POINTS = 20_000  # of a space in one frame


class Space(Declaration):
    """One projection.

    Attributes:
        parts: In each of its partial models. The first is the landmark.
        parents: For a tree, the parent of each part after the landmark, by its number from zero. By default, a star.
        augmented: How many of the last shared axes the space lacks. Along them its points lie in slices, like frames.
        models: How many partial models to start with.
        offsets: Or, for each, where along the last axis it starts, from the first space's landmark.
        measurements: Its columns. By default, each `appearance_*` that its points have.
        looks: How many of their principal components to keep.
        kinds: The Gaussians in the mixture for clutter.
    """

    parts: int = Field(default=3, ge=1, le=MAX_PARTS)
    parents: tuple[int, ...] | None = None
    augmented: int = Field(default=0, ge=0, le=2)
    models: int = Field(default=1, ge=1, le=32)
    offsets: tuple[float, ...] | None = Field(default=None, min_length=1, max_length=32)
    measurements: tuple[str, ...] | None = None
    looks: int = Field(default=16, ge=1, le=256)
    kinds: int = Field(default=1, ge=1, le=256)

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = self.parents
        if given is not None and (len(given) != self.parts - 1 or not all(0 <= p <= n for n, p in enumerate(given))):
            raise ValueError("parents: each part after the landmark needs one, and it must be an earlier part")
        return self


class Constellation(Model):
    """Partial models in spaces that share their location axes, each tied to the landmark of the first.

    Attributes:
        spaces: By the names in the points' `space` column. The first has one partial model, and is not augmented.
        constrained: Whether a partial model in an augmented space must lie within one slice (5).
        guided: Whether such models start from where the others have been found (3.1).
        pruning: Whether partial models that do not pay for their parameters are removed (3.2).
        deviation: For each axis, how far a part is expected to stray. By default, 3% of the points' extent.
        reach: For each axis, how far from its parent to look for a new part. By default, anywhere.
        restarts: How many fits of the first space to choose from.
        iterations: The most of EM, on the first space and then on all.
    """

    kind = "constellation"
    spaces: dict[str, Space] = Field(min_length=1, max_length=16)
    constrained: bool = True
    guided: bool = True
    pruning: bool = True
    deviation: tuple[PositiveFloat, ...] | None = None
    reach: tuple[PositiveFloat, ...] | None = None
    restarts: int = Field(default=3, ge=1, le=100)
    iterations: int = Field(default=30, ge=1, le=1000)

    @model_validator(mode="after")
    def _check(self) -> Self:
        name, first = next(iter(self.spaces.items()))
        if first.augmented or first.models > 1 or first.offsets:
            raise ValueError(f"spaces: {name!r} comes first, so it has one model and cannot be augmented")
        return self

    def resolved(self, recordings: Sequence[Recording]) -> Self:
        """With each space's measurements named."""
        spaces = {}
        for name, space in self.spaces.items():
            tables = [recording.table[rows] for recording in recordings if (rows := self._rows(recording, name)).any()]
            if not tables:
                raise InputError(f"{recordings[0].name}: no point is in the space {name!r}")
            usual = [
                column
                for column in usual_measurements(recordings)
                if tables[0][column].mask(tables[0][column].isin(BLANKS)).notna().any()
            ]
            spaces[name] = space.but(measurements=space.measurements or usual)
            if not spaces[name].measurements:
                raise InputError(
                    f"{recordings[0].name}: the space {name!r} has no `appearance_*` column; name its measurements"
                )
        return self.but(spaces=spaces)

    def points(self, recordings: Sequence[Recording]) -> tuple[list["Points"], list[np.ndarray]]:
        """Each space's points, and their rows in their own recordings. Each frame is an instance."""
        axes = list(POSITIONS[: recordings[0].dimensions])
        first = np.cumsum([0, *(len(recording.frames) for recording in recordings)])
        points = []
        rows = []
        for name, space in self.spaces.items():
            pieces = []
            for recording, offset in zip(recordings, first, strict=False):
                members = np.flatnonzero(self._rows(recording, name))
                places = recording.features(axes).astype(float)
                values = measurements(recording, space.measurements or ())[members]
                frame = recording.table["frame"].to_numpy()[members]
                lacking = np.isnan(places[members]) & (
                    ~np.isnan(places[members]).all(0) | (np.arange(len(axes)) < len(axes) - space.augmented)
                )
                if (bad := lacking.any(1) | np.isnan(values).any(1)).any():
                    raise InputError(
                        f"{recording.name}: a point of {name!r} in frame {frame[bad][0]} "
                        "lacks a coordinate or measurement"
                    )
                if len(members) and (most := np.bincount(frame - frame.min()).max()) > MAX_POINTS:
                    raise InputError(
                        f"{recording.name}: a frame has {most:,} points of {name!r}; the limit is {MAX_POINTS:,}"
                    )
                pieces.append((offset + recording.frames.searchsorted(frame), places[members], values, members))
            *joined, members = map(np.concatenate, zip(*pieces, strict=True))
            points.append(Points(*joined))
            rows.append(members)
        return points, rows

    def _rows(self, recording: Recording, name: str) -> np.ndarray:
        table = recording.table.rename(columns=lambda column: "space" if column.casefold() == "space" else column)
        placed = table["x"].notna().to_numpy()
        if "space" not in table:
            if len(self.spaces) > 1:
                raise InputError(f"{recording.name}: no column 'space', which says what space each point is in")
            return placed
        given = table["space"].astype(str).str.strip().str.casefold()
        if (unknown := placed & ~given.isin([declared.casefold() for declared in self.spaces])).any():
            word = str(given[unknown].iloc[0])
            raise InputError(f"{recording.name}: the model has no space {word!r}; {suggest(word, self.spaces)}")
        return placed & (given == name.casefold()).to_numpy()


class Points(NamedTuple):
    """One space's points, before whitening. An axis that the space has no value for is NaN."""

    instance: np.ndarray
    places: np.ndarray
    values: np.ndarray
