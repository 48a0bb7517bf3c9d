"""Many animals switch between three states. A covariate pulls on the switches, and each animal has its own level."""

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import MCMC
from pyro.ops.indexing import Vindex

from pgm_motion.inference import SamplePropagation


def model(covariate: torch.Tensor, y: torch.Tensor) -> None:
    """Both are (step, animal)."""
    staying = pyro.sample("staying", dist.Normal(2 * torch.eye(3), 1.0).to_event(2))
    pull = pyro.sample("pull", dist.Normal(torch.zeros(3), 1.0).to_event(1))
    means = pyro.sample("means", dist.Normal(2.0 * torch.arange(3), 0.5).to_event(1))
    noise = pyro.sample("noise", dist.LogNormal(0.0, 1.0))
    spread = pyro.sample("spread", dist.HalfNormal(0.5))
    with pyro.plate("animals", y.shape[1]):
        level = spread * pyro.sample("level", dist.Normal(0.0, 1.0))
        state = torch.tensor(0)
        for t in range(len(y)):
            logits = Vindex(staying)[state, :] + covariate[t, :, None] * pull
            state = pyro.sample(f"z_{t}", dist.Categorical(logits=logits))
            pyro.sample(f"y_{t}", dist.Normal(means[state] + level, noise), obs=y[t])


def simulated(steps: int, animals: int) -> tuple[torch.Tensor, torch.Tensor]:
    covariate = torch.randn(steps, animals)
    states = [torch.zeros(animals, dtype=torch.long)]
    for row in covariate:
        logits = 2 * torch.eye(3)[states[-1]] + row[:, None] * torch.tensor([-1.0, 0.0, 1.0])
        states.append(dist.Categorical(logits=logits).sample())
    return covariate, 2.0 * torch.stack(states[1:]) + 0.3 * torch.randn(animals) + 0.5 * torch.randn(steps, animals)


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    mcmc = MCMC(SamplePropagation(model), 200, 200, disable_progbar=True)
    mcmc.run(*simulated(30, 10))
    pull = mcmc.get_samples()["pull"]
    print(f"the covariate favours the third state over the first by {(pull[:, 2] - pull[:, 0]).mean():.1f} (truly 2)")
