"""Gibbs sampling of a switching linear dynamical system, as a kernel for Pyro's stock `MCMC`."""

from typing import Any

import numpy as np
import torch
from pyro.infer.mcmc.mcmc_kernel import MCMCKernel
from torch import Tensor

from pgm_motion.models.switching.filtering import System, run_filter
from pgm_motion.models.switching.fitted import FittedSwitching
from pgm_motion.models.switching.learning import Learner, sums_of_path
from pgm_motion.models.switching.smoothing import sample_states
from pgm_motion.ops.gaussian import condition
from pgm_motion.ops.hmm import sample_path, scaled
from pgm_motion.ops.incomplete import log_density

MATRICES = ("dynamics", "drift", "state_noise", "emission", "observation_noise")


class SwitchingGibbs(MCMCKernel):
    """Draws the states given the switches, the switches given the states, and the parameters given both.

    Run it with one or more (step, channel) sequences, whose `switches` and `states` are then joined end to end. Every
    chain starts at the fitted parameters, so that regimes keep their numbers. With `learn` off, they stay there.
    """

    def __init__(self, fitted: FittedSwitching, *, learn: bool = True) -> None:
        self.fitted, self.learn = fitted, learn
        self.transforms: dict[str, Any] = {}

    def setup(self, warmup_steps: int, *sequences: Any) -> None:
        self._rng = np.random.default_rng(int(torch.randint(2**62, ())))
        self._learner, self._system = Learner.of(self.fitted.declaration, sequences), self.fitted.system
        # Each step's regime starts as an independent draw from its smoothed probabilities.
        chances = [self.fitted.smooth(data)["regime_probability"].values for data in self._learner.sequences]
        self._switches = [self._rng.multinomial(1, each / each.sum(1, keepdims=True)).argmax(1) for each in chances]
        self._params = self.sample({})
        if hasattr(self, "save_params"):
            self.save_params: list[str] = sorted(self.save_params)  # MCMC unpacks them in sorted order

    @property
    def initial_params(self) -> dict[str, Tensor]:
        return self._params

    @initial_params.setter
    def initial_params(self, params: dict[str, Tensor]) -> None:
        raise ValueError("SwitchingGibbs starts from its fitted model, and takes no initial_params")

    def sample(self, params: dict[str, Tensor]) -> dict[str, Tensor]:
        system, rng, all_states, sums = self._system, self._rng, [], []
        for number, data in enumerate(self._learner.sequences):
            states = sample_states(
                system, run_filter(system, data, self._switches[number])[0], self._switches[number], rng
            )
            densities = _log_densities(system, data, states)
            likelihood = scaled(densities)
            switches = self._switches[number] = sample_path(
                likelihood, system.initial, system.transition, rng.random(len(data))
            )
            all_states.append(states)
            if self.learn:
                sums.append(sums_of_path(system, _completed(system, data, switches, states, rng), switches, states))
        values = {"switches": np.concatenate(self._switches), "states": np.concatenate(all_states)}
        if self.learn:
            self._system = self._learner.update(system, sums, rng)
            values["transition"] = self._system.transition
            for name in MATRICES:
                if (sharing := self.fitted.declaration.sharing(name)) != "fixed":
                    values[name] = getattr(self._system, name)[0 if sharing == "shared" else ...]
        return {name: torch.tensor(value, dtype=torch.float64) for name, value in values.items()}


def _log_densities(system: System, data: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Of each step's state and observation, as (step, regime)."""
    columns = []
    for start, spread, dynamics, drift, state_noise, emission, noise in zip(*system[2:], strict=True):
        moved = np.append(
            log_density(states[:1], start, spread),
            log_density(states[1:] - states[:-1] @ dynamics.T, drift, state_noise),
        )
        columns.append(moved + log_density(data - states @ emission.T, np.zeros(len(noise)), noise))
    return np.transpose(columns)


def _completed(
    system: System, data: np.ndarray, switches: np.ndarray, states: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw the missing channels of the steps that have others, so that the noise's conditional stays conjugate."""
    data, missing = data.copy(), np.isnan(data)
    for pattern in np.unique(missing[missing.any(1) & ~missing.all(1)], axis=0):
        rows, gone, kept = (
            np.flatnonzero((missing == pattern).all(1)),
            np.flatnonzero(pattern),
            np.flatnonzero(~pattern),
        )
        gain, spread = condition(system.observation_noise, gone, kept)
        expected = np.einsum("tca,ta->tc", system.emission[switches[rows]], states[rows])
        pulled = np.einsum("tab,tb->ta", gain[switches[rows]], (data[rows] - expected)[:, kept])
        noise = np.einsum("tab,tb->ta", np.linalg.cholesky(spread)[switches[rows]], rng.normal(size=pulled.shape))
        data[rows[:, None], gone] = expected[:, gone] + pulled + noise
    return data
