"""The one forward-backward pass for Markov chains."""

import numpy as np

from pgm_motion.ops.compiled import kernel


@kernel
def _forward(likelihood: np.ndarray, initial: np.ndarray, transition: np.ndarray, follows: np.ndarray) -> np.ndarray:
    steps, states = likelihood.shape
    posterior = np.empty((steps, states))
    for step in range(steps):
        for state in range(states):
            prior = 0.0 if step and follows[step] else initial[state]
            for before in range(states if step and follows[step] else 0):
                prior += posterior[step - 1, before] * transition[before, state]
            posterior[step, state] = prior * likelihood[step, state]
        posterior[step] /= posterior[step].sum()
    return posterior


@kernel
def sample_path(likelihood: np.ndarray, initial: np.ndarray, transition: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """Draw a path from the posterior, with one `uniform` number for each step."""
    filtered = _forward(likelihood, initial, transition, np.ones(len(likelihood), np.bool_))
    path = np.empty(len(likelihood), np.int64)
    for step in range(len(path) - 1, -1, -1):
        cumulative = (
            filtered[step] * transition[:, path[step + 1]] if step + 1 < len(path) else filtered[step]
        ).cumsum()
        path[step] = (cumulative < (1 - uniform[step]) * cumulative[-1]).sum()
    return path


@kernel
def smooth(likelihood: np.ndarray, initial: np.ndarray, transition: np.ndarray, follows: np.ndarray) -> np.ndarray:
    """Return (step, state) posteriors. A step that `follows` the last is a transition; any other starts afresh."""
    steps, states = likelihood.shape
    posterior, backward, weighted = (
        _forward(likelihood, initial, transition, follows),
        np.ones(states),
        np.empty(states),
    )
    for step in range(steps - 1, -1, -1):
        posterior[step] *= backward
        posterior[step] /= posterior[step].sum()
        for state in range(states):
            weighted[state] = backward[state] * likelihood[step, state]
        for before in range(states):
            backward[before] = (transition[before] * weighted).sum() if follows[step] else 1.0
        backward /= backward.sum()
    return posterior
