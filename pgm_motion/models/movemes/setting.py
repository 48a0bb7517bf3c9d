"""What belongs to a recording and not to the behaviour: its size, its axes, its arena, and the tracker's lapses."""

import warnings

import numpy as np
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from pgm_motion.models.movemes.posture import facing
from pgm_motion.ops.hmm import forward_backward, scaled

SAMPLE = 2000  # frames
STILL = 0.15  # of the way that the animal goes: a keypoint that strays less is a landmark
SIDES = 16  # of the polygon that stands for the arena
RIM = 0.99  # of the time, the body is inside each side
BONES = 2  # of each part, to its nearest
BONE_ERROR = 0.2  # of a bone's log length on this animal, unless training shows more
MIXED_UP = 3.0  # times that, where its keypoints are on the wrong parts
LAPSE_SECONDS = 20.0  # between the starts and ends of such lapses
LAPSE_EVIDENCE = 2.0  # independent looks a second
PLAINLY_BETTER = 0.4  # the ratio of two misfits that another up axis must reach
LESS_TRAVEL = 0.7  # and of the distances travelled along the two


def radius_of(poses: np.ndarray) -> np.ndarray:
    """Of each (frame, part, axis) pose, over the parts that are seen."""
    seen = np.ma.masked_invalid(poses)
    return np.sqrt(((seen - seen.mean(1, keepdims=True)) ** 2).sum(2).mean(1).filled(np.nan))


def sample_of(poses: np.ndarray) -> np.ndarray:
    return poses[:: 1 + len(poses) // SAMPLE]


def zoom_of(poses: np.ndarray, template: np.ndarray) -> float:
    """How many times the template's size this body is."""
    sample = sample_of(poses)
    with np.errstate(invalid="ignore", divide="ignore"):
        ratios = radius_of(sample) / radius_of(np.where(np.isnan(sample), np.nan, template))
    usable = ratios[np.isfinite(ratios) & (ratios > 0)]
    return float(np.median(usable)) if len(usable) else 1.0


def landmarks_in(poses: np.ndarray) -> np.ndarray:
    """The keypoints that stay where they are while the animal goes further than its own size."""
    sample = np.ma.masked_invalid(sample_of(poses))
    strays = np.ma.median(np.sqrt(((sample - np.ma.median(sample, axis=0)) ** 2).sum(2)), axis=0).filled(np.nan)
    if np.isnan(strays).all():
        return np.zeros(len(strays), bool)
    travel = np.nanquantile(strays, 0.75)
    is_still = strays < STILL * travel
    moving = sample_of(poses)[:, strays >= STILL * travel]
    return is_still & (moving.shape[1] > 1 and travel > np.nanmedian(radius_of(moving)))


def beyond_range(poses: np.ndarray, up: int) -> np.ndarray:
    """How far each part is outside the ground that the body's middle covers. At a wall, that is about zero."""
    ground = np.delete(poses, up, axis=2) if poses.shape[2] == 3 else poses
    is_shown = ~np.isnan(ground[..., 0]).all(1)
    middles = np.nanmean(sample_of(ground[is_shown]), axis=1)
    if not len(middles):
        return ground[..., 0]
    beyond = np.full(poses.shape[:2], -np.inf)
    for angle in np.linspace(0, 2 * np.pi, SIDES, endpoint=False):
        outwards = np.array([np.cos(angle), np.sin(angle)])
        np.maximum(beyond, ground @ outwards - np.quantile(middles @ outwards, RIM), out=beyond)
    return beyond


def upright(poses: np.ndarray, template: np.ndarray, up: int, source: str) -> np.ndarray:
    """Turn 3D poses so that their vertical is the template's. Someone who lies down does not travel along it."""
    if poses.shape[2] != 3:
        return poses
    sample = sample_of(poses)[::4]
    axes = np.eye(3)
    quarter_turns = [sign * axes[axis] for axis in range(3) if axis != up for sign in (1, -1)]
    turns = (
        Rotation.from_rotvec(np.pi / 2 * np.array([0 * axes[0], *quarter_turns, 2 * axes[up - 1]])).as_matrix().round()
    )
    misfits = np.ma.masked_invalid([(facing(sample @ turn, template, up)[0] - template) ** 2 for turn in turns]).mean(
        (1, 2, 3)
    )
    best = int(misfits.argmin())
    if not misfits[best] < PLAINLY_BETTER * misfits[0]:
        return poses
    travel = np.ma.masked_invalid(sample).mean(1).std(0)
    if best == len(turns) - 1 or np.abs(travel @ turns[best])[up] < LESS_TRAVEL * travel[up]:
        return poses @ turns[best]
    warnings.warn(f"{source}: the body seems to lie down; if it stands, make {'xyz'[up]} its vertical", stacklevel=2)
    return poses


def bone_errors(poses: np.ndarray, template: np.ndarray) -> np.ma.MaskedArray:
    """The mean error of the log lengths of each pose's bones."""
    usual = cdist(template, template)
    nearest = usual.argsort(1)[:, 1 : BONES + 1]
    floor = 0.15 * np.sqrt((template**2).sum(1).mean())
    lengths = np.linalg.norm(poses[:, nearest] - poses[:, :, None], axis=3)
    errors = np.abs(np.log((lengths + floor) / (np.take_along_axis(usual, nearest, 1) + floor)))
    return np.ma.masked_invalid(errors).mean((1, 2))


def mixed_up(poses: np.ndarray, template: np.ndarray, usual_error: float, fps: float) -> np.ndarray:
    """The frames whose keypoints are probably not on their parts: one state of a chain over the bones' errors."""
    scales = usual_error * np.array([1, MIXED_UP])
    bones = min(len(template), 10)  # more of them err together
    evidence = (
        (-bone_errors(poses, template)[:, None] / scales - np.log(scales)).filled(0) * bones * LAPSE_EVIDENCE / fps
    )
    leave = min(1 / (LAPSE_SECONDS * fps), 0.5)
    transition = np.array([[1 - leave, leave], [leave, 1 - leave]])
    return (
        forward_backward(scaled(evidence), np.array([0.99, 0.01]), transition, np.ones(len(poses), bool)).posterior[
            :, 1
        ]
        > 0.5
    )
