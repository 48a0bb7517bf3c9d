"""Fanti 4.2 on public video: learn leftward walking from two unlabeled clips, and tell it from other motion."""

from functools import cache

import numpy as np
import pandas as pd
from displays import data_folder
from matplotlib.figure import Figure
from page import IMAGES, header
from sklearn.metrics import roc_curve

import pgm_motion as pgm

PAIRS = (("daria", "denis"), ("ira", "lyova"))
OTHERS = ("run", "jack", "jump", "side", "skip")
FRAMES = 100  # of each clip, so that long and easy ones do not outweigh the people
THIGHS = (0.5, 0.72)  # of the way down a frame's points
MODES = {"no appearance": (False, 0), "appearance in learning only": (True, 0), "appearance in both": (True, None)}


@cache
def points(name: str) -> pgm.Recording:
    return pgm.track(next((data_folder() / "video").rglob(f"{name}.avi")))


def without_thighs(clip: pgm.Recording) -> pgm.Recording:
    heights = clip.table.groupby("frame")["y"]
    down = (clip.table["y"] - heights.transform("min")) / (heights.transform("max") - heights.transform("min"))
    return pgm.read(clip.table[~down.between(*THIGHS)])


def log_odds(fitted: pgm.models.FittedBody, clip: pgm.Recording, likeness: float | None) -> np.ndarray:
    scene = pgm.models.Scene(likeness=likeness, mirrored=(False, False))  # or rightward walking would be found too
    posterior = pgm.infer(fitted, clip.table.query(f"frame < {FRAMES}"), scene=scene, draws=0)
    return pgm.posterior.frame_scores(posterior)["log_odds"].to_numpy()


def fold(fitted: pgm.models.FittedBody, people: tuple[str, ...], likeness: float | None) -> dict[str, object]:
    names = [f"{person}_{action}" for person in people for action in OTHERS]
    names += ["ido_walk", "moshe_walk", "bgslibrary_video02"]
    walks = [points(f"{person}_walk") for person in people]
    yes, hidden, no = (
        np.concatenate([log_odds(fitted, clip, likeness) for clip in clips])
        for clips in (walks, map(without_thighs, walks), map(points, names))
    )
    alarms, detections, levels = roc_curve(np.arange(len(yes) + len(no)) < len(yes), np.append(yes, no))
    equal = np.minimum(1 - alarms, detections).argmax()
    return {
        "curve": np.interp(np.linspace(0, 1, 201), alarms, detections),
        "equal error": min(1 - alarms[equal], detections[equal]),
        "whole": detections[equal],
        "thighs hidden": (hidden >= levels[equal]).mean(),
    }


if __name__ == "__main__":
    figure = Figure(figsize=(13, 3.4), layout="constrained")
    *speeds, roc, bars = figure.subplots(1, 4)
    models = {
        (looks, pair, seed): pgm.fit(
            pgm.models.Body(parts=12, appearance=looks), [points(f"{person}_walk") for person in pair], seed=seed
        )
        for looks in (False, True)
        for pair in PAIRS
        for seed in range(2)
    }
    for (looks, _, _), fitted in models.items():
        speeds[looks].plot(fitted.history, color="C3" if looks else "C0", lw=1)
        speeds[looks].set(
            title=f"{'With' if looks else 'Without'} appearance", xlabel="iteration", ylabel="log ratio a frame"
        )
    print(header("Appearance", "Detection rate at equal error", "Whole walkers found", "With thighs hidden"))
    for (mode, (wanted, likeness)), colour in zip(MODES.items(), ("C0", "C3", "k"), strict=True):
        own = [(fitted, PAIRS[1 - PAIRS.index(pair)]) for (looks, pair, _), fitted in models.items() if looks == wanted]
        table = pd.DataFrame([fold(fitted, people, likeness) for fitted, people in own])
        roc.plot(np.linspace(0, 1, 201), np.mean(table.pop("curve").tolist(), 0), color=colour, label=mode)
        print(f"| {mode} |", *(f"{each:.3f} |" for each in table.mean()))
    roc.set(xlabel="false alarms", ylabel="detections", xlim=(0, 0.5), ylim=(0.5, 1.005), title="Leftward walking")
    roc.legend(fontsize=8, loc="lower right")
    bars.bar_label(
        bars.bar(["whole", "thighs hidden"], table[["whole", "thighs hidden"]].mean(), color="0.4"), fmt="%.2f"
    )
    bars.set(title="Detections at equal error", ylim=(0, 1.08))
    figure.savefig(IMAGES / "walkers.png", dpi=85)
