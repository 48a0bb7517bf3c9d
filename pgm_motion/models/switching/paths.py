"""One sweep of Gibbs sampling over a sequence's states and switches."""

import numpy as np

from pgm_motion.models.switching.filtering import System, run_filter
from pgm_motion.models.switching.smoothing import sample_states
from pgm_motion.ops.hmm import sample_path, scaled
from pgm_motion.ops.incomplete import log_density


def first_switches(chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each step's regime as an independent draw from its smoothed probabilities."""
    return rng.multinomial(1, chances / chances.sum(1, keepdims=True)).argmax(1)


def sweep(
    system: System, data: np.ndarray, switches: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw the states given the switches, and then the switches given those. Returns the switches first."""
    states = sample_states(system, run_filter(system, data, switches)[0], switches, rng)
    likelihood = scaled(_log_densities(system, data, states))
    return sample_path(likelihood, system.initial, system.transition, rng.random(len(data))), states


def _log_densities(system: System, data: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Of each step's state and observation, as (step, regime)."""
    columns = []
    for regime in range(len(system.initial)):
        first = log_density(states[:1], system.initial_mean[regime], system.initial_covariance[regime])
        moves = states[1:] - states[:-1] @ system.dynamics[regime].T
        later = log_density(moves, system.drift[regime], system.state_noise[regime])
        errors = data - states @ system.emission[regime].T
        seen = log_density(errors, np.zeros(data.shape[1]), system.observation_noise[regime])
        columns.append(np.append(first, later) + seen)
    return np.transpose(columns)
