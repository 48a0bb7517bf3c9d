"""A switching linear dynamical system with its switches and states summed out."""

import math
from typing import ClassVar

import torch
from pyro.distributions import Categorical, MultivariateNormal, TorchDistribution, constraints
from torch import Tensor
from torch.distributions import Distribution, Independent

from pgm_motion.distributions.gpb2 import LogLikelihood

_INITIAL = (0, 4, 5)  # among the tensors: the first regime's chances, and the first state's moments


def _moments(distribution: Distribution) -> tuple[Tensor, Tensor]:
    """Of a multivariate normal, or of independent ones."""
    if isinstance(distribution, Independent):
        return distribution.mean, distribution.variance.diag_embed()
    return distribution.mean, distribution.covariance_matrix  # type: ignore[attr-defined]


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
        ranked = [(initial_logits.log_softmax(-1), 0), (transition_logits.log_softmax(-1), 1)]
        ranked += [(transition_matrix, 2), (observation_matrix, 2)]
        for distribution, size in (initial_dist, states), (transition_dist, states), (observation_dist, channels):
            if distribution.event_shape != (size,):
                raise ValueError(f"expected a normal distribution over {size} values, got {distribution.event_shape}")
            ranked += zip(_moments(distribution), (1, 2), strict=True)
        for index in _INITIAL:  # they have no time
            tensor, rank = ranked[index]
            ranked[index] = tensor.unsqueeze(-rank - 2) if tensor.dim() > rank else tensor, rank
        shape = torch.broadcast_shapes((1, 1), *(tensor.shape[: tensor.dim() - rank] for tensor, rank in ranked))
        if shape[-2] > 1 and duration not in (1, shape[-2]):
            raise ValueError(f"the parameters have {shape[-2]} steps, not {duration}; a batch needs a time of size one")
        self._tensors = [tensor.expand(*shape, *tensor.shape[tensor.dim() - rank :]) for tensor, rank in ranked]
        super().__init__(shape[:-2], torch.Size((max(duration, shape[-2]), channels)), validate_args=False)

    def _at(self, step: int) -> list[Tensor]:
        time = len(self.batch_shape)
        return [tensor.select(time, step if tensor.shape[time] > 1 else 0) for tensor in self._tensors]

    def expand(self, batch_shape: tuple[int, ...], _instance: object = None) -> "SwitchingLinearHMM":  # type: ignore[override]
        new = type(self).__new__(type(self))
        new._tensors = [tensor.expand(*batch_shape, *tensor.shape[len(self.batch_shape) :]) for tensor in self._tensors]
        TorchDistribution.__init__(new, torch.Size(batch_shape), self.event_shape, validate_args=False)
        return new

    @torch.no_grad()
    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:  # type: ignore[override]
        shape = (*sample_shape, *self.batch_shape)
        expanded = self.expand(shape)
        rows = torch.arange(math.prod(shape), device=self._tensors[0].device)

        def of_regime(step: int, regime: Tensor | slice) -> list[Tensor]:
            return [
                tensor.reshape(len(rows), *tensor.shape[len(shape) :])[rows, regime] for tensor in expanded._at(step)
            ]

        regime = Categorical(logits=of_regime(0, slice(None))[0]).sample()
        now = of_regime(0, regime)
        state = MultivariateNormal(now[4], now[5]).sample()[:, None]
        values = []
        for step in range(self.event_shape[0]):
            regime = Categorical(logits=of_regime(step, regime)[1]).sample()
            now = of_regime(step, regime)
            state = state @ now[2] + MultivariateNormal(now[6], now[7]).sample()[:, None]
            values.append(state @ now[3] + MultivariateNormal(now[8], now[9]).sample()[:, None])
        return torch.cat(values, 1).reshape(*shape, *self.event_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        if self._tensors[0].shape[len(self.batch_shape)] not in (1, value.shape[-2]):
            raise ValueError(f"the parameters have {self.event_shape[0]} steps, and the value {value.shape[-2]}")
        batch = torch.broadcast_shapes(self.batch_shape, value.shape[:-2])
        shaped = [value.expand(*batch, *value.shape[-2:]), *self.expand(batch)._tensors]
        tensors = [tensor.reshape(batch.numel(), *tensor.shape[len(batch) :]) for tensor in shaped]
        if value.device.type == "cpu" and not torch.jit.is_tracing():
            return LogLikelihood.apply(filtered_by_torch, *tensors).reshape(batch)
        return filtered_by_torch(*tensors).reshape(batch)


def filtered_by_torch(value: Tensor, *tensors: Tensor) -> Tensor:
    """As `LogLikelihood`, on any device."""
    log_regime, mean, covariance = (tensors[index][:, 0] for index in _INITIAL)
    mean = mean.unsqueeze(-2)
    total = value.new_zeros(())
    floor = math.log(torch.finfo(value.dtype).tiny) * 1e3  # keeps gradients finite where a regime is impossible
    for step, seen in enumerate(value[..., None, None, None, :].unbind(-5)):
        if step == 0 or tensors[0].shape[1] > 1:
            _, transition, dynamics, emission, _, _, *normals = (tensor[:, step] for tensor in tensors)
            # Pairs of regimes are laid out as (before, now), and vectors as rows.
            dynamics = dynamics.unsqueeze(-4)
            emission = emission.unsqueeze(-4)
            drift, offset = (moment[..., None, :, None, :] for moment in normals[::2])
            state_noise, observation_noise = (moment.unsqueeze(-4) for moment in normals[1::2])
        mean = mean.unsqueeze(-3) @ dynamics + drift
        covariance = dynamics.mT @ covariance.unsqueeze(-3) @ dynamics + state_noise
        present = (~seen.isnan()).to(value.dtype)  # a missing channel gets unit noise and no residual
        residual = (seen.nan_to_num() - mean @ emission - offset) * present
        cross = covariance @ emission * present
        spread = (emission.mT @ cross + observation_noise) * present * present.mT + (
            1 - present[..., 0, :]
        ).diag_embed()
        root = torch.linalg.cholesky(spread)
        white, gain = (torch.linalg.solve_triangular(root, rows.mT, upper=False) for rows in (residual, cross))
        mean = mean + white.mT @ gain
        covariance = covariance - gain.mT @ gain
        density = -0.5 * (white.square() + present.mT * math.log(2 * math.pi)).sum((-2, -1))
        pairs = (log_regime[..., None] + transition).clamp(min=floor) + density - root.diagonal(0, -2, -1).log().sum(-1)
        evidence = pairs.logsumexp((-2, -1))
        share = pairs.softmax(-2)[..., None, None]
        total = total + evidence
        log_regime = pairs.logsumexp(-2) - evidence[..., None]
        gap = mean - (mean := (share * mean).sum(-4)).unsqueeze(-4)
        covariance = (share * (covariance + gap.mT @ gap)).sum(-4)
    return total
