"""The tracer and the junction tree, on Pyro models that have nothing to do with bodies."""

import itertools

import networkx as nx
import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyro import poutine
from pyro.infer import TraceEnum_ELBO, config_enumerate
from support.oracles import Joint, log_joint, random_network
from support.pyro_models import hierarchy, mixture, second_order_chain

from pgm_motion.errors import ImpossibleEvidence, InputError, Intractable, Untraceable
from pgm_motion.inference import trace_model

pytestmark = pytest.mark.usefixtures("double")


def stock_evidence(model, *args, nesting=2):
    return -TraceEnum_ELBO(max_plate_nesting=nesting).differentiable_loss(
        config_enumerate(model), lambda *_: None, *args
    )


@given(st.integers(0, 10_000), st.integers(2, 6), st.booleans())
def test_random_networks_match_brute_force_and_stock_pyro(seed, sites, zeros):
    model, joint = random_network(seed, sites, zeros)
    traced = trace_model(model)
    exact = traced.exact()
    assert exact.log_evidence().item() == pytest.approx(joint.log_evidence)
    assert exact.log_evidence().item() == pytest.approx(
        -TraceEnum_ELBO(max_plate_nesting=0).loss(config_enumerate(model), lambda: None)
    )
    for axis, marginal in enumerate(exact.marginals().values()):
        assert marginal.numpy() == pytest.approx(joint.marginal(axis))
    assert joint.table[tuple(exact.map().values())] == pytest.approx(joint.table.max())
    tree = traced.junction_tree()
    assert nx.is_forest(tree) and max(map(len, tree)) == traced.treewidth + 1
    for site in exact.marginals():
        assert nx.is_connected(tree.subgraph(clique for clique in tree if site in clique))


def test_samples_follow_the_joint():
    model, joint = random_network(3, 4, zeros=True)
    counts = np.zeros(joint.sizes)
    np.add.at(counts, tuple(value.numpy() for value in trace_model(model).exact().sample(20_000).values()), 1)
    expected = 20_000 * np.exp(joint.table - joint.log_evidence)
    assert (np.abs(counts - expected) <= 4.5 * np.sqrt(expected)).all()


@pytest.mark.parametrize("shape", [(2, 2), (1, 3), (3, 1), (1, 1)])
def test_nested_plates_under_a_global_site_match_the_unrolled_model(shape):
    data = torch.randn(shape)

    def values(row):
        kind, odd = torch.tensor(row[1 : 1 + shape[1]]), torch.tensor(row[1 + shape[1] :]).reshape(shape)
        return {"regime": torch.tensor(float(row[0])), "kind": kind, "odd": odd.double()}

    joint = Joint([2, *[3] * shape[1], *[2] * data.numel()], lambda row: log_joint(hierarchy, values(row), data))
    exact = trace_model(hierarchy, data).exact()
    assert exact.log_evidence().item() == pytest.approx(joint.log_evidence)
    marginals = exact.marginals()
    assert [table.shape for table in marginals.values()] == [(2,), (shape[1], 3), (*shape, 2)]
    rows = [row for table in marginals.values() for row in table.detach().reshape(-1, table.shape[-1])]
    for axis, row in enumerate(rows):
        assert row.numpy() == pytest.approx(joint.marginal(axis), abs=1e-9)
    assert log_joint(hierarchy, exact.map(), data) == pytest.approx(joint.table.max())
    assert exact.sample(7)["odd"].shape == (7, *shape)


def test_masks_and_gradients_match_stock_pyro():
    data, mask = torch.randn(5, 4), torch.rand(5, 4) < 0.6
    ours, stock = trace_model(hierarchy, data, mask).exact().log_evidence(), stock_evidence(hierarchy, data, mask)
    assert ours.item() == pytest.approx(stock.item())
    shift = pyro.param("shift").unconstrained()
    assert torch.autograd.grad(ours, shift)[0].item() == pytest.approx(torch.autograd.grad(stock, shift)[0].item())


def test_a_mask_may_depend_on_a_latent_site():
    def model():
        on = pyro.sample("on", dist.Bernoulli(0.4))
        other = pyro.sample("other", dist.Bernoulli(0.5))
        with poutine.mask(mask=on.bool()):
            pyro.sample("y", dist.Normal(other, 1.0), obs=torch.tensor(2.0))

    joint = Joint(
        [2, 2], lambda row: log_joint(model, dict(zip(["on", "other"], torch.tensor(row).double(), strict=True)))
    )
    assert trace_model(model).exact().log_evidence().item() == pytest.approx(joint.log_evidence)


def test_a_subsample_scales_outside_the_sum():
    data, rows = torch.randn(12), torch.tensor([1, 5, 7])
    each = trace_model(mixture, data).exact().log_evidence(batched=True)
    assert each.shape == (12,)
    assert trace_model(mixture, data, rows).exact().log_evidence().item() == pytest.approx(4 * each[rows].sum().item())


def test_500_sites_of_treewidth_2_match_the_forward_algorithm():
    table, data = torch.rand(3, 3, 3).softmax(-1), torch.randn(500)
    traced = trace_model(second_order_chain, table, data)
    forward = torch.full((3, 3), -torch.inf)
    forward[0, 0] = 0
    for value in data:
        forward = (forward[..., None] + table.log()).logsumexp(0) + dist.Normal(torch.arange(3.0), 1).log_prob(value)
    assert traced.treewidth == 2 and len(traced.factor_graph()) == 1500
    assert traced.exact().log_evidence().item() == pytest.approx(forward.logsumexp((0, 1)).item())


