"""Cleaning a picture of three shades, whose neighbouring pixels like to agree. No junction tree could hold it."""

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import MCMC

from pgm_motion.inference import SamplePropagation

AGREEMENT, NOISE = 0.8, 0.6


def model(image: torch.Tensor) -> None:
    shades = {}
    for row in range(len(image)):
        for column in range(image.shape[1]):
            shade = shades[row, column] = pyro.sample(f"z_{row}_{column}", dist.Categorical(torch.ones(3)))
            pyro.sample(f"y_{row}_{column}", dist.Normal(1.0 * shade, NOISE), obs=image[row, column])
            for side, neighbour in {"above": (row - 1, column), "left": (row, column - 1)}.items():
                if neighbour in shades:
                    pyro.factor(f"{side}_{row}_{column}", AGREEMENT * (shade == shades[neighbour]))


def bands(side: int) -> torch.Tensor:
    return (3 * torch.arange(side) // side).expand(side, side)


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    truth = bands(16)
    image = truth + NOISE * torch.randn(truth.shape)
    mcmc = MCMC(SamplePropagation(model), 200, 20, disable_progbar=True)
    mcmc.run(image)
    marginals = mcmc.diagnostics()["marginals"]["chain 0"]
    cleaned = torch.tensor([marginal.argmax() for marginal in marginals.values()]).view(truth.shape)
    before, after = ((guess == truth).float().mean() for guess in (image.round().clamp(0, 2), cleaned))
    print(f"pixels right: {before:.0%} as seen, {after:.0%} cleaned")
