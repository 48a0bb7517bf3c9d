"""A compiled loss against stock Pyro and the plain path, while data, parameters and Python's state change."""

from functools import partial
from types import SimpleNamespace

import pyro
import pyro.distributions as dist
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyro import poutine
from pyro.infer import SVI, TraceEnum_ELBO, config_enumerate
from pyro.infer.autoguide import AutoNormal
from pyro.ops.indexing import Vindex

from pgm_motion.errors import ImpossibleEvidence
from pgm_motion.inference import JunctionTreeGuide

pytestmark = pytest.mark.usefixtures("double")
T = torch.tensor
EMISSIONS = {  # each of a (..., 2) tensor of parameters
    "normal": lambda p: dist.Normal(p[..., 0], p[..., 1].exp()),
    "student": lambda p: dist.StudentT(3 + p[..., 1].exp(), p[..., 0]),
    "gamma": lambda p: dist.Gamma(p[..., 0].exp(), p[..., 1].exp()),
    "beta": lambda p: dist.Beta(1 + p[..., 0].exp(), 1 + p[..., 1].exp()),
    "poisson": lambda p: dist.Poisson(p.sum(-1).exp()),
    "negative binomial": lambda p: dist.NegativeBinomial(p[..., 0].exp(), logits=p[..., 1]),
    "binomial": lambda p: dist.Binomial(5, p[..., 0].sigmoid()),
    "coin": lambda p: dist.Bernoulli(0.1 + 0.8 * p[..., 0].cos() ** 2),
    "choice": lambda p: dist.Categorical(logits=p),
    "angle": lambda p: dist.VonMises(p[..., 0], p[..., 1].exp()),
    "pair": lambda p: dist.MultivariateNormal(p, p[..., None] * p[..., None, :] + torch.eye(2)),
    "shares": lambda p: dist.Dirichlet(1 + p.exp()),
}


def generated(kinds, lags, data, seen):
    with pyro.plate("rows", 4):
        states = [T(0)]
        for t, (kind, lag) in enumerate(zip(kinds, lags, strict=False)):
            moves = pyro.param(f"moves_{lag}", lambda: torch.rand(3, 3) + 0.2, dist.constraints.simplex)
            states.append(pyro.sample(f"z{t}", dist.Categorical(Vindex(moves)[states[max(0, t - lag)], :])))
            own = Vindex(pyro.param(kind, lambda: 0.5 * torch.randn(3, 2)))[states[-1], :]
            with poutine.mask(mask=seen[t]):
                pyro.sample(f"y{t}", EMISSIONS[kind](own), obs=data[t])


def with_gradient(loss):
    leaves = [value.unconstrained() for _, value in sorted(pyro.get_param_store().items())]
    return loss, *torch.autograd.grad(loss, leaves, materialize_grads=True)


@given(
    st.lists(st.sampled_from(list(EMISSIONS)), min_size=1, max_size=3),
    st.lists(st.integers(0, 2), min_size=3, max_size=3),
    st.booleans(),
)
def test_generated_models_have_stock_pyros_loss_and_gradient(kinds, lags, data_change):
    pyro.clear_param_store()
    pyro.set_rng_seed(0)
    model = partial(generated, kinds, lags)
    guide = JunctionTreeGuide(model, compiled=True)
    svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.2}), guide.loss)
    for step in range(4):
        if data_change or not step:
            data = [EMISSIONS[kind](torch.zeros(4, 2)).sample() for kind in kinds], torch.rand(3, 4) < 0.8
        svi.step(*data)
    plain = guide.path.plain
    ours = with_gradient(guide.loss(model, guide, *data))
    stock = TraceEnum_ELBO(max_plate_nesting=1).differentiable_loss(config_enumerate(model), lambda *_: None, *data)
    torch.testing.assert_close(ours, with_gradient(stock))
    assert guide.path.plain == plain or data_change, guide.path.reason


def mixture(data, noise=1.0, batch=None):
    levels = pyro.param("levels", T([-1.0, 1.0]))
    shift = pyro.sample("shift", dist.Normal(0.0, 1.0))
    with pyro.plate("rows", len(data), batch) as rows:
        level = levels[pyro.sample("z", dist.Categorical(torch.ones(2)))]
        pyro.sample("y", dist.Normal(level + shift, noise), obs=data[rows])


def losses(model, calls, compiled):
    """Of a fit in which `calls` gives each step's arguments."""
    pyro.clear_param_store()
    pyro.set_rng_seed(0)
    guide = JunctionTreeGuide(model, continuous=AutoNormal, compiled=compiled)
    svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.05}), guide.loss)
    return [svi.step(*calls(step)) for step in range(16)], guide


def assert_as_plain(model, calls, least_compiled):
    expected = losses(model, calls, False)[0]
    found, guide = losses(model, calls, True)
    assert found == pytest.approx(expected, rel=1e-8)
    assert guide.path.compiled >= least_compiled and guide.confirm(), guide.path


DATA = torch.linspace(-3, 3, 200, dtype=torch.float64)


