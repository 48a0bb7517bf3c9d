"""The switching linear dynamical system as a Pyro program. GPB2 approximates its posterior."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pgm_motion.models.estimation.joint import Values
from pgm_motion.models.sites import ENUMERATE, sample_variant
from pgm_motion.models.switching import parameters
from pgm_motion.models.switching.fitted_switching import FittedSwitching
from pgm_motion.models.switching.sequences import Split
from pgm_motion.ops.gpb2 import System


class SwitchingProgram:
    """Call it with (step, column) data, in which NaN is missing, or with a number of steps to simulate them.

    Step t has the sites `switch_t` (enumerated), `state_t` and `observation_t`. Returns the data. With several
    `variants` of the parameters, the site `variant` chooses one, and each is as likely after the data as before.
    """

    def __init__(self, fitted: FittedSwitching, variants: Sequence[Values]) -> None:
        self.fitted = fitted
        self.variants = variants
        self.systems = [parameters.system_of(fitted, values) for values in variants]
        self.system: Any = System._make(map(torch.stack, zip(*self.systems, strict=True)))
        self.arguments = {name: torch.stack([own[name] for own in variants]) for name in fitted.declaration.arguments}

    def __call__(self, data: Tensor | np.ndarray | int, covariates: Any = None) -> Tensor:
        """A simulation takes (step, covariate) `covariates`, which are otherwise at their means."""
        fitted = self.fitted
        is_simulated = isinstance(data, int)
        columns = fitted.blank(data, covariates) if isinstance(data, int) else np.asarray(data, float)
        split = fitted.split(columns)
        variant = sample_variant(len(self.variants), None if is_simulated else partial(self._evidence, split))
        transitions = torch.stack(
            [
                parameters.log_transitions(system.transition, values, split.covariates)
                for system, values in zip(self.systems, self.variants, strict=True)
            ]
        )
        filled, previous = parameters.filled_and_previous(split.observed)
        is_seen = torch.as_tensor(~np.isnan(split.observed))
        switch = torch.tensor(0)
        state = None
        drawn: list[Tensor] = []
        for step in pyro.markov(range(len(columns))):
            into = transitions[:, min(step, transitions.shape[1] - 1)]
            logits = into[variant, switch] if step else self.system.initial[variant].log()
            switch = pyro.sample(f"switch_{step}", dist.Categorical(logits=logits), infer=ENUMERATE)
            seen = None if is_simulated else is_seen[step]
            if fitted.declaration.distribution:
                last = drawn[-1] if is_simulated and step else previous[step]
                drawn.append(self._emitted(step, (variant, switch), last, filled[step], seen))
            else:
                state = self._state(step, (variant, switch), state)
                drawn.append(self._observed(step, (variant, switch), state, filled[step], seen))
        result = torch.tensor(columns)
        if is_simulated:
            result[:, fitted.observed_columns] = torch.stack(drawn).double()
        return result

    def _evidence(self, split: Split) -> list[float]:
        return [parameters.bound_of(self.fitted, own, split).filtered()[1].sum() for own in self.variants]

    def _state(self, step: int, regime: tuple[Tensor, Tensor], last: Tensor | None) -> Tensor:
        system = self.system
        if last is None:
            normal = dist.MultivariateNormal(system.initial_mean[regime], system.initial_covariance[regime])
        else:
            mean = (system.dynamics[regime] @ last[..., None])[..., 0] + system.drift[regime]
            normal = dist.MultivariateNormal(mean, system.state_noise[regime])
        return pyro.sample(f"state_{step}", normal)

    def _observed(
        self, step: int, regime: tuple[Tensor, Tensor], state: Tensor, value: Tensor, is_seen: Tensor | None
    ) -> Tensor:
        if is_seen is not None and not is_seen.any():
            return value
        kept = slice(None) if is_seen is None else is_seen
        mean = (self.system.emission[:, :, kept][regime] @ state[..., None])[..., 0]
        normal = dist.MultivariateNormal(mean, self.system.observation_noise[:, :, kept][..., kept][regime])
        return pyro.sample(f"observation_{step}", normal, obs=None if is_seen is None else value[kept])

    def _emitted(
        self, step: int, regime: tuple[Tensor, Tensor], previous: Tensor, value: Tensor, is_seen: Tensor | None
    ) -> Tensor:
        arguments = {name: values[regime] for name, values in self.arguments.items()}
        distribution = parameters.emitter(self.fitted, arguments, previous)
        if is_seen is not None:
            distribution = distribution.mask(is_seen.all() if distribution.event_shape else is_seen)
        whole = distribution if distribution.event_shape else distribution.to_event(1)
        return pyro.sample(f"observation_{step}", whole, obs=None if is_seen is None else value)
