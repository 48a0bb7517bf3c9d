"""Exact inference in a Pyro model with more discrete sites than enumeration has dimensions."""

import pyro
import pyro.distributions as dist
import torch

import pgm_motion as pgm


def weather(temperatures):
    sunny = torch.tensor(0.0)
    for day, temperature in enumerate(temperatures):
        sunny = pyro.sample(f"sunny_{day}", dist.Bernoulli(0.1 + 0.8 * sunny))
        pyro.sample(f"temperature_{day}", dist.Normal(15 + 8 * sunny, 4.0), obs=temperature)


pyro.set_rng_seed(0)
temperatures = 15 + 8 * (torch.arange(70) >= 30) + 4 * torch.randn(70)
exact = pgm.inference.trace_model(weather, temperatures).exact()
print("sunny on day 35:", exact.marginals()["sunny_35"][1])
pgm.posterior.write_report(pgm.posterior.to_datatree(exact, draws=10), "report.html")
