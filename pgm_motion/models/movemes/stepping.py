"""From a series to its steps: the body's posture and whereabouts at the model's rate, a piece at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d, minimum_filter1d

from pgm_motion.data.series import LEAST_CONFIDENCE, Series, spelling
from pgm_motion.errors import InputError, suggest
from pgm_motion.models.movemes.arena import Arena, Floor
from pgm_motion.models.movemes.mix_ups import BONE_ERROR, LEAST_STRETCH, MixUps, own_bones, stretch_of
from pgm_motion.models.movemes.posture import bridged, ends_of, facing, frames_from_sight, resampled, without_jumps
from pgm_motion.models.movemes.size_and_vertical import Setting, on_ground, sampled
from pgm_motion.plumbing.workers import in_parallel

SMOOTHING = 0.04  # seconds
LONGEST_BRIDGE = 0.3  # seconds; in a longer gap a keypoint is unknown, and so is the animal if all are
PIECE = 8192  # steps
MARGIN = 2.0  # seconds around a piece that bear on it
INLAND = 3.0  # radii from the edge, beyond which a part is simply in the open
LEAST_ARENA = 8.0  # radii, or about three bodies: the ends of a shorter range are no sign of walls
TOUCHING = 0.3  # radii: a partner is no nearer for being nearer than this
ALONE = 8.0  # and no further for being further than this


class Steps(NamedTuple):
    """Lengths are in body radii. What does not apply, as most of this to channels, has no columns."""

    posture: np.ndarray  # (step, part and axis): with heading removed, or channels in deviations
    movement: np.ndarray  # (step, axis + 1) a second
    known: np.ndarray  # (step,): seen, and probably in no lapse
    company: np.ndarray  # (step, 3): log distances to the nearest partner
    edge: np.ndarray  # (step, part): how far outside the ground that the body covers
    wall: np.ndarray  # (step, 1): how far its outermost part is beyond the arena's floor, or zero
    seen: np.ndarray  # (step,): not inside a long gap
    hidden: np.ndarray  # (step, part): inside a long gap of its own
    stretch: np.ndarray  # (step,), of the bones
    middle: np.ndarray  # (step, axis), with the floor at zero
    heading: np.ndarray  # (step, 2): its cosine and sine
    spot: np.ndarray  # (step, 2): the middle on the arena's ground, in its unit
    zones: np.ndarray  # (step, zone): the distance from each in that unit, which is negative inside

    @classmethod
    def joined(cls, pieces: "Iterable[Steps]", count: int | None = None) -> "Steps":
        """Given the `count` of all their steps, each piece is let go once it is copied."""
        if count is None:
            return cls(*map(np.concatenate, zip(*pieces, strict=True)))
        whole = None
        first = 0
        for piece in pieces:
            whole = whole or cls(*(np.empty((count, *values.shape[1:]), values.dtype) for values in piece))
            for into, values in zip(whole, piece, strict=True):
                into[first : first + len(values)] = values
            first += len(piece.known)
        assert whole
        return whole

    def at(self, rows: slice | np.ndarray) -> "Steps":
        return Steps(*(values[rows] for values in self))


class Company(NamedTuple):
    """An animal's steps and, if the model is of animals in company, those of the nearest other at each."""

    own: Steps
    partner: Steps | None

    @classmethod
    def of(cls, own: Steps, others: Sequence[Steps], is_social: bool) -> "Company":
        """One that is alone has itself, far off."""
        if not is_social:
            return cls(own, None)
        if len(others) < 2:
            return cls(own, others[0] if others else own._replace(middle=own.middle + np.float32(ALONE)))
        distances = [np.linalg.norm(other.middle - own.middle, axis=1) + ALONE * ~other.seen for other in others]
        which = np.argmin(distances, axis=0), np.arange(len(own.seen))
        return cls(own, Steps(*(np.stack(values)[which] for values in zip(*others, strict=True))))

    def at(self, rows: slice) -> "Company":
        return Company(self.own.at(rows), self.partner and self.partner.at(rows))


