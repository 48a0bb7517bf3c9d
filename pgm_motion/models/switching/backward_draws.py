"""Drawing regimes and states backwards from a filtered belief. Its collapsed Gaussians are the only approximation."""

from typing import NamedTuple

import numpy as np

from pgm_motion.models.switching.smoothing import step_back
from pgm_motion.ops.compiled import inlined, kernel
from pgm_motion.ops.gaussian import factorise, half_mahalanobis
from pgm_motion.ops.gpb2 import Axes, Belief, System, at_step


class Paths(NamedTuple):
    regimes: np.ndarray  # (draw, step)
    states: np.ndarray  # (draw, step, state)
    chances: np.ndarray  # (step, regime): the mean of those with which the draws were made


class _Backward(NamedTuple):
    """For one regime at the next step, and each at this: the state here given the state there."""

    log_weight: np.ndarray  # (regime,)
    predicted: np.ndarray  # (regime, state): the mean there
    mean: np.ndarray  # here, if it is zero there
    matrices: np.ndarray  # (regime, 4, state, state), as `step_back` leaves them
    root: np.ndarray  # (regime, state, state), of the covariance here


def sample_paths(system: System, filtered: Belief, count: int, kept: int, rng: np.random.Generator) -> Paths:
    """Make `count` independent draws, and keep the first few."""
    steps, regimes, states = filtered.mean.shape
    paths = Paths(np.empty((kept, steps), np.int8), np.empty((kept, steps, states)), np.zeros((steps, regimes)))
    shapes = (), (states,), (states,), (4, states, states), (states, states)
    backward = _Backward._make(np.zeros((regimes, *shape)) for shape in shapes)
    _sample(system.in_time(), filtered, (0,) * states, count, rng, backward, paths)
    return paths


@kernel
def _sample(
    in_time: System,
    filtered: Belief,
    axes: Axes,
    count: int,
    rng: np.random.Generator,
    backward: _Backward,
    paths: Paths,
) -> None:
    steps, regimes = filtered.regime.shape
    n = len(axes)
    regime = np.zeros(count, np.int64)
    state = np.zeros((count, n))
    weights = np.empty(regimes)
    zeros = np.zeros((n + 1, n))
    for step in range(steps - 1, -1, -1):
        later_regime = regime.copy()
        later_state = state.copy()
        uniform = rng.random(count)
        noise = rng.standard_normal((count, n))
        for later in range(regimes):
            is_ready = False
            for draw in range(count):
                if later_regime[draw] != later:
                    continue
                if not is_ready:
                    _prepare(at_step(in_time, step + 1), filtered, step, later, n, zeros, backward)
                    is_ready = True
                regime[draw] = _choose(backward, later_state[draw], n, uniform[draw], weights)
                _place(backward, regime[draw], later_state[draw], noise[draw], n, state[draw])
                for now in range(regimes):
                    paths.chances[step, now] += weights[now] / count
        for draw in range(len(paths.regimes)):
            paths.regimes[draw, step] = regime[draw]
            for a in range(n):
                paths.states[draw, step, a] = state[draw, a]


@inlined
def _prepare(
    system: System, filtered: Belief, step: int, later: int, n: int, zeros: np.ndarray, backward: _Backward
) -> None:
    """After the last step there is nothing, which says nothing."""
    is_last = step + 1 == len(filtered.regime)
    for now in range(len(system.initial)):
        weight = filtered.regime[step, now] * (1.0 if is_last else system.transition[now, later])
        backward.log_weight[now] = np.log(weight)
        if weight == 0:
            continue
        mean = filtered.mean[step, now]
        covariance = filtered.covariance[step, now]
        root = backward.root[now]
        if is_last:
            for a in range(n):
                backward.mean[now, a] = mean[a]
                for b in range(n):
                    root[a, b] = covariance[a, b]
        else:
            matrices = backward.matrices[now]
            predicted = backward.predicted[now]
            step_back(
                system, later, mean, covariance, zeros[n], zeros, n, matrices, predicted, backward.mean[now], root
            )
            for a in range(n):
                backward.log_weight[now] += np.log(matrices[1, a, a])
        factorise(root, n)


@inlined
def _choose(backward: _Backward, after: np.ndarray, n: int, uniform: float, weights: np.ndarray) -> int:
    """It leaves each regime's chance in `weights`."""
    peak = -np.inf
    for now in range(len(weights)):
        weights[now] = backward.log_weight[now]
        if weights[now] > -np.inf:
            weights[now] -= half_mahalanobis(backward.matrices[now, 1], after, backward.predicted[now], n)
        peak = max(peak, weights[now])
    total = 0.0
    for now in range(len(weights)):
        weights[now] = np.exp(weights[now] - peak)
        total += weights[now]
    chosen = 0
    for now in range(len(weights)):
        weights[now] /= total
        chosen = now if uniform >= 0 and weights[now] > 0 else chosen
        uniform -= weights[now]
    return chosen


@inlined
def _place(backward: _Backward, now: int, after: np.ndarray, noise: np.ndarray, n: int, state: np.ndarray) -> None:
    for a in range(n):
        state[a] = backward.mean[now, a]
        for b in range(n):
            state[a] += backward.matrices[now, 2, a, b] * after[b]
        for b in range(a + 1):
            state[a] += backward.root[now, a, b] * noise[b]


@kernel
def run_states(in_time: System, noise: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """Forwards, and given nothing. Each regime's (regime, step, state) `noise` about its mean is replaced by the state
    at the steps that have that regime, which are returned."""
    regimes = np.empty(len(uniform), np.int64)
    for step in range(len(uniform)):
        system = at_step(in_time, step)
        chances = system.transition[regimes[step - 1]] if step else system.initial
        now = regimes[step] = min(np.searchsorted(chances.cumsum(), uniform[step], "right"), len(chances) - 1)
        for a in range(noise.shape[2] if step else 0):
            for b in range(noise.shape[2]):
                noise[now, step, a] += system.dynamics[now, a, b] * noise[regimes[step - 1], step - 1, b]
    return regimes
