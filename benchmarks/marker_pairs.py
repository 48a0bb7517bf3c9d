"""Pairs of labeled trials from many labs: one to fit a body on, and one to name."""

import warnings
from functools import cache
from itertools import permutations, product
from typing import NamedTuple

import numpy as np
import pandas as pd
from displays import data_folder

import pgm_motion as pgm

XYZ = list("xyz")
UNSCORED = "?"
INCONSISTENT = {"children": r"[LR](WRA|WRB|TIB|SHN)"}  # names that a lab's people do not wear alike
LAB_OF = {"runner": "treadmill", "feet": "ofm", "hdm": "cmu"}  # of files that are otherwise named after their lab
CMU = [f"markers/{name}.c3d" for name in ("cmu_02_01", "cmu_85_02", "cmu_85_12", "cmu_135_02", "hdm_bd")]
CLUSTERS = [f"markers/clusters_{name}.c3d" for name in ("kneel_to_prone", "prone_to_run")]
# Trials whose shared names are Plug-in Gait's, and mean the same.
GAIT = [
    *(f"labs/{name}.csv.gz" for name in ("full_walk", "other_walk", "clusters_hip", "lower_walk")),
    *(f"sessions/{name}.csv.gz" for name in ("ofm_walk", "slowrate_hip", "children_002D_turn", "fmc_walk15")),
]
ARMS = [f"sessions/{name}.csv.gz" for name in ("glove_rest", "reach_rest", "racingchair_push", "shoulder_lift2")]
LEGS = [f"sessions/{name}.csv.gz" for name in ("rbds_run", "feet_p05_run", "mh_walk", "ofm_walk")]


class Pair(NamedTuple):
    kind: str  # "static", "stranger", "subset", "mishaps", or "unlike" for another marker set
    training: str
    test: str

    @property
    def weight(self) -> float:
        """Users seldom name one lab's trial by another's different set, so those pairs count less."""
        is_mixed = {self.training, self.test} <= set(GAIT) or ("hdm" in self.training) != ("hdm" in self.test)
        return 0.2 if is_mixed else 1.0

    @property
    def labs(self) -> tuple[str, str]:
        return lab_of(self.training), lab_of(self.test)


def lab_of(path: str) -> str:
    folder, name = path.split("/")
    lab = name.partition(".")[0].partition("_")[0]
    return "clouthier" if (folder, lab) == ("markers", "clusters") else LAB_OF.get(lab, lab)


def listed(folder: str) -> list[Pair]:
    cases = pd.read_csv(data_folder() / folder / "cases.csv")
    return [Pair(case.kind, f"{folder}/{case.training}", f"{folder}/{case.test}") for case in cases.itertuples()]


def legs() -> list[Pair]:
    """Lower-body Plug-in Gait, between any two labs."""
    files = sorted(f"labs/{path.name}" for path in (data_folder() / "labs").glob("*_legs.csv.gz"))
    return [Pair("stranger", *files) for files in permutations(files, 2) if lab_of(files[0]) != lab_of(files[1])]


def all_pairs() -> list[Pair]:
    given = listed("sessions") + listed("labs")
    pairs = given + legs()
    for lab in ("children", "feet"):
        own = [pair for pair in given if f"/{lab}_" in pair.test and pair.kind in ("static", "stranger")]
        crossed = product({pair.training for pair in own}, {pair.test for pair in own})
        pairs += [Pair("stranger", *files) for files in sorted(crossed)]
    for files in (CMU, CLUSTERS, GAIT):
        pairs += [Pair("stranger", *two) for two in permutations(files, 2)]
    for arms, others in product(ARMS, LEGS):
        pairs += [Pair("unlike", arms, others), Pair("unlike", others, arms)]
    return list({pair[1:]: pair for pair in reversed(pairs)}.values())[::-1]


@cache
def recording(path: str) -> pgm.Recording:
    return pgm.read(data_folder() / path)


@cache
def fitted(path: str) -> pgm.models.MarkerBody:
    table = recording(path).table
    with warnings.catch_warnings(action="ignore"):
        return pgm.fit(pgm.models.Body(), pgm.read(table[table["label"] != UNSCORED], fps=recording(path).rate()))


def damaged(trial: pgm.Recording, rng: np.random.Generator, most_frames: int, severity: float) -> pgm.Recording:
    """A stretch of a trial, with gaps in its markers, and ghosts that stand in the air or follow a marker."""
    first = trial.frames[0] + rng.integers(max(1, len(trial.frames) - most_frames))
    table = trial.table[trial.table["frame"].between(first, first + most_frames - 1)]
    table = table[["frame", *XYZ, "label"]].dropna().astype({"label": str}).reset_index(drop=True)
    fps = trial.rate()
    names = sorted(set(table["label"]) - {"", UNSCORED})
    seconds = table["frame"].nunique() / fps
    size = np.linalg.norm(table.groupby("frame")[XYZ].std().median())

    def stretch() -> pd.Series:
        start = rng.choice(table["frame"])
        frames = table["frame"].between(start, start + fps * rng.uniform(0.05, 1.2))
        return frames & (table["label"] == rng.choice(names))

    ghosts = []
    for number in range(rng.poisson(2 * severity * seconds)):
        ghost = table[stretch()].assign(label="")
        offset = rng.normal(size=3) * size * (0.12 if number % 3 == 0 else 0.4)
        path = ghost[XYZ].to_numpy() if number % 3 == 0 else ghost[XYZ].to_numpy()[:1].repeat(len(ghost), 0)
        ghost[XYZ] = (path + offset + rng.normal(0, 0.002 * size, path.shape)).astype(table["x"].dtype)
        ghosts.append(ghost)
    is_hidden = np.zeros(len(table), bool)
    for _ in range(rng.poisson(0.08 * severity * seconds * len(names))):
        is_hidden |= stretch()
    return pgm.read(pd.concat([table[~is_hidden], *ghosts]).sort_values("frame", kind="stable"), fps=fps)


def flickering(trial: pgm.Recording, rng: np.random.Generator) -> pgm.Recording:
    """Ever more markers come and go towards both ends, as at the edges of the cameras' volume."""
    table = trial.table
    frame = table["frame"].to_numpy() - trial.frames[0]
    marker = pd.factorize(table["label"])[0]
    chance = rng.random((frame.max() + 1, marker.max() + 1))[frame // rng.integers(2, 15), marker]
    return pgm.read(table[chance < 0.2 + 3 * np.minimum(frame, frame.max() - frame) / frame.max()], fps=trial.rate())