@dataclass(frozen=True, eq=False, kw_only=True)
class Stepper:
    """Each recording is first brought to the template's size and vertical."""

    names: list[str]
    rate: float
    template: np.ndarray  # (part, axis): the mean posture, or each channel's mean
    size: np.ndarray  # (part, 1): the body's radius, or each channel's deviation
    up: int
    bones: np.ndarray  # (part, part): their usual lengths, or zero
    covariance: np.ndarray  # of the posture
    least_confidence: float = LEAST_CONFIDENCE
    is_social: bool = False
    has_walls: bool = False
    bone_error: float = BONE_ERROR
    vertical: str | None = None  # of recordings that do not say, if it was declared
    arena: Arena | None = None

    @property
    def axes(self) -> int:
        return self.template.shape[1]

    @cached_property
    def lapses(self) -> MixUps:
        return MixUps.of(self.bone_error, len(self.names), self.rate)

    def count(self, series: Series) -> int:
        """Of its steps."""
        return int((len(series.values) - 1) * self.rate / series.fps) + 1

    def steps(self, series: Series) -> Steps:
        reader = Reader(self, series)
        return reader.steps(range(self.count(series)))

    def in_company(self, individuals: Sequence[Series], steps: Sequence[Steps]) -> list[Company]:
        """`steps` are theirs. Those of any further partners are worked out."""
        found = {id(series.values): own for series, own in zip(individuals, steps, strict=True)}
        together = []
        for series, own in zip(individuals, steps, strict=True):
            partners = series.partners if self.is_social else ()
            found |= {id(other.values): self.steps(other) for other in partners if id(other.values) not in found}
            together.append(Company.of(own, [found[id(other.values)] for other in partners], self.is_social))
        return together

    def places(self, posture: np.ndarray) -> np.ndarray:
        """(step, part, axis), in radii from the body's middle."""
        return posture.reshape(-1, *self.template.shape) + (self.template / self.size).astype(posture.dtype)

    def positions(self, posture: np.ndarray, middle: np.ndarray, heading: np.ndarray) -> np.ndarray:
        """(step, part, axis), where they are in the recording's space."""
        places = self.places(posture)
        flat = on_ground(places, self.up) * (heading[:, :1] + 1j * heading[:, 1:])
        places[..., [axis for axis in range(3) if axis != self.up]] = np.stack([flat.real, flat.imag], -1)
        return places + middle[:, None]

    def completed(self, posture: np.ndarray, doubt: np.ndarray) -> np.ndarray:
        """Move each (step, part), by the share `doubt`, to its conditional mean given the parts that are in none."""
        rows = np.flatnonzero(doubt.any(1))
        posture = posture.copy()
        for pattern, own in by_pattern(doubt[rows] > 0):
            absent = pattern.repeat(self.axes)
            weights = np.linalg.solve(self.covariance[np.ix_(~absent, ~absent)], self.covariance[~absent][:, absent])
            cells = np.ix_(rows[own], absent)
            expected = posture[rows[own]][:, ~absent] @ weights
            posture[cells] += doubt[rows[own]][:, pattern].repeat(self.axes, 1) * (expected - posture[cells])
        return posture


