"""Our NUTS on densities whose moments are known, and with Pyro's settings."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer.autoguide import init_to_value
from scipy.stats import kstest
from support.chains import run

from pgm_motion.inference import SamplePropagation
from pgm_motion.inference.chains.nuts import Nuts, NutsSettings

T = torch.tensor
COVARIANCE = np.array([[1e4, 9.0, 0], [9.0, 1e-2, 0], [0, 0, 1]])


def draws_of(potential, size, count, **settings):
    nuts = Nuts(potential, np.ones(size), 400, NutsSettings(**settings), np.random.default_rng(0))
    return np.array([(nuts.advance(), nuts.position)[1] for _ in range(400 + count)])[400:], nuts


@pytest.mark.parametrize("full_mass", [False, True])
def test_a_gaussian_of_very_different_scales(full_mass):
    precision = np.linalg.inv(COVARIANCE)
    draws, nuts = draws_of(lambda x: (x @ precision @ x / 2, precision @ x), 3, 6000, full_mass=full_mass)
    white = draws @ np.linalg.cholesky(precision)
    assert np.cov(white.T) == pytest.approx(np.eye(3), abs=0.08) and np.abs(white.mean(0)).max() < 0.07
    assert not nuts.divergences


@pytest.mark.parametrize("step_size", [0.2, 1.0])
def test_a_skewed_density_is_left_as_it_is_even_by_coarse_steps(step_size):
    fixed = {"step_size": step_size, "adapt_step_size": False, "adapt_mass_matrix": False}
    draws = draws_of(lambda x: (float((np.exp(x) - 2 * x).sum()), np.exp(x) - 2), 2, 20_000, **fixed)[0]
    assert kstest(np.exp(draws[::8]).ravel(), "gamma", (2,)).pvalue > 0.01


def model():
    spread = pyro.sample("spread", dist.LogNormal(0.0, 3.0))
    pyro.sample("x", dist.Laplace(torch.zeros(5), spread).to_event(1))
    pyro.sample("z", dist.Bernoulli(0.5))


def test_a_funnels_divergences_are_reported():
    report = run(SamplePropagation(model, step_size=3.0, adapt_step_size=False), draws=50, chains=1)._diagnostics[0]
    assert report["divergences"] and report["path"]["compiled"] and not report["path"]["plain"]


def test_an_init_strategy_and_a_block_of_full_mass():
    strategy = init_to_value(values={"spread": T(7.0)})
    kernel = SamplePropagation(model, init_strategy=strategy, full_mass=[("x",)])
    kernel.setup(100)
    assert kernel.initial_params["spread"].item() == pytest.approx(7)
    assert kernel.chain.nuts.settings.full_mass.sum() == 25
