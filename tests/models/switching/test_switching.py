"""The switching linear dynamical system, against one dense Gaussian for each path of switches."""

import itertools

import arviz_stats
import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyro.infer import NUTS, SVI, Trace_ELBO
from pyro.optim import Adam
from scipy.linalg import block_diag
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal
from support.chains import batch_error, run
from support.oracles import log_joint

import pgm_motion as pgm
from pgm_motion.distributions import SwitchingLinearHMM
from pgm_motion.inference import SwitchingGibbs
from pgm_motion.models import FittedSwitching, SwitchingLinear
from pgm_motion.models.switching.backward_draws import Paths
from pgm_motion.models.switching.switching_inference import _Inferred, _pooled
from pgm_motion.ops.gpb2 import System, run_filter

pytestmark = [pytest.mark.usefixtures("double"), pytest.mark.filterwarnings("ignore:num_chains")]
SIZES = st.sampled_from([(1, 1), (2, 3), (3, 2)])


def random_system(seed, regimes, states, channels):
    rng = np.random.default_rng(seed)

    def covariance(size):
        root = rng.normal(0, 0.4, (regimes, size, size))
        return root @ root.mT + 0.1 * np.eye(size)

    chances = rng.dirichlet([2] * regimes, regimes + 1)
    start, dynamics = rng.normal(size=(regimes, states)), rng.normal(0, 0.5, (regimes, states, states))
    drift, emission = rng.normal(size=(regimes, states)), rng.normal(size=(regimes, channels, states))
    system = System(
        chances[0],
        chances[1:],
        start,
        covariance(states),
        dynamics,
        drift,
        covariance(states),
        emission,
        covariance(channels),
    )
    return FittedSwitching(SwitchingLinear(regimes=regimes, states=states), system)


def with_gaps(fitted, steps, share=0.25):
    data = fitted.program()(steps).numpy()
    gone = torch.rand(data.shape).numpy() < share
    gone[0] = False
    return np.where(gone, np.nan, data)


def given_path(system, data, path):
    """The log joint of a path and the data, and the (step, state) states' conditional mean and dense covariance."""
    path, n = list(path), system.drift.shape[1]
    links = np.eye(len(path) * n) - np.pad(block_diag(*system.dynamics[path[1:]]), ((n, 0), (0, n)))
    mean = np.linalg.solve(links, np.append(system.initial_mean[path[0]], system.drift[path[1:]]))
    noise = block_diag(system.initial_covariance[path[0]], *system.state_noise[path[1:]])
    covariance, seen = np.linalg.solve(links, np.linalg.solve(links, noise).T), ~np.isnan(data.ravel())
    emission = block_diag(*system.emission[path])[seen]
    spread = emission @ covariance @ emission.T + block_diag(*system.observation_noise[path])[np.ix_(seen, seen)]
    gain = covariance @ emission.T @ np.linalg.inv(spread)
    weight = np.log(system.initial[path[0]] * system.transition[path[:-1], path[1:]].prod())
    weight += multivariate_normal.logpdf(data.ravel()[seen], emission @ mean, spread)
    return (
        weight,
        (mean + gain @ (data.ravel()[seen] - emission @ mean)).reshape(-1, n),
        covariance - gain @ emission @ covariance,
    )


def enumerated(system, data):
    """The log evidence, each step's regime probabilities and the states' means."""
    paths = np.array(list(itertools.product(range(len(system.initial)), repeat=len(data))))
    weights, means, _ = zip(*(given_path(system, data, path) for path in paths), strict=True)
    regimes = np.einsum("p,ptk->tk", softmax(weights), np.eye(len(system.initial))[paths])
    return logsumexp(weights), regimes, np.einsum("p,pta->ta", softmax(weights), np.array(means))


def as_distribution(system, duration=1):
    initial, transition, start, spread, dynamics, drift, state_noise, emission, noise = map(torch.tensor, system)
    normals = [
        dist.MultivariateNormal(*each) for each in [(start, spread), (drift, state_noise), (0 * noise[..., 0], noise)]
    ]
    return SwitchingLinearHMM(
        initial.log(), normals[0], transition.log(), dynamics.mT, normals[1], emission.mT, normals[2], duration
    )


