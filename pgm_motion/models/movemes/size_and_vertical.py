"""What belongs to a recording and not to the behaviour: its size, its vertical, and the ground that it covers."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from pgm_motion.models.movemes.posture import facing

SAMPLE = 2000  # frames
STILL = 0.15  # of the way that the animal goes: a keypoint that strays less is a landmark
OUTWARDS = np.exp(2j * np.pi * np.arange(16) / 16)  # the sides of the polygon that stands for the arena
RIM = 0.99  # of the time, the body is inside each side
PLAINLY_BETTER = 0.4  # the ratio of two misfits that another up axis must reach
LESS_TRAVEL = 0.7  # and of the distances travelled along the two
AXES = "xyz"


class Setting(NamedTuple):
    """Poses times `turn` and over `zoom` are at the model's size and vertical. The rest is in those terms."""

    zoom: float
    turn: np.ndarray
    rim: np.ndarray  # (side,): how far out the body's middle goes
    floor: float  # the usual height of its lowest part

    @classmethod
    def of(cls, sample: np.ndarray, template: np.ndarray, up: int, vertical: str | None, source: str) -> "Setting":
        """From some (frame, part, axis) poses. Without their `vertical`, it is sought."""
        sample = sample[np.isfinite(sample).any((1, 2))]
        if not len(sample):
            return cls(1.0, np.eye(template.shape[1]), np.zeros(len(OUTWARDS)), 0.0)
        zoom = zoom_of(sample, template)
        turn = np.eye(template.shape[1])
        if len(turn) == 3:
            turn = turn_between(vertical, up) if vertical else _upright(sample[::4] / zoom, template, up, source)
        sample = sample @ turn / zoom
        rim = np.quantile(outwards_of(on_ground(np.nanmean(sample, axis=1), up)), RIM, axis=0)
        return cls(zoom, turn, rim, float(np.median(np.nanmin(sample[..., up], axis=1))) if len(turn) == 3 else 0.0)

    def beyond_range(self, places: np.ndarray) -> np.ndarray:
        """How far places are outside the ground that the body's middle covers. At a wall, that is about zero."""
        beyond = np.full(places.shape, -np.inf)
        for direction, rim in zip(OUTWARDS, self.rim, strict=True):
            np.maximum(beyond, places.real * direction.real + places.imag * direction.imag - rim, out=beyond)
        return beyond

    def at_least(self, width: float) -> "Setting":
        """With a range that is this wide each way."""
        lacking = width - (self.rim + np.roll(self.rim, len(OUTWARDS) // 2))
        return self._replace(rim=self.rim + lacking.clip(0) / 2)

    def as_recorded(self, points: np.ndarray, up: int) -> np.ndarray:
        """Places on the ground, in the recording's own coordinates."""
        return on_ground(self.zoom * points @ self.turn.T, self.recorded_up(up))

    def recorded_up(self, up: int) -> int:
        return int(np.abs(self.turn[:, up]).argmax()) if len(self.turn) == 3 else up


def on_ground(points: np.ndarray, up: int) -> np.ndarray:
    """As complex numbers. In 2D, `up` is 2."""
    one, other = (axis for axis in range(3) if axis != up)
    return points[..., one] + 1j * points[..., other]


def outwards_of(places: np.ndarray) -> np.ndarray:
    return (places[..., None] * OUTWARDS.conj()).real


def radius_of(poses: np.ndarray) -> np.ndarray:
    """Of each (frame, part, axis) pose, over the parts that are seen."""
    seen = np.ma.masked_invalid(poses)
    return np.sqrt(((seen - seen.mean(1, keepdims=True)) ** 2).sum(2).mean(1).filled(np.nan))


def sampled(frames: int, most: int = SAMPLE) -> slice:
    return slice(None, None, 1 + frames // most)


def zoom_of(poses: np.ndarray, template: np.ndarray) -> float:
    """How many times the template's size this body is."""
    sample = poses[sampled(len(poses))]
    with np.errstate(invalid="ignore", divide="ignore"):
        ratios = radius_of(sample) / radius_of(np.where(np.isnan(sample), np.nan, template))
    usable = ratios[np.isfinite(ratios) & (ratios > 0)]
    return float(np.median(usable)) if len(usable) else 1.0


def landmarks_in(sample: np.ndarray) -> np.ndarray:
    """The keypoints that stay where they are while the animal goes further than its own size."""
    seen = np.ma.masked_invalid(sample)
    strays = np.ma.median(np.sqrt(((seen - np.ma.median(seen, axis=0)) ** 2).sum(2)), axis=0).filled(np.nan)
    if np.isnan(strays).all():
        return np.zeros(len(strays), bool)
    travel = np.nanquantile(strays, 0.75)
    is_still = strays < STILL * travel
    moving = sample[:, strays >= STILL * travel]
    return is_still & (moving.shape[1] > 1 and travel > np.nanmedian(radius_of(moving)))


def turn_between(vertical: str, up: int) -> np.ndarray:
    """What takes poses with a vertical such as "-y" to those with the axis `up`."""
    given = np.eye(3)[AXES.index(vertical[-1])] * (-1 if vertical.startswith("-") else 1)
    return Rotation.align_vectors(np.eye(3)[up], given)[0].as_matrix().round().T


def _upright(sample: np.ndarray, template: np.ndarray, up: int, source: str) -> np.ndarray:
    """The turn that makes the poses most like the template. One who lies down does not travel along the vertical."""
    verticals = [AXES[up], *(sign + axis for axis in AXES if axis != AXES[up] for sign in ("", "-")), "-" + AXES[up]]
    turns = [turn_between(vertical, up) for vertical in verticals]
    misses = np.ma.masked_invalid([facing(sample @ turn, template, up).poses - template for turn in turns])
    misfits = (misses**2).mean((1, 2, 3))
    best = int(misfits.argmin())
    if not misfits[best] < PLAINLY_BETTER * misfits[0]:
        return turns[0]
    travel = np.nanmean(sample, axis=1).std(0)
    if best == len(turns) - 1 or np.abs(travel @ turns[best])[up] < LESS_TRAVEL * travel[up]:
        warnings.warn(f"{source}: its vertical is taken to be {verticals[best]}; if not, give --up", stacklevel=2)
        return turns[best]
    warnings.warn(f"{source}: the body seems to lie down; if it stands, give its vertical with --up", stacklevel=2)
    return turns[0]
