"""Markers and 2D points on recordings that played no part in choosing those models, their priors or their defaults.

Choose nothing by these figures, or they are no longer held out.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from displays import data_folder, displays, measure, side_view
from marker_pairs import XYZ, damaged
from page import header

import pgm_motion as pgm

# Gait.trc is left out: it is Gait.c3d again, with further frames whose markers have no names to check against.
TRIALS = ["Eb015pi.c3d", "Gait.c3d", "static_walk_2.trc", "walkingOptiTrack.c3d"]
DAMAGES = 5
SURE = 0.95
KINECT_FPS = 30
LIMB_JOINTS = ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
JOINTS = ["head", "neck", *(side + joint for side in "lr" for joint in LIMB_JOINTS)]


def markers() -> None:
    """A body is fitted to the first of a trial's fullest frames, and names all of it, with gaps and ghosts."""
    print(header("Trial", "Markers", "Recall", "Precision", "Sure and wrong"))
    for name in TRIALS:
        trial = pgm.read(data_folder() / "formats" / name)
        named = trial.table[trial.table["label"] != ""]
        fullest = named[named["frame"] == named.groupby("frame").size().idxmax()]
        fitted = pgm.fit(pgm.models.Body(), fullest[["frame", *XYZ, "label"]])
        figures = []
        for seed in range(DAMAGES):
            shown = damaged(trial, np.random.default_rng(seed), len(trial.frames), severity=1)
            labels = pgm.infer(fitted, pgm.read(shown.table.drop(columns="label"), fps=trial.rate()))["labels"]
            given = labels["label"].values
            is_marker = np.isin(shown.labels, fitted.parts)
            is_right = given == np.where(is_marker, shown.labels, "")
            is_sure = labels["probability"].values > SURE
            figures.append([is_right[is_marker].mean(), is_right[given != ""].mean(), (is_sure & ~is_right).mean()])
        print(f"| `{name}` | {len(fitted.parts)} |", *(f"{value:.4f} |" for value in np.mean(figures, axis=0)))


def normal_walks(people: range) -> Iterator[pgm.Recording]:
    for person in people:
        stem = data_folder() / f"studies/gaits/person{person:02}_30fps"
        table = pgm.read(f"{stem}.csv.gz").table
        for bout in pd.read_csv(f"{stem}.truth.csv").query("label == 'normal'").itertuples():
            walk = pgm.read(table[table["frame"].between(bout.start, bout.stop - 1)])
            yield side_view(walk.poses(JOINTS, ["x", "z", "y"]), JOINTS, KINECT_FPS)  # z is up there


def points() -> None:
    """Five people's walks, from a Kinect, teach the body; five others' are shown among clutter."""
    fitted = pgm.fit(pgm.models.Body(), list(normal_walks(range(1, 6))))
    others = list(normal_walks(range(6, 11)))
    columns = "recall", "precision", "detection", "calibration error"
    print(header("Joints visible", *map(str.capitalize, columns)))
    for visible in (4, 7, 11):
        figures = measure(fitted, displays(others, visible, 1200))
        print(f"| {visible} |", *(f"{figures[column]:.3f} |" for column in columns))


if __name__ == "__main__":
    markers()
    print()
    points()
