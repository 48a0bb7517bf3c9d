"""Sample propagation on general models, run by stock MCMC."""

import arviz_stats
import networkx as nx
import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from support.chains import run
from support.oracles import log_joint, random_network
from support.pyro_models import grid, hierarchy, second_order_chain, spins

from pgm_motion.errors import ImpossibleEvidence, InputError
from pgm_motion.inference import SamplePropagation, trace_model
from pgm_motion.inference.engines.propagation import Walk, possible_start
from pgm_motion.posterior import diagnose, to_datatree

pytestmark = [pytest.mark.usefixtures("double"), pytest.mark.filterwarnings("ignore:num_chains")]


def assert_matches_exact(mcmc, model, *args):
    """Frequencies and Rao-Blackwellised estimates both lie within 4.5 standard errors."""
    exact, samples = trace_model(model, *args).exact(), mcmc.get_samples(group_by_chain=True)
    estimates = list(mcmc.diagnostics()["marginals"].values())
    for name, marginal in exact.marginals().items():
        expected, effective = marginal.detach().numpy(), 0.25 * mcmc.num_chains * mcmc.num_samples
        bound = 4.5 * np.sqrt(np.maximum(expected * (1 - expected), 1 / effective) / effective)
        assert (np.abs(np.mean([chain[name] for chain in estimates], 0) - expected) <= bound).all(), name
        if name in samples:
            frequency = (samples[name][..., None] == exact.support(name)).double().mean((0, 1)).numpy()
            assert (np.abs(frequency - expected) <= bound).all(), name


@pytest.mark.parametrize(("seed", "sum_out"), [(0, []), (1, ["x1"]), (2, ["x0", "x3", "x4"]), (5, ["x2", "x5"])])
def test_random_networks_match_exact_marginals(seed, sum_out):
    model, joint = random_network(seed, 7)
    mcmc = run(SamplePropagation(model, sum_out=sum_out), draws=400)
    assert not set(sum_out) & set(mcmc.get_samples())
    assert_matches_exact(mcmc, model)
    chain = {key: value["chain 0"] for key, value in mcmc.diagnostics().items() if key in ("best", "log_joint")}
    assert joint.table[tuple(chain["best"][f"x{n}"] for n in range(7))] == pytest.approx(max(chain["log_joint"]))


@pytest.mark.parametrize("sum_out", [[], ["odd"], ["regime"], ["kind"], ["regime", "kind"]])
def test_plates_with_any_level_summed_out(sum_out):
    data = torch.randn(3, 2)
    assert_matches_exact(run(SamplePropagation(hierarchy, sum_out=sum_out), data), hierarchy, data)


def test_cliques_larger_than_a_block_are_split():
    model = spins(nx.complete_graph(7), 0.15, torch.randn(7))
    assert_matches_exact(run(SamplePropagation(model, block_states=4), draws=400), model)


@pytest.mark.parametrize("summed", [[], ["x1", "x4", "x5"]])
def test_each_step_sends_one_message_and_leaves_exact_conditionals(summed, monkeypatch):
    graph = trace_model(spins(grid(3), 0.5, torch.randn(9))).tracing.graph
    walk, sent = Walk(graph, possible_start(graph), summed), []
    send, resample = walk._send, walk._resample

    def checked(block, clique, factors):
        from pgm_motion.inference.engines.junction import JunctionTree

        expected = JunctionTree(graph.given({k: v for k, v in walk.state.items() if k not in block})).marginals()
        walk.forget()
        resample(block, clique, factors)
        for name, marginal in walk.marginals().items():
            assert marginal.numpy() == pytest.approx(expected[name].numpy())

    monkeypatch.setattr(walk, "_resample", checked)
    monkeypatch.setattr(walk, "_send", lambda *edge: (sent.append(edge), send(*edge)))
    walk.advance()
    walk.advance()
    assert len(sent) == 4 * (len(walk.blocks) - 1)


