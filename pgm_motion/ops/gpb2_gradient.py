"""The gradient of the GPB2 filter's log likelihoods, by one pass backwards. `of_x` is the gradient by x."""

from typing import NamedTuple

import numpy as np

from pgm_motion.ops.compiled import inlined, lean_kernel
from pgm_motion.ops.gpb2 import Axes, Belief, RegimePairs, StepEvidence, System, at_step, prior_of_state, weigh_pairs
from pgm_motion.ops.rows import row_of


class _Room(NamedTuple):
    """For one pair of regimes. Its state is `predicted` before the observation, and `updated` after."""

    predicted_mean: np.ndarray  # (state,)
    of_predicted_mean: np.ndarray
    of_updated_mean: np.ndarray
    predicted: np.ndarray  # (state, state)
    of_predicted: np.ndarray
    of_updated: np.ndarray
    through_dynamics: np.ndarray
    gain: np.ndarray  # (channel, state)
    of_cross: np.ndarray
    through_emission: np.ndarray
    pull: np.ndarray  # (channel,): the residual times its precision
    through_pull: np.ndarray
    of_spread: np.ndarray  # (channel, channel)
    of_weights: np.ndarray  # (regime before,), by their logarithms

    @classmethod
    def empty(cls, regimes: int, m: int, n: int) -> "_Room":
        shapes = [(n,)] * 3 + [(n, n)] * 4 + [(m, n)] * 3 + [(m,)] * 2 + [(m, m), (regimes,)]
        return cls._make(map(np.zeros, shapes))


def filter_gradient(
    system: System, sights: StepEvidence, belief: Belief, weights: np.ndarray
) -> tuple[System, StepEvidence]:
    """Of the steps' log likelihoods, summed with these weights. That of a probability is by its logarithm."""
    _, regimes, channels, states = system.emission.shape
    of_system = System(*map(np.zeros_like, system))
    of_sights = StepEvidence(*map(np.zeros_like, sights))
    of_belief = Belief(*map(np.zeros_like, belief))
    scratch = RegimePairs.empty(regimes, channels, states), _Room.empty(regimes, channels, states)
    _reverse(system, sights, belief, weights, (0,) * states, (0,) * channels, *scratch, of_system, of_sights, of_belief)
    return of_system, of_sights


@lean_kernel
def _reverse(
    system: System,
    sights: StepEvidence,
    belief: Belief,
    weights: np.ndarray,
    state_axes: Axes,
    channel_axes: Axes,
    pairs: RegimePairs,
    room: _Room,
    of_system: System,
    of_sights: StepEvidence,
    of_belief: Belief,
) -> None:
    regimes = len(system.initial)
    n = len(state_axes)
    m = len(channel_axes)
    for step in range(len(weights) - 1, -1, -1):
        own = at_step(system, step)
        of_own = at_step(of_system, step)
        weigh_pairs(own, sights, belief, step, n, m, pairs)
        of_total = weights[step]
        for now in range(regimes):
            of_total -= of_belief.regime[step, now]
        for now in range(regimes):
            if belief.regime[step, now] == 0:
                continue
            _reverse_shares(belief, of_belief, step, now, n, pairs, of_total, room.of_weights)
            seen = row_of(sights.values[step], now)
            of_seen = row_of(of_sights.values[step], now)
            for before in range(regimes):
                if pairs.weights[now, before] == 0:
                    continue
                of_weight = room.of_weights[before]
                row_of(of_sights.evidence, step)[now] += of_weight
                prior_of_state(own, belief, step, now, before, n, pairs.cross, room.predicted_mean, room.predicted)
                _reverse_collapse(belief, of_belief, step, now, before, n, pairs, room)
                _reverse_spread(pairs.whitened[now, before], of_weight, n, m, room)
                _reverse_update(own, now, seen, of_weight, n, m, room, of_own, of_seen)
                if step:
                    of_own.transition[before, now] += of_weight
                    of_belief.regime[step - 1, before] += of_weight
                    _reverse_predict(own, belief, step - 1, now, before, n, pairs.cross, room, of_own, of_belief)
                else:
                    of_own.initial[now] += of_weight
                    _add_moments(room, n, of_own.initial_mean[now], of_own.initial_covariance[now])


@inlined
def _reverse_shares(
    belief: Belief, of_belief: Belief, step: int, now: int, n: int, pairs: RegimePairs, of_total: float, out: np.ndarray
) -> None:
    """A pair's weight counts in the step's total, in its regime's chance, and in the moments that it is part of."""
    chance = belief.regime[step, now]
    mean = belief.mean[step, now]
    usual = 0.0
    for before in range(len(out)):
        of_share = 0.0
        for a in range(n):
            gap = pairs.means[now, before, a] - mean[a]
            of_share += of_belief.mean[step, now, a] * gap
            for b in range(n):
                square = pairs.covariances[now, before, a, b] + gap * (pairs.means[now, before, b] - mean[b])
                of_share += of_belief.covariance[step, now, a, b] * square
        out[before] = of_share if pairs.weights[now, before] > 0 else 0.0
        usual += pairs.weights[now, before] / chance * out[before]
    of_chance = of_belief.regime[step, now] + chance * of_total
    for before in range(len(out)):
        out[before] = pairs.weights[now, before] / chance * (out[before] - usual + of_chance)