class Reader:
    """One series, in its setting."""

    def __init__(self, stepper: Stepper, series: Series) -> None:
        self.stepper = stepper
        self.series = series
        sample = series.select(stepper.names, stepper.axes, stepper.least_confidence, sampled(len(series.values)))
        if stepper.axes > 1:
            vertical = series.up or stepper.vertical
            self.setting = Setting.of(sample, stepper.template, stepper.up, vertical, series.source)
            self.bones = own_bones(sample / self.setting.zoom, stepper.bones)
        self.floor = self._floor(stepper.arena) if stepper.arena else None

    def steps(self, span: range) -> Steps:
        pieces = [span[first : first + PIECE] for first in range(0, len(span), PIECE)]
        steps = Steps.joined(in_parallel(self._piece, pieces), len(span))
        is_sound = self.stepper.lapses.infer(steps.stretch, steps.seen).verdict == 0
        return steps._replace(known=steps.seen & is_sound)

    def _piece(self, span: range) -> Steps:
        stepper = self.stepper
        fps = self.series.fps
        margin = round(MARGIN * stepper.rate) + 2
        wider = np.arange(max(span.start - margin, 0), min(span.stop + margin, stepper.count(self.series)))
        at = wider * fps / stepper.rate
        columns = self._frames(slice(int(at[0]), int(at[-1] + fps / stepper.rate) + 2))
        values = np.nan_to_num(bridged(np.column_stack(list(columns.values()))))
        values = resampled(values, at - int(at[0]), max(1, round(fps / stepper.rate)))
        widths = [column.shape[1] for column in columns.values()]
        stepped = dict(zip(columns, np.split(values, np.cumsum(widths)[:-1], axis=1), strict=True))
        seen = stepped.pop("seen")[:, 0] > 0.5
        stretch = stepped.pop("stretch")[:, 0].clip(LEAST_STRETCH).astype(np.float32)
        doubt = stepped.pop("doubt")
        stepped["posture"] = stepper.completed(stepped["posture"], doubt)
        smooth = {
            name: gaussian_filter1d(column, SMOOTHING * stepper.rate, axis=0, mode="nearest")
            for name, column in stepped.items()
        }
        none = np.empty((len(wider), 0))
        of_bodies = "movement", "company", "edge", "wall", "middle", "heading", "spot", "zones"
        numbers = dict.fromkeys(of_bodies, none) | smooth
        numbers |= self._whereabouts(smooth) if stepper.axes > 1 else {}
        narrow = {name: column.astype(np.float32) for name, column in numbers.items()}
        steps = Steps(known=seen, seen=seen, hidden=doubt > 0.5, stretch=stretch, **narrow)
        return steps.at(slice(span.start - wider[0], span.stop - wider[0]))

    def _frames(self, rows: slice) -> dict[str, np.ndarray]:
        """(frame, column) arrays, with NaN in the gaps."""
        stepper = self.stepper
        fps = self.series.fps
        values = self._values(self.series, rows)
        columns = {"stretch": np.zeros((len(values), 1))}
        if stepper.axes > 1:
            radius = stepper.size[0, 0]
            if stepper.is_social:
                partners = [self._values(partner, rows) for partner in self.series.partners]
                columns["company"] = _company(values, partners, stepper.template)
            columns["stretch"] = stretch_of(values, self.bones, radius)[:, None]
            values = without_jumps(values, fps, radius)
            enough = (~np.isnan(values[..., 0])).sum(1) >= max(2, len(stepper.names) / 3)
            faced = facing(np.where(enough[:, None, None], values, np.nan), stepper.template, stepper.up)
            values = faced.poses
            columns["movement"] = faced.movement * fps / [*[radius] * stepper.axes, 1]
            columns |= {"middle": faced.middle / radius, "heading": faced.heading}
        is_missing = np.isnan(values[..., 0])
        is_gone = minimum_filter1d(is_missing.all(1), 2 * round(LONGEST_BRIDGE * fps / 2) + 1, mode="nearest")
        doubt = (frames_from_sight(is_missing) / (LONGEST_BRIDGE * fps) - 0.5).clip(0, 1)
        posture = ((values - stepper.template) / stepper.size).reshape(len(values), -1)
        return columns | {"posture": posture, "doubt": doubt, "seen": ~is_gone[:, None]}

    def _values(self, series: Series, rows: slice) -> np.ndarray:
        stepper = self.stepper
        values = series.select(stepper.names, stepper.axes, stepper.least_confidence, rows, warn=False)
        if stepper.axes == 1:
            return values
        return (values.reshape(-1, stepper.axes) @ (self.setting.turn / self.setting.zoom)).reshape(values.shape)

    def _whereabouts(self, smooth: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        stepper = self.stepper
        radius = stepper.size[0, 0]
        positions = radius * stepper.positions(smooth["posture"], smooth["middle"], smooth["heading"])
        places = on_ground(positions, stepper.up)
        found = {
            "edge": (self.setting.beyond_range(places) / radius).clip(-INLAND),
            "middle": smooth["middle"] - self.setting.floor / radius * (np.arange(stepper.axes) == stepper.up),
        }
        if stepper.has_walls:
            beyond = self.setting.at_least(LEAST_ARENA * radius).beyond_range(places)
            found["wall"] = beyond.max(1, keepdims=True).clip(0) / radius
        if self.floor:
            paths = self.floor.scale * self.setting.as_recorded(positions, stepper.up)
            middle = paths.mean(1)
            zones = [
                self.floor.distance(number, paths[:, self._part(zone.keypoint)] if zone.keypoint else middle)
                for number, zone in enumerate(self.floor.zones)
            ]
            found |= {
                "spot": np.column_stack([middle.real, middle.imag]),
                "zones": np.reshape(zones, (-1, len(middle))).T,
            }
        return found

    def _part(self, keypoint: str) -> int:
        names = [spelling(name) for name in self.stepper.names]
        if spelling(keypoint) not in names:
            raise InputError(f"a zone's keypoint {keypoint!r} is no part; {suggest(keypoint, self.stepper.names)}")
        return names.index(spelling(keypoint))

    def _floor(self, arena: Arena) -> Floor:
        series = self.series
        if self.stepper.axes == 1:
            raise InputError(f"{series.source} has channels, and an arena needs poses")
        places = np.ma.median(np.ma.masked_invalid(series.values[sampled(len(series.values))]), axis=0).filled(np.nan)
        tracked = dict(zip(series.names, places, strict=True)) | dict(series.landmarks)
        spelled = {spelling(name): place for name, place in tracked.items() if np.isfinite(place).all()}
        if lacking := [name for name in arena.landmarks if spelling(name) not in spelled]:
            raise InputError(f"{series.source} never shows the landmark {lacking[0]!r}; {suggest(lacking[0], tracked)}")
        up = self.setting.recorded_up(self.stepper.up)
        floor = arena.laid_out(lambda name: complex(on_ground(spelled[spelling(name)], up)))
        if not np.isfinite(floor.scale):
            raise InputError(f"{series.source}: the two ends of the arena's ruler are in one place")
        return floor


def by_pattern(marks: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each different row of a boolean matrix, with the numbers of the rows that are like it."""
    packed = np.ascontiguousarray(np.packbits(marks, axis=1))
    _, first, kind = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True)
    return list(zip(marks[first], np.split(kind.argsort(kind="stable"), np.bincount(kind).cumsum()), strict=False))


def _company(poses: np.ndarray, partners: list[np.ndarray], template: np.ndarray) -> np.ndarray:
    """The log distance to any partner's nearest part: from each end of the body, and from its own nearest part."""
    filled = np.ascontiguousarray(bridged(poses).T)
    squares = np.full(filled.shape[1:], np.inf)
    for partner in partners:
        for part in bridged(partner).transpose(1, 2, 0):
            squares = np.fmin(squares, ((filled - part[:, None]) ** 2).sum(0))
    nearest = np.sqrt(squares / (template**2).sum(1).mean()).clip(max=ALONE)
    ends = [nearest[side].min(0) for side in ends_of(template)]
    return np.log(np.column_stack([*ends, nearest.min(0)]) + TOUCHING)
