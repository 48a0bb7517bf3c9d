"""The switching linear dynamical system as a Pyro program. GPB2 approximates its posterior."""

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pgm_motion.models.sites import ENUMERATE
from pgm_motion.models.switching.filtering import System


class SwitchingProgram:
    """Call it with (step, channel) data, in which NaN is missing, or with a number of steps to simulate them.

    Step t has the sites `switch_t` (enumerated), `state_t` and `observation_t`. Returns the observations.
    """

    def __init__(self, system: System) -> None:
        self.system = system

    def __call__(self, data: Tensor | int) -> Tensor:
        initial, transition, start, spread, dynamics, drift, state_noise, emission, noise = map(
            torch.as_tensor, self.system
        )
        observations = []
        switch = torch.tensor(0)
        state = start[0]
        for step in pyro.markov(range(data if isinstance(data, int) else len(data))):
            switch = pyro.sample(
                f"switch_{step}", dist.Categorical(transition[switch] if step else initial), infer=ENUMERATE
            )
            mean = (dynamics[switch] @ state[..., None])[..., 0] + drift[switch] if step else start[switch]
            state = pyro.sample(
                f"state_{step}", dist.MultivariateNormal(mean, (state_noise if step else spread)[switch])
            )
            seen = slice(None) if isinstance(data, int) else ~data[step].isnan()
            mean = (emission[:, seen][switch] @ state[..., None])[..., 0]
            covariance = noise[:, seen][:, :, seen][switch]
            if isinstance(data, int):
                observations.append(pyro.sample(f"observation_{step}", dist.MultivariateNormal(mean, covariance)))
            elif mean.shape[-1]:
                pyro.sample(f"observation_{step}", dist.MultivariateNormal(mean, covariance), obs=data[step, seen])
        return torch.stack(observations) if isinstance(data, int) else data
