"""A switching linear dynamical system with its switches and states summed out."""

import math
from typing import ClassVar, NamedTuple

import torch
from pyro.distributions import Categorical, MultivariateNormal, TorchDistribution, constraints
from torch import Tensor
from torch.distributions import Distribution, Independent
from torch.nn.functional import pad

from pgm_motion.distributions.filtering import step_log_likelihoods


class _Tensors(NamedTuple):
    """As in `System`, where vectors are columns. Each begins (*batch, time, regime), with a time of one if it may."""

    log_initial: Tensor
    log_transition: Tensor
    initial_mean: Tensor
    initial_covariance: Tensor
    dynamics: Tensor
    drift: Tensor
    state_noise: Tensor
    emission: Tensor
    observation_noise: Tensor
    offset: Tensor


_RANKS = 0, 1, 1, 2, 2, 1, 2, 2, 2, 1  # after the regime


def _moments(distribution: Distribution) -> tuple[Tensor, Tensor]:
    """Of a multivariate normal, or of independent ones."""
    if isinstance(distribution, Independent):
        return distribution.mean, distribution.variance.diag_embed()
    covariance = distribution.covariance_matrix  # type: ignore[attr-defined]
    return distribution.mean, (covariance + covariance.mT) / 2


def _timeless(tensor: Tensor, rank: int) -> Tensor:
    return tensor.unsqueeze(-rank - 2) if tensor.dim() > rank else tensor


class SwitchingLinearHMM(TorchDistribution):
    """Sequences of (duration, channel) observations, with Pyro's `GaussianHMM` for each regime (Fanti 5.4.1).

    As there, vectors are rows, and there is one transition before the first observation::

        regime, state = Categorical(initial_logits).sample(), initial_dist.sample()[regime]
        for t in range(duration):
            regime = Categorical(transition_logits[regime]).sample()
            state = state @ transition_matrix[regime] + transition_dist.sample()[regime]
            value[t] = state @ observation_matrix[regime] + observation_dist.sample()[regime]

    `log_prob` is the GPB2 approximation, which is exact for one regime. It is differentiable, and leaves out any
    value that is NaN. A parameter's last batch dimension is the regime, and may be left out if all share it. As in
    `GaussianHMM`, the one before it is time, for all but the initial two; it may be left out, or of size one.

    Args:
        initial_logits: (..., regime).
        initial_dist: Normal over (state,).
        transition_logits: (..., time, regime, next regime).
        transition_matrix: (..., time, regime, state, next state).
        transition_dist: Normal over (state,); its mean is the drift.
        observation_matrix: (..., time, regime, state, channel).
        observation_dist: Normal over (channel,).
        duration: The number of steps that `sample` draws. `log_prob` takes any number, unless a parameter varies.
    """

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}
    support = constraints.independent(constraints.real, 2)

    def __init__(
        self,
        initial_logits: Tensor,
        initial_dist: Distribution,
        transition_logits: Tensor,
        transition_matrix: Tensor,
        transition_dist: Distribution,
        observation_matrix: Tensor,
        observation_dist: Distribution,
        duration: int = 1,
    ) -> None:
        states, channels = observation_matrix.shape[-2:]
        for distribution, size in (initial_dist, states), (transition_dist, states), (observation_dist, channels):
            if distribution.event_shape != (size,):
                raise ValueError(f"expected a normal distribution over {size} values, got {distribution.event_shape}")
        initial_mean, initial_covariance = _moments(initial_dist)
        offset, observation_noise = _moments(observation_dist)
        given = _Tensors(
            _timeless(initial_logits.log_softmax(-1), 0),
            transition_logits.log_softmax(-1),
            _timeless(initial_mean, 1),
            _timeless(initial_covariance, 2),
            transition_matrix.mT,
            *_moments(transition_dist),
            observation_matrix.mT,
            observation_noise,
            offset,
        )
        fronts = [tensor.shape[: tensor.dim() - rank] for tensor, rank in zip(given, _RANKS, strict=True)]
        *batch, self._steps, regimes = torch.broadcast_shapes((1, 1), *fronts)
        if self._steps > 1 and duration not in (1, self._steps):
            raise ValueError(
                f"the parameters have {self._steps} steps, not {duration}; a batch needs a time of size one"
            )
        self._tensors = _Tensors._make(
            tensor.expand(*batch, (1, 1, *front)[-2], regimes, *tensor.shape[len(front) :])
            for tensor, front in zip(given, fronts, strict=True)
        )
        super().__init__(torch.Size(batch), torch.Size((max(duration, self._steps), channels)), validate_args=False)

    def _expanded(self, batch: tuple[int, ...]) -> _Tensors:
        return _Tensors._make(tensor.expand(*batch, *tensor.shape[len(self.batch_shape) :]) for tensor in self._tensors)

    def _in_rows(self, batch: tuple[int, ...]) -> _Tensors:
        """With the batch as one dimension."""
        return _Tensors._make(
            each.reshape(math.prod(batch), *each.shape[len(batch) :]) for each in self._expanded(batch)
        )

    def expand(self, batch_shape: tuple[int, ...], _instance: object = None) -> "SwitchingLinearHMM":  # type: ignore[override]
        new = type(self).__new__(type(self))
        new._tensors = self._expanded(batch_shape)
        new._steps = self._steps
        TorchDistribution.__init__(new, torch.Size(batch_shape), self.event_shape, validate_args=False)
        return new

    @torch.no_grad()
    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:  # type: ignore[override]
        shape = (*sample_shape, *self.batch_shape)
        tensors = self._in_rows(shape)
        rows = torch.arange(math.prod(shape), device=tensors.drift.device)

        def at(step: int, regime: Tensor) -> _Tensors:
            return _Tensors._make(tensor[rows, min(step, tensor.shape[1] - 1), regime] for tensor in tensors)

        regime = Categorical(logits=tensors.log_initial[:, 0]).sample()
        now = at(0, regime)
        state = MultivariateNormal(now.initial_mean, now.initial_covariance).sample()[..., None]
        values = []
        for step in range(self.event_shape[0]):
            regime = Categorical(logits=at(step, regime).log_transition).sample()
            now = at(step, regime)
            state = now.dynamics @ state + MultivariateNormal(now.drift, now.state_noise).sample()[..., None]
            values.append(
                (now.emission @ state)[..., 0] + MultivariateNormal(now.offset, now.observation_noise).sample()
            )
        return torch.stack(values, 1).reshape(*shape, *self.event_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        if self._steps not in (1, value.shape[-2]):
            raise ValueError(f"the parameters have {self._steps} steps, and the value {value.shape[-2]}")
        batch = torch.broadcast_shapes(self.batch_shape, value.shape[:-2])
        tensors = self._in_rows(batch)
        rows = value.expand(*batch, *value.shape[-2:]).reshape(batch.numel(), *value.shape[-2:])
        # The filter's first step has no transition before it, so it is given one at which nothing is seen.
        seen = pad(rows[:, :, None] - tensors.offset, (0, 0, 0, 0, 1, 0), value=torch.nan)
        system = (
            tensors.log_initial[:, 0],
            _one_step_longer(tensors.log_transition),
            tensors.initial_mean[:, 0],
            tensors.initial_covariance[:, 0],
            *map(_one_step_longer, tensors[4:-1]),
        )
        return step_log_likelihoods(system, seen, torch.zeros_like(tensors.log_initial)).sum(1).reshape(batch)


def _one_step_longer(tensor: Tensor) -> Tensor:
    return torch.cat([tensor[:, :1], tensor], 1) if tensor.shape[1] > 1 else tensor
