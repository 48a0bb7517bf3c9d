"""Running Markov chains, and their Monte Carlo error."""

import numpy as np
from pyro.infer import MCMC


def run(kernel, *args, draws=200, chains=2, **options):
    mcmc = MCMC(kernel, num_samples=draws, warmup_steps=20, num_chains=chains, disable_progbar=True, **options)
    mcmc.run(*args)
    return mcmc


def batch_error(series, batches=20):
    """The Monte Carlo error of the mean of (draw, ...) series."""
    return series.reshape(batches, -1, *series.shape[1:]).mean(1).std(0) / np.sqrt(batches - 1)
