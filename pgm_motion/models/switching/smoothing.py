"""Smoothing in a switching linear dynamical system (Fanti 5.4.1.2)."""

from typing import NamedTuple

import numpy as np

from pgm_motion.ops.compiled import inlined, kernel
from pgm_motion.ops.gaussian import whiten
from pgm_motion.ops.gpb2 import Axes, Belief, System, at_step, collapse, predict


class PairSums(NamedTuple):
    """Expected sums over steps, each for the later step's own regime."""

    switches: np.ndarray  # (regime, next regime)
    moments: np.ndarray  # (regime, z, z) of z = (last state, 1, state)


def run_smoother(system: System, filtered: Belief) -> tuple[Belief, PairSums]:
    """Kim's smoother: exact for one regime, and otherwise it ignores what the future state says of the last regime."""
    regimes, states = system.drift.shape
    smoothed = Belief(*(array.copy() for array in filtered))
    pairs = PairSums(np.zeros((regimes, regimes)), np.zeros((regimes, 2 * states + 1, 2 * states + 1)))
    _smooth(system.in_time(), filtered, (0,) * states, smoothed, pairs)
    return smoothed, pairs


@kernel
def _smooth(system: System, filtered: Belief, state_axes: Axes, smoothed: Belief, pairs: PairSums) -> None:
    regimes = len(system.initial)
    n = len(state_axes)
    work = (
        np.zeros((regimes, n)),
        np.zeros((regimes, n, n)),
        np.empty((2, regimes)),
        np.empty((4, n, n)),
        np.empty(2 * n + 1),
    )
    _smooth_steps(system, filtered, state_axes, smoothed, pairs, work)


@inlined
def _smooth_steps(
    in_time: System, filtered: Belief, state_axes: Axes, smoothed: Belief, pairs: PairSums, work: tuple[np.ndarray, ...]
) -> None:
    regimes = len(in_time.initial)
    n = len(state_axes)
    means, covariances, rows, matrices, z = work
    weights = rows[0]
    ratio = rows[1]
    lagged = matrices[3]
    for step in range(len(filtered.regime) - 2, -1, -1):
        system = at_step(in_time, step + 1)
        for later in range(regimes):
            predicted = 0.0
            for now in range(regimes):
                predicted += filtered.regime[step, now] * system.transition[now, later]
            ratio[later] = smoothed.regime[step + 1, later] / predicted if predicted > 1e-300 else 0.0
        for now in range(regimes):
            for later in range(regimes):
                weight = weights[later] = filtered.regime[step, now] * system.transition[now, later] * ratio[later]
                if weight > 0:
                    after = smoothed.mean[step + 1, later]
                    spread = smoothed.covariance[step + 1, later]
                    mean = means[later]
                    covariance = covariances[later]
                    step_back(
                        system,
                        later,
                        filtered.mean[step, now],
                        filtered.covariance[step, now],
                        after,
                        spread,
                        n,
                        matrices,
                        z,
                        mean,
                        covariance,
                    )
                    pairs.switches[now, later] += weight
                    moments = pairs.moments[later]
                    z[n] = 1.0
                    for a in range(n):
                        z[a] = mean[a]
                        z[n + 1 + a] = after[a]
                        for b in range(n):
                            moments[a, b] += weight * covariance[a, b]
                            moments[a, n + 1 + b] += weight * lagged[a, b]
                            moments[n + 1 + b, a] += weight * lagged[a, b]
                            moments[n + 1 + a, n + 1 + b] += weight * spread[a, b]
                    for a in range(2 * n + 1):
                        for b in range(2 * n + 1):
                            moments[a, b] += weight * z[a] * z[b]
            smoothed.regime[step, now] = collapse(
                weights, means, covariances, n, smoothed.mean[step, now], smoothed.covariance[step, now]
            )


@inlined
def step_back(
    system: System,
    regime: int,
    mean: np.ndarray,
    covariance: np.ndarray,
    after: np.ndarray,
    spread: np.ndarray,
    n: int,
    matrices: np.ndarray,
    predicted: np.ndarray,
    out_mean: np.ndarray,
    out: np.ndarray,
) -> None:
    """The Rauch-Tung-Striebel step. After the first, `matrices` become the next state's whitener, the gain, and
    the state's covariance with the next."""
    cross = matrices[0]
    root = matrices[1]
    gain = matrices[2]
    lagged = matrices[3]
    predict(system, regime, mean, covariance, n, cross, predicted, root)
    whiten(root, n)
    for a in range(n):
        for b in range(n):
            lagged[a, b] = 0.0  # for now, the whitened cross covariance
            for c in range(b + 1):
                lagged[a, b] += root[b, c] * cross[c, a]
        out_mean[a] = mean[a]
        for b in range(n):
            gain[a, b] = 0.0
            for c in range(b, n):
                gain[a, b] += lagged[a, c] * root[c, b]
            out_mean[a] += gain[a, b] * (after[b] - predicted[b])
    for a in range(n):
        for b in range(n):
            lagged[a, b] = 0.0
            for c in range(n):
                lagged[a, b] += gain[a, c] * spread[c, b]
        for b in range(a + 1):
            value = covariance[a, b]
            for c in range(n):
                value += lagged[a, c] * gain[b, c] - gain[a, c] * cross[c, b]
            out[a, b] = out[b, a] = value