@given(st.integers(0, 1000), SIZES)
def test_one_regime_is_the_kalman_smoother(seed, sizes):
    fitted = random_system(seed, 1, *sizes)
    data, n = with_gaps(fitted, 6), sizes[0]
    evidence, mean, covariance = given_path(
        fitted.system, np.pad(data, ((0, 2), (0, 0)), constant_values=np.nan), [0] * 8
    )
    blocks = np.einsum("tatb->tab", covariance.reshape(8, n, 8, n))
    smoothed, ahead, emission = fitted.smooth(data), fitted.forecast(data, 2), fitted.system.emission[0]
    assert smoothed["log_likelihood"].sum().item() == pytest.approx(evidence)
    assert smoothed["mean"].values == pytest.approx(mean[:6]) and smoothed["covariance"].values == pytest.approx(
        blocks[:6]
    )
    assert ahead["mean"].values == pytest.approx(mean[6:] @ emission.T)
    assert ahead["covariance"].values == pytest.approx(
        emission @ blocks[6:] @ emission.T + fitted.system.observation_noise
    )


@given(st.integers(0, 1000), SIZES)
def test_two_steps_are_exact_and_both_bodies_of_the_filter_agree(seed, sizes):
    fitted = random_system(seed, 3, *sizes)
    data = with_gaps(fitted, 7)
    evidence, regimes, means = enumerated(fitted.system, data[:2])
    filtered = fitted.filter(data)
    assert filtered["log_likelihood"][:2].sum().item() == pytest.approx(evidence)
    assert filtered["regime_probability"].values[1] == pytest.approx(regimes[1]) and filtered["mean"].values[
        1
    ] == pytest.approx(means[1])
    shifted = np.pad(data, ((1, 0), (0, 0)), constant_values=np.nan)  # Pyro's HMMs move once before they observe
    assert as_distribution(fitted.system).log_prob(torch.tensor(data)).item() == pytest.approx(
        run_filter(fitted.system, shifted)[1].sum()
    )


def test_longer_sequences_are_close_to_enumeration():
    errors = []
    for seed in range(12):
        fitted = random_system(seed, 2, 2, 3)
        data = with_gaps(fitted, 7, share=0.1)
        (evidence, regimes, means), smoothed = enumerated(fitted.system, data), fitted.smooth(data)
        found = smoothed["log_likelihood"].sum().item(), smoothed["regime_probability"].values, smoothed["mean"].values
        errors.append(
            [np.abs(ours - exact).mean() for ours, exact in zip(found, (evidence, regimes, means), strict=True)]
        )
    assert (np.mean(errors, 0) < [0.03, 0.05, 0.1]).all()


def test_the_programs_log_joint_is_the_dense_gaussians():
    fitted, path = random_system(0, 2, 2, 3), [1, 0, 0, 1]
    data = with_gaps(fitted, 4)
    data[2] = np.nan
    weight, mean, covariance = given_path(fitted.system, data, path)
    values = {
        f"{name}_{t}": torch.tensor(each[t]) for name, each in [("switch", path), ("state", mean)] for t in range(4)
    }
    assert log_joint(fitted.program(), values, torch.tensor(data)) == pytest.approx(
        weight + multivariate_normal(cov=covariance).logpdf(np.zeros(8))
    )


def test_the_distribution_is_pyros_gaussian_hmm_for_one_regime_and_batches():
    normals = [dist.Normal(torch.randn(size), 0.5).to_event(1) for size in (2, 2, 3)]
    dynamics, emission, data = torch.randn(2, 2) / 2, torch.randn(2, 3), torch.randn(4, 5, 3)
    ours = SwitchingLinearHMM(
        torch.zeros(1), normals[0], torch.zeros(1, 1), dynamics, normals[1], emission, normals[2], duration=5
    )
    stock = dist.GaussianHMM(normals[0], dynamics, normals[1], emission, normals[2], duration=5)
    assert ours.expand((4,)).log_prob(data).numpy() == pytest.approx(stock.log_prob(data).numpy())
    assert ours.expand((4,)).sample((2,)).shape == (2, 4, 5, 3)


