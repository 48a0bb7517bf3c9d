"""The posterior of the tracks' names: draws from the chain, which starts at what the search has found."""

from typing import NamedTuple

import numpy as np

from pgm_motion.models.body.markers import sampler
from pgm_motion.models.body.markers.density import SHAPE, log_densities
from pgm_motion.models.body.markers.proposals import find_states
from pgm_motion.models.body.markers.terms import Target
from pgm_motion.ops.indices import MISSING
from pgm_motion.posterior.groups import CHAINS
from pgm_motion.workers import in_parallel

WARM_UP = 15  # sweeps
MOST_DARTS = 150  # of each body


class Naming(NamedTuple):
    target: Target
    best: np.ndarray
    states: np.ndarray  # (chain, draw, site)
    scores: np.ndarray  # (chain, draw): their log densities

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


def name_tracks(target: Target, most_bodies: int, draws: int, seed: int) -> Naming:
    best, rivals = find_states(target, most_bodies, seed)
    return sample_names(target, best, rivals, draws, seed)


def sample_names(target: Target, best: np.ndarray, rivals: np.ndarray, draws: int, seed: int) -> Naming:
    bodies = (len(best) - len(target.distance)) // SHAPE
    likeliest = np.argsort(-log_densities(target, np.vstack([best, rivals]))[1:])[: MOST_DARTS * bodies]
    darts = sampler.Darts.between(best, rivals[likeliest])
    seeds = np.random.default_rng(seed).integers(2**31, size=CHAINS).tolist()
    chains = in_parallel(lambda own: sampler.run(target, best, darts, WARM_UP + draws, own), seeds)
    states, scores = (np.array(values)[:, WARM_UP:] for values in zip(*chains, strict=True))
    return Naming(target, best, states, scores)
