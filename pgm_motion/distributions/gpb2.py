"""The GPB2 filter's log likelihood and its gradient, compiled for the CPU. Vectors are rows, as in Pyro's HMMs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pgm_motion.ops.compiled import kernel
from pgm_motion.ops.gaussian import LOG_TWO_PI

IMPOSSIBLE = -7e5  # stands for minus infinity, so that a regime that cannot be reached still has a belief


class System(NamedTuple):
    """Each begins with (time, regime), where time may be of size one."""

    log_initial: np.ndarray
    log_transition: np.ndarray
    dynamics: np.ndarray
    emission: np.ndarray
    first_mean: np.ndarray
    first_covariance: np.ndarray
    drift: np.ndarray
    state_noise: np.ndarray
    offset: np.ndarray
    observation_noise: np.ndarray


class _Update(NamedTuple):
    """A Kalman step from one regime's belief, under another's dynamics."""

    predicted_mean: np.ndarray
    predicted: np.ndarray  # its covariance
    emission: np.ndarray  # with zeros for what is missing
    cross: np.ndarray
    precision: np.ndarray  # of the observation
    pull: np.ndarray  # that, times the residual
    mean: np.ndarray
    covariance: np.ndarray
    log_density: float


class LogLikelihood(torch.autograd.Function):
    """Of (sequence, step, channel) values, under (sequence, time, regime, ...) tensors in the order of `System`.

    `slowly` is the same in torch's operations, for derivatives beyond the first.
    """

    @staticmethod
    def forward(context: Any, slowly: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        context.slowly = slowly
        context.save_for_backward(*tensors)
        values, *arrays = (np.ascontiguousarray(tensor.detach().numpy(), float) for tensor in tensors)
        context.sequences = [(System(*system), value) for value, *system in zip(values, *arrays, strict=True)]
        context.beliefs = [_filter(*sequence) for sequence in context.sequences]
        return tensors[0].new_tensor([beliefs[0] for beliefs in context.beliefs])

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        tensors = context.saved_tensors
        if torch.is_grad_enabled():
            tensors = [
                tensor.clone() if tensor.requires_grad else tensor.clone().requires_grad_() for tensor in tensors
            ]
            return None, *torch.autograd.grad(context.slowly(*tensors), tensors, upstream, create_graph=True)
        rows = []
        for (system, values), beliefs, weight in zip(context.sequences, context.beliefs, upstream[0], strict=True):
            gradient = System(*map(np.zeros_like, system))
            _, log_regime, means, covariances, shares = beliefs
            of_values = _reverse(system, values, log_regime, means, covariances, shares, float(weight), gradient)
            rows.append([of_values, *gradient])
        columns = zip(*rows, strict=True)
        return None, *(torch.from_numpy(np.stack(g)).to(t.dtype) for g, t in zip(columns, tensors, strict=True))


@kernel
def _update(
    system: System, time: int, regime: int, mean: np.ndarray, covariance: np.ndarray, seen: np.ndarray
) -> _Update:
    """A missing channel gets unit noise and no residual."""
    present = 1.0 - np.isnan(seen)
    dynamics = system.dynamics[time, regime]
    emission = system.emission[time, regime] * present
    predicted_mean = mean @ dynamics + system.drift[time, regime]
    predicted = dynamics.T @ covariance @ dynamics + system.state_noise[time, regime]
    residual = np.where(present > 0, seen - predicted_mean @ emission - system.offset[time, regime], 0.0)
    cross = predicted @ emission
    noise = system.observation_noise[time, regime] * np.outer(present, present) + np.diag(1 - present)
    spread = emission.T @ cross + noise
    precision = np.linalg.inv(spread)
    pull = precision @ residual
    log_density = -(residual @ pull + np.linalg.slogdet(spread)[1] + present.sum() * LOG_TWO_PI) / 2
    corrected = predicted - cross @ precision @ cross.T
    return _Update(
        predicted_mean,
        predicted,
        emission,
        cross,
        precision,
        pull,
        predicted_mean + cross @ pull,
        corrected,
        log_density,
    )


@kernel
def _filter(system: System, values: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The log likelihood; before each step and after the last, each regime's log chance, mean and covariance; and each
    step's (regime, regime before) shares."""
    _, regimes, states = system.drift.shape
    log_regime = np.empty((len(values) + 1, regimes))
    means = np.zeros((len(values) + 1, regimes, states))
    covariances = np.zeros((len(values) + 1, regimes, states, states))
    shares = np.empty((len(values), regimes, regimes))
    log_regime[0] = system.log_initial[0]
    means[0] = system.first_mean[0]
    covariances[0] = system.first_covariance[0]
    total = 0.0
    for step in range(len(values)):
        time = min(step, len(system.drift) - 1)
        for now in range(regimes):
            updates = [
                _update(system, time, now, means[step, n], covariances[step, n], values[step]) for n in range(regimes)
            ]
            weights = np.maximum(log_regime[step] + system.log_transition[time, :, now], IMPOSSIBLE)
            weights += np.array([update.log_density for update in updates])
            log_regime[step + 1, now] = _log_sum(weights)
            shares[step, now] = np.exp(weights - log_regime[step + 1, now])
            for before, update in enumerate(updates):
                means[step + 1, now] += shares[step, now, before] * update.mean
            for before, update in enumerate(updates):
                gap = update.mean - means[step + 1, now]
                covariances[step + 1, now] += shares[step, now, before] * _symmetric(
                    update.covariance + np.outer(gap, gap)
                )
        evidence = _log_sum(log_regime[step + 1])
        log_regime[step + 1] -= evidence
        total += evidence
    return total, log_regime, means, covariances, shares