def test_samples_have_the_forecasts_mean():
    fitted = random_system(1, 2, 2, 3)
    drawn, ahead = (
        as_distribution(fitted.system, 3).sample((20_000,)).numpy(),
        fitted.forecast(np.full((1, 3), np.nan), 3),
    )
    assert (np.abs(drawn.mean(0) - ahead["mean"].values) < 4.5 * drawn.std(0) / np.sqrt(20_000)).all()


def two_speeds(speed, duration=1):
    noise, sticky = dist.Normal(torch.zeros(1), 0.1).to_event(1), torch.tensor([[0.9, 0.1], [0.1, 0.9]]).log()
    moves = dist.Normal(torch.stack([speed, 0 * speed])[:, None], 0.1).to_event(1)
    return SwitchingLinearHMM(
        torch.tensor([0.0, -torch.inf]), noise, sticky, torch.eye(1), moves, torch.eye(1), noise, duration
    )


def test_it_works_under_svi_and_nuts_with_gaps():
    data = two_speeds(torch.tensor(1.0), 8).sample((6,))
    data[0, 3] = torch.nan

    def model(speed):
        with pyro.plate("sequences", 6):
            pyro.sample("y", two_speeds(speed(), 8), obs=data)

    svi = SVI(
        lambda: model(lambda: pyro.param("speed", torch.tensor(0.7))), lambda: None, Adam({"lr": 0.03}), Trace_ELBO()
    )
    for _ in range(60):
        svi.step()
    assert pyro.param("speed").item() == pytest.approx(1, abs=0.1)

    def bayesian():
        speed = pyro.sample("speed", dist.Normal(1.0, 0.3))
        model(lambda: speed)

    drawn = run(
        NUTS(bayesian, max_tree_depth=2), draws=20, chains=1, initial_params={"speed": torch.tensor(0.8)}
    ).get_samples()["speed"]
    assert drawn.std() > 0 and drawn.mean().item() == pytest.approx(pyro.param("speed").item(), abs=0.05)


@pytest.fixture(scope="module")
def planted():
    turns = np.array([0.97 * np.array([[np.cos(a), -np.sin(a)], [np.sin(a), np.cos(a)]]) for a in (-0.3, 0.4)])
    eyes, drift = np.array([np.eye(2)] * 2), np.array([[0.2, 0], [0, -0.1]])
    system = System(
        np.full(2, 0.5),
        np.array([[0.97, 0.03], [0.05, 0.95]]),
        0 * drift,
        eyes,
        turns,
        drift,
        eyes * [[[0.02]], [[0.05]]],
        eyes,
        0.01 * eyes,
    )
    pyro.set_rng_seed(0)
    sequences = [with_gaps(FittedSwitching(SwitchingLinear(regimes=2), system), steps, 0.1) for steps in (1200, 700, 1)]
    return system, sequences, pgm.fit(SwitchingLinear(regimes=2), sequences)


def test_em_recovers_planted_parameters_from_ragged_sequences_with_gaps(planted, tmp_path):
    system, _, fitted = planted
    order = fitted.system.dynamics[:, 1, 0].argsort()
    for name, tolerance in {"dynamics": 0.04, "drift": 0.04, "state_noise": 0.01, "observation_noise": 0.004}.items():
        assert getattr(fitted.system, name)[order] == pytest.approx(getattr(system, name), abs=tolerance), name
    assert fitted.system.transition[np.ix_(order, order)] == pytest.approx(system.transition, abs=0.03)
    assert fitted.converged and len(fitted.restarts) == 4
    fitted.save(tmp_path / "model.nc")
    loaded = pgm.load(tmp_path / "model.nc")
    assert loaded.declaration == fitted.declaration and all(map(np.array_equal, loaded.system, fitted.system))


