import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import (
    SVI,
    Importance,
    Predictive,
    RenyiELBO,
    Trace_ELBO,
    TraceEnum_ELBO,
    TraceGraph_ELBO,
    config_enumerate,
)
from pyro.infer.autoguide import AutoDelta, AutoGuideList, AutoNormal
from pyro.optim import Adam
from support.oracles import random_network
from support.pyro_models import clusters, hierarchy, mixture

from pgm_motion.errors import InputError
from pgm_motion.inference import JunctionTreeGuide, LoopyGuide, hide_discrete, trace_model

pytestmark = pytest.mark.usefixtures("double")
ELBOS = [
    Trace_ELBO(),
    Trace_ELBO(num_particles=3, vectorize_particles=True),
    TraceGraph_ELBO(),
    TraceEnum_ELBO(max_plate_nesting=2),
    RenyiELBO(num_particles=2),
]


@pytest.mark.filterwarnings("ignore:TraceEnum_ELBO found no sample sites")
@pytest.mark.parametrize("elbo", ELBOS)
@pytest.mark.parametrize("guide", [JunctionTreeGuide, LoopyGuide])
def test_the_elbo_of_an_exact_guide_is_the_log_evidence(elbo, guide):
    data, mask = torch.randn(3, 2), torch.tensor([[True, False], [True, True], [False, True]])
    evidence = trace_model(hierarchy, data, mask).exact().log_evidence().item()
    assert -elbo.loss(hierarchy, guide(hierarchy), data, mask) == pytest.approx(evidence)


@pytest.mark.parametrize("seed", range(4))
def test_an_enumerated_guide_survives_impossible_rows(seed):
    model, joint = random_network(seed, 4, zeros=True)
    guide = config_enumerate(JunctionTreeGuide(model))
    assert -TraceEnum_ELBO(max_plate_nesting=0).loss(model, guide) == pytest.approx(joint.log_evidence)


def test_the_model_replays_the_guides_subsample():
    data = torch.randn(20)

    def model():
        with pyro.plate("data", 20, subsample_size=5) as rows:
            z = pyro.sample("z", dist.Categorical(torch.tensor([0.3, 0.7])))
            pyro.sample("y", dist.Normal(torch.tensor([-1.0, 1.0])[z], 1.0), obs=data[rows])

    drawn = poutine.trace(JunctionTreeGuide(model)).get_trace()
    elbo = poutine.trace(poutine.replay(model, drawn)).get_trace().log_prob_sum() - drawn.log_prob_sum()
    assert elbo.item() == pytest.approx(
        trace_model(mixture, data, drawn.nodes["data"]["value"]).exact().log_evidence().item()
    )


@pytest.mark.parametrize("parallel", [False, True])
def test_predictive_draws_the_posterior(parallel):
    data = torch.randn(3)
    drawn = Predictive(mixture, guide=JunctionTreeGuide(mixture), num_samples=300, parallel=parallel)(data)["z"]
    expected = trace_model(mixture, data).exact().marginals()["z"][:, 1]
    assert ((drawn.double().mean(0) - expected).abs() < 4 * (expected * (1 - expected) / 300).sqrt()).all()


def test_importance_weights_are_all_the_evidence():
    model, joint = random_network(1)
    weights = Importance(model, JunctionTreeGuide(model), num_samples=5).run().log_weights
    assert [weight.item() for weight in weights] == pytest.approx([joint.log_evidence] * 5)


@pytest.mark.parametrize("style", ["argument", "list", "loss"])
@pytest.mark.feature
def test_it_composes_with_an_autoguide(style):
    data = torch.cat([torch.randn(40) * 0.5 - 2, torch.randn(40) * 0.5 + 3])
    guide = JunctionTreeGuide(clusters, continuous=AutoNormal)
    continuous = guide.continuous
    if style == "list":
        guide = AutoGuideList(clusters)
        guide.append(continuous := AutoNormal(hide_discrete(clusters)))
        guide.append(JunctionTreeGuide(clusters))
    svi = SVI(clusters, guide, Adam({"lr": 0.1}), guide.loss if style == "loss" else Trace_ELBO())
    for _ in range(150):
        svi.step(data)
    expected = [data[:40].mean().item(), data[40:].mean().item()]
    assert sorted(continuous.median()["means"].tolist()) == pytest.approx(expected, abs=0.2)


def test_the_loss_with_a_continuous_site_below_is_stock_pyros():
    def model():
        with pyro.plate("data", 3):
            z = pyro.sample("z", dist.Bernoulli(0.3))
            x = pyro.sample("x", dist.Normal(2 * z, 1.0))
            pyro.sample("y", dist.Normal(x, 1.0), obs=torch.arange(3.0))

    guide = JunctionTreeGuide(model, continuous=AutoDelta)
    ours = guide.loss(model, guide).item()
    assert ours == pytest.approx(TraceEnum_ELBO(max_plate_nesting=1).loss(config_enumerate(model), guide.continuous))
    assert ours == pytest.approx(Trace_ELBO().loss(model, guide))


def test_the_log_evidence_trains_parameters():
    def model(data):
        share = pyro.param("share", torch.tensor(0.5), constraint=dist.constraints.unit_interval)
        with pyro.plate("data", len(data)):
            pyro.sample("y", dist.Normal(20 * pyro.sample("z", dist.Bernoulli(share)), 1.0), obs=data)

    guide = JunctionTreeGuide(model)
    svi = SVI(model, guide, Adam({"lr": 0.1}), guide.loss)
    for _ in range(150):
        svi.step(torch.tensor([0.0, 0.0, 0.0, 20.0]))
    assert pyro.param("share").item() == pytest.approx(0.25, abs=0.01)


def test_a_continuous_site_without_a_guide_is_named():
    with pytest.raises(InputError, match=r"'rate'.*AutoNormal"):
        JunctionTreeGuide(lambda: pyro.sample("rate", dist.Exponential(1.0)))()


def test_samples_carry_the_continuous_values_that_they_are_given():
    def model(data=None):
        shift = pyro.sample("shift", dist.Normal(0.0, 10.0))
        with pyro.plate("data", 8):
            pyro.sample("y", dist.Normal(shift + pyro.sample("z", dist.Bernoulli(0.5)), 0.1), obs=data)

    guide = JunctionTreeGuide(model, continuous=lambda _: pyro.sample("shift", dist.Normal(5.0, 0.01)))
    data = torch.full((8,), 6.0)
    for samples in (guide.posterior(data).sample(20), pyro.infer.Predictive(guide, num_samples=20)(data)):
        assert (pyro.infer.Predictive(model, samples)()["y"] - 6).abs().max() < 0.6
