"""Johansson displays from the CMU walks under PGM_MOTION_DATA (Fanti 4.1), and how they are scored."""

import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import pgm_motion as pgm

FPS, SIDE, CLUTTER = 60, 2.4, 30
FEATURES = ["x", "y", "vx", "vy"]


def data_folder() -> Path:
    if "PGM_MOTION_DATA" not in os.environ:
        sys.exit("set PGM_MOTION_DATA to the folder that benchmarks/README.md describes")
    return Path(os.environ["PGM_MOTION_DATA"])


def side_view(joints: np.ndarray, parts: list[str], fps: float) -> pgm.Recording:
    """A walk's (frame, joint, axis) places, with y up, as a camera at 45 degrees to its path would see them."""
    ground = joints[..., 0] + 1j * joints[..., 2]
    heading = np.angle((ground[-1] - ground[0]).mean())
    flat = np.stack([(ground * np.exp(-1j * (heading - np.pi / 4))).real, joints[..., 1]], -1)
    states = np.concatenate([flat[3:], fps * np.diff(flat[2:], axis=0)], -1)
    table = pd.DataFrame(states.reshape(-1, 4), columns=FEATURES)
    return pgm.read(table.assign(frame=table.index // len(parts), label=parts * len(states)))


def walks(group: str, pattern: str = "*") -> list[pgm.Recording]:
    """Those at 120 Hz, seen at 60."""
    recorded = map(pgm.read, sorted((data_folder() / "walks" / group).glob(pattern)))
    return [side_view(walk.poses(walk.parts, ["x", "y", "z"])[:: 120 // FPS], walk.parts, FPS) for walk in recorded]


def displays(
    people: list[pgm.Recording], visible: int, frames: int, share: float = 0.5, seed: int = 0
) -> pgm.Recording:
    """Unrelated frames of `visible` + 30 points. The first `share` of them hold a body."""
    rng, parts = np.random.default_rng([seed, visible]), np.array(people[0].parts)
    poses = np.concatenate([walk.poses(list(parts), FEATURES) for walk in people])
    points = rng.uniform((0, 0, -0.5, -1.5), (SIDE, SIDE, 3.5, 1.5), (frames, visible + CLUTTER, 4))
    labels = np.full(points.shape[:2], "", object)
    for frame in range(round(share * frames)):
        pose, kept = rng.choice(poses).copy(), rng.permutation(len(parts))[:visible]
        pose[:, :2] += rng.uniform((0.6, 1.0), (1.8, 1.4)) - pose[:, :2].mean(0)
        slots = rng.permutation(visible + CLUTTER)[:visible]
        points[frame, slots], labels[frame, slots] = pose[kept], parts[kept]
    table = pd.DataFrame(points.reshape(-1, 4), columns=FEATURES)
    return pgm.read(table.assign(frame=table.index // (visible + CLUTTER), label=labels.ravel()))


def measure(fitted: pgm.models.FittedBody, shown: pgm.Recording, recipe: object = None) -> dict[str, object]:
    """Label the displays with nothing given, and score the result."""
    pgm.infer(fitted, shown.table.query("frame < 1"), recipe=recipe)  # so that imports are not timed
    start = time.perf_counter()
    posterior = pgm.infer(fitted, shown, recipe=recipe, single_frames=True, draws=0)
    seconds = time.perf_counter() - start
    table, log_odds = pgm.posterior.labeled_points(posterior, shown), posterior["marginals"]["log_odds"].values
    has_body = (table["input_label"] != "").groupby(table["frame"]).any().to_numpy()
    named = table[table["label"] != ""].assign(right=lambda rows: rows["label"] == rows["input_label"])
    excess = (named["probability"] - named["right"]).groupby(np.minimum(named["probability"] // 0.1, 9)).sum()
    best = posterior["marginals"]["best_labeling"]
    return {
        "recall": named["right"].sum() / (table["input_label"] != "").sum(),
        "precision": named["right"][has_body[named["frame"]]].mean(),
        "detection": (log_odds[has_body] > np.quantile(log_odds[~has_body], 0.9)).mean(),
        "false bodies": (log_odds[~has_body] > 0).mean(),
        "calibration error": excess.abs().sum() / max(1, len(named)),
        "frames/s": len(has_body) / seconds,
        "best labeling's recall": (
            (table["input_label"].to_numpy()[best] == best["part"].values) & (best.values >= 0)
        ).sum()
        / (table["input_label"] != "").sum(),
        "log odds": (log_odds[has_body], log_odds[~has_body]),
    }