@pytest.mark.parametrize("name", ["dynamics", "drift", "emission", "state_noise", "observation_noise"])
def test_each_matrix_can_be_fixed_shared_or_learned(name, planted):
    system, sequences, _ = planted
    truth = getattr(system, name)
    settings = truth.tolist(), "shared", "learned"
    fixed, shared, learned = (
        getattr(
            pgm.fit(SwitchingLinear(regimes=2, restarts=1, iterations=4, **{name: each}), sequences[1]).system, name
        )
        for each in settings
    )
    assert (
        np.array_equal(fixed, truth)
        and np.array_equal(*shared)
        and not np.allclose(*learned)
        and not np.allclose(shared, truth)
    )


@pytest.mark.parametrize("states", [1, 3])
def test_other_state_dimensions_improve_on_their_start(states, planted):
    fits = [
        pgm.fit(SwitchingLinear(regimes=2, states=states, emission="shared", restarts=1, iterations=n), planted[1][1])
        for n in (1, 20)
    ]
    assert fits[1].restarts[0] > fits[0].restarts[0]


def test_awkward_sequences_work_or_are_named():
    data = np.column_stack([np.r_[np.zeros(50), np.full(200, np.nan), np.arange(50.0)], np.full(300, 7.0)])
    assert all(
        np.isfinite(each).all()
        for each in pgm.fit(SwitchingLinear(regimes=3, iterations=30), data).smooth(data).values()
    )
    for bad, message in [
        (data * [1, np.nan], "channel 1 is missing"),
        (data[:2], "too few steps"),
        ([data, data[:, 0]], "sequence 1"),
    ]:
        with pytest.raises(pgm.InputError, match=message):
            pgm.fit(SwitchingLinear(), bad)
    with pytest.raises(pgm.InputError, match="state_noise must be a positive definite"):
        pgm.fit(SwitchingLinear(state_noise=-1), data)


def test_gibbs_draws_the_exact_posterior_of_switches_and_states():
    fitted = random_system(2, 2, 1, 1)
    data = with_gaps(fitted, 5)
    _, regimes, means = enumerated(fitted.system, data)
    drawn = run(SwitchingGibbs(fitted, learn=False), data, draws=2000).get_samples()
    for values, expected in (drawn["switches"].numpy(), regimes[:, 1]), (drawn["states"].numpy(), means):
        assert (np.abs(values.mean(0) - expected) < 4.5 * batch_error(values) + 1e-3).all()


@pytest.mark.feature
def test_gibbs_covers_the_planted_parameters_and_opens_in_arviz(planted):
    system, sequences, fitted = planted
    tree = pgm.posterior.to_datatree(run(SwitchingGibbs(fitted), *sequences, draws=100))
    order = fitted.system.dynamics[:, 1, 0].argsort()
    for name in ("dynamics", "drift", "state_noise"):
        drawn = tree["posterior"][name].values[:, :, order]
        assert (np.abs(drawn.mean((0, 1)) - getattr(system, name)) < 4 * drawn.std((0, 1))).all(), name
    assert tree["posterior"]["observation_noise"].dims[2:] == ("channel", "other_channel")
    assert arviz_stats.rhat(tree, var_names=["dynamics"])["dynamics"].max() < 1.1


def test_variants_of_the_parameters_are_pooled_as_a_mixture():
    rng = np.random.default_rng(0)
    means = rng.normal(size=(3, 5, 2))
    covariances = rng.random((3, 5, 1, 1)) * np.eye(2)
    chances = rng.dirichlet([1, 1], (3, 5))
    paths = [Paths(np.zeros((1, 5)), np.zeros((1, 5, 2)), own) for own in chances]
    pooled = _pooled(map(_Inferred, paths, means, covariances, np.zeros((3, 5))), 3)
    between = [np.cov(step, bias=True) for step in means.transpose(1, 2, 0)]
    assert pooled.mean == pytest.approx(means.mean(0))
    assert pooled.covariance == pytest.approx(covariances.mean(0) + between)
    assert pooled.paths.chances == pytest.approx(chances.mean(0))