@inlined
def _reverse_collapse(
    belief: Belief, of_belief: Belief, step: int, now: int, before: int, n: int, pairs: RegimePairs, room: _Room
) -> None:
    share = pairs.weights[now, before] / belief.regime[step, now]
    for a in range(n):
        room.of_updated_mean[a] = share * of_belief.mean[step, now, a]
        for b in range(n):
            room.of_updated[a, b] = share * of_belief.covariance[step, now, a, b]
            gap = pairs.means[now, before, b] - belief.mean[step, now, b]
            room.of_updated_mean[a] += 2 * room.of_updated[a, b] * gap


@inlined
def _reverse_spread(whitened: np.ndarray, of_density: float, n: int, m: int, room: _Room) -> None:
    """To the observation's covariance with itself, its `spread`, and with the state, its `cross`."""
    for a in range(m):
        room.pull[a] = 0.0
        room.through_pull[a] = 0.0
        for c in range(a, m):
            room.pull[a] += whitened[c, a] * whitened[c, m + n]
        for b in range(n):
            room.gain[a, b] = 0.0
            for c in range(a, m):
                room.gain[a, b] += whitened[c, a] * whitened[c, m + b]
            room.through_pull[a] += room.gain[a, b] * room.of_updated_mean[b]
    for a in range(m):
        for b in range(m):
            precision = 0.0
            for c in range(max(a, b), m):
                precision += whitened[c, a] * whitened[c, b]
            both_ways = room.through_pull[a] * room.pull[b] + room.pull[a] * room.through_pull[b]
            room.of_spread[a, b] = (of_density * (room.pull[a] * room.pull[b] - precision) - both_ways) / 2
        for b in range(n):
            through_gain = 0.0
            for c in range(n):
                through_gain += room.gain[a, c] * room.of_updated[c, b]
            room.of_cross[a, b] = room.pull[a] * room.of_updated_mean[b] - 2 * through_gain
            for c in range(m):
                room.of_spread[a, c] += through_gain * room.gain[c, b]


@inlined
def _reverse_update(
    system: System,
    now: int,
    seen: np.ndarray,
    of_density: float,
    n: int,
    m: int,
    room: _Room,
    of_system: System,
    of_seen: np.ndarray,
) -> None:
    """To the observation, its emission and noise, and the predicted state."""
    emission = system.emission[now]
    for a in range(n):
        room.of_predicted_mean[a] = room.of_updated_mean[a]
        for b in range(n):
            room.of_predicted[a, b] = room.of_updated[a, b]
    for a in range(m):
        if np.isnan(seen[a]):
            continue
        of_residual = room.through_pull[a] - of_density * room.pull[a]
        of_seen[a] += of_residual
        for b in range(n):
            room.through_emission[a, b] = room.of_cross[a, b]
        for c in range(m):
            of_system.observation_noise[now, a, c] += room.of_spread[a, c]
            for b in range(n):
                room.through_emission[a, b] += 2 * room.of_spread[a, c] * emission[c, b]
        for b in range(n):
            room.of_predicted_mean[b] -= of_residual * emission[a, b]
            of_system.emission[now, a, b] -= of_residual * room.predicted_mean[b]
            for c in range(n):
                of_system.emission[now, a, c] += room.through_emission[a, b] * room.predicted[b, c]
                quarter = (room.of_cross[a, b] + room.through_emission[a, b]) * emission[a, c] / 4
                room.of_predicted[b, c] += quarter
                room.of_predicted[c, b] += quarter


@inlined
def _reverse_predict(
    system: System,
    belief: Belief,
    last: int,
    now: int,
    before: int,
    n: int,
    cross: np.ndarray,
    room: _Room,
    of_system: System,
    of_belief: Belief,
) -> None:
    dynamics = system.dynamics[now]
    _add_moments(room, n, of_system.drift[now], of_system.state_noise[now])
    for a in range(n):
        for b in range(n):
            of_dynamics = room.of_predicted_mean[a] * belief.mean[last, before, b]
            room.through_dynamics[a, b] = 0.0
            for c in range(n):
                of_dynamics += 2 * room.of_predicted[a, c] * cross[c, b]
                room.through_dynamics[a, b] += room.of_predicted[a, c] * dynamics[c, b]
            of_system.dynamics[now, a, b] += of_dynamics
            of_belief.mean[last, before, b] += dynamics[a, b] * room.of_predicted_mean[a]
            for c in range(n):
                of_belief.covariance[last, before, c, b] += dynamics[a, c] * room.through_dynamics[a, b]


@inlined
def _add_moments(room: _Room, n: int, of_mean: np.ndarray, of_covariance: np.ndarray) -> None:
    for a in range(n):
        of_mean[a] += room.of_predicted_mean[a]
        for b in range(n):
            of_covariance[a, b] += room.of_predicted[a, b]
