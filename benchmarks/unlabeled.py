"""Learn one walker's 14 joints from ten unlabeled, cluttered trials, and label that walker's others (Fanti 3.4.2)."""

import time

import numpy as np
import pandas as pd
from displays import displays, walks
from page import header
from scipy.optimize import linear_sum_assignment

import pgm_motion as pgm

if __name__ == "__main__":
    trials = walks("train", "35_*")
    print(header("Seed", "Recall", "Seconds to fit"))
    for seed in range(3):
        chosen = [trials[n] for n in np.random.default_rng(seed).permutation(len(trials))]
        shown = [pgm.models.among_clutter(each, visible=13, clutter=10, seed=n) for n, each in enumerate(chosen[:10])]
        training, start = [pgm.read(each.table.drop(columns="label"), fps=60) for each in shown], time.perf_counter()
        fitted = pgm.fit(pgm.models.Body(parts=14), training, seed=seed)
        seconds, testing = time.perf_counter() - start, displays(chosen[10:], 11, 600, share=1, seed=seed)
        given = pgm.infer(fitted, testing, single_frames=True, draws=0)["labels"]["label"].values
        counts = pd.crosstab(given, testing.labels).drop(index="", columns="").to_numpy()
        recall = counts[linear_sum_assignment(counts, maximize=True)].sum() / (testing.labels != "").sum()
        print(f"| {seed} | {recall:.3f} | {seconds:.0f} |", flush=True)
