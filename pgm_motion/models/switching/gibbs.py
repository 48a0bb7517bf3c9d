"""Gibbs sampling of a switching linear dynamical system, as a kernel for Pyro's stock `MCMC`."""

from typing import Any

import numpy as np
import torch
import xarray as xr
from pyro.infer import MCMC
from pyro.infer.mcmc.mcmc_kernel import MCMCKernel
from torch import Tensor

from pgm_motion.data.channels import as_channels
from pgm_motion.errors import InputError
from pgm_motion.models.switching.backward_draws import sample_paths
from pgm_motion.models.switching.fitted_switching import DIMS, FittedSwitching
from pgm_motion.models.switching.switching_learning import SwitchingLearner, sums_of_path
from pgm_motion.ops.gaussian import condition
from pgm_motion.ops.gpb2 import System, run_filter
from pgm_motion.ops.hmm import sample_path, scaled
from pgm_motion.ops.incomplete import log_density
from pgm_motion.posterior.groups import SAMPLE, UNORDERED, posterior_tree, untied

MATRICES = ("dynamics", "drift", "state_noise", "emission", "observation_noise")


class SwitchingGibbs(MCMCKernel):
    """Draws the states given the switches, the switches given the states, and the parameters given both.

    Run it with one or more (step, channel) sequences, whose `switches` and `states` are then joined end to end. Every
    chain starts at the fitted parameters, so that regimes keep their numbers. With `learn` off, they stay there.
    """

    def __init__(self, fitted: FittedSwitching, *, learn: bool = True) -> None:
        if fitted.further or fitted.declaration.priors:
            raise InputError("SwitchingGibbs has only its conjugate priors; fit this model with the recipe 'nuts'")
        self.fitted = fitted
        self.learn = learn
        self.transforms: dict[str, Any] = {}

    def setup(self, warmup_steps: int, *sequences: Any) -> None:
        self._rng = np.random.default_rng(int(torch.randint(2**62, ())))
        self._learner = SwitchingLearner.of(self.fitted.declaration, sequences)
        self._system = self.fitted.system
        beliefs = [run_filter(self._system, data)[0] for data in self._learner.sequences]
        self._switches = [sample_paths(self._system, belief, 1, 1, self._rng).regimes[0] for belief in beliefs]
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
        system = self._system
        rng = self._rng
        all_states = []
        sums = []
        for number, data in enumerate(self._learner.sequences):
            switches, states = _sweep(system, data, self._switches[number], rng)
            self._switches[number] = switches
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

    def to_datatree(self, mcmc: MCMC) -> xr.DataTree:
        """For `pgm.posterior.to_datatree`. A step's likelihood is given the steps before it and the draw's matrices."""
        dims = DIMS | {"switches": ("step",), "states": ("step", "state")}
        draws = {name: values.numpy() for name, values in mcmc.get_samples(group_by_chain=True).items()}
        sites = {}
        for name, values in draws.items():
            axes = (*SAMPLE, *dims[name][len(dims[name]) + len(SAMPLE) - values.ndim :])  # a shared one has no regime
            sites[name] = (axes, values.astype(int), UNORDERED) if name == "switches" else (axes, values, {})
        sequences = [as_channels(sequence) for sequence in mcmc._args]
        log_likelihood = np.empty((mcmc.num_chains, mcmc.num_samples, sum(map(len, sequences))))
        for draw in np.ndindex(log_likelihood.shape[:2]):
            system = self._system_at({name: values[draw] for name, values in draws.items() if name in DIMS})
            log_likelihood[draw] = np.concatenate([run_filter(system, data)[1] for data in sequences])
        groups = {
            "posterior": xr.Dataset(sites),
            "log_likelihood": xr.Dataset({"observations": ((*SAMPLE, "step"), untied(log_likelihood))}),
            "observed_data": xr.Dataset({"observations": (("step", "channel"), np.concatenate(sequences))}),
        }
        return posterior_tree(groups, "a switching system", "the sequences", "SwitchingGibbs", markov_chains=1)

    def _system_at(self, matrices: dict[str, np.ndarray]) -> System:
        system = self.fitted.system
        shapes = {name: getattr(system, name).shape for name in matrices}
        return system._replace(**{name: np.broadcast_to(matrices[name], shapes[name]).copy() for name in matrices})


def _sweep(
    system: System, data: np.ndarray, switches: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw the states given the switches, and then the switches given those. Returns the switches first."""
    known = np.where(switches[:, None] == np.arange(len(system.initial)), 0, -np.inf)
    states = sample_paths(system, run_filter(system, data, known)[0], 1, 1, rng).states[0]
    likelihood = scaled(_log_densities(system, data, states))
    return sample_path(likelihood, system.initial, system.transition, rng.random(len(data))), states


def _log_densities(system: System, data: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Of each step's state and observation, as (step, regime)."""
    columns = []
    for regime in range(len(system.initial)):
        first = log_density(states[:1], system.initial_mean[regime], system.initial_covariance[regime])
        moves = states[1:] - states[:-1] @ system.dynamics[regime].T
        later = log_density(moves, system.drift[regime], system.state_noise[regime])
        errors = data - states @ system.emission[regime].T
        seen = log_density(errors, np.zeros(data.shape[1]), system.observation_noise[regime])
        columns.append(np.append(first, later) + seen)
    return np.transpose(columns)


def _completed(
    system: System, data: np.ndarray, switches: np.ndarray, states: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw the missing channels of the steps that have others, so that the noise's conditional stays conjugate."""
    missing = np.isnan(data)
    data = data.copy()
    for pattern in np.unique(missing[missing.any(1) & ~missing.all(1)], axis=0):
        rows = np.flatnonzero((missing == pattern).all(1))
        gone = np.flatnonzero(pattern)
        kept = np.flatnonzero(~pattern)
        gain, spread = condition(system.observation_noise, gone, kept)
        expected = np.einsum("tca,ta->tc", system.emission[switches[rows]], states[rows])
        pulled = np.einsum("tab,tb->ta", gain[switches[rows]], (data[rows] - expected)[:, kept])
        noise = np.einsum("tab,tb->ta", np.linalg.cholesky(spread)[switches[rows]], rng.normal(size=pulled.shape))
        data[rows[:, None], gone] = expected[:, gone] + pulled + noise
    return data
