"""From raw poses to posture: glitches out, gaps bridged, and position and heading removed."""

import numpy as np
from scipy.ndimage import median_filter, uniform_filter1d

JUMP = 0.5  # body radii from its recent median, beyond which a keypoint has jumped
JUMP_SECONDS = 0.1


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


def resampled(values: np.ndarray, fps: float, rate: float) -> np.ndarray:
    """(frame, column) values at `rate` steps a second, averaged over each step."""
    values = uniform_filter1d(values, max(1, round(fps / rate)), axis=0, mode="nearest")
    at = np.arange(int((len(values) - 1) * rate / fps) + 1) * fps / rate
    return np.stack([np.interp(at, np.arange(len(values)), column) for column in values.T], 1)


def facing(poses: np.ndarray, template: np.ndarray, up: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the poses centred and turned about axis `up` to face as a centred template does, and how they moved.

    A missing part takes the template's place. The movement is (frame, axis + 1): the middle's velocity in the body's
    own frame, and the rate of turning, each for one frame.
    """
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
    return np.where(seen, centred + centre[:, None], np.nan), movement


def mean_posture(poses: np.ndarray) -> tuple[np.ndarray, int]:
    """A template for `facing`, and the vertical axis: that about which turning explains most. In 2D it is 2."""
    centred = poses - np.nanmean(poses, axis=1, keepdims=True)
    candidates = []
    for up in range(3) if poses.shape[2] == 3 else [2]:
        template = np.nan_to_num(centred[np.isnan(centred).sum((1, 2)).argmin()])
        for _ in range(4):
            turned = facing(poses, template, up)[0]
            template = np.nanmedian(turned, axis=0)
            template -= template.mean(0)
        candidates.append((float(np.nanmean((turned - template) ** 2)), up, template))
    _, up, template = min(candidates, key=lambda candidate: candidate[0])
    return template, up