def test_code_that_does_not_broadcast_and_other_kinds_of_site():
    table = torch.rand(3, 3, 3).softmax(-1)

    def model():
        a = pyro.sample("a", dist.Categorical(table[0, 0]))
        b = pyro.sample("b", dist.OneHotCategorical(table[1, 1]))
        c = pyro.sample("c", dist.Categorical(table[a][b.argmax()]))
        n = pyro.sample("n", dist.Binomial(2, 0.2 + 0.1 * c))
        pyro.sample("y", dist.Normal(torch.stack([n, a.double()]).sum(), 1.0), obs=torch.tensor(1.0))

    def values(row):
        return {
            "a": torch.tensor(row[0]),
            "b": torch.eye(3)[row[1]],
            "c": torch.tensor(row[2]),
            "n": torch.tensor(1.0 * row[3]),
        }

    joint, exact = Joint([3] * 4, lambda row: log_joint(model, values(row))), trace_model(model).exact()
    assert exact.log_evidence().item() == pytest.approx(joint.log_evidence)
    assert log_joint(model, exact.map()) == pytest.approx(joint.table.max())


def _assigned(z):
    out = torch.zeros(4)
    out[1] = z[0]
    return out


@pytest.mark.parametrize(
    "use",
    [
        lambda z: torch.as_tensor(z.numpy() * 2),
        lambda z: z + (1.0 if z[0] > 0 else 0.0),
        lambda z: torch.tensor(z.tolist()),
        lambda z: z.roll(1, -1),
        lambda z: z + z.sum(-1, keepdim=True),
        lambda z: z + torch.tensor(np.random.default_rng().normal(size=4)),
        lambda z: z + (1.0 if z[0] in torch.tensor([7.0]) else 0.0),
        lambda z: z * torch.where(z.sum(-1, keepdim=True) >= 4, 20.0, 0.0),
        lambda z: pyro.sample("k", dist.Binomial(z.amax(-1, keepdim=True), 0.5)),
        _assigned,
    ],
)
def test_a_dependence_that_cannot_be_traced_is_an_error(use):
    def model():
        with pyro.plate("data", 4):
            pyro.sample("y", dist.Normal(use(pyro.sample("z", dist.Bernoulli(0.5))), 1.0), obs=torch.arange(4.0))

    with pytest.raises(Untraceable):
        trace_model(model).exact()


def test_a_plates_sites_cannot_be_pooled_outside_it():
    def model():
        with pyro.plate("data", 4):
            z = pyro.sample("z", dist.Bernoulli(0.5))
        pyro.sample("y", dist.Normal(z.sum(), 1.0), obs=torch.tensor(1.0))

    with pytest.raises(Untraceable, match="outside that site's plate"):
        trace_model(model)


def test_crossed_plates_are_refused():
    def model():
        rows, columns = pyro.plate("rows", 2, dim=-2), pyro.plate("columns", 3, dim=-1)
        with rows:
            a = pyro.sample("a", dist.Bernoulli(0.5))
        with columns:
            b = pyro.sample("b", dist.Bernoulli(0.5))
        with rows, columns:
            pyro.sample("y", dist.Normal(a + b, 1.0), obs=torch.ones(2, 3))

    with pytest.raises(Intractable, match="crosses"):
        trace_model(model).exact()


def test_a_wide_model_is_refused_with_the_estimate_and_the_alternative():
    def model():
        sites = [pyro.sample(f"x{n}", dist.Categorical(torch.ones(10))) for n in range(14)]
        for a, b in itertools.combinations(range(14), 2):
            pyro.factor(f"f{a}_{b}", (sites[a] == sites[b]).double())

    traced = trace_model(model)
    assert traced.treewidth == 13 and traced.memory > 8e14
    with pytest.raises(Intractable, match=r"treewidth 13 .* GiB.* LoopyGuide"):
        traced.exact()


@pytest.mark.parametrize("question", ["marginals", "map", "sample", "log_evidence"])
def test_impossible_evidence_is_an_error(question):
    def model():
        z = pyro.sample("z", dist.Categorical(torch.tensor([1.0, 0.0])))
        pyro.sample("y", dist.Bernoulli(z.double()), obs=torch.tensor(1.0))

    with pytest.raises(ImpossibleEvidence):
        getattr(trace_model(model).exact(), question)()


@pytest.mark.parametrize(
    "prior", [dist.Categorical(torch.tensor([1.0, 0.0])), dist.Bernoulli(0.0), dist.Binomial(2, 0.0)]
)
def test_no_evidence_outweighs_a_probability_of_zero(prior):
    def model():
        pyro.sample("y", dist.Normal(pyro.sample("z", prior).double(), 0.01), obs=torch.tensor(1.0))

    assert trace_model(model).exact().marginals()["z"][0] == 1


def test_a_continuous_site_needs_a_value():
    def model():
        z = pyro.sample("z", dist.Bernoulli(0.5))
        pyro.sample("x", dist.Laplace(z, 1.0))

    assert trace_model(model).treewidth == 0
    with pytest.raises(InputError, match="'x' is latent"):
        trace_model(model).exact()
    marginal = trace_model(pyro.condition(model, {"x": torch.tensor(2.0)})).exact().marginals()["z"]
    assert marginal[1].item() == pytest.approx(torch.tensor(1.0).sigmoid().item())
