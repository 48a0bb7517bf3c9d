"""Filtering in a switching linear dynamical system, by GPB2 (Fanti 5.4.1.2).

The belief about the state keeps one Gaussian for each regime. A step makes one for each pair of regimes, and collapses
them again by their moments. With one regime, or with the switches known, this is the Kalman filter.
"""

from typing import NamedTuple

import numpy as np

from pgm_motion.ops.compiled import inlined, kernel
from pgm_motion.ops.gaussian import LOG_TWO_PI, whiten

Axes = tuple[int, ...]  # Numba takes a tuple's length as a constant, and so unrolls the loops over it


class System(NamedTuple):
    """state = dynamics @ last state + drift + noise, and observation = emission @ state + noise, for each regime.

    The first state is drawn from `initial_mean` and `initial_covariance`, with no transition before it.
    """

    initial: np.ndarray  # (regime,)
    transition: np.ndarray  # (regime, next regime)
    initial_mean: np.ndarray  # (regime, state)
    initial_covariance: np.ndarray
    dynamics: np.ndarray  # (regime, state, last state): A
    drift: np.ndarray  # (regime, state): B
    state_noise: np.ndarray  # Q
    emission: np.ndarray  # (regime, channel, state): C
    observation_noise: np.ndarray  # R


class Belief(NamedTuple):
    """At each step, the regime's probabilities and the state's moments given each regime."""

    regime: np.ndarray  # (step, regime)
    mean: np.ndarray  # (step, regime, state)
    covariance: np.ndarray

    def collapsed(self) -> tuple[np.ndarray, np.ndarray]:
        """The state's (step, state) mean and its covariance, over all regimes."""
        mean = np.einsum("tk,tka->ta", self.regime, self.mean)
        gap = self.mean - mean[:, None]
        return mean, np.einsum("tk,tkab->tab", self.regime, self.covariance + gap[..., :, None] * gap[..., None, :])


def run_filter(system: System, data: np.ndarray, switches: np.ndarray | None = None) -> tuple[Belief, np.ndarray]:
    """Return the filtered belief and each step's log likelihood. NaN marks a missing value in (step, channel) data."""
    regimes, channels, states = system.emission.shape
    belief = Belief(*(np.zeros((len(data), regimes, *[states] * rank)) for rank in range(3)))
    known = np.full(len(data), -1) if switches is None else switches
    arrays = System(*(np.ascontiguousarray(array, float) for array in system))
    return belief, _filter(arrays, np.ascontiguousarray(data, float), known, (0,) * states, (0,) * channels, belief)


@inlined
def predict(
    system: System,
    regime: int,
    mean: np.ndarray,
    covariance: np.ndarray,
    n: int,
    cross: np.ndarray,
    out_mean: np.ndarray,
    out: np.ndarray,
) -> None:
    """One transition. `cross` becomes the new state's covariance with the old."""
    dynamics = system.dynamics[regime]
    for a in range(n):
        out_mean[a] = system.drift[regime, a]
        for b in range(n):
            out_mean[a] += dynamics[a, b] * mean[b]
            cross[a, b] = 0.0
            for c in range(n):
                cross[a, b] += dynamics[a, c] * covariance[c, b]
        for b in range(a + 1):
            total = system.state_noise[regime, a, b]
            for c in range(n):
                total += cross[a, c] * dynamics[b, c]
            out[a, b] = out[b, a] = total


@inlined
def _update(
    system: System,
    regime: int,
    seen: np.ndarray,
    n: int,
    m: int,
    work: np.ndarray,
    mean: np.ndarray,
    covariance: np.ndarray,
) -> tuple[float, float]:
    """Condition on an observation, in place. Returns half its squared distance, and its whitener's determinant.

    `work` is (channel, channel + state + 1). A missing channel gets unit noise and no residual, to no effect.
    """
    emission = system.emission[regime]
    noise = system.observation_noise[regime]
    for a in range(m):
        present = not np.isnan(seen[a])
        work[a, m + n] = seen[a] if present else 0.0
        for b in range(n):
            work[a, m + n] -= present * emission[a, b] * mean[b]
            work[a, m + b] = 0.0
            for c in range(n):
                work[a, m + b] += present * emission[a, c] * covariance[c, b]
        for b in range(a + 1):
            total = noise[a, b]
            for c in range(n):
                total += work[a, m + c] * emission[b, c]
            work[a, b] = total if present and not np.isnan(seen[b]) else a == b
    determinant = whiten(work, m)
    misfit = 0.0
    for a in range(m - 1, -1, -1):
        for column in range(m, m + n + 1):
            total = 0.0
            for b in range(a + 1):
                total += work[a, b] * work[b, column]
            work[a, column] = total
        misfit += 0.5 * work[a, m + n] ** 2
        for b in range(n):
            mean[b] += work[a, m + b] * work[a, m + n]
            for c in range(n):
                covariance[b, c] -= work[a, m + b] * work[a, m + c]
    return misfit, determinant


