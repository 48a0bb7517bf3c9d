"""The one forward-backward pass, Viterbi pass and path sampler for Markov chains.

`likelihood` is (step, state), on any scale. A step that `follows` the last is a transition; any other starts afresh.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from pgm_motion.ops.compiled import kernel

NEGLIGIBLE = 1e-200  # a state's weight, under which nothing is passed on from it
BLOCK = 1024  # steps whose states are held at once
KEPT_BLOCKS = 24  # a longer sequence is filtered twice
Filtered = TypeVar("Filtered")
LogLikelihood = Callable[[slice], np.ndarray]  # of some steps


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
    likelihood: np.ndarray,
    transition: np.ndarray,
    follows: np.ndarray,
    posterior: np.ndarray,
    totals: np.ndarray,
    backward: np.ndarray,
) -> np.ndarray:
    """Smooth `posterior` in place. `backward` is the message to the last step, and is left as that to the first."""
    steps, states = likelihood.shape
    posterior[-1] *= backward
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
    pairs = _backward(likelihood, transition, follows, posterior, totals, np.ones(len(initial)))
    return Smoothed(posterior, pairs, float(np.log(totals).sum()))


def in_reverse(
    forward: Callable[[slice, np.ndarray], Filtered], steps: int, initial: np.ndarray
) -> Iterator[tuple[slice, Filtered]]:
    """Each block's forward pass, the last first. `forward` takes its first step's prediction, and leaves the next's."""
    blocks = [slice(first, min(first + BLOCK, steps)) for first in range(0, steps, BLOCK)]
    predicted = np.array(initial, float)
    starts = []
    kept = {}
    for number, rows in enumerate(blocks):
        starts.append(predicted.copy())
        kept[number] = forward(rows, predicted)
        if len(blocks) > KEPT_BLOCKS:
            del kept[number]
    for number, rows in reversed(list(enumerate(blocks))):
        yield rows, kept.pop(number) if number in kept else forward(rows, starts[number])


def posterior_blocks(
    log_likelihood: LogLikelihood,
    steps: int,
    initial: np.ndarray,
    transition: np.ndarray,
    draws: int,
    rng: np.random.Generator,
) -> Iterator[tuple[slice, np.ndarray, np.ndarray, np.ndarray]]:
    """Each block's (step, state) posterior, (draw, step) paths, and each step's log likelihood given those before."""

    def forward(rows: slice, predicted: np.ndarray) -> tuple[np.ndarray, ...]:
        evidence = log_likelihood(rows)
        likelihood = scaled(evidence)
        filtered, totals = _forward(likelihood, predicted, transition, np.ones(len(evidence), bool))
        predicted[:] = filtered[-1] @ transition
        return likelihood, filtered, totals, np.log(totals) + evidence.max(1)

    states = np.full(draws, -1)
    later = np.ones(len(initial))
    for rows, (likelihood, filtered, totals, evidence) in in_reverse(forward, steps, initial):
        paths = _sample_back(filtered, np.ascontiguousarray(transition.T), rng.random((draws, len(totals))), states)
        _backward(likelihood, transition, np.ones(len(totals), bool), filtered, totals, later)
        later = transition @ (later * likelihood[0] / totals[0])
        yield rows, filtered, paths, evidence


def viterbi(
    log_likelihood: LogLikelihood, initial: np.ndarray, transition: np.ndarray, follows: np.ndarray
) -> np.ndarray:
    """The most probable path."""
    with np.errstate(divide="ignore"):
        logs = np.log(initial), np.log(transition)
    came = np.empty((len(follows), len(initial)), np.min_scalar_type(len(initial)))
    best = np.zeros(len(initial))
    follows = np.append(False, follows[1:])
    for rows in (slice(first, first + BLOCK) for first in range(0, len(follows), BLOCK)):
        best = _extend_paths(log_likelihood(rows), *logs, follows[rows], best, came[rows])
    return _trace_back(came, int(best.argmax()))


@kernel
def _extend_paths(
    log_likelihood: np.ndarray,
    log_initial: np.ndarray,
    log_transition: np.ndarray,
    follows: np.ndarray,
    best: np.ndarray,
    came: np.ndarray,
) -> np.ndarray:
    """From the best paths' scores at the step before to those at the last. It fills in where each `came` from."""
    steps, states = log_likelihood.shape
    source = np.empty(states, np.int64)
    likeliest_move = log_transition.max()
    for step in range(steps):
        last = best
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
    return best


@kernel
def _trace_back(came: np.ndarray, last: int) -> np.ndarray:
    path = np.full(len(came), last)
    for step in range(len(came) - 1, 0, -1):
        path[step - 1] = came[step, path[step]]
    return path


def sample_path(likelihood: np.ndarray, initial: np.ndarray, transition: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """Draw paths from the posterior, with one of the (..., step) `uniform` numbers for each step."""
    filtered, _ = _forward(likelihood, initial, transition, np.ones(len(likelihood), bool))
    rows = np.ascontiguousarray(uniform).reshape(-1, len(likelihood))
    paths = _sample_back(filtered, np.ascontiguousarray(transition.T), rows, np.full(len(rows), -1))
    return paths.reshape(uniform.shape)


@kernel
def _sample_back(filtered: np.ndarray, into: np.ndarray, uniform: np.ndarray, after: np.ndarray) -> np.ndarray:
    """`after` has each draw's state at the step beyond the last, or -1, and is left with that at the first."""
    steps, states = filtered.shape
    paths = np.empty(uniform.shape, np.int64)
    cumulative = np.empty(states)
    for draw in range(len(paths)):
        for step in range(steps - 1, -1, -1):
            total = 0.0
            for state in range(states):
                total += filtered[step, state] * (into[after[draw], state] if after[draw] >= 0 else 1.0)
                cumulative[state] = total
            paths[draw, step] = after[draw] = np.searchsorted(cumulative, (1 - uniform[draw, step]) * total)
    return paths
