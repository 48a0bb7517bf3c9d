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
from pgm_motion.inference.gaussians.belief_tree import GaussianTree, Piece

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
def test_gaussian_messages_agree_with_a_dense_gaussian(seed):
    rng = np.random.default_rng(seed)
    scopes = [np.unique(rng.integers(9, size=rng.integers(1, 4))) for _ in range(7)] + list(np.arange(9)[:, None])
    pieces = [Piece((number % 3,), (2,), scope, 2, rng.uniform(0.5, 2)) for number, scope in enumerate(scopes)]
    flat = torch.tensor(rng.normal(size=sum(2 * piece.stride for piece in pieces)), requires_grad=True)

    def dense(state):
        square, peak = torch.zeros(10, 10, dtype=torch.float64), 0
        for piece, own in zip(pieces, flat.split([2 * piece.stride for piece in pieces]), strict=True):
            chosen = own.view(2, -1)[state[piece.nodes[0]]]
            rows = chosen[1:].view(2, -1) @ torch.eye(10, dtype=torch.float64)[[*piece.columns, 9]]
            square, peak = square + piece.scale * rows.T @ rows, peak + piece.scale * chosen[0]
        covariance = square[:9, :9].inverse()
        mean = -covariance @ square[:9, 9]
        volume = (2 * math.pi * covariance).logdet() / 2
        return peak - (square[9, 9] + mean @ square[:9, 9]) / 2 + volume, mean.detach(), covariance.detach()

    tree = GaussianTree(pieces, 9)
    tree.state[:] = rng.integers(2, size=3)
    integral, mean, covariance = dense(tree.state)
    assert tree.forward(flat.detach().numpy())[0] == pytest.approx(integral.item())
    assert tree.backward(np.ones(1)) == pytest.approx(torch.autograd.grad(integral, flat)[0].numpy())
    assert tree.moments()[:2] == pytest.approx(np.array([mean, covariance.diagonal()]))
    x = rng.normal(size=9)
    assert tree.log_density(x) == pytest.approx(
        (integral + dist.MultivariateNormal(mean, covariance).log_prob(T(x))).item()
    )
    tree.tour(totals := np.zeros((3, 2)), rng)
    given_the_rest = [
        softmax([dense(np.where(np.arange(3) == n, k, tree.state))[0].item() for k in (0, 1)]) for n in range(3)
    ]
    assert any(own == pytest.approx(expected) for own, expected in zip(totals, given_the_rest, strict=True))  # the last


def tracks(y, count):
    """Each step's detections are the targets in one of all orders."""
    orders = T(list(itertools.permutations(range(count))))
    x = pyro.sample("start", dist.Normal(torch.linspace(-0.2, 0.2, count), 1.0).to_event(1))
    for t, seen in enumerate(y):
        x = pyro.sample(f"x{t}", dist.Normal(x, 0.2).to_event(1))
        order = pyro.sample(f"z{t}", dist.Categorical(torch.ones(len(orders))))
        pyro.sample(f"y{t}", dist.Normal(x[orders[order]], 0.3).to_event(1), obs=seen)


@pytest.mark.parametrize(("count", "steps"), [(2, 8), (3, 4)])
def test_association_exchanges_whole_tracks(count, steps):
    y = 1.5 * torch.arange(count) - 1 + 0.1 * torch.randn(steps, count)
    exact = trace_model(tracks, y, count).exact().marginals()
    mcmc = sampled(lambda: tracks(y, count), 3000)[0]
    for name in ("z0", f"z{steps - 1}"):
        shares = mcmc.get_samples()[name].long().bincount(minlength=len(exact[name])) / 3000
        assert shares.numpy() == pytest.approx(exact[name].numpy(), abs=0.04)