@pytest.mark.feature
@pytest.mark.parametrize(
    ("calls", "least_compiled"),
    [
        (lambda step: (DATA,), 14),
        (lambda step: (DATA, 1.0, 20), 14),
        (lambda step: (DATA + step,), 12),
        (lambda step: (DATA, 1.0 + step // 8), 12),
        (lambda step: (DATA, 1.0 + step), 0),
    ],
    ids=["constant", "minibatches", "new data", "a setting", "annealing"],
)
def test_a_fit_is_the_plain_one_step_for_step(calls, least_compiled):
    assert_as_plain(mixture, calls, least_compiled)


@pytest.mark.parametrize("holder", ["attribute", "tensor", "data in place"])
def test_a_change_outside_the_arguments_is_seen_at_the_next_step(holder):
    state, noise, data = SimpleNamespace(noise=1.0), T(1.0), DATA.clone()

    def calls(step):
        value = 1.0 + (step > 6)
        state.noise = value if holder == "attribute" else 1.0
        noise.numpy()[...] = value if holder == "tensor" else 1.0
        data[0] = value if holder == "data in place" else 1.0
        return (data,)

    assert_as_plain(lambda data: mixture(data, state.noise * noise), calls, 10)


def test_a_branch_on_a_parameter_is_followed():
    def model(data):
        mixture(data, 1.0 if pyro.param("levels", T([-1.0, 1.0]))[1] < 1.3 else 2.0)

    assert_as_plain(model, lambda _: (DATA,), 12)


def test_a_change_that_cannot_be_seen_is_reported_by_a_check(tmp_path):
    def model(data):
        mixture(data, float((tmp_path / "noise").read_text()))

    (tmp_path / "noise").write_text("1")
    guide = losses(model, lambda _: (DATA,), True)[1]
    (tmp_path / "noise").write_text("2")
    with pytest.warns(RuntimeWarning, match="changed after it was compiled"):
        assert not guide.confirm()
    guide.loss(model, guide, DATA)
    assert "changed after" in guide.path.reason


def test_new_parameters_and_impossible_data_are_noticed():
    def model(y):
        z = pyro.sample("z", dist.Bernoulli(logits=pyro.param("logit", T(0.0))))
        pyro.sample("y", dist.Binomial(2 * z, 0.5, validate_args=False), obs=y)

    guide = JunctionTreeGuide(model, compiled=True)
    for value in (0.0, 1.0, 0.0, 1.0):
        guide.loss(model, guide, T(value))
    with pytest.raises(ImpossibleEvidence):
        guide.loss(model, guide, T(3.0))
    pyro.clear_param_store()
    pyro.param("logit", T(1.0))
    assert guide.loss(model, guide, T(1.0)).item() == pytest.approx(-(T(1.0).sigmoid() / 2).log().item())


def test_a_networks_weights_are_learned():
    def model(net, data):
        mixture(data, 1 + pyro.module("net", net)(T([[0.5]]))[0, 0].sigmoid())

    fits = []
    for compiled in (True, False):
        torch.manual_seed(0)
        net = torch.nn.Sequential(
            torch.nn.Linear(1, 300), torch.nn.Tanh(), torch.nn.Linear(300, 300), torch.nn.Linear(300, 1)
        )
        fits.append(losses(partial(model, net), lambda _: (DATA,), compiled))
    assert fits[0][0] == pytest.approx(fits[1][0], rel=1e-7) and fits[0][1].path.compiled >= 14


SETTINGS = SimpleNamespace(noise=1.0)


class Scaled(pyro.nn.PyroModule):
    def __init__(self):
        super().__init__()
        self.register_buffer("buffer", T(1.0))
        self._private = 1.0
        self.frozen = torch.nn.Parameter(T(1.0), requires_grad=False)

    def forward(self, data):
        mixture(data, self.buffer * self._private * self.frozen * SETTINGS.noise)


@pytest.mark.parametrize(
    "change",
    [
        lambda model, value: setattr(model, "buffer", T(value)) if model.buffer != value else None,
        lambda model, value: setattr(model, "_private", value),
        lambda model, value: setattr(SETTINGS, "noise", value),
        lambda model, value: model.frozen.requires_grad_(value > 1),
    ],
)
def test_a_modules_state_is_watched(change):
    fits = []
    for compiled in (True, False):
        model = Scaled()
        fits.append(losses(model, lambda step, model=model: (change(model, 2.0 - (step < 7)), DATA)[1:], compiled))
    SETTINGS.noise = 1.0
    assert fits[0][0] == pytest.approx(fits[1][0], rel=1e-8) and fits[0][1].path.compiled >= 10


def test_running_statistics_go_on_running():
    norm = torch.nn.BatchNorm1d(1, affine=False)
    guide = losses(lambda data: mixture(norm(data[:, None])[:, 0]), lambda _: (DATA,), True)[1]
    assert guide.path.compiled == 0 and "in place" in guide.path.reason


def test_a_zero_that_only_later_data_bring_is_exact():
    def model(exposure):
        ill = pyro.sample("ill", dist.Bernoulli(1 - (-pyro.param("rate", T(0.0)).exp() * exposure).exp()))
        mixture(DATA[:5] + 20, 1 + 20 * ill)

    assert_as_plain(model, lambda step: (T(max(0.0, 8.0 - step)),), 10)
