"""Gaussian sites summed out in the kernel, against brute force; and what Pyro's own handlers mean to our engines."""

import itertools
import math
import pickle

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyro import poutine
from pyro.infer import MCMC
from pyro.infer.autoguide import AutoNormal
from scipy.special import softmax
from scipy.stats import kstest

import pgm_motion as pgm
from pgm_motion.errors import InputError, Untraceable
from pgm_motion.inference import JunctionTreeGuide, SamplePropagation, trace_model
from pgm_motion.inference.engines.elimination import plan
from pgm_motion.inference.engines.variables import Variable
from pgm_motion.inference.gaussian_tree import Belief, GaussianTree

T = torch.tensor


def slds():
    z, x = T(0), torch.zeros(2)
    for t, y in enumerate([0.3, 1.5, 2.9, 2.7, 0.4]):
        z = pyro.sample(f"z{t}", dist.Categorical(T([[0.8, 0.2], [0.3, 0.7]])[z]))
        mean = (x[..., None, :] @ torch.stack([0.5 * torch.eye(2), T([[1.0, 0.2], [0.1, 0.9]])])[z])[..., 0, :]
        x = pyro.sample(f"x{t}", dist.MultivariateNormal(mean + z[..., None], T([[0.1, 0.02], [0.02, 0.05]])))
        pyro.sample(f"y{t}", dist.Normal(x[..., 0], 0.5), obs=T(y))


def association():
    x = pyro.sample("x", dist.Normal(T([-1.0, 1.0]), 1.0).to_event(1))
    with pyro.plate("detections", 4):
        z = pyro.sample("z", dist.Categorical(torch.ones(2)))
        pyro.sample("y", dist.Normal(x[z], 0.7), obs=T([-1.2, 0.1, 0.4, 1.6]))


def regression():
    x = pyro.sample("x", dist.Normal(torch.zeros(2), 3.0).to_event(1))
    with pyro.plate("rows", 5):
        z = pyro.sample("z", dist.Categorical(T([0.8, 0.2])))
        pyro.sample(
            "y", dist.Normal(x[0] + x[1] * torch.arange(5.0), T([0.3, 3.0])[z]), obs=T([0.1, 1.2, 4.0, 2.9, 4.2])
        )


def brute_force(model):
    """Each assignment's exact Gaussian integral, from the Hessian of stock Pyro's log joint."""
    sites = {name: site["value"] for name, site in poutine.trace(model).get_trace().nodes.items() if name[0] in "zx"}

    def named(flat, letter):
        names = [name for name in sites if name[0] == letter]
        return {
            n: v.reshape(sites[n].shape)
            for n, v in zip(names, flat.split([sites[n].numel() for n in names]), strict=True)
        }

    counts = {letter: sum(value.numel() for name, value in sites.items() if name[0] == letter) for letter in "zx"}
    states, weights, means = list(itertools.product(range(2), repeat=counts["z"])), [], []
    for state in states:

        def log_joint(x, state=state):
            return (
                poutine.trace(poutine.condition(model, named(T(state), "z") | named(x, "x"))).get_trace().log_prob_sum()
            )

        zero = torch.zeros(counts["x"])
        precision = -torch.autograd.functional.hessian(log_joint, zero)
        means.append(torch.linalg.solve(precision, torch.autograd.functional.jacobian(log_joint, zero)))
        weights.append((log_joint(means[-1]) - precision.logdet() / 2).item())
    return softmax(weights) @ np.array(states), softmax(weights) @ torch.stack(means).numpy()


def sampled(model, draws, **settings):
    mcmc = MCMC(SamplePropagation(model, **settings), num_samples=draws, warmup_steps=30, disable_progbar=True)
    mcmc.run()
    return mcmc, mcmc._diagnostics[0]


@pytest.mark.parametrize("model", [slds, association, regression])
def test_collapsed_sampling_agrees_with_brute_force(model):
    pyro.set_rng_seed(0)
    chances, means = brute_force(model)
    mcmc, report = sampled(model, 1500)
    assert np.concatenate([table[..., 1].ravel() for table in report["marginals"].values()]) == pytest.approx(
        chances, abs=0.05
    )
    assert np.concatenate([mean.ravel() for mean in report["means"].values()]) == pytest.approx(means, abs=0.08)
    name = next(iter(report["means"]))
    assert mcmc.get_samples()[name].var(0).numpy() == pytest.approx(report["variances"][name], rel=0.2)


def test_simulation_based_calibration_of_the_kernel():
    def model(y=None):
        z = pyro.sample("z", dist.Bernoulli(0.4))
        x = pyro.sample("x", dist.Normal(3 * z, 0.2))
        return x, pyro.sample("y", dist.Normal(x, 2.0), obs=y)

    pyro.set_rng_seed(0)
    ranks = [
        (sampled(lambda y=y: model(y), 40)[0].get_samples()["x"] < x).float().mean()
        for x, y in (model() for _ in range(80))
    ]
    assert kstest(ranks, "uniform").pvalue > 0.01


