"""Fitting movemes, and then each level above them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.constants import golden

from pgm_motion.data.series import Series
from pgm_motion.errors import InputError
from pgm_motion.models.movemes.declaration import Movemes
from pgm_motion.models.movemes.encoder import Encoder, Steps
from pgm_motion.models.movemes.fitted import FittedMovemes, Rival
from pgm_motion.models.movemes.learning.agreement import agreement_of, counterparts, reproduced_groups
from pgm_motion.models.movemes.learning.grouping import fit_grouping
from pgm_motion.models.movemes.learning.profiles import fit_phases, fit_profiles
from pgm_motion.models.movemes.markov import Profiles
from pgm_motion.progress import steps as progress
from pgm_motion.workers import spread

# of a long study, pieces spread through it are enough to learn from
MOST_STEPS = 30_000
PIECE = 1000
BLOCK = 5  # movemes' lengths: the stretches that the rival fits take turns to leave out
MOST_MOVEMES = 40
LEAST_BOUTS = 4
BOUT_WEIGHT = 2.0  # how many independent symbols a typical bout is worth


def fit_movemes(declaration: Movemes, series: Sequence[Series], seed: int) -> FittedMovemes:
    if declaration.method == "codewords" and declaration.restarts not in (1, Movemes().restarts):
        raise InputError('restarts does not apply to method = "codewords", which makes one fit')
    encoder = Encoder.learn(series, declaration.keypoints, declaration.least_confidence)
    rng = np.random.default_rng(seed)
    steps = [encoder.steps(individual) for individual in series]
    length = max(declaration.duration * encoder.rate, 1.0)
    joined = Steps(*map(np.concatenate, zip(*steps, strict=True)))
    pieces = np.arange(len(joined.known)) // PIECE * golden % 1
    known = np.flatnonzero(joined.known)
    rows = known[pieces[known] <= np.sort(pieces[known])[:MOST_STEPS][-1]]
    if (bouts := len(rows) / length) < LEAST_BOUTS or len(rows) < 10:
        usable = f"{len(rows) / encoder.rate:.2g} s are usable"
        raise InputError(f"{series[0].source} is too short: {usable}, for movemes of {declaration.duration:g} s")
    follows = (np.diff(rows, prepend=-2) == 1) & ~np.isin(rows, np.cumsum([len(encoded.known) for encoded in steps]))
    count = min(declaration.movemes or min(MOST_MOVEMES, round(2 * np.sqrt(bouts))), int(bouts / 2))
    if declaration.method == "codewords":
        from pgm_motion.models.movemes.learning.dictionaries import fit_codewords  # which the default does without

        words = fit_codewords(encoder, joined.posture[rows], declaration.limbs, count, length, rng)
        fitted = FittedMovemes(declaration, encoder, words, [], [], np.nan)
        shares = words.decode(joined.posture[rows])["body"]
        views = shares.argmax(1)[None]
        groups = np.arange(shares.shape[1])
    else:
        features = np.concatenate([encoder.features(encoded) for encoded in steps])[rows]
        chains, (kept, *others) = zip(*_fits(declaration, features, follows, count, length), strict=True)
        groups = reproduced_groups(kept, others, count)
        maps = [counterparts(labels, groups[kept], count) for labels in others]
        agreement = [
            agreement_of(groups[kept], mapping.argmax(1)[labels], count)
            for mapping, labels in zip(maps, others, strict=True)
        ]
        usual = np.array([np.bincount(kept[groups[kept] == group], minlength=count).argmax() for group in range(count)])
        rivals = [Rival(chain, usual[mapping.argmax(1)]) for chain, mapping in zip(chains[1:], maps, strict=True)]
        fitted = FittedMovemes(declaration, encoder, chains[0], [], [], float(np.mean(agreement or np.nan)), rivals)
        views = np.array([kept, *others])
    kinds = len(groups)
    names = [str(number) for number in groups]
    groupings = []
    below = declaration.duration
    for seconds in filter(None, (declaration.action_duration, declaration.activity_duration)):
        temper = min(1.0, BOUT_WEIGHT / (below * encoder.rate))
        groupings.append(fit_grouping(views, follows, kinds, seconds * encoder.rate, temper))
        views = groupings[-1].decode(views[0], np.ones(len(rows), bool), follows)[0][None]
        kinds = groupings[-1].classes
        below = seconds
    return replace(fitted, groupings=groupings, names=names)


def _fits(
    declaration: Movemes, features: np.ndarray, follows: np.ndarray, count: int, length: float
) -> list[tuple[Profiles, np.ndarray]]:
    """The fit to all steps, and then rivals that each leave out a share. Each comes with its labels of all steps."""
    fit = fit_phases if declaration.method == "phases" else fit_profiles
    turn = 1 + np.arange(len(features)) // round(BLOCK * length) % max(declaration.restarts - 1, 3)

    def without(number: int) -> tuple[Profiles, np.ndarray]:
        used = (turn != number) | ((turn != number).sum() < 2 * count)
        chain = fit(features[used], (follows & np.roll(used, 1))[used], count, length)[0]
        return chain, chain.decode(features, np.ones(len(features), bool), follows)[0]

    return list(progress(spread(without, range(declaration.restarts)), "Fitting movemes", declaration.restarts))