@inlined
def collapse(
    weights: np.ndarray, means: np.ndarray, covariances: np.ndarray, n: int, mean: np.ndarray, covariance: np.ndarray
) -> float:
    """Match a mixture's moments. Returns its total weight, and leaves the result alone if that is zero."""
    total = 0.0
    for row in range(len(weights)):
        total += weights[row]
    if total <= 1e-290:
        return 0.0
    for a in range(n):
        mean[a] = 0.0
        for row in range(len(weights)):
            mean[a] += weights[row] * means[row, a]
        mean[a] /= total
        for b in range(a + 1):
            value = 0.0
            for row in range(len(weights)):
                value += weights[row] * (covariances[row, a, b] + (means[row, a] - mean[a]) * (means[row, b] - mean[b]))
            covariance[a, b] = covariance[b, a] = value / total
    return total


@kernel
def _filter(
    system: System, data: np.ndarray, known: np.ndarray, state_axes: Axes, channel_axes: Axes, belief: Belief
) -> np.ndarray:
    regimes = len(system.initial)
    n = len(state_axes)
    m = len(channel_axes)
    # (now, before)
    means = np.zeros((regimes, regimes, n))
    covariances = np.zeros((regimes, regimes, n, n))
    scratch = np.empty((regimes, regimes)), np.empty((regimes, regimes)), np.empty((n, n)), np.empty((m, m + n + 1))
    log_likelihood = np.empty(len(data))
    _filter_steps(system, data, known, state_axes, channel_axes, belief, means, covariances, scratch, log_likelihood)
    return log_likelihood


@inlined
def _filter_steps(
    system: System,
    data: np.ndarray,
    known: np.ndarray,
    state_axes: Axes,
    channel_axes: Axes,
    belief: Belief,
    means: np.ndarray,
    covariances: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    log_likelihood: np.ndarray,
) -> None:
    regimes = len(system.initial)
    n = len(state_axes)
    m = len(channel_axes)
    weights, misfits, cross, work = scratch
    for step in range(len(data)):
        least = np.inf
        for now in range(regimes):
            for before in range(regimes):
                prior = (
                    belief.regime[step - 1, before] * system.transition[before, now]
                    if step
                    else system.initial[now] * (before == 0)
                )
                weights[now, before] = prior * (known[step] in (-1, now))
                misfits[now, before] = np.inf
                if weights[now, before] > 0:
                    mean = means[now, before]
                    covariance = covariances[now, before]
                    if step:
                        predict(
                            system,
                            now,
                            belief.mean[step - 1, before],
                            belief.covariance[step - 1, before],
                            n,
                            cross,
                            mean,
                            covariance,
                        )
                    for a in range(0 if step else n):
                        mean[a] = system.initial_mean[now, a]
                        for b in range(n):
                            covariance[a, b] = system.initial_covariance[now, a, b]
                    misfits[now, before], determinant = _update(system, now, data[step], n, m, work, mean, covariance)
                    weights[now, before] *= determinant
                    least = min(least, misfits[now, before])
        total = 0.0
        observed = 0
        for now in range(regimes):
            for before in range(regimes):
                weights[now, before] *= np.exp(least - misfits[now, before])
                total += weights[now, before]
        for now in range(regimes):
            for before in range(regimes):
                weights[now, before] /= total
            belief.regime[step, now] = collapse(
                weights[now], means[now], covariances[now], n, belief.mean[step, now], belief.covariance[step, now]
            )
        for a in range(m):
            observed += not np.isnan(data[step, a])
        log_likelihood[step] = np.log(total) - least - observed * LOG_TWO_PI / 2
