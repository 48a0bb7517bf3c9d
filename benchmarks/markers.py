"""Labeling a whole 41-marker trial: accuracy, speed, the memory of an hour, and gap filling against cubic splines."""

import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from displays import data_folder
from page import header
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation
from timing import peak_of

import pgm_motion as pgm

FPS, XYZ = 120, ["x", "y", "z"]
CASES = {
    "The same person": (["cmu_85_12"], "cmu_85_02"),
    "The same person, in clusters": (["clusters_kneel_to_prone"], "clusters_prone_to_run"),
    "Three other people": (["hdm_bd", "cmu_85_12", "cmu_135_02"], "cmu_02_01"),
}


def trial(name: str) -> tuple[np.ndarray, list[str]]:
    recording = pgm.read(data_folder() / f"markers/{name}.c3d")
    return recording.poses(sorted(recording.parts), XYZ), sorted(recording.parts)


def recording_of(poses: np.ndarray, names: list[str]) -> pgm.Recording:
    frame, column = np.nonzero(~np.isnan(poses[..., 0]))
    table = pd.DataFrame(poses[frame, column].astype(np.float32), columns=XYZ)
    return pgm.Recording(table.assign(frame=frame, label=pd.Categorical(names).take(column)), fps=FPS)


def hidden(poses: np.ndarray, rng: np.random.Generator, share: float = 0.05) -> np.ndarray:
    """With gaps of 0.1 to 1 s."""
    poses = poses.copy()
    for _ in range(round(share * poses[..., 0].size / (0.55 * FPS))):
        start = rng.integers(len(poses))
        poses[start : start + rng.integers(FPS // 10, FPS + 1), rng.integers(poses.shape[1])] = np.nan
    return poses


def accuracy(rng: np.random.Generator) -> None:
    """The test trial is turned and moved, loses 5% of its markers to gaps, and gains up to three ghosts in a frame."""
    print(header("Training", "Single frames: recall", "Precision", "Whole trial: recall", "Precision"))
    for case, (training, test) in CASES.items():
        fitted = pgm.fit(pgm.models.Body(), [data_folder() / f"markers/{name}.c3d" for name in training])
        poses, names = trial(test)
        middle, size = (each(poses, axis=1, keepdims=True)[::60] for each in (np.nanmedian, np.nanstd))
        ghosts = rng.normal(middle, size, (len(middle), 3, 3))
        ghosts[rng.random(ghosts.shape[:2]) < 0.5] = np.nan
        points = np.hstack([hidden(poses, rng), ghosts.repeat(60, 0)[: len(poses)]])
        points = points @ Rotation.from_euler("z", rng.uniform(0, 7)).as_matrix() + (1500, -700, 0)
        table, cells = recording_of(points, [*names, "", "", ""]).table.sample(frac=1, random_state=0), []
        for single in (True, False):
            shown = pgm.read(table.drop(columns="label"), fps=FPS)
            given = pgm.infer(fitted, shown, single_frames=single, draws=0)["labels"]["label"].values
            right = ((given == table["label"].to_numpy(object)) & (given != "")).sum()
            cells += [right / (table["label"] != "").sum(), right / (given != "").sum()]
        print(f"| {case} |", *(f"{each:.4f} |" for each in cells))


def speed(fitted: pgm.models.FittedBody, poses: np.ndarray, names: list[str], case: str) -> None:
    shown, seconds = recording_of(poses, names), {}
    pgm.infer(fitted, replace(shown, table=shown.table.query("frame < 100")))
    for single in (False, True):
        start = time.perf_counter()
        posterior = pgm.infer(fitted, shown, single_frames=single, draws=0)
        seconds[single] = time.perf_counter() - start
        right = (posterior["labels"]["label"].values == shown.table["label"]).mean()
        mode = "single frames" if single else "whole trial"
        print(f"{case}, {mode}: {len(poses) / seconds[single]:,.0f} frames/s, recall {right:.4f}")
    real_time, singly = len(poses) / FPS / seconds[False], seconds[True] / seconds[False]
    print(f"{case}: {real_time:.0f} times as fast as recorded, {singly:.1f} times as fast as singly")


def hour(fitted: pgm.models.FittedBody, poses: np.ndarray, rng: np.random.Generator) -> None:
    long = np.resize(np.concatenate([poses, poses[::-1]]).astype(np.float32), (3600 * FPS, *poses.shape[1:]))
    with TemporaryDirectory() as folder:
        fitted.save(Path(folder, "model.nc"))
        pgm.write(recording_of(hidden(long, rng), [f"M{n}" for n in range(long.shape[1])]), Path(folder, "raw.c3d"))
        print("an hour, C3D to C3D: {:.0f} s, {:.2f} GB".format(*peak_of("label model.nc raw.c3d -o out.c3d", folder)))


def gaps(rng: np.random.Generator) -> None:
    for name in ("cmu_02_01", "cmu_85_02", "hdm_bd"):
        truth, names = trial(name)
        poses = hidden(truth, rng)
        filled = pgm.posterior.fill_gaps(recording_of(poses, names)).table.query("modelled == 1")
        errors = []
        for label, rows in filled.groupby("label", observed=True):
            part, frames = names.index(label), rows["frame"].to_numpy()
            seen = np.flatnonzero(~np.isnan(poses[:, part, 0]))
            guesses = rows[XYZ].to_numpy(), CubicSpline(seen, poses[seen, part])(frames)
            errors.append([*(np.linalg.norm(guess - truth[frames, part], axis=1) for guess in guesses), rows["sd"]])
        ours, spline, deviation = np.hstack(errors)
        covered = (ours < 2 * deviation).mean()
        print(f"{name}: mean error {ours.mean():.1f} mm, splines {spline.mean():.1f} mm; {covered:.0%} within 2 sd")


if __name__ == "__main__":
    rng, folder = np.random.default_rng(0), data_folder() / "markers"
    jobs = sys.argv[1:] or ["accuracy", "gaps", "speed", "static", "hour"]
    poses, names = trial("cmu_85_12")
    same = pgm.fit(pgm.models.Body(), folder / "cmu_85_12.c3d")
    if "accuracy" in jobs:
        accuracy(np.random.default_rng(1))
    if "gaps" in jobs:
        gaps(rng)
    if "speed" in jobs:
        exercises = trial("hdm_bd")[0]
        speed(
            pgm.fit(pgm.models.Body(), recording_of(exercises[:2960], names)),
            hidden(exercises[2960:], rng),
            names,
            "same person",
        )
        others = pgm.fit(pgm.models.Body(), [folder / "cmu_85_12.c3d", folder / "cmu_135_02.c3d"])
        speed(others, hidden(exercises, rng), names, "new person")
    if "static" in jobs:
        static, moving = trial("cmu_135_02")[0][:1], recording_of(hidden(trial("cmu_135_02")[0], rng), names)
        given = pgm.infer(pgm.fit(pgm.models.Body(), recording_of(static, names)), moving, draws=0)["labels"]["label"]
        print(f"from one standing frame: recall {(given.values == moving.table['label']).mean():.4f}")
    if "hour" in jobs:
        hour(same, poses, rng)
