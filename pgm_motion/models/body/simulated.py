"""A simulated walker, made of joint angles and not drawn from the model, for the demo, examples and tests."""

import numpy as np
import pandas as pd

from pgm_motion.data.recording import Recording, feature_names
from pgm_motion.data.tables import from_array

LIMB_JOINTS = ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
JOINTS = ("head", "neck", *(f"{side}_{joint}" for side in ("left", "right") for joint in LIMB_JOINTS))
FPS = 60
SIDE = 2.4  # of the display, in metres
CLUTTER_VELOCITY = ((-0.5, -1.5), (3.0, 1.5))


def walker(frames: int = 240, *, person: int = 0) -> Recording:
    """Fourteen labeled joints with velocities, in metres at 60 Hz, seen at 45 degrees. Each person walks their way."""
    rng = np.random.default_rng(person)
    size, pace, stride, arms = rng.normal(1, (0.04, 0.07, 0.07, 0.15))
    build = rng.normal(0, 0.01, (len(JOINTS), 2))
    time = np.arange(frames + 1) / FPS
    positions = size * (_pose(2 * np.pi * (0.95 * pace * time + rng.random()), stride, arms) + build)
    positions[..., 0] += (0.95 * size * pace * stride * time)[:, None]
    velocities = np.diff(positions, axis=0) * FPS + rng.normal(0, 0.03, positions[1:].shape)
    table = from_array(positions[1:] + rng.normal(0, 0.003, velocities.shape), "walker", JOINTS).table
    table[["vx", "vy"]] = velocities.reshape(-1, 2)
    return Recording(table[["frame", "x", "y", "vx", "vy", "label"]], f"simulated walker {person}", FPS)


def among_clutter(walk: Recording, *, visible: int = 11, clutter: int = 30, seed: int = 0) -> Recording:
    """Hide all but `visible` joints of each frame of a `walker`, add clutter around it, and shuffle."""
    rng = np.random.default_rng(seed)
    features = feature_names(2, velocity=True)
    rows = []
    labels = []
    for pose in walk.poses(list(JOINTS), features):
        kept = rng.permutation(len(JOINTS))[:visible]
        order = rng.permutation(visible + clutter)
        places = pose[:, :2].mean(0) + SIDE * rng.uniform(-0.5, 0.5, (clutter, 2))
        noise = np.hstack([places, rng.uniform(*CLUTTER_VELOCITY, (clutter, 2))])
        rows.append(np.vstack([pose[kept], noise])[order])
        labels.append(np.append(np.array(JOINTS)[kept], [""] * clutter)[order])
    table = pd.DataFrame(np.vstack(rows), columns=features).assign(label=np.concatenate(labels))
    table.insert(0, "frame", np.repeat(walk.frames, visible + clutter))
    return Recording(table, f"{walk.name} among clutter", walk.fps)


def marker_trial(frames: int = 240, *, person: int = 0) -> Recording:
    """The walker in 3D, in millimetres, with a marker on each joint and a second on each wrist, knee and ankle."""
    rng = np.random.default_rng(person)
    size, stride, arms = rng.normal(1, (0.04, 0.07, 0.15))
    time = np.arange(frames) / FPS
    flat = _pose(2 * np.pi * 0.95 * time, stride, arms)
    across = np.array([0, 0, *(side * half for side in (-1, 1) for half in np.repeat([0.13, 0.07], 3))])
    forward = (flat[..., 0] - across) / np.sqrt(0.5) + 1.3 * time[:, None]
    joints = np.stack([forward, np.broadcast_to(-1.6 * across, forward.shape), flat[..., 1]], -1)
    doubled = [number for number, name in enumerate(JOINTS) if name.endswith(("wrist", "knee", "ankle"))]
    markers = np.hstack([joints, joints[:, doubled] + (0.05, 0, 0.02)])
    markers += rng.normal(0, 0.012, markers.shape[1:]) + rng.normal(0, 0.0003, markers.shape)
    names = [*JOINTS, *(f"{JOINTS[number]}_front" for number in doubled)]
    return Recording(from_array(1000 * size * markers, "markers", names).table, f"simulated trial {person}", FPS)


def _pose(cycle: np.ndarray, stride: float, arms: float) -> np.ndarray:
    """The joints at these angles of the gait cycle, as (frame, joint, xy). Vectors are complex numbers."""

    def hanging(length: float, angle: np.ndarray) -> np.ndarray:
        return length * (np.sin(angle) * np.sqrt(0.5) - 1j * np.cos(angle))

    pelvis = 1j * (0.9 + 0.02 * np.cos(2 * cycle))
    joints = [pelvis + 0.02 + 0.72j, pelvis + 0.5j]
    for side, angle in ((-1, cycle), (1, cycle + np.pi)):
        upper_arm = -0.35 * arms * np.sin(angle)
        thigh = 0.1 + 0.42 * stride * np.sin(angle)
        shoulder = pelvis + 0.13 * side + 0.48j
        hip = pelvis + 0.07 * side
        elbow = shoulder + hanging(0.29, upper_arm)
        knee = hip + hanging(0.43, thigh)
        wrist = elbow + hanging(0.24, 0.4 + 1.6 * upper_arm)
        ankle = knee + hanging(0.43, thigh - 0.1 - stride * ((1 + np.cos(angle + 0.4)) / 2) ** 3)
        joints += [shoulder, elbow, wrist, hip, knee, ankle]
    return np.stack([np.real(joints).T, np.imag(joints).T], -1)
