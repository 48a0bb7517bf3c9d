"""How many of the review's questions a person must answer, beside answering about points picked at random."""

import warnings

import numpy as np
import pandas as pd
from displays import data_folder
from markers import XYZ, recording_of
from page import header
from trials import spoiled

import pgm_motion as pgm
from pgm_motion.models.body.results.questions import questions
from pgm_motion.posterior.labels import NO_PART

ENOUGH = 0.999
MOST = 6


def answers_needed(fitted: pgm.models.FittedBody, trial: pgm.Recording, rng: np.random.Generator | None) -> str:
    given = np.full(len(trial.table), "", object)
    for count in range(MOST + 1):
        answered = pgm.Recording(trial.table.assign(label=given), fps=trial.fps)
        posterior = pgm.infer(fitted, answered, keep_labels=True, draws=0)
        right = (posterior["labels"]["label"].values == trial.labels).mean()
        queue = questions(posterior)["row"] if rng is None else rng.permutation(len(given))
        if right >= ENOUGH:
            return str(count)
        if not len(queue):
            break
        given[queue[0]] = trial.labels[queue[0]] or NO_PART
    return f"{right:.1%} after {count}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(header("Pair", "From the queue", "At random"))
    for _, training, test in pd.read_csv(data_folder() / "labs/cases.csv").query("kind != 'static'").to_numpy():
        fitted = pgm.fit(pgm.models.Body(), data_folder() / "labs" / training)
        poses = pgm.read(data_folder() / "labs" / test).poses(fitted.parts, XYZ)
        trial = recording_of(spoiled(poses, np.random.default_rng(0)), [*fitted.parts, "", "", ""])
        cells = [answers_needed(fitted, trial, rng) for rng in (None, np.random.default_rng(0))]
        print(f"| {training.split('.')[0]} to {test.split('.')[0]} |", *(f"{cell} |" for cell in cells), flush=True)
