"""Dawid and Skene's raters, with the ratings in long form: a row for each, with its item and its rater."""

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import MCMC

from pgm_motion.inference import SamplePropagation

ITEMS, RATERS = 200, 8


def model(item: torch.Tensor, rater: torch.Tensor, rating: torch.Tensor) -> None:
    with pyro.plate("raters", RATERS):
        confusion = pyro.sample("confusion", dist.Dirichlet(1 + 2 * torch.eye(3)).to_event(1))
    with pyro.plate("items", ITEMS):
        truth = pyro.sample("truth", dist.Categorical(torch.ones(3)))
    with pyro.plate("ratings", len(rating)):
        pyro.sample("rating", dist.Categorical(confusion[rater, truth[..., item]]), obs=rating)


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    truth, item, rater = torch.randint(3, (ITEMS,)), torch.randint(ITEMS, (1500,)), torch.randint(RATERS, (1500,))
    is_careful = torch.rand(1500) < torch.linspace(0.1, 0.9, RATERS)[rater]
    mcmc = MCMC(SamplePropagation(model), 200, 200, disable_progbar=True)
    mcmc.run(item, rater, torch.where(is_careful, truth[item], torch.randint(3, (1500,))))
    found = mcmc.diagnostics()["marginals"]["chain 0"]["truth"].argmax(1)
    print(f"{(found == truth.numpy()).mean():.0%} of the items get their true class")
