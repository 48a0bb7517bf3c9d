"""Small studies that are drawn from a published one: findings, beside a permutation test's, and intervals."""

import time

import numpy as np
import pandas as pd
from displays import data_folder
from page import header
from scipy.stats import permutation_test

import pgm_motion as pgm

STUDIES = 40
EACH = 10  # animals in a group


def row(title: str, is_regrouped: bool, rng: np.random.Generator) -> None:
    bouts = pd.read_csv(data_folder() / "studies/stress/bouts.csv.gz")
    sheet = pd.read_csv(data_folder() / "studies/stress/groups.csv")
    counts = pd.crosstab(bouts["file"], [bouts["label"], bouts.groupby("file")["label"].shift(-1)])
    whole = pgm.compare_bouts(bouts, sheet, fps=25).differences["difference"] * (not is_regrouped)
    figures = []
    for _ in range(STUDIES):
        groups = sheet.groupby("group").sample(EACH, random_state=rng)
        groups = groups.assign(group=rng.permutation(groups["group"])) if is_regrouped else groups
        start = time.perf_counter()
        study = pgm.compare_bouts(bouts[bouts["file"].isin(groups["file"])], groups, fps=25)
        seconds = time.perf_counter() - start
        values = counts.loc[groups["file"]].to_numpy()
        peer = permutation_test(
            list(groups.groupby("group").indices.values()),
            lambda one, other, values=values: np.abs(values[one].mean(0) - values[other].mean(0)).sum(),
            n_resamples=999,
            alternative="greater",
        )
        held = whole.between(study.differences["low"], study.differences["high"]).mean()
        figures.append([study.overall["differs"].any(), peer.pvalue < 0.05, held, seconds])
    *shares, seconds = np.mean(figures, axis=0)
    print(f"| {title} |", *(f"{share:.0%} |" for share in shares), f"{seconds:.1f} |", flush=True)


if __name__ == "__main__":
    print(header(f"{STUDIES} studies of {EACH} a group", "Found", "By permutation", "Intervals that hold", "Seconds"))
    row("Stressed and control", False, np.random.default_rng(0))
    row("Regrouped at random", True, np.random.default_rng(1))
