"""Behaviours that are taught on half of the recordings: their F1 and calibration on the rest, and the time it takes."""

import time
import warnings

import lightgbm
import numpy as np
import pandas as pd
from animals import bouts, series, truth
from displays import data_folder
from page import header
from sklearn.metrics import f1_score

import pgm_motion as pgm
from pgm_motion.models.movemes.teaching.descriptors import described

SETS = {"mice3d": "Mice in 3D", "rats": "Pairs of rats", "gaits": "Gaits"}


def judged(taught: pgm.models.FittedMovemes, paths: list) -> list[str]:
    """The mean F1 of the behaviours, and the calibration error in ten bins."""
    tables = [pgm.posterior.segment_table(pgm.infer(taught, series(path)[:1], draws=0)) for path in paths]
    table = pd.concat(tables, ignore_index=True).fillna({"behaviour": "", "behaviour_probability": 0})
    right = np.concatenate([*map(truth, paths)])
    stated = table["behaviour_probability"]
    excess = (stated - (table["behaviour"] == right)).groupby((10 * stated).astype(int).clip(0, 9)).sum()
    f1 = f1_score(right, table["behaviour"], labels=sorted(set(right) - {"none"}), average="macro")
    return [f"{f1:.2f}", f"{excess.abs().sum() / len(table):.3f}"]


def peer_seconds(fitted: pgm.models.FittedMovemes, paths: list) -> float:
    encoder = fitted.encoder
    firsts = [series(path)[:1] for path in paths]
    animals = [encoder.in_company(first, [encoder.steps(first[0])])[0] for first in firsts]
    values = np.vstack([piece for company in animals for piece in described(encoder, company)])
    labels = np.concatenate([*map(truth, paths)])
    start = time.perf_counter()
    lightgbm.LGBMClassifier(verbose=-1).fit(values, labels)
    return time.perf_counter() - start


def row(name: str, title: str) -> None:
    paths = sorted((data_folder() / "studies" / name).glob("*.csv.gz"))
    training = [series(path) for path in paths[::2]]
    fitted = pgm.fit(pgm.models.Movemes(restarts=1), training)
    labels = pd.concat(map(bouts, paths[::2]))
    few = fitted.teach(training, labels.sample(frac=1, random_state=0).groupby("label").head(10))
    start = time.perf_counter()
    taught = fitted.teach(training, labels)
    seconds = time.perf_counter() - start
    times = [f"{seconds:.1f}", f"{peer_seconds(fitted, paths[::2]):.1f}"]
    print("|", " | ".join([title, *judged(few, paths[1::2]), *judged(taught, paths[1::2]), *times]), "|", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    figures = [f"{count} bouts: {figure}" for count in ("Ten", "All") for figure in ("F1", "calibration error")]
    print(header("Set", *figures, "Seconds", "LightGBM's"))
    for name, title in SETS.items():
        row(name, title)
