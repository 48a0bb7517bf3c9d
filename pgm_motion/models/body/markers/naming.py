"""The posterior of the tracks' names: draws from the chain, which starts at what the search has found."""

from typing import NamedTuple

import numpy as np

from pgm_motion.models.body.markers import sampler
from pgm_motion.models.body.markers.density import SHAPE, log_densities
from pgm_motion.models.body.markers.proposals import MARGIN, find_states
from pgm_motion.models.body.markers.target import Target
from pgm_motion.ops.indices import MISSING
from pgm_motion.plumbing.workers import in_parallel
from pgm_motion.posterior.groups import CHAINS

WARM_UP = 15  # sweeps
MOST_DARTS = 150  # of each body
DISAGREEING = 0.4  # by how much two chains' shares of a name must differ, for all to be run longer
LONGER = 4  # times


class NameDraws(NamedTuple):
    target: Target
    best: np.ndarray
    rivals: np.ndarray  # (rival, site): the other states that the search found
    states: np.ndarray  # (chain, draw, site)
    scores: np.ndarray  # (chain, draw): their log densities
    every: int  # sweeps, of which one was kept

    @property
    def codes(self) -> np.ndarray:
        return self.states[..., : len(self.target.distance)]

    @property
    def names(self) -> np.ndarray:
        """(chain, draw, track), or MISSING."""
        return self.codes // 2

    @property
    def shapes(self) -> np.ndarray:
        """(chain, draw, body, value)."""
        return self.states[..., len(self.target.distance) :].reshape(*self.scores.shape, -1, SHAPE)

    def log_odds(self) -> np.ndarray:
        """For each body, of the best state against the same without it."""
        tracks = len(self.target.distance)
        states = np.tile(self.best, (self.shapes.shape[2] + 1, 1))
        body = self.best[:tracks] // (2 * len(self.target.kind))
        states[:, :tracks][body == np.arange(len(states))[:, None]] = MISSING
        scores = log_densities(self.target, states)
        return scores[-1] - scores[:-1]


def name_tracks(target: Target, most_bodies: int, draws: int, seed: int) -> NameDraws:
    return _settled_sample(target, *find_states(target, most_bodies, seed), draws, seed)


def name_again(target: Target, before: NameDraws, most_bodies: int, draws: int, seed: int) -> NameDraws:
    """With further evidence. It searches again only if that leaves none of the states that were found standing."""
    found = np.vstack([before.best, before.rivals])
    scores = log_densities(target, found)
    if scores.max() < log_densities(before.target, found[:1])[0] - MARGIN / 2:
        return _settled_sample(target, *find_states(target, most_bodies, seed, earlier=before.best), draws, seed)
    best = found[scores.argmax()]
    rivals = np.unique(np.vstack([found, np.where(found == before.best, best, found)]), axis=0)
    tracks = len(target.distance)
    rivals = rivals[(rivals[:, :tracks] // 2 != best[:tracks] // 2).any(1)]
    return sample_names(target, best, rivals, draws, seed, before.every)


def sample_names(
    target: Target, best: np.ndarray, rivals: np.ndarray, draws: int, seed: int, every: int = 1
) -> NameDraws:
    """It keeps one sweep in `every`."""
    bodies = (len(best) - len(target.distance)) // SHAPE
    likeliest = np.argsort(-log_densities(target, np.vstack([best, rivals]))[1:])[: MOST_DARTS * bodies]
    darts = sampler.Darts.between(best, rivals[likeliest])
    seeds = np.random.default_rng(seed).integers(2**31, size=CHAINS).tolist()
    chains = in_parallel(lambda own: sampler.run(target, best, darts, every * (WARM_UP + draws), own), seeds)
    states, scores = (np.array(values)[:, every * WARM_UP :: every] for values in zip(*chains, strict=True))
    return NameDraws(target, best, rivals, states, scores, every)


def _settled_sample(target: Target, best: np.ndarray, rivals: np.ndarray, draws: int, seed: int) -> NameDraws:
    naming = sample_names(target, best, rivals, draws, seed)
    shares = (naming.names == best[: len(target.distance)] // 2).mean(1)
    if np.ptp(shares, axis=0).max(initial=0) < DISAGREEING:
        return naming
    return sample_names(target, best, rivals, draws, seed, LONGER)
