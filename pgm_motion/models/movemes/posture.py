"""From raw poses to posture: glitches out, gaps bridged, and position and heading removed."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter, uniform_filter1d

JUMP = 0.5  # body radii from its recent median, beyond which a keypoint has jumped
JUMP_SECONDS = 0.1
TURNS = 0.7  # turning about an axis must leave less than this of the misfit of the other two, to show the vertical


class Faced(NamedTuple):
    poses: np.ndarray  # centred, and turned as the template is
    movement: np.ndarray  # (frame, axis + 1): the middle's velocity in the body's own frame, and the rate of turning
    middle: np.ndarray  # (frame, axis)
    heading: np.ndarray  # (frame, 2): its cosine and sine


def bridged(values: np.ndarray) -> np.ndarray:
    """Interpolate NaN along the first axis. A column with no value stays NaN."""
    flat = values.reshape(len(values), -1).copy()
    frames = np.arange(len(values))
    for column in flat.T:
        if (gone := np.isnan(column)).any() and not gone.all():
            column[gone] = np.interp(frames[gone], frames[~gone], column[~gone])
    return flat.reshape(values.shape)


def without_jumps(poses: np.ndarray, fps: float, radius: float) -> np.ndarray:
    """Make a keypoint missing wherever the tracker briefly put it far away."""
    filled = np.nan_to_num(bridged(poses))
    size = 2 * max(1, round(JUMP_SECONDS * fps / 2)) + 1
    usual = np.stack([median_filter(column, size, mode="nearest") for column in filled.reshape(len(poses), -1).T], 1)
    return np.where(
        np.linalg.norm(filled - usual.reshape(poses.shape), axis=2, keepdims=True) > JUMP * radius, np.nan, poses
    )


def resampled(values: np.ndarray, at: np.ndarray, width: int) -> np.ndarray:
    """(frame, column) values at some fractional frames, each averaged over `width` of them."""
    values = uniform_filter1d(values, width, axis=0, mode="nearest") if width > 1 else values
    before = at.astype(int)
    return values[before] + (at - before)[:, None] * (values[np.minimum(before + 1, len(values) - 1)] - values[before])


def frames_from_sight(is_missing: np.ndarray) -> np.ndarray:
    """For each (frame, part), how far it is to the nearest frame that shows the part."""
    frame = np.arange(len(is_missing), dtype=np.float32)[:, None]
    last = np.maximum.accumulate(np.where(is_missing, -np.inf, frame))
    following = np.minimum.accumulate(np.where(is_missing, np.inf, frame)[::-1])[::-1]
    return np.minimum(frame - last, following - frame)


def facing(poses: np.ndarray, template: np.ndarray, up: int) -> Faced:
    """Turn poses about the axis `up` to face as a centred template does. A missing part takes the template's place."""
    ground = [axis for axis in range(poses.shape[2]) if axis != up][:2]
    seen = ~np.isnan(poses).any(2, keepdims=True)
    count = np.maximum(seen.sum(1), 1)
    middle = np.where(seen, poses, 0).sum(1) / count
    centre = (seen * template).sum(1) / count
    centred = np.where(seen, poses - middle[:, None], 0)
    flat = centred[..., ground] @ [1, 1j]
    target = (template - centre[:, None])[..., ground] @ [1, 1j]
    turn = np.exp(1j * np.angle((flat * target.conj()).sum(1)))
    back = (centre[:, ground] @ [1, 1j]) * turn
    middle -= centre
    middle[:, ground] += centre[:, ground] - np.column_stack([back.real, back.imag])
    centred[..., ground] = np.stack([(flat / turn[:, None]).real, (flat / turn[:, None]).imag], -1)
    velocity = np.diff(middle, axis=0, prepend=np.nan)
    turning = np.angle(turn / np.roll(turn, 1))
    forward = velocity[:, ground] @ [1, 1j] / turn
    velocity[:, ground] = np.column_stack([forward.real, forward.imag])
    movement = np.column_stack([velocity, turning])
    movement[np.isnan(velocity).any(1) | ~seen.any(1)[:, 0] | np.roll(~seen.any(1)[:, 0], 1)] = np.nan
    whereabouts = np.where(seen.any(1), np.column_stack([middle, turn.real, turn.imag]), np.nan)
    return Faced(np.where(seen, centred + centre[:, None], np.nan), movement, whereabouts[:, :-2], whereabouts[:, -2:])


def ends_of(template: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which parts lie at each end of the body's longest axis."""
    along = template @ np.linalg.svd(template)[2][0]
    return along >= np.quantile(along, 0.8), along <= np.quantile(along, 0.2)


def mean_posture(poses: np.ndarray, up: int) -> tuple[np.ndarray, float]:
    """A template for `facing`, and the poses' mean squared misfit to it."""
    centred = poses - np.nanmean(poses, axis=1, keepdims=True)
    template = np.nan_to_num(centred[np.isnan(centred).sum((1, 2)).argmin()])
    for _ in range(4):
        turned = facing(poses, template, up).poses
        template = np.nanmedian(turned, axis=0)
        template -= template.mean(0)
    return template, float(np.nanmean((turned - template) ** 2))


def likely_vertical(poses: np.ndarray, together: np.ndarray) -> int:
    """The axis about which one body turns, or else all `together` do. If none turns, it is taken to stand upright."""
    for sample in (poses, together):
        templates, misfits = zip(*(mean_posture(sample, up) for up in range(3)), strict=True)
        if min(misfits) < TURNS * np.median(misfits):
            return int(np.argmin(misfits))
    return int(np.argmax([template[:, up].var() for up, template in enumerate(templates)]))
