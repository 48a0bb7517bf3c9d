"""Turning a series into the features in which movemes are described."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter1d, minimum_filter1d

from pgm_motion.data.series import LEAST_CONFIDENCE, Series, spelling
from pgm_motion.errors import InputError
from pgm_motion.models.movemes.posture import bridged, facing, mean_posture, resampled, without_jumps
from pgm_motion.models.movemes.setting import (
    BONE_ERROR,
    beyond_range,
    bone_errors,
    landmarks_in,
    mixed_up,
    upright,
    zoom_of,
)

FASTEST = 30.0  # steps a second
SMOOTHING = 0.04  # seconds
LONGEST_BRIDGE = 0.3  # seconds; beyond it a gap gives no evidence
LEAST_SEEN = 0.1  # of the frames
COMPONENTS = 6
SHAPE_COMPONENTS = 4
MOST_PAIRS = 120
BLUR = 0.15  # radii, added to a distance so that the logarithm of a short one is not all noise
VARIANCE_KEPT = 0.95
SAMPLE = 5000
UNEXPLAINED = 0.05  # the variance of a coordinate beyond the main components, as a share of one of theirs
INLAND = 3.0  # radii from the edge, beyond which a part is simply in the open
TOUCHING = 0.3  # radii: a partner is no nearer for being nearer than this
ALONE = 8.0  # and no further for being further than this


class Steps(NamedTuple):
    """A series at the encoder's rate."""

    posture: np.ndarray  # (step, part and axis): in body radii with heading removed, or channels in deviations
    movement: np.ndarray  # (step, axis + 1) a second, or no columns for channels
    known: np.ndarray  # (step,): not inside a long gap, nor where the keypoints are mixed up
    company: np.ndarray  # (step, 3): log distances to the nearest partner, or no columns if the model has none
    edge: np.ndarray  # (step, part): radii outside the ground that the body covers, or no columns for channels


