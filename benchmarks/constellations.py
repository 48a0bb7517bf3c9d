"""Filipovych and Ribeiro 4.1: three parts in a volume and three in one of its slices, among noise points."""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from page import IMAGES, header
from sklearn.metrics import roc_auc_score

import pgm_motion as pgm
from pgm_motion.models import FittedConstellation
from pgm_motion.models.constellation.constellation_learning import ConstellationLearner
from pgm_motion.models.constellation.messages import pass_up

RUNS, EXAMPLES, TESTS = 50, 20, 100
EXTENT, SLICES, LOOK_SD = 20.0, 10, 0.7  # offsets stray by one unit, and the looks of noise by one
NOISE = (100, 500, 1500)  # noise points, as a percentage of the model's
AUGMENTED_NOISE = (100, 500, 1500, 3000)
DECLARED = pgm.declare(Path(__file__).parents[1] / "models/two-spaces.toml").but(deviation=(1, 1, 1))
METHODS = {
    "all three": {},
    "no constraint": {"constrained": False},
    "no guidance": {"guided": False},
    "no pruning": {"pruning": False},
    "none of them": {"constrained": False, "guided": False, "pruning": False},
}


def frames(truth: np.ndarray, there: np.ndarray, noise: tuple[int, int], rng: np.random.Generator) -> pgm.Recording:
    """`truth` is (space, part, 6) offsets and looks. A frame without the model has as many points."""
    root, tables = rng.uniform(0, (EXTENT, EXTENT, SLICES), (len(there), 1, 3)), []
    for name, parts, percent in zip(DECLARED.spaces, truth, noise, strict=True):
        shape = (len(there), 3 + 3 * percent // 100, 3)
        places, looks = rng.uniform(-3, (EXTENT + 3, EXTENT + 3, SLICES + 3), shape), rng.normal(size=shape)
        own = parts[:, :3] + rng.normal(size=(len(there), 3, 3))
        if name == "volume":
            own[:, 0] = 0
        else:
            own[:, 1:] = own[:, :1] + own[:, 1:] * (1, 1, 0)
        places[there, :3], looks[there, :3] = (root + own)[there], rng.normal(parts[:, 3:], LOOK_SD, own.shape)[there]
        places[..., 2] = places[..., 2] if name == "volume" else places[..., 2].round()
        table = pd.DataFrame(
            np.dstack([places, looks]).reshape(-1, 6), columns=[*"xyz", *(f"appearance_{n}" for n in range(3))]
        )
        tables.append(table.assign(frame=table.index // shape[1], space=name))
    return pgm.read(pd.concat(tables))


def plain_em(like: FittedConstellation, training: pgm.Recording, rng: np.random.Generator) -> FittedConstellation:
    """The same tree from random parameters, with no component and no growing."""
    clouds = [cloud for cloud, _ in like.clouds(like.declaration.points([training])[0], EXAMPLES)]
    learner = ConstellationLearner(
        like.declaration, clouds, clouds[0].instance_of_point, np.ones((2, 3), bool), like.deviation, rng
    )
    parts = [part._replace(look=rng.normal(size=3), look_variance=np.ones(3)) for part in like.parts]
    parts[1:] = [
        part._replace(offset=rng.normal(0, 2, 3), variance=np.full(3, 9.0), detection=0.8) for part in parts[1:]
    ]
    return replace(like, parts=learner.climb(learner.expect(parts), 30).parts)


def run(case: tuple[int, int, int]) -> dict[str, float]:
    rng, there = np.random.default_rng(case[2]), np.arange(2 * TESTS) < TESTS
    truth = rng.normal(0, (2, 2, 2, 1, 1, 1), (2, 3, 6))
    training, testing = (frames(truth, each, case[:2], rng) for each in (there[:EXAMPLES], there))
    models = {name: pgm.fit(DECLARED.but(**switches), training, seed=case[2]) for name, switches in METHODS.items()}
    models["plain EM"], areas = plain_em(models["none of them"], training, rng), {}
    points = models["plain EM"].declaration.points([testing])[0]
    for name, fitted in models.items():
        clouds = [cloud for cloud, _ in fitted.clouds(points, len(there))]
        best = np.maximum.reduceat(pass_up(fitted.parts, clouds, best=True).below[0], clouds[0].start[:-1])
        areas[name] = roc_auc_score(there, best)
    return areas


if __name__ == "__main__":
    cases = list(product(NOISE, AUGMENTED_NOISE, range(RUNS)))
    with ProcessPoolExecutor() as pool:
        table = pd.DataFrame(pool.map(run, cases, chunksize=10), pd.MultiIndex.from_tuples(cases))
    figure = Figure(figsize=(11, 3.5), layout="constrained")
    print(header("Noise in the volume", *(name[0].upper() + name[1:] for name in table)))
    for noise, ax in zip(NOISE, figure.subplots(1, 3, sharey=True), strict=True):
        runs = table.loc[noise].groupby(level=0)
        for name in table:
            ax.errorbar(AUGMENTED_NOISE, runs.mean()[name], runs.sem()[name], label=name, marker="o", ms=3, lw=1.2)
        ax.set(title=f"{noise}% noise in the volume", xlabel="noise in the augmented space (%)")
        print(f"| {noise}% |", *(f"{each:.3f} |" for each in table.loc[noise].mean()))
    figure.axes[0].set_ylabel("area under the ROC curve")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside right")
    figure.savefig(IMAGES / "constellations.png", dpi=90)