@pytest.mark.feature
def test_summary_saved_sites_and_given_starts(capsys):
    args = torch.rand(3, 3, 3).softmax(-1), torch.tensor([-30.0, 0.0, 30.0])
    start = {name: torch.zeros(2, dtype=torch.long) for name in ("x0", "x1", "x2")}
    mcmc = run(SamplePropagation(second_order_chain), *args, draws=10, save_params=["x2", "x0"], initial_params=start)
    mcmc.summary()
    assert "x2" in capsys.readouterr().out
    assert {name: values.unique().tolist() for name, values in mcmc.get_samples().items()} == {"x0": [0], "x2": [2]}


def test_chains_in_other_processes(monkeypatch):
    monkeypatch.setattr(torch.multiprocessing, "cpu_count", lambda: 8)
    data = torch.randn(3, 2)
    mcmc = run(SamplePropagation(hierarchy), data, draws=100, mp_context="spawn")
    assert not torch.equal(*mcmc.get_samples(group_by_chain=True)["odd"])
    assert_matches_exact(mcmc, hierarchy, data)


def test_continuous_sites_are_sampled_too():
    data = torch.tensor([0.1, 2.2, 1.4, -0.3])

    def model():
        gap = pyro.sample("gap", dist.LogNormal(0.0, 0.5))
        with pyro.plate("data", 4):
            pyro.sample("y", dist.Normal(gap * pyro.sample("z", dist.Bernoulli(0.5)), 0.7), obs=data)

    points = torch.linspace(0.01, 8, 2000)
    each = torch.logaddexp(dist.Normal(points[:, None], 0.7).log_prob(data), dist.Normal(0.0, 0.7).log_prob(data))
    expected = (dist.LogNormal(0.0, 0.5).log_prob(points) + each.sum(1)).softmax(0) @ points
    tree = to_datatree(run(SamplePropagation(model), draws=200))
    error = arviz_stats.mcse(tree, var_names=["gap"])["gap"].item()
    assert error < 0.06 and tree["posterior"]["gap"].mean().item() == pytest.approx(expected.item(), abs=4 * error)


def test_chains_that_cannot_cross_show_it_in_r_hat():
    model = spins(nx.path_graph(4), 40.0, torch.zeros(4))
    table = diagnose(to_datatree(run(SamplePropagation(model, block_states=2), draws=20, chains=8)))
    assert np.isinf(table["r_hat"]).all()


def test_hard_constraints_get_a_possible_start_or_an_error():
    def model(size):
        sites = [pyro.sample(f"x{n}", dist.Categorical(torch.ones(size))) for n in range(4)]
        for a, b in nx.complete_graph(4).edges:
            pyro.factor(f"f{a}_{b}", (sites[a] != sites[b]).double().log())

    last = {name: values[-1].long() for name, values in run(SamplePropagation(model), 4, draws=5).get_samples().items()}
    assert np.isfinite(log_joint(model, last, 4))
    with pytest.raises(ImpossibleEvidence):
        run(SamplePropagation(model), 3, chains=1)


def test_a_misspelt_site_is_named():
    with pytest.raises(InputError, match="did you mean 'kind'"):
        run(SamplePropagation(hierarchy, sum_out=["kinds"]), torch.randn(2, 2), chains=1)


def test_one_chain_crosses_walls_of_zero_probability():
    def model():
        value = pyro.sample("x0", dist.Bernoulli(0.3))
        for n in range(1, 4):
            value = pyro.sample(f"x{n}", dist.Bernoulli(value))

    assert_matches_exact(run(SamplePropagation(model), draws=600, chains=1), model)


def test_a_range_that_moves_with_a_discrete_site_is_refused():
    def model():
        pyro.sample("u", dist.Uniform(0.0, 1 + 2 * pyro.sample("z", dist.Bernoulli(0.5))))

    with pytest.raises(InputError, match="range of 'u'"):
        run(SamplePropagation(model), chains=1)
