"""A point that drifts or turns, written step by step. Its positions are summed out, and NUTS may learn the noise."""

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import MCMC

from pgm_motion.inference import SamplePropagation

MOVES = torch.tensor([[0.95, 0.05], [0.05, 0.95]])
DYNAMICS = torch.tensor([[[0.99, 0.0], [0.0, 0.99]], [[0.9, 0.4], [-0.4, 0.9]]])


def model(y: torch.Tensor, noise: float | None = None) -> None:
    scale = noise or pyro.sample("noise", dist.LogNormal(-1.0, 1.0))
    regime = torch.tensor(0)
    place = torch.ones(2)
    for t in range(len(y)):
        regime = pyro.sample(f"z_{t}", dist.Categorical(MOVES[regime]))
        expected = (DYNAMICS[regime] @ place[..., None])[..., 0]
        place = pyro.sample(f"x_{t}", dist.Normal(expected, 0.2).to_event(1))
        pyro.sample(f"y_{t}", dist.Normal(place, scale).to_event(1), obs=y[t])


def simulated(steps: int) -> torch.Tensor:
    trace = pyro.poutine.trace(pyro.poutine.uncondition(model)).get_trace(torch.zeros(steps, 2), 0.3)
    return torch.stack([trace.nodes[f"y_{t}"]["value"] for t in range(steps)])


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    mcmc = MCMC(SamplePropagation(model), 200, 100, disable_progbar=True)
    mcmc.run(simulated(100))
    print(f"noise {mcmc.get_samples()['noise'].mean():.2f} (truly 0.3)")
