"""Learning behaviours from labeled bouts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.ensemble import GradientBoostingClassifier

from pgm_motion.data.notes import Sheet, as_first_spelled, read_sheet, require, source_named
from pgm_motion.data.series import Series
from pgm_motion.errors import InputError
from pgm_motion.models.movemes.encoder import Encoder, Steps
from pgm_motion.models.movemes.markov import Profiles
from pgm_motion.models.movemes.teaching.behaviours import Behaviours
from pgm_motion.models.movemes.teaching.descriptors import descriptors
from pgm_motion.models.movemes.teaching.trees import LEAF, Trees
from pgm_motion.ops.indices import MISSING

NONE = "none"
_OURS = {name: name for name in ("file", "start", "stop", "label", "individual")} | {"behaviour": "label"}
_BORIS = {
    "behavior": "label",
    "start (s)": "from",
    "stop (s)": "to",
    "subject": "subject",
    "media file": "file",
    "media file name": "file",
}
INDEPENDENT = 1.5  # seconds after which a step says something new
ROUNDS = 150
DEPTH = 3
RATE = 0.06
LEAF_SECONDS = 1.0  # of steps that a leaf must hold, unless a behaviour has little more
LOOKS = 3.0  # that the chain takes at the evidence in that time
MOST_TAUGHT = 4000  # steps of each behaviour


def fit_behaviours(encoder: Encoder, series: Sequence[Series], labels: Sheet) -> Behaviours:
    """The labeled steps are observed states of the chain. Its evidence is fitted by boosting."""
    bouts, sheet = _bouts(labels, series)
    names = sorted(set(bouts["label"]))
    lessons = []
    for number, its_bouts in bouts.groupby("series"):
        individual = series[number]
        steps = encoder.steps(individual)
        frame = np.round(np.arange(len(steps.known)) * individual.fps / encoder.rate).astype(int)
        lessons.append(
            (steps, _states(its_bouts, individual, names, sheet)[frame.clip(max=len(individual.values) - 1)])
        )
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


def _bouts(labels: Sheet, series: Sequence[Series]) -> tuple[pd.DataFrame, str]:
    """Rows of `series`, `start`, `stop` and `label`. BORIS lists only what happened, so the time between is none."""
    table, sheet = read_sheet(labels, _OURS | _BORIS, ("start", "stop", "from", "to"))
    is_boris = "from" in table
    require(table, sheet, ["file", "label", *(("from", "to") if is_boris else ("start", "stop"))])
    if table.empty:
        raise InputError(f"{sheet} has no bouts")
    whose = table.get("individual", table.get("subject", pd.Series("", table.index)))
    pairs = list(zip(table["file"], whose, strict=True))
    numbers = {pair: _series_of(*pair, series, sheet, is_boris) for pair in set(pairs)}
    label = as_first_spelled(table["label"]).mask(table["label"].str.casefold() == NONE, NONE)
    table = table.assign(series=[numbers[pair] for pair in pairs], label=label)
    if not is_boris:
        if len(odd := table[(table[["start", "stop"]] % 1 != 0).any(axis=1)]):
            bout = f"{odd['start'].iloc[0]:g} to {odd['stop'].iloc[0]:g}"
            raise InputError(f"{sheet}: the bout {bout} is not in whole frames; use no seconds, and no thousands mark")
        return table, sheet
    fps = np.array([series[number].fps for number in table["series"]])
    start = (table["from"] * fps).round()
    table = table.assign(start=start, stop=np.maximum((table["to"] * fps).round(), start + 1))
    scored = table.groupby("series", as_index=False).agg(start=("start", "min"), stop=("stop", "max"))
    return pd.concat([scored.assign(label=NONE), table]), sheet


def _series_of(file: str, individual: str, series: Sequence[Series], sheet: str, is_boris: bool) -> int:
    """With no individual, a bout is of a recording's first."""
    source = source_named(file, list(dict.fromkeys(individual.source for individual in series)), sheet)
    numbers = {candidate.individual: number for number, candidate in enumerate(series) if candidate.source == source}
    if individual in numbers:
        return numbers[individual]
    if individual and len(numbers) > 1 and not (is_boris and individual == "No focal subject"):
        raise InputError(f"{sheet}: {file} has no individual {individual!r}, only {', '.join(numbers)}")
    return min(numbers.values())


def _states(bouts: pd.DataFrame, series: Series, names: list[str], sheet: str) -> np.ndarray:
    """Of each of the series' rows. Where bouts overlap, the later one in the table holds."""
    rows = np.append(series.frame_rows, len(series.values))
    state = np.full(len(series.values), MISSING)
    for start, stop, label in bouts[["start", "stop", "label"]].itertuples(index=False):
        first, last = np.clip([round(start) - series.first, round(stop) - series.first], 0, len(rows) - 1)
        if first >= last:
            span = f"{series.first} up to {series.first + len(rows) - 1}"
            raise InputError(
                f"{sheet}: the bout {start:g} to {stop:g} is empty, or outside {series.source}'s frames {span}"
            )
        state[rows[first] : rows[last]] = names.index(label)
    return state