def test_a_site_that_is_not_linear_gaussian_goes_to_nuts_with_the_switch_summed_out():
    def model():
        z = pyro.sample("z", dist.Bernoulli(0.5))
        x = pyro.sample("x", dist.Normal(z, 0.5))
        pyro.sample("y", dist.Normal(x.exp(), 1.0), obs=T(2.5))

    pyro.set_rng_seed(0)
    grid = torch.linspace(-3, 4, 2000)[:, None]
    weights = (
        dist.Normal(T([0.0, 1.0]), 0.5).log_prob(grid) + dist.Normal(grid.exp(), 1.0).log_prob(T(2.5))
    ).logsumexp(0)
    report = sampled(model, 200, target_accept_prob=0.7)[1]
    assert "means" not in report and "divergences" in report
    assert report["marginals"]["z"] == pytest.approx(weights.softmax(0).numpy(), abs=0.07)


def test_a_kernel_takes_learned_parameters_to_another_process():
    pyro.param("learned", T(4.0))
    sent = pickle.dumps(SamplePropagation(slds))
    pyro.clear_param_store()
    pickle.loads(sent)
    assert pyro.param("learned").item() == 4


def test_values_are_validated_and_outer_handlers_apply():
    def model(y):
        a = pyro.sample("a", dist.Bernoulli(0.3))
        pyro.sample("b", dist.Bernoulli(0.2 + 0.6 * a), obs=y)

    with pytest.raises(ValueError, match="support"):
        trace_model(model, T(-999.0)).exact()
    with poutine.condition(data={"b": T(1.0)}):
        traced = trace_model(model, None)
    assert traced.exact().marginals()["a"][1] == pytest.approx(0.24 / 0.38)


def test_masks_may_change_in_place_and_hide_nan():
    def model(y):
        loc, seen = pyro.param("loc", T([-1.0, 2.0])), ~y.isnan()
        with pyro.plate("rows", len(y)), poutine.mask(mask=seen):
            pyro.sample("y", dist.Normal(loc[pyro.sample("z", dist.Categorical(torch.ones(2)))], 1.0), obs=y)
        seen |= True

    guide = JunctionTreeGuide(model)
    gaps, whole = (
        torch.autograd.grad(guide.loss(model, guide, T(y)), pyro.param("loc").unconstrained())[0]
        for y in ([0.5, math.nan, 2.0], [0.5, 2.0])
    )
    assert torch.allclose(gaps, whole)


def test_bits_dropout_and_a_saturated_sigmoid():
    def model():
        z = pyro.sample("z", dist.Bernoulli(torch.full((3,), 0.5)).to_event(1))
        noise = torch.nn.functional.dropout(torch.ones(8) + 0 * z[..., :1]).sum(-1)
        pyro.sample("y", dist.Normal(z.sum(-1) + 1e-3 * noise, 1.0), obs=T(1.0))
        pyro.sample("sure", dist.Bernoulli((30 + z[..., 0]).sigmoid()), obs=T(0.0))

    bits = (T([1.0, 3, 3, 1]).div(8).log() + dist.Normal(torch.arange(4.0), 1.0).log_prob(T(1.0))).logsumexp(0)
    stock = dist.Bernoulli(T(1.0)).log_prob(T(0.0))
    assert trace_model(model).exact().log_evidence().item() == pytest.approx((bits + stock).item(), abs=0.02)


def test_a_rare_mixing_of_a_plate_and_a_site_above_a_minibatch_are_refused():
    def ring():
        with pyro.plate("ring", 3):
            z = pyro.sample("z", dist.Categorical(torch.ones(30)))
            pyro.factor("follows", 8.0 * (z == 7) * (z.roll(1, -1) == 11))

    def minibatch():
        z = pyro.sample("z", dist.Bernoulli(0.5))
        with pyro.plate("rows", 20, subsample_size=5):
            pyro.sample("y", dist.Normal(z, 1.0), obs=torch.ones(5))

    with pytest.raises(Untraceable, match="other indices"):
        trace_model(ring).exact()
    with pytest.raises(InputError, match="above the subsampled plate 'rows'"):
        trace_model(minibatch)


def test_a_loops_private_sites_are_summed_out_of_its_likelihood():
    y, sd = T([0.1, 2.5, -2.0]), T([0.1, 2.0])

    def model():
        for n in range(3):
            pyro.sample(f"y{n}", dist.Normal(0.0, sd[pyro.sample(f"z{n}", dist.Categorical(torch.ones(2)))]), obs=y[n])

    found = pgm.posterior.to_datatree(trace_model(model).exact(), draws=2)["log_likelihood"]["observations"][0, 0]
    assert found.values == pytest.approx(
        dist.Normal(0.0, sd).log_prob(y[:, None]).logsumexp(-1) - math.log(2), abs=1e-5
    )


