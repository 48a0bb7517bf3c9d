"""A switching linear dynamical system with its switches and states summed out."""

import math
from typing import ClassVar

import torch
from pyro.distributions import Categorical, MultivariateNormal, TorchDistribution, constraints
from torch import Tensor
from torch.distributions import Distribution, Independent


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
    value that is NaN. A parameter's last batch dimension is the regime, and may be left out if all share it.

    Args:
        initial_logits: (..., regime).
        initial_dist: Normal over (state,).
        transition_logits: (..., regime, next regime).
        transition_matrix: (..., regime, state, next state).
        transition_dist: Normal over (state,); its mean is the drift.
        observation_matrix: (..., regime, state, channel).
        observation_dist: Normal over (channel,).
        duration: The number of steps that `sample` draws. `log_prob` takes any number.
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
        shape = torch.broadcast_shapes(*(tensor.shape[: tensor.dim() - rank] for tensor, rank in ranked))
        self._tensors = [tensor.expand(*shape, *tensor.shape[tensor.dim() - rank :]) for tensor, rank in ranked]
        super().__init__(shape[:-1], torch.Size((duration, channels)), validate_args=False)

    def expand(self, batch_shape: tuple[int, ...], _instance: object = None) -> "SwitchingLinearHMM":  # type: ignore[override]
        new = type(self).__new__(type(self))
        new._tensors = [tensor.expand(*batch_shape, *tensor.shape[len(self.batch_shape) :]) for tensor in self._tensors]
        TorchDistribution.__init__(new, torch.Size(batch_shape), self.event_shape, validate_args=False)
        return new

    @torch.no_grad()
    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:  # type: ignore[override]
        shape = (*sample_shape, *self.batch_shape)
        flat = [tensor.reshape(math.prod(shape), *tensor.shape[len(shape) :]) for tensor in self.expand(shape)._tensors]
        initial, transition, dynamics, emission, *normals = flat
        rows = torch.arange(len(initial), device=initial.device)
        regime = Categorical(logits=initial).sample()
        values = []

        def noise(which: int) -> Tensor:
            return MultivariateNormal(normals[2 * which][rows, regime], normals[2 * which + 1][rows, regime]).sample()[
                :, None
            ]

        state = noise(0)
        for _ in range(self.event_shape[0]):
            regime = Categorical(logits=transition[rows, regime]).sample()
            state = state @ dynamics[rows, regime] + noise(1)
            values.append(state @ emission[rows, regime] + noise(2))
        return torch.cat(values, 1).reshape(*shape, *self.event_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        log_regime, transition, dynamics, emission, mean, covariance, *normals = self._tensors
        # Pairs of regimes are laid out as (before, now), and vectors as rows.
        dynamics = dynamics.unsqueeze(-4)
        emission = emission.unsqueeze(-4)
        drift, offset = (moment[..., None, :, None, :] for moment in normals[::2])
        state_noise, observation_noise = (moment.unsqueeze(-4) for moment in normals[1::2])
        mean = mean.unsqueeze(-2)
        total = value.new_zeros(())
        floor = math.log(torch.finfo(value.dtype).tiny) * 1e3  # keeps gradients finite where a regime is impossible
        for seen in value[..., None, None, None, :].unbind(-5):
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
            pairs = (
                (log_regime[..., None] + transition).clamp(min=floor) + density - root.diagonal(0, -2, -1).log().sum(-1)
            )
            evidence = pairs.logsumexp((-2, -1))
            share = pairs.softmax(-2)[..., None, None]
            total = total + evidence
            log_regime = pairs.logsumexp(-2) - evidence[..., None]
            gap = mean - (mean := (share * mean).sum(-4)).unsqueeze(-4)
            covariance = (share * (covariance + gap.mT @ gap)).sum(-4)
        return total
