"""The one forward-backward pass for Markov chains."""

import numpy as np

from pgm_motion.ops.compiled import kernel


@kernel
def smooth(likelihood: np.ndarray, initial: np.ndarray, transition: np.ndarray, follows: np.ndarray) -> np.ndarray:
    """Return (step, state) posteriors. A step that `follows` the last is a transition; any other starts afresh."""
    steps, states = likelihood.shape
    posterior, backward, weighted = np.empty((steps, states)), np.ones(states), np.empty(states)
    for step in range(steps):
        for state in range(states):
            prior = 0.0 if step and follows[step] else initial[state]
            for before in range(states if step and follows[step] else 0):
                prior += posterior[step - 1, before] * transition[before, state]
            posterior[step, state] = prior * likelihood[step, state]
        posterior[step] /= posterior[step].sum()
    for step in range(steps - 1, -1, -1):
        posterior[step] *= backward
        posterior[step] /= posterior[step].sum()
        for state in range(states):
            weighted[state] = backward[state] * likelihood[step, state]
        for before in range(states):
            backward[before] = (transition[before] * weighted).sum() if follows[step] else 1.0
        backward /= backward.sum()
    return posterior
