"""Movemes and taught behaviours on animals with published labels, each recording left out in turn."""

import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from displays import data_folder
from page import header
from sklearn.metrics import f1_score

import pgm_motion as pgm

SETS = {"rearing": "Rearing", "pair": "Interaction"}
BOUTS = (5, 10, 20, None)
DRAWS = 3  # of which bouts are labeled


def recordings(name: str) -> list[Path]:
    return sorted((data_folder() / "segments/animals" / name).glob("*.csv.gz"))


def series(path: Path) -> list:
    return pgm.read_series(path, fps=int(path.name.partition("fps")[0].rpartition("_")[2]))


def bouts(path: Path) -> pd.DataFrame:
    return pd.read_csv(path.with_name(f"{path.name.partition('.')[0]}.truth.csv")).assign(file=path.name)


def truth(path: Path) -> np.ndarray:
    spans = bouts(path)
    return spans["label"].repeat(spans["stop"] - spans["start"]).to_numpy()


def verdicts(fitted: pgm.models.FittedMovemes, path: Path, level: str) -> np.ndarray:
    """Of the first individual."""
    table = pgm.posterior.segment_table(pgm.infer(fitted, series(path), draws=0))
    return table[level].fillna("none").to_numpy(str)[: len(truth(path))]


def left_out(name: str, guess: Callable[[list[Path], Path], np.ndarray]) -> float:
    paths = recordings(name)
    guesses = [guess([other for other in paths if other != path], path) for path in paths]
    return f1_score(np.concatenate([*map(truth, paths)]) != "none", np.concatenate(guesses) != "none")


def named_afterwards(training: list[Path], seen: list[np.ndarray], new: np.ndarray) -> np.ndarray:
    names = pd.crosstab(np.concatenate(seen), np.concatenate([*map(truth, training)])).idxmax(axis=1)
    return pd.Series(new).map(names).fillna("none").to_numpy()


def some_of(table: pd.DataFrame, count: int | None, seed: int) -> pd.DataFrame:
    """That many bouts, of each label in turn."""
    shuffled = table.sample(frac=1, random_state=seed)
    return shuffled.iloc[shuffled.groupby("label").cumcount().argsort(kind="stable")[:count]]


def row(name: str, title: str) -> None:
    paths = recordings(name)
    fits = {path: pgm.fit(pgm.models.Movemes(), [series(one) for one in paths if one != path]) for path in paths}

    def untaught(training: list[Path], path: Path) -> np.ndarray:
        *seen, new = (verdicts(fits[path], one, "moveme") for one in (*training, path))
        return named_afterwards(training, seen, new)

    def taught(count: int | None, seed: int) -> float:
        def guess(training: list[Path], path: Path) -> np.ndarray:
            labels = some_of(pd.concat(map(bouts, training), ignore_index=True), count, seed)
            return verdicts(fits[path].teach([*map(series, training)], labels), path, "behaviour")

        return left_out(name, guess)

    curve = [np.mean([taught(count, seed) for seed in range(DRAWS if count else 1)]) for count in BOUTS]
    print(f"| {title} |", *(f"{value:.2f} |" for value in (left_out(name, untaught), *curve)), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(header("Set", "Movemes, named afterwards", *(f"Taught {count or 'all'} bouts" for count in BOUTS)))
    for name, title in SETS.items():
        row(name, title)
