"""Simulated chains with known effects: how far the estimates miss, and how often the 90% intervals hold the truth."""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from page import header

import pgm_motion as pgm
from pgm_motion.models import Movemes, SwitchingLinear

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.sequences import EFFECTS, PULLS, gestures, speeds

SPREAD = 0.7  # of the individuals' log odds


def switching(seed: int, individuals: int, recipe: str) -> tuple:
    offsets = np.random.default_rng(seed).normal(0, SPREAD * (individuals > 1), (individuals, 2))
    tables = [speeds(600 if individuals == 1 else 250, [seed, n], own)[0] for n, own in enumerate(offsets)]
    fitted = pgm.fit(
        SwitchingLinear(regimes=2, covariates=["light"], individuals=individuals > 1), tables, recipe=recipe
    )
    return fitted, fitted.system.drift[:, 0].argsort()[::-1], EFFECTS


def movemes(seed: int, individuals: int, recipe: str) -> tuple:
    offsets = np.random.default_rng(seed).normal(0, SPREAD * (individuals > 1), (individuals, 3))
    tables, truths = zip(
        *(gestures(400 if individuals == 1 else 80, [seed, n], own) for n, own in enumerate(offsets)), strict=True
    )
    declared = Movemes(movemes=3, restarts=1, covariates=["light"], individuals=individuals > 1)
    fitted = pgm.fit(declared, list(tables), recipe=recipe)
    found = pgm.infer(fitted, tables[0], draws=0)["segments"]["moveme"].values[0]
    return fitted, pd.crosstab(truths[0], found).to_numpy().argmax(1), PULLS


def row(simulate, individuals: int, recipe: str, studies: int) -> None:
    errors, holds, spreads = [], [], []
    start = time.perf_counter()
    for seed in range(studies):
        fitted, order, truth = simulate(seed, individuals, recipe)
        sites = fitted.posterior["posterior"]
        drawn = sites["effects"].values[:, :, 0, order].reshape(-1, len(truth))
        low, high = np.quantile(drawn, [0.05, 0.95], axis=0)
        errors.append(drawn.mean(0) - truth)
        holds.append((low < truth) & (truth < high))
        if individuals > 1:
            spreads.append(0.05 < float((sites["individual_sd"] < SPREAD).mean()) < 0.95)
    cells = [
        simulate.__name__,
        individuals,
        recipe,
        studies,
        f"{np.sqrt(np.square(errors).mean()):.2f}",
        f"{np.mean(holds):.0%}",
    ]
    cells += [f"{np.mean(spreads):.0%}" if spreads else "", f"{(time.perf_counter() - start) / studies:.0f}"]
    print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", pgm.inference.ConvergenceWarning)
    print(
        header("Model", "Individuals", "Recipe", "Fits", "Error of an effect", "Effects held", "Spread held", "Seconds")
    )
    row(switching, 1, "nuts", 20)
    row(switching, 1, "svi", 20)
    row(switching, 6, "svi", 15)
    row(switching, 6, "nuts", 6)
    row(movemes, 1, "svi", 15)
    row(movemes, 6, "svi", 10)
