"""Turning a series into the features in which movemes are described."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter1d, minimum_filter1d

from pgm_motion.data.series import Series
from pgm_motion.errors import InputError
from pgm_motion.models.movemes.posture import bridged, facing, mean_posture, resampled, without_jumps

FASTEST = 30.0  # steps a second
SMOOTHING = 0.04  # seconds
LONGEST_BRIDGE = 0.3  # seconds; beyond it a gap gives no evidence
LEAST_SEEN = 0.1  # of the frames
COMPONENTS = 6
VARIANCE_KEPT = 0.95
SAMPLE = 5000


class Steps(NamedTuple):
    """A series at the encoder's rate."""

    posture: np.ndarray  # (step, part and axis): in body radii with heading removed, or channels in deviations
    movement: np.ndarray  # (step, axis + 1) a second, or no columns for channels
    known: np.ndarray  # (step,): not inside a long gap


@dataclass(frozen=True, eq=False)
class Encoder:
    """Features are the posture's main components, their velocities with the body's own, and the log of its speed."""

    names: list[str]
    rate: float
    template: np.ndarray  # (part, axis): the mean posture, or each channel's mean
    size: np.ndarray  # (part, 1): the body's radius, or each channel's deviation
    up: int
    basis: np.ndarray  # (part and axis, component)
    least_speed: float
    centre: np.ndarray  # (feature,)
    scale: np.ndarray

    @classmethod
    def learn(cls, series: Sequence[Series]) -> Self:
        axes = series[0].values.shape[2]
        names = list(dict.fromkeys(name for each in series for name in each.names))
        stride = 1 + sum(len(each.values) for each in series) // SAMPLE
        sample = np.concatenate([each.select(names, axes)[::stride] for each in series])
        seen = ~np.isnan(sample).any(2)
        kept = seen.mean(0) >= LEAST_SEEN * seen.mean(0).max()
        if not seen.any() or kept.sum() < min(axes, 2):
            raise InputError(f"{series[0].source} has too little that is seen with confidence")
        if not kept.all():
            warnings.warn(f"left out, as nearly always missing: {', '.join(np.array(names)[~kept])}", stacklevel=2)
        names = [name for name, own in zip(names, kept, strict=True) if own]
        sample = sample[seen[:, kept].any(1)][:, kept]
        if axes == 1:
            template = np.nanmean(sample, axis=0)
            up = 0
            size = np.nanstd(sample, axis=0)
        else:
            template, up = mean_posture(sample)
            size = np.full((len(names), 1), np.sqrt((template**2).sum(1).mean()))
        rate = min(FASTEST, *(each.fps for each in series))
        raw = cls(
            names,
            rate,
            template,
            np.where(size > 1e-9 * np.abs(template).max(), size, 1.0),
            up,
            template,
            0,
            template,
            template,
        )
        steps = [raw.steps(each) for each in series]
        posture = np.concatenate([each.posture[each.known][::stride] for each in steps])
        if not len(posture):
            raise InputError(f"{series[0].source} has too little that is seen with confidence")
        _, singular, directions = np.linalg.svd(posture - posture.mean(0), full_matrices=False)
        count = min(COMPONENTS, 1 + int(np.searchsorted((singular**2).cumsum(), VARIANCE_KEPT * (singular**2).sum())))
        basis = directions[: count if axes > 1 else COMPONENTS].T
        blocks = [np.concatenate(own) for own in zip(*(_blocks(each, basis, rate) for each in steps), strict=True)]
        known = np.concatenate([each.known for each in steps])
        least = max(0.1 * float(np.median(blocks[2][known])), 1e-6)
        blocks = [blocks[0][known], blocks[1][known], np.log(blocks[2][known] + least)]
        # Within a block the larger components count more. A moveme is a motion, so the posture counts half.
        scale = np.concatenate([np.full(each.shape[1], max(np.sqrt(each.var(0).sum()), 1e-6)) for each in blocks])
        scale[: basis.shape[1]] *= 2
        return cls(names, rate, template, raw.size, up, basis, least, np.hstack(blocks).mean(0), scale)

    def steps(self, series: Series) -> Steps:
        values = series.select(self.names, self.template.shape[1])
        movement = np.empty((len(series.values), 0))
        if values.shape[2] > 1:
            values = without_jumps(values, series.fps, self.size[0, 0])
            enough = (~np.isnan(values[..., 0])).sum(1) >= max(2, len(self.names) / 3)
            values, movement = facing(np.where(enough[:, None, None], values, np.nan), self.template, self.up)
            movement = movement * series.fps / [*[self.size[0, 0]] * values.shape[2], 1]
        seen = (~np.isnan(values[..., 0])).any(1)
        near = ~minimum_filter1d(~seen, 2 * round(LONGEST_BRIDGE * series.fps / 2) + 1, mode="nearest")
        columns = np.column_stack([((values - self.template) / self.size).reshape(len(values), -1), movement, near])
        columns = resampled(np.nan_to_num(bridged(columns)), series.fps, self.rate)
        smooth = gaussian_filter1d(columns[:, :-1], SMOOTHING * self.rate, axis=0, mode="nearest")
        return Steps(smooth[:, : self.template.size], smooth[:, self.template.size :], columns[:, -1] > 0.5)

    def features(self, steps: Steps) -> np.ndarray:
        posture, velocity, speed = _blocks(steps, self.basis, self.rate)
        return (np.hstack([posture, velocity, np.log(speed + self.least_speed)]) - self.centre) / self.scale

    def posture_of(self, features: np.ndarray) -> np.ndarray:
        """Undo `features`, as far as the main components go."""
        return (features * self.scale + self.centre)[:, : self.basis.shape[1]] @ self.basis.T

    def to_dataset(self) -> xr.Dataset:
        dims = {"template": ("name", "axis"), "size": ("name", "one"), "basis": ("coordinate", "component")}
        dims |= {"centre": ("feature",), "scale": ("feature",), "rate": (), "up": (), "least_speed": ()}  # type: ignore[dict-item]
        return xr.Dataset({name: (own, getattr(self, name)) for name, own in dims.items()}, {"name": self.names})

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> Self:
        values = {str(name): each.values if each.ndim else each.item() for name, each in dataset.data_vars.items()}
        return cls([str(name) for name in dataset["name"].values], **values)  # type: ignore[arg-type]


def _blocks(steps: Steps, basis: np.ndarray, rate: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    change = np.gradient(steps.posture, axis=0) * rate if len(steps.posture) > 1 else 0 * steps.posture
    # Moving the whole body by one radius moves every part by one.
    movement = steps.movement * np.sqrt(steps.posture.shape[1] / max(steps.movement.shape[1] - 1, 1)) / 2
    speed = np.sqrt((change**2).sum(1, keepdims=True) + (movement**2).sum(1, keepdims=True))
    velocity = np.hstack([change @ basis, movement])
    # With the root of its length, fast motions do not take all the movemes from slow ones.
    return steps.posture @ basis, velocity / (np.sqrt(np.linalg.norm(velocity, axis=1, keepdims=True)) + 1e-9), speed