@dataclass(frozen=True, eq=False)
class Encoder:
    """Features are the main components of the body's shape, the velocities of its posture with its own, the log of its
    speed, and how near its partner is. Each recording is first brought to the template's size and axes.

    The shape is the log distances between parts, in which a head that tilts counts as much as a tail that swings.
    Without a `shape_basis`, as for channels, the posture stands for it.
    """

    names: list[str]
    rate: float
    template: np.ndarray  # (part, axis): the mean posture, or each channel's mean
    size: np.ndarray  # (part, 1): the body's radius, or each channel's deviation
    up: int
    basis: np.ndarray  # (part and axis, component)
    least_speed: float
    centre: np.ndarray  # (feature,)
    scale: np.ndarray
    least_confidence: float = LEAST_CONFIDENCE
    is_social: bool = False
    bone_error: float = BONE_ERROR
    shape_basis: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))  # (pair, component)
    shape_to_posture: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))  # (component + 1, part and axis)

    @classmethod
    def learn(
        cls,
        series: Sequence[Series],
        keypoints: Sequence[str] | None = None,
        least_confidence: float = LEAST_CONFIDENCE,
    ) -> Self:
        axes = series[0].values.shape[2]
        names = list(keypoints or _parts_of(series, least_confidence))
        stride = 1 + sum(len(individual.values) for individual in series) // SAMPLE
        samples = [individual.select(names, axes, least_confidence, warn=False)[::stride] for individual in series]
        sample = np.concatenate(_alike(samples, series) if axes > 1 else samples)
        seen = ~np.isnan(sample).any(2)
        kept = seen.mean(0) >= LEAST_SEEN * seen.mean(0).max()
        if not seen.any() or kept.sum() < min(axes, 2):
            raise InputError(f"{series[0].source} has too little that is seen with confidence")
        if not kept.all():
            warnings.warn(f"left out, as nearly always missing: {', '.join(np.array(names)[~kept])}", stacklevel=2)
        names = [name for name, is_kept in zip(names, kept, strict=True) if is_kept]
        sample = sample[seen[:, kept].any(1)][:, kept]
        if axes == 1:
            template = np.nanmean(sample, axis=0)
            up = 0
            size = np.nanstd(sample, axis=0)
            bone_error = BONE_ERROR
        else:
            template, up = mean_posture(sample)
            size = np.full((len(names), 1), np.sqrt((template**2).sum(1).mean()))
            errors = bone_errors(sample / zoom_of(sample, template), template).compressed()
            bone_error = max(BONE_ERROR, 0.75 * float(np.quantile(errors, 0.9))) if len(errors) else BONE_ERROR
        rate = min(FASTEST, *(individual.fps for individual in series))
        raw = cls(
            names,
            rate,
            template,
            np.where(size > 1e-9 * np.abs(template).max(), size, 1.0),
            up,
            np.empty((template.size, 0)),
            0,
            template,
            template,
            least_confidence,
            axes > 1 and 2 * sum(bool(individual.partners) for individual in series) > len(series),
            bone_error,
        )
        steps = [raw.steps(individual) for individual in series]
        posture = np.concatenate([encoded.posture[encoded.known][::stride] for encoded in steps])
        if not len(posture):
            raise InputError(f"{series[0].source} has too little that is seen with confidence")
        _, singular, directions = np.linalg.svd(posture - posture.mean(0), full_matrices=False)
        count = min(COMPONENTS, 1 + int(np.searchsorted((singular**2).cumsum(), VARIANCE_KEPT * (singular**2).sum())))
        basis = directions[: count if axes > 1 else COMPONENTS].T
        raw = replace(raw, basis=basis)._with_shape(posture)
        blocks = [np.concatenate(block) for block in zip(*map(raw._blocks, steps), strict=True)]
        known = np.concatenate([encoded.known for encoded in steps])
        least = max(0.1 * float(np.median(blocks[2][known])), 1e-6)
        company = np.concatenate([encoded.company for encoded in steps])
        blocks = [blocks[0][known], blocks[1][known], np.log(blocks[2][known] + least), company[known]]
        # Within a block the larger components count more. A moveme is a motion, so the shape counts half.
        scale = np.concatenate([np.full(block.shape[1], max(np.sqrt(block.var(0).sum()), 1e-6)) for block in blocks])
        scale[: blocks[0].shape[1]] *= 2
        return replace(raw, least_speed=least, centre=np.hstack(blocks).mean(0), scale=scale)

    def _with_shape(self, posture: np.ndarray) -> Self:
        """Two parts have one distance, which hardly changes."""
        if self.template.shape[1] == 1 or len(self.names) < 3:
            return self
        distances = self.log_distances(posture)
        basis = np.linalg.svd(distances - distances.mean(0), full_matrices=False)[2][:SHAPE_COMPONENTS].T
        back = np.linalg.lstsq(np.column_stack([distances @ basis, np.ones(len(posture))]), posture)[0]
        return replace(self, shape_basis=basis, shape_to_posture=back)

    def places(self, posture: np.ndarray) -> np.ndarray:
        """(step, part, axis), in radii from the body's middle."""
        return posture.reshape(-1, *self.template.shape) + self.template / self.size

    def log_distances(self, posture: np.ndarray) -> np.ndarray:
        one, other = (ends[:: 1 + len(ends) // MOST_PAIRS] for ends in np.triu_indices(len(self.names), 1))
        squares = sum((axis[one] - axis[other]) ** 2 for axis in np.ascontiguousarray(self.places(posture).T))
        return np.log(np.sqrt(squares) + BLUR).T

    def steps(self, series: Series) -> Steps:
        values = series.select(self.names, self.template.shape[1], self.least_confidence)
        movement = np.empty((len(values), 0))
        company = np.empty((len(values), 0))
        edge = np.empty((len(values), 0))
        is_mixed_up = np.zeros(len(values), bool)
        if values.shape[2] > 1:
            radius = self.size[0, 0]
            zoom = zoom_of(values, self.template)
            if self.is_social:
                company = _company(values, series.partners_as(self.names, self.least_confidence), self.template, zoom)
            values = upright(values / zoom, self.template, self.up, series.source)
            is_mixed_up = mixed_up(values, self.template, self.bone_error, series.fps)
            values = without_jumps(values, series.fps, radius)
            edge = (beyond_range(values, self.up) / radius).clip(-INLAND)
            enough = (~np.isnan(values[..., 0])).sum(1) >= max(2, len(self.names) / 3)
            values, movement = facing(np.where(enough[:, None, None], values, np.nan), self.template, self.up)
            movement = movement * series.fps / [*[radius] * values.shape[2], 1]
        seen = (~np.isnan(values[..., 0])).any(1)
        near = ~minimum_filter1d(~seen, 2 * round(LONGEST_BRIDGE * series.fps / 2) + 1, mode="nearest") & ~is_mixed_up
        posture = self._completed(bridged(((values - self.template) / self.size).reshape(len(values), -1)))
        columns = np.nan_to_num(bridged(np.column_stack([posture, movement, company, edge, near])))
        columns = resampled(columns, series.fps, self.rate)
        smooth = gaussian_filter1d(columns[:, :-1], SMOOTHING * self.rate, axis=0, mode="nearest")
        widths = posture.shape[1], movement.shape[1], company.shape[1]
        posture, movement, company, edge = np.split(smooth, np.cumsum(widths), axis=1)
        return Steps(posture, movement, columns[:, -1] > 0.5, company, edge)

    def _completed(self, posture: np.ndarray) -> np.ndarray:
        """A part that a recording never shows is where the main components of the others put it."""
        absent = np.isnan(posture).all(0)
        if absent.any() and not absent.all():
            seen = self.basis[~absent]
            weights = np.linalg.solve(seen.T @ seen + UNEXPLAINED * np.eye(seen.shape[1]), seen.T)
            posture[:, absent] = posture[:, ~absent] @ weights.T @ self.basis[absent].T
        return posture

    def features(self, steps: Steps) -> np.ndarray:
        shape, velocity, speed = self._blocks(steps)
        blocks = shape, velocity, np.log(speed + self.least_speed), steps.company
        return (np.hstack(blocks) - self.centre) / self.scale

    def posture_of(self, features: np.ndarray) -> np.ndarray:
        """Undo `features`, as far as the main components go."""
        values = features * self.scale + self.centre
        if not self.shape_basis.size:
            return values[:, : self.basis.shape[1]] @ self.basis.T
        return values[:, : self.shape_basis.shape[1]] @ self.shape_to_posture[:-1] + self.shape_to_posture[-1]

    def _blocks(self, steps: Steps) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        posture = steps.posture
        shape = self.log_distances(posture) @ self.shape_basis if self.shape_basis.size else posture @ self.basis
        change = np.gradient(posture, axis=0) * self.rate if len(posture) > 1 else 0 * posture
        # Moving the whole body by one radius moves every part by one.
        movement = steps.movement * np.sqrt(posture.shape[1] / max(steps.movement.shape[1] - 1, 1)) / 2
        speed = np.sqrt((change**2).sum(1, keepdims=True) + (movement**2).sum(1, keepdims=True))
        velocity = np.hstack([change @ self.basis, movement])
        # With the root of its length, fast motions do not take all the movemes from slow ones.
        return shape, velocity / (np.sqrt(np.linalg.norm(velocity, axis=1, keepdims=True)) + 1e-9), speed

    def to_dataset(self) -> xr.Dataset:
        dims: dict[str, tuple[str, ...]] = {"template": ("name", "axis"), "size": ("name", "one")}
        dims |= {"basis": ("coordinate", "component"), "centre": ("feature",), "scale": ("feature",)}
        dims |= dict.fromkeys(("rate", "up", "least_speed", "bone_error"), ())
        if self.shape_basis.size:
            dims |= {"shape_basis": ("pair", "shape"), "shape_to_posture": ("shape_or_one", "coordinate")}
        settings = {"least_confidence": self.least_confidence, "is_social": int(self.is_social)}
        return xr.Dataset(
            {name: (axes, getattr(self, name)) for name, axes in dims.items()} | settings, {"name": self.names}
        )

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> Self:
        values = {
            str(name): variable.values if variable.ndim else variable.item()
            for name, variable in dataset.data_vars.items()
        }
        return cls([str(name) for name in dataset["name"].values], **values)  # type: ignore[arg-type]


def _parts_of(series: Sequence[Series], least_confidence: float) -> list[str]:
    """All names, however they are spelled, but for an arena's landmarks."""
    names = list(
        {spelling(name): name for individual in reversed(series) for name in reversed(individual.names)}.values()
    )[::-1]
    axes = series[0].values.shape[2]
    if axes == 1:
        return names
    votes = np.mean(
        [landmarks_in(individual.select(names, axes, least_confidence, warn=False)) for individual in series], 0
    )
    if landmarks := [name for name, share in zip(names, votes, strict=True) if share > 0.5]:
        warnings.warn(f"left out, as they stay in place while the animal moves: {', '.join(landmarks)}", stacklevel=2)
    return [name for name in names if name not in landmarks]


def _alike(samples: list[np.ndarray], series: Sequence[Series]) -> list[np.ndarray]:
    """Poses of several recordings, at the size and with the axes of the fullest."""
    fullest = max(samples, key=lambda sample: np.isfinite(sample).all(2).mean())
    if len(samples) == 1 or np.isnan(fullest).all(0).any():
        return samples
    template, up = mean_posture(fullest[np.isfinite(fullest).any((1, 2))])
    return [
        upright(sample / zoom_of(sample, template), template, up, individual.source)
        for sample, individual in zip(samples, series, strict=True)
    ]


def _company(poses: np.ndarray, partners: list[np.ndarray], template: np.ndarray, zoom: float) -> np.ndarray:
    """The log distance to any partner's nearest part: from each end of the body, and from its own nearest part."""
    along = template @ np.linalg.svd(template)[2][0]
    filled = bridged(poses)
    nearest = np.full(poses.shape[:2], np.inf)
    for partner in partners:
        for part in bridged(partner).swapaxes(0, 1):
            nearest = np.fmin(nearest, np.linalg.norm(filled - part[:, None], axis=2))
    nearest = (nearest / zoom / np.sqrt((template**2).sum(1).mean())).clip(max=ALONE)
    ends = [nearest[:, side].min(1) for side in (along >= np.quantile(along, 0.8), along <= np.quantile(along, 0.2))]
    return np.log(np.column_stack([*ends, nearest.min(1)]) + TOUCHING)
