"""A simulated animal that goes through a routine."""

import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation

FPS, SECONDS = 30, 8


ORDER = [0, 1, 2, 0, 2, 1]


PARTS = ["hip", "chest", "head", "l_elbow", "l_hand", "r_elbow", "r_hand"]


REST = np.array([[0, 0, 0], [0, 0.1, 1], [0, 0.3, 1.4], [-0.5, 0, 0.9], [-1, 0, 0.8], [0.5, 0, 0.9], [1, 0, 0.8]])


def routine(seed=0, order=ORDER):
    """Three exercises in turn, by a figure that drifts and turns: (frame, part, xyz), and each frame's exercise."""
    rng, truth = np.random.default_rng(seed), np.repeat(order, SECONDS * FPS)
    time = np.arange(len(truth)) / FPS
    swing, poses = np.sin(2 * np.pi * 0.8 * time)[:, None], np.tile(REST, (len(truth), 1, 1))
    for exercise, (parts, axis, rest) in enumerate([([3, 4], 2, 0.5), ([5, 6], 1, 0.5), ([1, 2], 1, 0.3)]):
        poses[:, parts, axis] += (truth == exercise)[:, None] * (rest + 0.4 * swing) * [0.5, 1]
    turns = Rotation.from_euler("z", (rng.uniform(0, 6) + 0.05 * time)[:, None]).as_matrix()
    return poses @ turns.mT + 0.01 * time[:, None, None] * [1, 1, 0] + rng.normal(0, 0.004, poses.shape), truth


def as_poses(poses):
    columns = [f"{part}_{axis}" for part in PARTS for axis in "xyz"[: poses.shape[2]]]
    return pd.DataFrame(poses.reshape(len(poses), -1), columns=columns).assign(time=np.arange(len(poses)) / FPS)