@pytest.mark.parametrize("compiled", [True, False])
def test_an_unknown_variance_leaves_the_rest_summed_out(compiled):
    y = T([0.2, 3.9, 4.4, -0.5, 1.0])

    def model():
        noise = pyro.sample("log_noise", dist.Normal(0.0, 0.5)).exp()
        with pyro.plate("rows", 5):
            x = pyro.sample("x", dist.Normal(4 * pyro.sample("z", dist.Bernoulli(0.5)), 0.05))
            pyro.sample("y", dist.Normal(x, noise), obs=y)

    grid = torch.linspace(-3, 3, 1000)
    each = dist.Normal(T([0.0, 4.0]), (0.05**2 + (2 * grid[:, None, None]).exp()).sqrt()).log_prob(y[:, None])
    weights = (dist.Normal(0.0, 0.5).log_prob(grid) + each.logsumexp(-1).sum(-1)).softmax(0)
    mcmc, report = sampled(model, 1500 if compiled else 200, compiled=compiled)
    assert list(report["means"]) == ["x"] and bool(report["path"]["plain"]) != compiled
    assert mcmc.get_samples()["log_noise"].mean() == pytest.approx(
        (weights @ grid).item(), abs=0.04 if compiled else 0.12
    )
    assert report["marginals"]["z"][:, 1] == pytest.approx((weights @ each.softmax(-1)[..., 1]).numpy(), abs=0.03)


@pytest.mark.feature
def test_an_unknown_coefficient_is_left_to_nuts():
    def model():
        pull, x = pyro.sample("pull", dist.Normal(0.5, 0.2)), T(0.0)
        for t in range(5):
            x = pyro.sample(f"x{t}", dist.Normal(pull * x + pyro.sample(f"z{t}", dist.Bernoulli(0.5)), 0.1))
            pyro.sample(f"y{t}", dist.Normal(x, 0.5), obs=T(1.0))

    assert list(sampled(model, 5)[1]["means"]) == [f"x{t}" for t in range(5)]


@pytest.mark.parametrize(("dtype", "far"), [(torch.float32, 2.0**18), (torch.float64, 5e9)])
@pytest.mark.parametrize("is_vague", [False, True])
def test_the_collapse_keeps_its_digits_far_from_the_origin(dtype, far, is_vague):
    def model(shift):
        around = T(0.0 if is_vague else shift, dtype=dtype)
        x = pyro.sample("x", dist.Normal(around, 30 * far if is_vague else 2.0))
        for t, y in enumerate([0.25, 1.5, 3.0, 2.75]):
            x = pyro.sample(f"x{t}", dist.Normal(x + pyro.sample(f"z{t}", dist.Bernoulli(0.3)), 0.5))
            pyro.sample(f"y{t}", dist.Normal(x, 0.25), obs=T(shift + y, dtype=dtype))

    near, moved = (trace_model(model, shift).exact() for shift in (0.0, far))
    report = sampled(lambda: model(far), 2000)[1]
    for name in ("z1", "z2", "z3"):
        assert moved.marginals()[name].numpy() == pytest.approx(near.marginals()[name].numpy(), abs=1e-3)
        assert report["marginals"][name] == pytest.approx(near.marginals()[name].numpy(), abs=0.03)
    assert report["variances"]["x2"] == pytest.approx(near.moments()[1]["x2"].item(), rel=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_a_coefficient_that_is_zero_at_first_may_come_to_matter(seed):
    t = torch.linspace(0, 10, 30)

    def model():
        corner = pyro.sample("corner", dist.Uniform(0.0, 10.0))
        slope = pyro.sample("slope", dist.Normal(0.0, 3.0))
        with pyro.plate("rows", 30):
            error = pyro.sample("error", dist.Normal(0.0, 0.1 + pyro.sample("z", dist.Bernoulli(0.01))))
            pyro.sample("y", dist.Normal(slope * (t - corner).relu() + error, 0.1), obs=1.5 * (t - 2).relu())

    pyro.set_rng_seed(seed)
    mcmc, report = sampled(model, 100)
    assert "slope" in report["means"] and mcmc.get_samples()["corner"].mean().item() == pytest.approx(2, abs=0.1)
