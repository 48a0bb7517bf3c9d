"""Learning one layer of behaviours from its lesson."""

import numpy as np
import pandas as pd

from pgm_motion.errors import InputError
from pgm_motion.models.movemes.encoder import Encoder
from pgm_motion.models.movemes.teaching.behaviours import Taught
from pgm_motion.models.movemes.teaching.boosting import boosted, mean_of, training_rows
from pgm_motion.models.movemes.teaching.bouts import NONE
from pgm_motion.models.movemes.teaching.calibration import (
    HeldOut,
    Rhythm,
    calibrated,
    precision_and_recall,
    shares_of_kinds,
)
from pgm_motion.models.movemes.teaching.descriptors import are_basic, described
from pgm_motion.models.movemes.teaching.lessons import Lesson
from pgm_motion.models.movemes.teaching.trees import scores
from pgm_motion.ops.indices import MISSING
from pgm_motion.plumbing.workers import in_parallel

FOLDS = 4
REMEMBERED = 30  # windows of each label
MOST_BEHAVIOURS = 50


def learn_layer(encoder: Encoder, lesson: Lesson, steps: int, is_of_pair: bool, sheet: str) -> Taught:
    """The trees of each fold score what the others were taught. `steps` is the length of all the recordings."""
    names = lesson.names
    if len(names) < 2:
        raise InputError(f"{sheet} has only the label {names[0]!r}; add bouts of another, such as {NONE!r}")
    if len(names) > MOST_BEHAVIOURS:
        raise InputError(f"{sheet} has {len(names)} labels, and at most {MOST_BEHAVIOURS} can be taught")
    bouts = lesson.bouts.assign(state=pd.Index(names).get_indexer(lesson.bouts["label"]))
    bouts["recording"] = bouts["animal"].str.partition("/")[0]
    animals, excerpts, rows = zip(*lesson.excerpts(), strict=True)
    seen = np.concatenate([company.own.known for company in excerpts])
    bout = np.where(seen, np.concatenate(rows), MISSING)
    state = np.append(bouts["state"], MISSING)[bout]
    if absent := [name for number, name in enumerate(names) if number not in state]:
        raise InputError(f"{sheet}: the animal is not seen in any bout of {absent[0]!r}")
    recording = np.repeat([animal.partition("/")[0] for animal in animals], [len(own) for own in rows])
    fold, held_out = _folds(bouts, bout, state, recording)
    if not fold.any():
        raise InputError(f"{sheet} labels only one step of each behaviour; label more")
    pieces = in_parallel(lambda company: described(encoder, company), excerpts)
    values = [piece for own in pieces for piece in own]
    ends = np.cumsum([len(piece) for piece in values])[:-1]
    is_taught = np.isin(np.arange(len(state)), training_rows(state))
    taught = np.concatenate([piece[own] for piece, own in zip(values, np.split(is_taught, ends), strict=True)])
    is_basic = are_basic(encoder, excerpts[0]) | is_of_pair  # of whom each is as telling as the other
    bag = boosted(taught, state[is_taught], fold[is_taught], is_basic)

    def held_out_scores(piece: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        own, folds = piece
        found = np.zeros((len(own), len(bag[0]), len(names)))
        for number in np.unique(folds):
            rows = own[folds == number]
            found[folds == number] = np.stack([scores(trees, rows, len(names)) for trees in bag[number % len(bag)]], 1)
        return found

    counts = bouts.drop_duplicates(["recording", "first", "state"])["state"].value_counts().sort_index().to_numpy()
    scored = np.concatenate(list(in_parallel(held_out_scores, zip(values, np.split(fold, ends), strict=True))))
    worth = int(min(counts.sum(), len(np.unique(bout))))
    shares = shares_of_kinds(scored[is_taught], state[is_taught], worth, int((~is_basic).sum()))
    held = HeldOut(shares @ scored, seen, state, worth)
    layer = calibrated(held, _rhythm(bouts, names, steps), encoder.rate)
    figures = np.column_stack([counts, precision_and_recall(held, layer)])
    figures[counts < 2, 1:] = np.nan  # a single bout was cut into folds, so none was held out
    zones = tuple(encoder.arena.zones) if encoder.arena else ()
    return Taught(
        names, mean_of(bag, shares), layer, figures, held_out, is_of_pair, zones, lesson.shortened(REMEMBERED)
    )


def _folds(bouts: pd.DataFrame, bout: np.ndarray, state: np.ndarray, recording: np.ndarray) -> tuple[np.ndarray, str]:
    """Each step's. Recordings are held out if every behaviour is then still in two folds, or else runs of bouts."""
    is_labeled = state != MISSING
    presence = pd.crosstab(recording[is_labeled], state[is_labeled]) > 0
    rarest_first = presence[presence.sum().sort_values(kind="stable").index]
    order = rarest_first.sort_values(list(rarest_first), ascending=False, kind="stable").index
    fold_of = pd.Series(np.arange(len(order)) % FOLDS, order)
    if (presence.groupby(fold_of).any().sum() > 2).all():
        return fold_of.reindex(recording, fill_value=0).to_numpy(), "recordings"
    fold = np.full(len(state), np.nan)
    moment = bouts.groupby(["recording", "first", "state"]).ngroup().to_numpy()[bout]  # a pair's bout is one
    for number in range(state.max() + 1):
        own = np.flatnonzero(state == number)
        turn = np.unique(moment[own], return_inverse=True)[1]
        fold[own] = (
            turn * min(FOLDS, turn.max() + 1) // (turn.max() + 1)
            if turn.max()
            else np.arange(len(own)) * FOLDS // len(own)
        )
    return pd.Series(fold).ffill().bfill().to_numpy(int), "bouts"


def _rhythm(bouts: pd.DataFrame, names: list[str], steps: int) -> Rhythm:
    state = bouts["state"].to_numpy()
    labeled = np.bincount(state, bouts["last"] - bouts["first"])
    touches = (bouts["last"] == bouts["first"].shift(-1)) & (bouts["animal"] == bouts["animal"].shift(-1))
    moves = np.zeros((len(labeled), len(labeled)))
    np.add.at(moves, (state[touches], np.roll(state, -1)[touches]), 1)
    return Rhythm(labeled, np.bincount(state), moves, max(steps - labeled.sum(), 0), np.equal(names, NONE))
