"""Regimes that last for a Poisson number of steps. A state is a regime with the steps that are left of it."""

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import MCMC

from pgm_motion.inference import SamplePropagation

REGIMES, LONGEST = 3, 12


def model(y: torch.Tensor) -> None:
    lengths = pyro.sample("lengths", dist.LogNormal(torch.ones(REGIMES), 0.5).to_event(1))
    means = pyro.sample("means", dist.Normal(2.0 * torch.arange(REGIMES), 0.5).to_event(1))
    noise = pyro.sample("noise", dist.LogNormal(0.0, 1.0))
    moves = transitions(dist.Poisson(lengths[:, None]).log_prob(torch.arange(LONGEST)).softmax(-1))
    state = torch.tensor(0)
    for t in range(len(y)):
        state = pyro.sample(f"z_{t}", dist.Categorical(moves[state]))
        pyro.sample(f"y_{t}", dist.Normal(means[state // LONGEST], noise), obs=y[t])


def transitions(durations: torch.Tensor) -> torch.Tensor:
    """A regime counts down, and at zero gives way to another with a new count."""
    counting = torch.kron(torch.eye(REGIMES), torch.ones(LONGEST - 1).diag(-1))
    is_over = torch.eye(LONGEST)[:, :1]
    others = torch.kron((1 - torch.eye(REGIMES)) / (REGIMES - 1), is_over.expand(-1, LONGEST).contiguous())
    return counting + others * durations.reshape(-1)


def simulated(steps: int) -> tuple[torch.Tensor]:
    regimes = (1 + torch.randint(REGIMES - 1, (steps,))).cumsum(0) % REGIMES
    lengths = 1 + torch.poisson(torch.tensor([2.0, 4.0, 6.0])[regimes]).long().clamp(max=LONGEST - 1)
    return (2.0 * regimes.repeat_interleave(lengths)[:steps] + 0.6 * torch.randn(steps),)


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    mcmc = MCMC(SamplePropagation(model), 200, 200, disable_progbar=True)
    mcmc.run(*simulated(200))
    print(f"the regimes' further steps: {mcmc.get_samples()['lengths'].mean(0).numpy().round(1)} (truly 2, 4 and 6)")
