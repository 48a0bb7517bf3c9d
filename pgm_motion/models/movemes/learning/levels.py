"""Fitting movemes, and then each level above them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.metrics import adjusted_mutual_info_score

from pgm_motion.data.series import Series
from pgm_motion.errors import InputError
from pgm_motion.models.movemes.declaration import Movemes
from pgm_motion.models.movemes.encoder import Encoder, Steps
from pgm_motion.models.movemes.fitted import FittedMovemes
from pgm_motion.models.movemes.learning.dictionaries import fit_codewords
from pgm_motion.models.movemes.learning.grouping import fit_grouping
from pgm_motion.models.movemes.learning.profiles import fit_phases, fit_profiles
from pgm_motion.models.movemes.markov import Profiles
from pgm_motion.progress import steps as progress
from pgm_motion.workers import spread

# of a long study, random pieces are enough to learn from
MOST_STEPS = 30_000
PIECE = 1000
MOST_MOVEMES = 40
LEAST_BOUTS = 4
BOUT_WEIGHT = 2.0  # how many independent symbols a typical bout is worth


def fit_movemes(declaration: Movemes, series: Sequence[Series], seed: int) -> FittedMovemes:
    if declaration.method == "codewords" and declaration.restarts not in (1, Movemes().restarts):
        raise InputError('restarts does not apply to method = "codewords", which makes one fit')
    encoder = Encoder.learn(series)
    rng = np.random.default_rng(seed)
    steps = [encoder.steps(each) for each in series]
    length = max(declaration.duration * encoder.rate, 1.0)
    joined = Steps(*map(np.concatenate, zip(*steps, strict=True)))
    pieces = rng.permutation(len(joined.known) // PIECE + 1).repeat(PIECE)[: len(joined.known)]
    known = np.flatnonzero(joined.known)
    rows = known[pieces[known] <= np.sort(pieces[known])[:MOST_STEPS][-1]]
    if (bouts := len(rows) / length) < LEAST_BOUTS or len(rows) < 10:
        usable = f"{len(rows) / encoder.rate:.2g} s are usable"
        raise InputError(f"{series[0].source} is too short: {usable}, for movemes of {declaration.duration:g} s")
    follows = (np.diff(rows, prepend=-2) == 1) & ~np.isin(rows, np.cumsum([len(each.known) for each in steps]))
    count = min(declaration.movemes or min(MOST_MOVEMES, round(2 * np.sqrt(bouts))), int(bouts / 2))
    if declaration.method == "codewords":
        words = fit_codewords(encoder, joined.posture[rows], declaration.limbs, count, length, rng)
        fitted = FittedMovemes(declaration, encoder, words, [], [], np.nan)
        others = list[np.ndarray]()
    else:
        features = np.concatenate([encoder.features(each) for each in steps])[rows]
        chain, (kept, *others) = _best_of_restarts(declaration, features, follows, count, length, seed)
        agreement = float(np.mean([adjusted_mutual_info_score(kept, each) for each in others] or np.nan))
        fitted = FittedMovemes(declaration, encoder, chain, [], [], agreement)
    symbols, shares = fitted.movemes(Steps(*(each[rows] for each in joined)))["body"]
    views = np.array([symbols, *others])
    kinds = shares.shape[1]
    groupings = []
    below = declaration.duration
    for seconds in filter(None, (declaration.action_duration, declaration.activity_duration)):
        temper = min(1.0, BOUT_WEIGHT / (below * encoder.rate))
        groupings.append(fit_grouping(views, follows, kinds, seconds * encoder.rate, temper))
        views = groupings[-1].decode(views[0], np.ones(len(rows), bool), follows)[0][None]
        kinds = groupings[-1].classes
        below = seconds
    return replace(fitted, groupings=groupings, names=[str(number) for number in range(shares.shape[1])])


def _best_of_restarts(
    declaration: Movemes, features: np.ndarray, follows: np.ndarray, count: int, length: float, seed: int
) -> tuple[Profiles, list[np.ndarray]]:
    """Also returns each restart's labels, the best one's first."""
    fit = fit_phases if declaration.method == "phases" else fit_profiles

    def restart(number: int) -> tuple[Profiles, float, np.ndarray]:
        chain, objective = fit(features, follows, count, length, np.random.default_rng([seed, number]))
        return chain, objective, chain.decode(features, np.ones(len(features), bool), follows)[0]

    fits = progress(spread(restart, range(declaration.restarts)), "Fitting movemes", declaration.restarts)
    ranked = sorted(fits, key=lambda each: -each[1])
    return ranked[0][0], [labels for _, _, labels in ranked]
