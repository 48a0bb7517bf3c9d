"""Cormack-Jolly-Seber: marked animals survive by their weight and the year, and are seen again by chance."""

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.infer import MCMC

from pgm_motion.inference import SamplePropagation


def model(weight: torch.Tensor, seen: torch.Tensor) -> None:
    """`seen` is (year, animal). An animal counts from the year after it was first seen."""
    years = pyro.sample("years", dist.Normal(torch.ones(len(seen)), 1.0).to_event(1))
    effect = pyro.sample("effect", dist.Normal(0.0, 1.0))
    detection = pyro.sample("detection", dist.Beta(1.0, 1.0))
    is_marked = seen.cumsum(0) - seen > 0
    with pyro.plate("animals", len(weight)):
        alive = torch.tensor(1.0)
        for t in range(len(seen)):
            survival = torch.sigmoid(years[t] + effect * weight) * alive
            alive = pyro.sample(f"alive_{t}", dist.Bernoulli(torch.where(is_marked[t], survival, 1.0)))
            with poutine.mask(mask=is_marked[t]):
                pyro.sample(f"seen_{t}", dist.Bernoulli(detection * alive), obs=seen[t])


def simulated(years: int, animals: int) -> tuple[torch.Tensor, torch.Tensor]:
    weight = torch.randn(animals)
    age = torch.arange(years)[:, None] - torch.randint(years - 1, (animals,))
    survives = torch.rand(years, animals) < torch.sigmoid(1 + 0.8 * weight)
    is_alive = (survives | (age <= 0)).cumprod(0) * (age >= 0)
    return weight, (is_alive * ((torch.rand(years, animals) < 0.6) | (age == 0))).float()


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    mcmc = MCMC(SamplePropagation(model), 200, 200, disable_progbar=True)
    mcmc.run(*simulated(8, 300))
    draws = mcmc.get_samples()
    print(f"weight's effect {draws['effect'].mean():.1f} (truly 0.8); detection {draws['detection'].mean():.2f} (0.6)")
