"""Whole trials on pairs that no default was chosen on, and how their time grows with points and parts."""

import warnings

import numpy as np
from displays import data_folder
from markers import XYZ, hidden, recording_of
from page import header
from timing import milliseconds

import pgm_motion as pgm

PAIRS = {
    "Static to dynamic, one frame": (
        "formats/PiG_Calibration-FlatFoot-One.c3d",
        "formats/PiG_Motion-FlatFoot-Hole.c3d",
    ),
    "A new person, from a static trial": ("labs/full_static.csv.gz", "labs/other_walk.csv.gz"),
    "A new person, from one frame": ("formats/PiG_Calibration-FlatFoot-One.c3d", "labs/other_walk.csv.gz"),
    "A new person, legs only": ("labs/lower_static.csv.gz", "labs/full_walk_legs.csv.gz"),
    "A new person, from a walk to a dance": ("markers/cmu_02_01.c3d", "markers/cmu_85_02.c3d"),
    "A new person, from exercises to a walk": ("markers/hdm_bd.c3d", "markers/cmu_02_01.c3d"),
}
SEEDS = 2


def spoiled(poses: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    middle, size = (each(poses, axis=1, keepdims=True)[::60] for each in (np.nanmedian, np.nanstd))
    ghosts = rng.normal(middle, size, (len(middle), 3, 3))
    ghosts[rng.random(ghosts.shape[:2]) < 0.5] = np.nan
    return np.hstack([hidden(poses, rng), ghosts.repeat(60, 0)[: len(poses)]])


def accuracy() -> None:
    print(header("Pair", "Recall", "Precision", "Sure and right", "Sure and wrong"))
    for case, (training, test) in PAIRS.items():
        fitted = pgm.fit(pgm.models.Body(), data_folder() / training)
        poses = pgm.read(data_folder() / test).poses(fitted.parts, XYZ)
        rows = []
        for seed in range(SEEDS):
            trial = recording_of(spoiled(poses, np.random.default_rng(seed)), [*fitted.parts, "", "", ""])
            labels = pgm.infer(fitted, trial, draws=0)["labels"]
            named = labels["label"].values != ""
            right = labels["label"].values == trial.labels
            sure = labels["probability"].values > 0.95
            at_stake = named | (trial.labels != "")
            shares = right[trial.labels != ""], right[named], (sure & right)[at_stake], (sure & ~right)[at_stake]
            rows.append([share.mean() if len(share) else 0 for share in shares])
        print(f"| {case} |", *(f"{value:.3f} |" for value in np.mean(rows, 0)), flush=True)


def seconds(parts: int, reflections: int) -> float:
    """For 20 s of a chain of four-marker clusters that bends as it moves, among still reflections."""
    rng = np.random.default_rng(0)
    time = np.arange(2400)[:, None] / 120
    turn = np.exp(1j * (0.3 * np.sin(time * rng.uniform(1, 4, parts // 4))).cumsum(1)).repeat(4, 1)
    offsets = rng.normal(0, 60, (3, parts))
    flat = 100 * time + 50 * turn.cumsum(1)[:, ::4].repeat(4, 1) + turn * (offsets[0] + 1j * offsets[1])
    poses = np.stack([flat.real, flat.imag, 1000 + offsets[2] + 0 * time], -1)
    still = np.broadcast_to(rng.uniform(-4000, 4000, (reflections, 3)) * (1, 1, 0), (len(time), reflections, 3))
    names = [f"m{number}" for number in range(parts)]
    points = np.hstack([hidden(poses, rng), still])
    trial = recording_of(points + rng.normal(0, 0.3, points.shape), names + [""] * reflections)
    fitted = pgm.fit(pgm.models.Body(), recording_of(poses[:200] + rng.normal(0, 0.3, (200, parts, 3)), names))
    return milliseconds(lambda: pgm.infer(fitted, trial, draws=0), 5) / 1000


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    accuracy()
    seconds(12, 0)  # which compiles
    print(f"ten times the points in a frame take {seconds(40, 360) / seconds(40, 0):.1f} times the time")
    print(f"120 parts take {seconds(120, 0) / seconds(12, 0):.1f} times the time of 12")
