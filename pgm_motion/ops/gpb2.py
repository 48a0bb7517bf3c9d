"""Filtering in a switching linear dynamical system, by GPB2 (Fanti 5.4.1.2).

The belief about the state keeps one Gaussian for each regime. A step makes one for each pair of regimes, and collapses
them again by their moments. With one regime, or with the switches known, this is the Kalman filter. With no states
and no channels, it is a hidden Markov chain's forward pass.
"""

from typing import NamedTuple

import numpy as np

from pgm_motion.ops.compiled import inlined, lean_kernel, view
from pgm_motion.ops.gaussian import LOG_TWO_PI, whiten
from pgm_motion.ops.rows import row_of

Axes = tuple[int, ...]  # Numba takes a tuple's length as a constant, and so unrolls the loops over it


class System(NamedTuple):
    """state = dynamics @ last state + drift + noise, and observation = emission @ state + noise, for each regime.

    The first state is drawn from `initial_mean` and `initial_covariance`, with no transition before it.
    The other arrays but `initial` may vary in time, along a further dimension in front.
    """

    initial: np.ndarray  # (regime,)
    transition: np.ndarray  # (regime, next regime), into this step
    initial_mean: np.ndarray  # (regime, state)
    initial_covariance: np.ndarray
    dynamics: np.ndarray  # (regime, state, last state): A
    drift: np.ndarray  # (regime, state): B
    state_noise: np.ndarray  # Q
    emission: np.ndarray  # (regime, channel, state): C
    observation_noise: np.ndarray  # R

    def in_time(self) -> "System":
        """As the kernels take it: with the dimension of time, if only of size one."""
        pairs = zip(self, RANKS, strict=True)
        return System(*(np.array(array, float, copy=None, order="C", ndmin=rank) for array, rank in pairs))


RANKS = 1, 3, 2, 3, 4, 3, 4, 4, 4  # of its arrays, in time


class StepEvidence(NamedTuple):
    """What each step shows. The dimension of regimes in `values`, and of steps in `evidence`, may be of size one."""

    values: np.ndarray  # (step, regime, channel), less any offset of that regime's. NaN is missing
    evidence: np.ndarray  # (step, regime): the log likelihood of whatever else is observed

    @classmethod
    def of(cls, system: System, data: np.ndarray, evidence: np.ndarray | None = None) -> "StepEvidence":
        evidence = np.zeros((1, len(system.initial))) if evidence is None else evidence
        return cls(np.ascontiguousarray(data[:, None], float), np.ascontiguousarray(evidence, float))


class RegimePairs(NamedTuple):
    """One step's Gaussian for each (regime now, regime before), with the room to work them out."""

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    whitened: np.ndarray  # each pair's `work` from `_update`
    misfits: np.ndarray
    cross: np.ndarray

    @classmethod
    def empty(cls, regimes: int, channels: int, states: int) -> "RegimePairs":
        shapes = (), (states,), (states, states), (channels, channels + states + 1), ()
        return cls(*(np.zeros((regimes, regimes, *shape)) for shape in shapes), np.empty((states, states)))  # type: ignore[call-arg]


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


def run_filter(system: System, data: np.ndarray, evidence: np.ndarray | None = None) -> tuple[Belief, np.ndarray]:
    """Return the filtered belief and each step's log likelihood. NaN marks a missing value in (step, channel) data."""
    return filter_sights(system.in_time(), StepEvidence.of(system, data, evidence))


def filter_sights(system: System, sights: StepEvidence) -> tuple[Belief, np.ndarray]:
    """The same, from what the kernels take."""
    _, regimes, channels, states = system.emission.shape
    steps = len(sights.values)
    belief = Belief(*(np.zeros((steps, regimes, *[states] * rank)) for rank in range(3)))
    log_likelihood = np.empty(steps)
    pairs = RegimePairs.empty(regimes, channels, states)
    _filter(system, sights, (0,) * states, (0,) * channels, belief, pairs, log_likelihood)
    return belief, log_likelihood


@view
def at_step(system: System, step: int) -> System:
    return System(
        system.initial,
        row_of(system.transition, step),
        system.initial_mean,
        system.initial_covariance,
        row_of(system.dynamics, step),
        row_of(system.drift, step),
        row_of(system.state_noise, step),
        row_of(system.emission, step),
        row_of(system.observation_noise, step),
    )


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

    `work` is (channel, channel + state + 1), and is left with the whitener, and then the whitened covariance with
    the state and the whitened residual. A missing channel gets unit noise and no residual, to no effect.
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


@inlined
def prior_of_state(
    system: System,
    belief: Belief,
    step: int,
    now: int,
    before: int,
    n: int,
    cross: np.ndarray,
    mean: np.ndarray,
    covariance: np.ndarray,
) -> None:
    """Before this step's observation, given a pair of regimes."""
    if step:
        last_mean = belief.mean[step - 1, before]
        predict(system, now, last_mean, belief.covariance[step - 1, before], n, cross, mean, covariance)
        return
    for a in range(n):
        mean[a] = system.initial_mean[now, a]
        for b in range(n):
            covariance[a, b] = system.initial_covariance[now, a, b]


@inlined
def weigh_pairs(
    system: System, sights: StepEvidence, belief: Belief, step: int, n: int, m: int, pairs: RegimePairs
) -> float:
    """Fill in the pairs, under this step's system. Returns the step's log likelihood."""
    regimes = len(system.initial)
    weights, means, covariances, whitened, misfits, cross = pairs
    evidence = row_of(sights.evidence, step)
    least = np.inf
    for now in range(regimes):
        seen = row_of(sights.values[step], now)
        for before in range(regimes):
            if step:
                weights[now, before] = belief.regime[step - 1, before] * system.transition[before, now]
            else:
                weights[now, before] = system.initial[now] * (before == 0)
            misfits[now, before] = np.inf
            if weights[now, before] > 0 and evidence[now] > -np.inf:
                mean = means[now, before]
                covariance = covariances[now, before]
                prior_of_state(system, belief, step, now, before, n, cross, mean, covariance)
                misfit, determinant = _update(system, now, seen, n, m, whitened[now, before], mean, covariance)
                misfits[now, before] = misfit - evidence[now]
                weights[now, before] *= determinant
                least = min(least, misfits[now, before])
    total = 0.0
    for now in range(regimes):
        for before in range(regimes):
            weights[now, before] *= np.exp(least - misfits[now, before])
            total += weights[now, before]
    for now in range(regimes):
        for before in range(regimes):
            weights[now, before] /= total
    observed = 0
    for a in range(m):
        observed += not np.isnan(sights.values[step, 0, a])
    return np.log(total) - least - observed * LOG_TWO_PI / 2


@lean_kernel
def _filter(
    system: System,
    sights: StepEvidence,
    state_axes: Axes,
    channel_axes: Axes,
    belief: Belief,
    pairs: RegimePairs,
    log_likelihood: np.ndarray,
) -> None:
    n = len(state_axes)
    m = len(channel_axes)
    for step in range(len(log_likelihood)):
        log_likelihood[step] = weigh_pairs(at_step(system, step), sights, belief, step, n, m, pairs)
        for now in range(len(system.initial)):
            mean = belief.mean[step, now]
            covariance = belief.covariance[step, now]
            belief.regime[step, now] = collapse(
                pairs.weights[now], pairs.means[now], pairs.covariances[now], n, mean, covariance
            )
