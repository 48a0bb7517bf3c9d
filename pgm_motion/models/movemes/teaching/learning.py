"""Learning behaviours from labeled bouts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.ensemble import GradientBoostingClassifier

from pgm_motion.data.notes import Sheet
from pgm_motion.data.series import Series
from pgm_motion.errors import InputError
from pgm_motion.models.movemes.encoder import Encoder, Steps
from pgm_motion.models.movemes.markov import Profiles
from pgm_motion.models.movemes.teaching.behaviours import Behaviours
from pgm_motion.models.movemes.teaching.bouts import NONE, read_bouts
from pgm_motion.models.movemes.teaching.descriptors import descriptors
from pgm_motion.models.movemes.teaching.trees import LEAF, Trees
from pgm_motion.ops.indices import MISSING

INDEPENDENT = 1.5  # seconds after which a step says something new
ROUNDS = 150
DEPTH = 3
RATE = 0.06
LEAF_SECONDS = 1.0  # of steps that a leaf must hold, unless a behaviour has little more
LOOKS = 3.0  # that the chain takes at the evidence in that time
MOST_TAUGHT = 4000  # steps of each behaviour


def fit_behaviours(encoder: Encoder, series: Sequence[Series], labels: Sheet) -> Behaviours:
    """The labeled steps are observed states of the chain. Its evidence is fitted by boosting."""
    bouts, sheet = read_bouts(labels, series)
    names = sorted(set(bouts["label"]))
    lessons = []
    for number, its_bouts in bouts.groupby("series"):
        individual = series[number]
        steps = encoder.steps(individual)
        rows = np.round(np.arange(len(steps.known)) * individual.fps / encoder.rate).astype(int)
        lessons.append((steps, _states(its_bouts, rows.clip(max=len(individual.values) - 1), names)))
    return behaviours_from(encoder, lessons, names, sheet)


def behaviours_from(
    encoder: Encoder, lessons: list[tuple[Steps, np.ndarray]], names: list[str], sheet: str
) -> Behaviours:
    """Each lesson has some steps with their behaviours, or MISSING."""
    described = []
    states = []
    for steps, state in lessons:
        is_taught = (state != MISSING) & steps.known
        described.append(descriptors(encoder, steps)[is_taught])
        states.append(state[is_taught])
    state = np.concatenate(states)
    counts = np.bincount(state, minlength=len(names))
    if len(names) < 2:
        raise InputError(f"{sheet} has only the label {names[0]!r}; add bouts of another, such as {NONE!r}")
    if not counts.all():
        raise InputError(f"{sheet}: the animal is not seen in any bout of {names[counts.argmin()]!r}")
    trees = _boosted(np.concatenate(described), state, LEAF_SECONDS * encoder.rate)
    return Behaviours(names, trees, _chain(state, counts / counts.sum(), INDEPENDENT * encoder.rate))


def _boosted(values: np.ndarray, state: np.ndarray, leaf: float) -> Trees:
    """Boosting starts from the behaviours' shares, so that the trees alone give log likelihoods."""
    by_behaviour = [np.flatnonzero(state == number) for number in range(state.max() + 1)]
    kept = [rows[:: 1 + len(rows) // MOST_TAUGHT] for rows in by_behaviour]
    counts = np.array([len(rows) for rows in kept])
    rows = np.concatenate(kept)
    model = GradientBoostingClassifier(
        n_estimators=ROUNDS,
        learning_rate=RATE,
        max_depth=DEPTH,
        min_samples_leaf=int(np.clip(counts.min() / 4, 1, leaf)),
        max_features="sqrt",
        subsample=0.5,
        random_state=0,
    ).fit(values[rows], state[rows])

    def padded(name: str, value: float = 0) -> np.ndarray:
        arrays = [getattr(estimator.tree_, name).ravel() for estimator in model.estimators_.flat]
        return np.array([np.pad(array, (0, 2 ** (DEPTH + 1) - len(array)), constant_values=value) for array in arrays])

    with_trees = np.arange(len(counts))[-model.estimators_.shape[1] :]  # of two behaviours, only the second has any
    return Trees(
        behaviour=np.tile(with_trees, ROUNDS),
        descriptor=padded("feature"),
        threshold=padded("threshold"),
        below=padded("children_left", LEAF),
        above=padded("children_right", LEAF),
        value=RATE * padded("value"),
    )


def _chain(state: np.ndarray, shares: np.ndarray, alike: float) -> Profiles:
    """With unit variances about the axes, a state's log likelihood is the observation's own entry for it."""
    count = len(shares)
    switches = np.zeros((count, count))
    np.add.at(switches, (state[:-1], state[1:]), 1)
    switches += shares
    transition = switches / switches.sum(1, keepdims=True)
    return Profiles(
        shares, transition, np.arange(count), min(1.0, LOOKS / alike), np.eye(count), np.ones((count, count))
    )


def _states(bouts: pd.DataFrame, rows: np.ndarray, names: list[str]) -> np.ndarray:
    """Of the steps that stand at these rows. A bout that falls between two steps gets the next."""
    state = np.full(len(rows), MISSING)
    firsts = rows.searchsorted(bouts["first"]).clip(max=len(rows) - 1)
    lasts = np.maximum(rows.searchsorted(bouts["last"]), firsts + 1)
    for first, last, label in zip(firsts, lasts, bouts["label"], strict=True):
        state[first:last] = names.index(label)
    return state