def test_a_poor_guide_has_no_r_hat_and_a_high_pareto_k():
    def model():
        mean = pyro.sample("mean", dist.Normal(0.0, 10.0))
        pyro.sample("y", dist.Normal(mean + 0.01 * pyro.sample("z", dist.Bernoulli(0.5)), 0.1), obs=T(5.0))

    pyro.set_rng_seed(0)
    guide = JunctionTreeGuide(model, continuous=AutoNormal)
    guide()
    assert np.isnan(pgm.posterior.diagnose(pgm.posterior.to_datatree(guide, draws=5))["r_hat"]["mean"])
    assert guide.pareto_k(draws=100) > 0.7


def test_a_grid_gets_its_own_width():
    names = np.arange(400).astype(str).reshape(20, 20).tolist()
    pairs = [pair for grid in (names, zip(*names, strict=True)) for row in grid for pair in itertools.pairwise(row)]
    assert plan([Variable(name, 2, (), 1.0) for row in names for name in row], pairs).treewidth == 20


def test_a_switching_hmm_takes_a_drift_for_each_step():
    drift, y, noise, eye = (
        torch.randn(5, 1),
        torch.randn(5, 1),
        dist.Normal(torch.zeros(1), 1.0).to_event(1),
        torch.eye(1),
    )
    stock = dist.GaussianHMM(noise, eye, dist.Normal(drift, 0.3).to_event(1), eye, noise)
    moves = dist.Normal(drift[:, None].expand(5, 2, 1), 0.3).to_event(1)
    ours = pgm.distributions.SwitchingLinearHMM(torch.zeros(2), noise, torch.eye(2), eye, moves, eye, noise)
    assert ours.log_prob(y).item() == pytest.approx(stock.log_prob(y).item(), abs=1e-4)
    assert ours.sample((4000,)).mean(0).numpy() == pytest.approx(drift.cumsum(0).numpy(), abs=0.15)


@pytest.mark.parametrize("model", [slds, association, regression])
def test_exact_inference_and_the_guide_integrate_gaussians_out(model):
    chances, means = brute_force(model)
    exact = trace_model(model).exact()
    assert torch.cat([table[..., 1].ravel() for table in exact.marginals().values()]).numpy() == pytest.approx(
        chances, abs=1e-4
    )
    assert torch.cat([mean.ravel() for mean in exact.moments()[0].values()]).numpy() == pytest.approx(means, abs=1e-4)
    name, variance = next(iter(exact.moments()[1].items()))
    assert exact.sample(20_000)[name].var(0).numpy() == pytest.approx(variance.numpy(), rel=0.06)
    elbo = -pyro.infer.Trace_ELBO().loss(model, JunctionTreeGuide(model))
    assert elbo == pytest.approx(exact.log_evidence().item(), abs=1e-3)  # of one draw, as only the true posterior gives


def test_the_collapsed_evidence_has_the_gradient_of_the_closed_form():
    def model():
        gap, noise = pyro.param("gap", T(2.0)), pyro.param("noise", T(0.5))
        with pyro.plate("rows", 3):
            x = pyro.sample("x", dist.Normal(gap * pyro.sample("z", dist.Bernoulli(0.5)), noise))
            pyro.sample("y", dist.Normal(gap * x, 1.0), obs=T([0.0, 1.0, 5.0]))

    guide = JunctionTreeGuide(model)
    ours = guide.loss(model, guide)
    gap, noise = leaves = [pyro.param(name).unconstrained() for name in ("gap", "noise")]
    closed = dist.Normal(gap**2 * T([[0.0], [1.0]]), (1 + (gap * noise) ** 2).sqrt()).log_prob(T([0.0, 1.0, 5.0]))
    closed = -(closed.logsumexp(0) - math.log(2)).sum()
    found, expected = ((loss, *torch.autograd.grad(loss, leaves)) for loss in (ours, closed))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


@given(st.integers(0, 1000))
def test_gaussian_messages_agree_with_a_dense_gaussian_while_a_tour_changes_it(seed):
    rng = np.random.default_rng(seed)
    scopes = [np.unique(rng.integers(9, size=rng.integers(1, 4))) for _ in range(7)] + list(np.arange(9)[:, None])
    tree, dense = GaussianTree(scopes, 9), Belief(np.zeros(9), np.zeros((9, 9)))

    def term(scope):
        root, shift = rng.normal(size=(len(scope), len(scope))), rng.normal(size=len(scope))
        dense.add(scope, shift, precision := root @ root.T + np.eye(len(scope)))
        return shift, precision

    tree.load((place, *term(scope)) for place, scope in zip(tree.places, scopes, strict=True))
    for clique in tree.tour():
        columns = tree.columns[clique]
        assert tree.beliefs[clique].precision == pytest.approx(dense.marginal(columns).precision)
        tree.beliefs[clique].add(np.arange(len(columns)), *term(columns))
    _, mean, variance = tree.draw(rng)
    assert mean == pytest.approx(np.linalg.solve(dense.precision, dense.shift))
    assert variance == pytest.approx(np.linalg.inv(dense.precision).diagonal())
