"""The one forward-backward pass, Viterbi pass and path sampler for Markov chains.

`likelihood` is (step, state), on any scale. A step that `follows` the last is a transition; any other starts afresh.
"""

from typing import NamedTuple

import numpy as np

from pgm_motion.ops.compiled import kernel

NEGLIGIBLE = 1e-200  # a state's weight, under which nothing is passed on from it


class Smoothed(NamedTuple):
    posterior: np.ndarray  # (step, state)
    pairs: np.ndarray  # (state, next state): the expected number of transitions
    log_likelihood: float


def scaled(log_likelihood: np.ndarray) -> np.ndarray:
    """Likelihoods whose largest in each step is one, and none so small that a path through it would underflow."""
    return np.exp((log_likelihood - log_likelihood.max(1, keepdims=True)).clip(-200))


@kernel
def _forward(
    likelihood: np.ndarray, initial: np.ndarray, transition: np.ndarray, follows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    steps, states = likelihood.shape
    filtered = np.zeros((steps, states))
    totals = np.zeros(steps)
    for step in range(steps):
        row = filtered[step]
        if step == 0 or not follows[step]:
            row[:] = initial
        else:
            for before in range(states):
                weight = filtered[step - 1, before]
                if weight > NEGLIGIBLE:
                    for state in range(states):
                        row[state] += weight * transition[before, state]
        for state in range(states):
            row[state] *= likelihood[step, state]
            totals[step] += row[state]
        row /= totals[step]
    return filtered, totals


@kernel
def _backward(
    likelihood: np.ndarray, transition: np.ndarray, follows: np.ndarray, posterior: np.ndarray, totals: np.ndarray
) -> np.ndarray:
    steps, states = likelihood.shape
    backward = np.ones(states)
    weighted = np.empty(states)
    pairs = np.zeros((states, states))
    for step in range(steps - 1, 0, -1):
        if not follows[step]:
            backward[:] = 1.0
            continue
        for state in range(states):
            weighted[state] = backward[state] * likelihood[step, state] / totals[step]
        for before in range(states):
            weight = posterior[step - 1, before]
            total = 0.0
            if weight > NEGLIGIBLE:
                for state in range(states):
                    total += transition[before, state] * weighted[state]
                    pairs[before, state] += weight * weighted[state]
            backward[before] = total
            posterior[step - 1, before] *= backward[before]
    return pairs * transition


def forward_backward(
    likelihood: np.ndarray, initial: np.ndarray, transition: np.ndarray, follows: np.ndarray
) -> Smoothed:
    posterior, totals = _forward(likelihood, initial, transition, follows)
    return Smoothed(
        posterior, _backward(likelihood, transition, follows, posterior, totals), float(np.log(totals).sum())
    )


@kernel
def viterbi(
    log_likelihood: np.ndarray, log_initial: np.ndarray, log_transition: np.ndarray, follows: np.ndarray
) -> np.ndarray:
    """The most probable path."""
    steps, states = log_likelihood.shape
    came = np.zeros((steps, states), np.int16)
    best = log_initial + log_likelihood[0]
    source = np.empty(states, np.int64)
    likeliest_move = log_transition.max()
    for step in range(1, steps):
        last = best.copy()
        top = best.argmax()
        if not follows[step]:
            came[step] = top
            best = last[top] + log_initial + log_likelihood[step]
            continue
        source[:] = top
        best = last[top] + log_transition[top]
        least = best.min() - likeliest_move
        for before in range(states):
            if last[before] >= least:  # or no path through it could be the best to anywhere
                row = log_transition[before]
                for state in range(states):
                    value = last[before] + row[state]
                    source[state] = before if value > best[state] else source[state]
                    best[state] = max(value, best[state])
        came[step] = source
        best += log_likelihood[step]
    path = np.full(steps, best.argmax())
    for step in range(steps - 1, 0, -1):
        path[step - 1] = came[step, path[step]]
    return path


def sample_path(likelihood: np.ndarray, initial: np.ndarray, transition: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """Draw a path from the posterior, with one `uniform` number for each step."""
    return sample_paths(likelihood, initial, transition, uniform[None])[0][0]


def sample_paths(
    likelihood: np.ndarray, initial: np.ndarray, transition: np.ndarray, uniform: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A path for each row of `uniform`, and each step's likelihood given those before it."""
    filtered, totals = _forward(likelihood, initial, transition, np.ones(len(likelihood), bool))
    return _sample_back(filtered, np.ascontiguousarray(transition.T), uniform), totals


@kernel
def _sample_back(filtered: np.ndarray, into: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    steps, states = filtered.shape
    paths = np.empty(uniform.shape, np.int64)
    cumulative = np.empty(states)
    for draw in range(len(paths)):
        for step in range(steps - 1, -1, -1):
            total = 0.0
            for state in range(states):
                total += filtered[step, state] * (into[paths[draw, step + 1], state] if step + 1 < steps else 1.0)
                cumulative[state] = total
            paths[draw, step] = np.searchsorted(cumulative, (1 - uniform[draw, step]) * total)
    return paths
