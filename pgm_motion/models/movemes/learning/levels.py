"""Fitting movemes, and then each level above them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pgm_motion.data.series import Series
from pgm_motion.errors import InputError
from pgm_motion.models.movemes.codewords import Codewords
from pgm_motion.models.movemes.encoder import SeenFeatures
from pgm_motion.models.movemes.fitted_movemes import FittedMovemes
from pgm_motion.models.movemes.learning.agreement import agreement_of, counterparts, reproduced_groups
from pgm_motion.models.movemes.learning.baum_welch import fit_phases, fit_profiles, joined_phases, joined_profiles
from pgm_motion.models.movemes.learning.features import EncodedTraining, learn_encoder
from pgm_motion.models.movemes.learning.longer_states import fit_grouping
from pgm_motion.models.movemes.markov import Grouping
from pgm_motion.models.movemes.moveme_declaration import Movemes
from pgm_motion.models.movemes.phases import Committee
from pgm_motion.models.movemes.profiles import Profiles
from pgm_motion.plumbing.progress import steps as progress
from pgm_motion.plumbing.workers import spread

BLOCK = 5  # movemes' lengths: the stretches that the rival fits take turns to leave out
MOST_MOVEMES = 60
MOST_ACTIONS = 20
LEAST_BOUTS = 4
BOUT_WEIGHT = 2.0  # how many independent symbols a typical bout is worth


class LearnedLevel(NamedTuple):
    dictionary: Profiles | Committee | Codewords
    classes: int
    views: np.ndarray  # (view, step): the training steps' movemes, and then their profiles in each fit
    agreement: float


def fit_movemes(declaration: Movemes, series: Sequence[Series], seed: int) -> FittedMovemes:
    if declaration.method == "codewords" and declaration.restarts not in (1, Movemes().restarts):
        raise InputError('restarts does not apply to method = "codewords", which makes one fit')
    training = learn_encoder(declaration, series)
    rate = training.encoder.rate
    length = max(declaration.duration * rate, 1.0)
    steps = len(training.posture)
    if (bouts := steps / length) < LEAST_BOUTS or steps < 10:
        usable = f"{steps / rate:.2g} s are usable"
        raise InputError(f"{series[0].source} is too short: {usable}, for movemes of {declaration.duration:g} s")
    count = min(declaration.movemes or min(MOST_MOVEMES, round(2 * np.sqrt(bouts))), int(bouts / 2))
    if declaration.method == "codewords":
        learned = _codewords(declaration, training, count, length, seed)
    else:
        learned = _chain(declaration, training, count, length)
    names = [str(number) for number in range(learned.classes)]
    groupings = _groupings(declaration, learned, training.sample.follows, rate)
    return FittedMovemes(declaration, training.encoder, learned.dictionary, groupings, names, learned.agreement)


def _codewords(declaration: Movemes, training: EncodedTraining, count: int, length: float, seed: int) -> LearnedLevel:
    from pgm_motion.models.movemes.learning.dictionaries import fit_codewords  # which the default does without

    rng = np.random.default_rng(seed)
    words = fit_codewords(training.encoder, training.posture, declaration.limbs, count, length, rng)
    decoded = words.infer(training.posture)["body"]
    return LearnedLevel(words, decoded.shares.shape[1], decoded.verdict[None].astype(int), np.nan)


def _chain(declaration: Movemes, training: EncodedTraining, count: int, length: float) -> LearnedLevel:
    """A fit to all steps, and rivals that each leave out a share. Their profiles join the movemes that they match."""
    features = training.sample.features
    fit, join = (fit_phases, joined_phases) if declaration.method == "phases" else (fit_profiles, joined_profiles)
    turn = 1 + np.arange(len(features)) // round(BLOCK * length) % max(declaration.restarts - 1, 3)

    def without(number: int) -> tuple[Any, np.ndarray]:
        used = (turn != number) | ((turn != number).sum() < 2 * count)
        chain: Any = fit(training.sample.subset(used), count, length)
        return chain, join([chain], np.arange(count)[None]).infer(SeenFeatures.whole(features)).verdict.astype(int)

    restarts = progress(spread(without, range(declaration.restarts)), "Fitting movemes", declaration.restarts)
    fits, (kept, *others) = zip(*restarts, strict=True)
    groups = reproduced_groups(kept, others, count)
    movemes = np.array([groups, *(counterparts(labels, groups[kept], count) for labels in others)])
    agreement = [
        agreement_of(groups[kept], own[labels], count) for own, labels in zip(movemes[1:], others, strict=True)
    ]
    dictionary = join(fits, movemes)
    verdicts = dictionary.infer(SeenFeatures.whole(features)).verdict
    return LearnedLevel(
        dictionary, dictionary.classes, np.array([verdicts, *others]), float(np.mean(agreement or np.nan))
    )


def _groupings(declaration: Movemes, learned: LearnedLevel, follows: np.ndarray, rate: float) -> list[Grouping]:
    """Each level has fewer classes than the one below it."""
    views = learned.views
    kinds = learned.classes
    below = declaration.duration
    groupings = []
    for seconds in filter(None, (declaration.action_duration, declaration.activity_duration)):
        temper = min(1.0, BOUT_WEIGHT / (below * rate))
        most = int(np.clip(kinds - 1, 1, MOST_ACTIONS))
        groupings.append(fit_grouping(views, follows, max(kinds, views.max() + 1), seconds * rate, temper, most))
        views = groupings[-1].best_path(views[0], np.ones(len(follows), bool), follows)[None]
        kinds = groupings[-1].classes
        below = seconds
    return groupings