@kernel
def _reverse(
    system: System,
    values: np.ndarray,
    log_regime: np.ndarray,
    means: np.ndarray,
    covariances: np.ndarray,
    shares: np.ndarray,
    weight: float,
    gradient: System,
) -> np.ndarray:
    """Add `weight` times the system's gradient to `gradient`, and return that of the values."""
    regimes = log_regime.shape[1]
    of_values = np.zeros_like(values)
    of_regime = np.zeros_like(log_regime)
    of_means = np.zeros_like(means)
    of_covariances = np.zeros_like(covariances)
    for step in range(len(values) - 1, -1, -1):
        time = min(step, len(system.drift) - 1)
        present = 1.0 - np.isnan(values[step])
        for now in range(regimes):
            updates = [
                _update(system, time, now, means[step, n], covariances[step, n], values[step]) for n in range(regimes)
            ]
            of_mean = of_means[step + 1, now]
            of_covariance = of_covariances[step + 1, now]
            gaps = [update.mean - means[step + 1, now] for update in updates]
            of_share = np.empty(regimes)
            for before, update in enumerate(updates):
                gap = gaps[before]
                of_share[before] = of_mean @ gap + (of_covariance * (update.covariance + np.outer(gap, gap))).sum()
            of_total = of_regime[step + 1, now] + np.exp(log_regime[step + 1, now]) * (
                weight - of_regime[step + 1].sum()
            )
            of_weights = shares[step, now] * (of_share - shares[step, now] @ of_share + of_total)
            for before, update in enumerate(updates):
                share = shares[step, now, before]
                of_corrected = share * (of_mean + 2 * of_covariance @ gaps[before])
                of_predicted_mean, of_predicted, of_emission, of_residual, of_spread = _reverse_update(
                    update, of_corrected, share * of_covariance, of_weights[before]
                )
                dynamics = system.dynamics[time, now]
                of_values[step] += of_residual * present
                gradient.offset[time, now] -= of_residual * present
                gradient.observation_noise[time, now] += of_spread * np.outer(present, present)
                gradient.emission[time, now] += of_emission * present
                gradient.drift[time, now] += of_predicted_mean
                gradient.state_noise[time, now] += of_predicted
                gradient.dynamics[time, now] += np.outer(means[step, before], of_predicted_mean)
                gradient.dynamics[time, now] += 2 * covariances[step, before] @ dynamics @ of_predicted
                of_means[step, before] += dynamics @ of_predicted_mean
                of_covariances[step, before] += dynamics @ of_predicted @ dynamics.T
                if log_regime[step, before] + system.log_transition[time, before, now] > IMPOSSIBLE:
                    gradient.log_transition[time, before, now] += of_weights[before]
                    of_regime[step, before] += of_weights[before]
    gradient.log_initial[0] = of_regime[0]
    gradient.first_mean[0] = of_means[0]
    gradient.first_covariance[0] = of_covariances[0]
    return of_values


@kernel
def _reverse_update(
    update: _Update, of_mean: np.ndarray, of_covariance: np.ndarray, of_density: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The gradients of the predicted mean and covariance, the emission, the residual and the observation's spread."""
    gain = update.cross @ update.precision
    pull = update.pull
    emission = update.emission
    of_cross = np.outer(of_mean, pull) - 2 * of_covariance @ gain
    through_pull = of_mean @ gain
    of_residual = through_pull - of_density * pull
    of_spread = gain.T @ of_covariance @ gain - _symmetric(np.outer(through_pull, pull))
    of_spread += of_density * (np.outer(pull, pull) - update.precision) / 2
    of_predicted = of_covariance + _symmetric(of_cross @ emission.T) + emission @ of_spread @ emission.T
    of_emission = (
        update.predicted @ of_cross + 2 * update.cross @ of_spread - np.outer(update.predicted_mean, of_residual)
    )
    return of_mean - emission @ of_residual, of_predicted, of_emission, of_residual, of_spread


@kernel
def _symmetric(matrix: np.ndarray) -> np.ndarray:
    return (matrix + matrix.T) / 2


@kernel
def _log_sum(logs: np.ndarray) -> float:
    return logs.max() + np.log(np.exp(logs - logs.max()).sum())
