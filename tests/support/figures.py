"""A simulated figure with markers on jointed segments, in any pose and heading."""

import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation

import pgm_motion as pgm

PARENT = [None, 0, 0, 1, 2]
JOINT = np.array([[0, 0, 0], [200, 0, 250], [-200, 0, 250], [300, 0, 0], [-300, 0, 0]])
MIDDLE = np.array([[0, 0, 0], [150, 0, 0], [-150, 0, 0], [150, 0, 0], [-150, 0, 0]])
OFFSETS = (
    MIDDLE[:, None] + np.random.default_rng(1).normal(0, 55, (5, 4, 3)) * np.array([2.5, 1, 1, 1, 1])[:, None, None]
)
NAMES = [f"s{segment}m{marker}" for segment in range(5) for marker in range(4)]
FPS = 100


def figure(frames, seed=0, *, person=0.0, swing=0.5, place=(0, 0, 0)):
    """(frame, marker, xyz) in millimetres. `person` is the deviation with which its markers are placed."""
    rng, time = np.random.default_rng(seed), np.arange(frames)[:, None] / FPS
    offsets, turns, origins, points = OFFSETS + rng.normal(0, person, OFFSETS.shape), [], [], []
    for parent, joint, own in zip(PARENT, JOINT, offsets, strict=True):
        turn = Rotation.from_rotvec(swing * np.sin(rng.uniform(1, 5, 3) * time + rng.uniform(0, 6, 3)))
        turns.append(Rotation.random(random_state=seed) * turn if parent is None else turns[parent] * turn)
        origins.append(
            place + time * [300, 100, 0] + 1 if parent is None else origins[parent] + turns[parent].apply(joint)
        )
        points += [origins[-1] + turns[-1].apply(offset) for offset in own]
    return np.stack(points, 1) + rng.normal(0, 0.3, (frames, len(NAMES), 3))


def as_table(points, names=NAMES):
    frames, slots, axes = points.shape
    table = pd.DataFrame(points.reshape(-1, axes), columns=list("xyz"[:axes]))
    table.insert(0, "frame", np.arange(frames).repeat(slots))
    table["label"] = np.tile([*names, *[""] * (slots - len(names))], frames)
    return table.dropna().sample(frac=1, random_state=0).sort_values("frame", kind="stable").reset_index(drop=True)


def as_recording(points, names=NAMES):
    return pgm.read(as_table(points, names), fps=FPS)


def spoiled(points, seed=0):
    """With gaps, and two ghosts that come and go."""
    rng, points = np.random.default_rng(seed), np.concatenate([points, points[:, :2] + 130], 1)
    for slot in [*rng.integers(20, size=len(points) // 25), 20, 21]:
        start = rng.integers(len(points))
        points[start : start + rng.integers(10, 60), slot] = np.nan
    return points
