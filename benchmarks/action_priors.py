"""Fit the numbers of the actions' program to the Weizmann clips, check them on other folds, and write `priors.toml`.

A fold teaches some actions from some people, and is shown all actions by the others.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from displays import data_folder
from page import header
from scipy.optimize import minimize
from scipy.special import log_softmax

from pgm_motion.models.actions import weighing
from pgm_motion.models.actions.action_declaration import Actions
from pgm_motion.models.actions.action_learning import learn_matching
from pgm_motion.models.actions.scanning import match
from pgm_motion.models.actions.weighing import ActionPriors, Scale
from pgm_motion.vision.projections import people_in, projections_of

SIZES = [(5, 6)] * 8 + [(2, 6), (1, 4), (3, 3), (2, 2), (7, 9), (7, 9)]  # of each fold: people, and actions
START = ActionPriors(2.4, 0.13, 0.18, 0.04, 0.05, 0.7, 0.1)
TRUST = 1.0  # in the start, for each squared step of a logarithm
CREDIT = (
    "# Written by benchmarks/action_priors.py, from the Weizmann clips (Gorelick, Blank, Shechtman, Irani and Basri).\n"
)


class Fold(NamedTuple):
    taught: np.ndarray  # (clip, action, measure)
    taught_truth: np.ndarray
    shown: np.ndarray
    truth: np.ndarray  # -1 for an untaught action


def fold_of(number: int) -> Fold:
    clips = np.array(sorted(data_folder().glob("video/weizmann/*.avi")))
    who, what = np.array([clip.stem.split("_") for clip in clips]).T
    rng = np.random.default_rng(100 + number)
    is_teacher = np.isin(who, rng.permutation(np.unique(who))[: SIZES[number][0]])
    names = sorted(rng.permutation(np.unique(what))[: SIZES[number][1]])
    taught = {name: list(map(projections_of, clips[is_teacher & (what == name)])) for name in names}
    fitted, held_out, truth = learn_matching(Actions(), taught, 0)
    shown = np.array([match(fitted, people_in(clip)[0]).overall for clip in clips[~is_teacher]])
    return Fold(
        held_out, truth, shown, np.array([names.index(one) if one in names else -1 for one in what[~is_teacher]])
    )


def figures(priors: ActionPriors, folds: list[Fold]) -> np.ndarray:
    """The log loss, and the share that is right, of taught clips and of untaught ones."""
    rows = []
    for fold in folds:
        logs = log_softmax(Scale.learn(fold.taught, fold.taught_truth, priors).log_joint(fold.shown), axis=1)
        of_truth = logs[np.arange(len(logs)), fold.truth]
        kinds = fold.truth >= 0, fold.truth < 0
        rows.append([[-of_truth[kind].mean(), (of_truth == logs.max(1))[kind].mean()] for kind in kinds])
    return np.mean(rows, axis=0).T


def learned(folds: list[Fold]) -> ActionPriors:
    """Taught and untaught clips count as the program expects them."""
    weights = [[fold.taught.shape[1], weighing.UNTAUGHT] for fold in folds]

    def loss(steps: np.ndarray) -> float:
        losses = [figures(ActionPriors(*START * np.exp(steps)), [fold])[0] for fold in folds]
        return np.average(losses, 1, weights).mean() + TRUST * steps @ steps

    return ActionPriors(*START * np.exp(minimize(loss, np.zeros(len(START))).x))


def main(folds: list[Fold]) -> None:
    print(header("Folds", "Taught actions that are named", "Untaught ones that are like no class", "Log loss"))
    for name, checked, others in ("Even", folds[::2], folds[1::2]), ("Odd", folds[1::2], folds[::2]):
        losses, rights = figures(learned(others), checked)
        print(f"| {name}, with priors from the rest | {rights[0]:.0%} | {rights[1]:.0%} | {losses.mean():.2f} |")
    lines = [f"{name} = {value:.3g}\n" for name, value in learned(folds)._asdict().items()]
    Path(weighing.__file__).with_name("priors.toml").write_text(CREDIT + "".join(lines))


if __name__ == "__main__":
    main(list(map(fold_of, range(len(SIZES)))))
