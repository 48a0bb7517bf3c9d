"""A guide's later calls make one run of the model, and must notice whatever has changed since the first."""

import copy

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.contrib.autoname import scope
from pyro.infer import SVI, TraceEnum_ELBO, config_enumerate
from pyro.infer.autoguide import AutoNormal

import pgm_motion as pgm
from pgm_motion.errors import Untraceable
from pgm_motion.inference import JunctionTreeGuide, trace_model
from pgm_motion.inference.tracer import checks

T = torch.tensor


def chain(data, lag=1):
    states = [T(0.0)] * 3
    for step, value in enumerate(data):
        states.append(pyro.sample(f"z{step}", dist.Bernoulli(0.1 + 0.8 * states[-1])))
        pyro.sample(f"y{step}", dist.Normal(states[-int(lag)], 1.0), obs=value)


def assert_as_if_new(model, calls):
    guide = JunctionTreeGuide(model)
    for arguments in calls:
        assert guide.loss(model, guide, *arguments) == pytest.approx(
            -trace_model(model, *arguments).exact().log_evidence()
        )


def test_a_later_call_runs_the_model_once():
    runs = []
    guide = JunctionTreeGuide(lambda data: (runs.append(1), chain(data)))
    guide.posterior(torch.randn(5))
    runs.clear()
    guide.posterior(torch.randn(5))
    assert len(runs) == 1


def test_sequences_may_grow_and_shrink():
    assert_as_if_new(chain, [(torch.randn(length),) for length in (4, 4, 6, 3, 6, 9, 1)])


@pytest.mark.parametrize("as_lag", [int, T])
def test_an_argument_may_rewire_sites_that_share_a_dimension(as_lag):
    data = torch.randn(6)

    def model(lag):
        chain(data[:3])
        states = [pyro.sample(f"w{number}", dist.Bernoulli(0.2 + 0.2 * number)) for number in range(3)]
        pyro.sample("v", dist.Normal(states[int(lag)], 0.5), obs=T(1.0))

    assert_as_if_new(model, [(as_lag(lag),) for lag in (0, 0, 1, 1, 2, 2, 0)])


def test_pythons_state_may_rewire_a_model_at_any_call():
    chosen = [0]

    def model():
        states = [pyro.sample(f"w{number}", dist.Bernoulli(0.2 + 0.2 * number)) for number in range(3)]
        pyro.sample("v", dist.Normal(states[chosen[0]], 0.5), obs=T(1.0))

    assert_as_if_new(model, (() for chosen[0] in (0, 0, 1, 1, 2, 0, 1)))


def test_an_argument_may_not_begin_to_mix_a_plate():
    def model(order):
        with pyro.plate("rows", 12):
            z = pyro.sample("z", dist.Bernoulli(0.5))
            pyro.sample("y", dist.Normal(z.expand(*z.shape[:-1], 12)[..., order], 1.0), obs=torch.zeros(12))

    guide = JunctionTreeGuide(model)
    guide.posterior(torch.arange(12))
    with pytest.raises(Untraceable):
        guide.posterior(torch.arange(12).roll(1))


def test_a_long_model_that_does_not_broadcast_is_still_found_out(monkeypatch):
    def model():
        z = pyro.sample("z", dist.Categorical(T([0.5, 0.5])))
        pyro.sample("y", dist.Normal(z.max().float(), 1.0), obs=T(1.0))

    monkeypatch.setattr(checks, "CHECKED_TERMS", 0)
    assert trace_model(model).exact().marginals()["z"][1] == pytest.approx(T(0.5).sigmoid())


def test_a_shape_outside_the_plates_is_refused_and_a_bad_value_is_named():
    def model(values):
        with pyro.plate("rows", 3):
            pyro.sample("y", dist.Normal(pyro.sample("z", dist.Bernoulli(0.5)), 1.0), obs=values)

    def coins(validate):
        for number, value in enumerate([1.0, 0.0, 0.5]):
            z = pyro.sample(f"z{number}", dist.Bernoulli(0.5))
            pyro.sample(f"y{number}", dist.Bernoulli(0.2 + z / 2, validate_args=validate), obs=T(value))

    with pytest.raises(ValueError, match="invalid log_prob shape"):
        trace_model(model, torch.zeros(3, 1)).exact()
    with pytest.raises(ValueError, match="'y2'"):
        trace_model(coins, None).exact()
    assert trace_model(coins, False).exact().log_evidence().isfinite()


def test_a_learned_scale_has_stock_pyros_gradient():
    def model():
        level = pyro.param("level", T(1.0))
        with poutine.scale(scale=pyro.param("weight", T(0.7))), pyro.plate("rows", 3):
            pyro.sample("y", dist.Normal(level * pyro.sample("z", dist.Bernoulli(0.3)), 1.0), obs=T([0.1, 2.0, 1.0]))

    guide = JunctionTreeGuide(model)
    stock = TraceEnum_ELBO(max_plate_nesting=1).differentiable_loss(config_enumerate(model), lambda: None)
    leaves = [pyro.param(name).unconstrained() for name in ("level", "weight")]
    ours = guide.loss(model, guide)
    torch.testing.assert_close((ours, *torch.autograd.grad(ours, leaves)), (stock, *torch.autograd.grad(stock, leaves)))


def test_scoped_names_reach_arviz():
    def model():
        for prefix in "ab":
            with scope(prefix=prefix):
                chain(T([0.5]))

    tree = pgm.posterior.to_datatree(JunctionTreeGuide(model), draws=5)
    assert set(tree["posterior"]) == set(tree["marginals"]) == {"a.z0", "b.z0"}


def test_a_subsampled_posterior_says_which_rows_it_describes():
    data = 9.0 * (torch.arange(20) % 2)

    def model():
        with pyro.plate("rows", 20, 6) as rows:
            pyro.sample("y", dist.Normal(9 * pyro.sample("z", dist.Bernoulli(0.5)), 1.0), obs=data[rows])

    guide = JunctionTreeGuide(model)
    for posterior in (guide.posterior() for _ in range(3)):
        assert posterior.map()["z"].tolist() == (posterior.rows["rows"] % 2).tolist()


def test_a_guide_is_a_module_with_a_median_and_a_state():
    def model():
        level = pyro.sample("level", dist.Normal(3.0, 1.0))
        with pyro.plate("rows", 2):
            pyro.sample("y", dist.Normal(level * pyro.sample("z", dist.Bernoulli(0.5)), 0.3), obs=T([0.0, 4.0]))

    guide = JunctionTreeGuide(model, continuous=AutoNormal)
    svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.05}), guide.loss)
    for _ in range(100):
        svi.step()
    median, state = guide.median(), copy.deepcopy(guide.state_dict())
    assert median["z"].tolist() == [0, 1] and median["level"] == pytest.approx(3.9, abs=0.5)
    assert "AutoNormal.locs.level" in pyro.get_param_store()
    pyro.clear_param_store()
    other = JunctionTreeGuide(model, continuous=AutoNormal)
    other()
    other.load_state_dict(state)
    assert other.median()["level"] == median["level"]
