"""How many of the review's questions a person must answer, beside answering about points picked at random."""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from displays import data_folder
from markers import FPS, XYZ, hidden, recording_of
from markers import trial as marker_trial
from mishaps import MISHAPS
from timing import milliseconds

import pgm_motion as pgm
from pgm_motion.models.body.results.questions import questions
from pgm_motion.models.labeled.labels import NO_PART
from pgm_motion.review.server import open_session

ENOUGH = 0.999
MOST = 10


def spoiled(poses: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    middle, size = (each(poses, axis=1, keepdims=True)[::60] for each in (np.nanmedian, np.nanstd))
    ghosts = rng.normal(middle, size, (len(middle), 3, 3))
    ghosts[rng.random(ghosts.shape[:2]) < 0.5] = np.nan
    return np.hstack([hidden(poses, rng), ghosts.repeat(60, 0)[: len(poses)]])


def answers_needed(fitted: pgm.models.FittedBody, trial: pgm.Recording, rng: np.random.Generator | None) -> float:
    """Infinite, if the most do not suffice."""
    given = np.full(len(trial.table), "", object)
    for count in range(MOST + 1):
        answered = pgm.Recording(trial.table.assign(label=given), fps=trial.fps)
        posterior = pgm.infer(fitted, answered, keep_labels=True, draws=0)
        right = (posterior["labels"]["label"].values == trial.labels).mean()
        queue = questions(posterior)["row"] if rng is None else rng.permutation(len(given))
        if right >= ENOUGH:
            return count
        if not len(queue):
            break
        given[queue[0]] = trial.labels[queue[0]] or NO_PART
    return np.inf


def answer_time(minutes: int) -> float:
    """From an answer's arrival to the state that the page gets back, for 41 markers at 120 Hz."""
    poses, names = marker_trial("hdm_bd")
    fitted = pgm.fit(pgm.models.Body(), data_folder() / "markers/cmu_85_12.c3d")
    long = np.resize(np.concatenate([poses, poses[::-1]]), (minutes * 60 * FPS, *poses.shape[1:]))
    with TemporaryDirectory() as folder:
        posterior = pgm.infer(fitted, recording_of(hidden(long, np.random.default_rng(0)), names), draws=0)
        posterior.to_netcdf(Path(folder, "trial.nc"), engine="h5netcdf")
        (item,) = open_session(Path(folder))
        item.reviewed.prepare()  # as the page does when it opens a trial
        answers = ({"point": point, "label": posterior["labels"]["label"].values[point]} for point in range(3))
        return milliseconds(lambda: (item.answer(next(answers)), item.state()), 3) / 1000


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    needed = []
    for kind, training, test in pd.read_csv(data_folder() / "labs/cases.csv").query("kind != 'static'").to_numpy():
        fitted = pgm.fit(pgm.models.Body(), data_folder() / "labs" / training)
        recording = pgm.read(data_folder() / "labs" / test)
        poses = recording.poses(fitted.parts, XYZ)
        for damage in MISHAPS.values() if kind == "mishaps" else [spoiled]:
            points = damage(poses, np.random.default_rng(0))
            table = recording_of(points, [*fitted.parts, *[""] * (points.shape[1] - poses.shape[1])]).table
            trial = pgm.Recording(table, fps=recording.fps)
            needed.append([answers_needed(fitted, trial, rng) for rng in (None, np.random.default_rng(0))])
    counts = np.array(needed)
    is_right = counts[:, 0] == 0
    queued, at_random = np.isfinite(counts[~is_right]).sum(0)
    print(f"{is_right.sum()} of {len(counts)} trials are {ENOUGH:.1%} right with no answer")
    print(f"the queue's questions bring {queued} more there, and answers about random points {at_random}")
    print(f"an answer about a one-minute trial takes {answer_time(1):.1f} s")
