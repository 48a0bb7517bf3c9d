import itertools

import networkx as nx
import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyro.infer import Trace_ELBO
from support.oracles import log_joint, random_network
from support.pyro_models import grid, hierarchy, second_order_chain, spins

from pgm_motion.errors import ImpossibleEvidence, InputError
from pgm_motion.inference import ConvergenceWarning, LoopyGuide, trace_model

pytestmark = pytest.mark.usefixtures("double")


@pytest.mark.parametrize("settings", [{}, {"schedule": "random"}, {"schedule": "parallel"}, {"damping": 0.5}])
def test_it_is_exact_on_a_tree_of_cliques(settings):
    cases = [(hierarchy, torch.randn(3, 2)), (second_order_chain, torch.rand(3, 3, 3).softmax(-1), torch.randn(8))]
    for model, *args in cases:
        traced = trace_model(model, *args)
        loopy, exact = traced.loopy(tolerance=1e-9, **settings), traced.exact()
        for name, marginal in loopy.marginals().items():
            assert marginal.numpy() == pytest.approx(exact.marginals()[name].detach().numpy(), abs=1e-6)
        assert log_joint(model, loopy.map(), *args) == pytest.approx(log_joint(model, exact.map(), *args))
        assert loopy.convergence().converged


def test_on_a_grid_it_reaches_the_fixed_point_of_textbook_messages():
    graph, fields = grid(4), torch.randn(16)
    messages = dict.fromkeys(graph.to_directed().edges, 0.0)

    def field(site, but=None):
        return fields[site].item() / 2 + sum(messages[other, site] for other in graph[site] if other != but)

    for _ in range(200):
        messages = {(a, b): np.arctanh(np.tanh(0.3) * np.tanh(field(a, b))) for a, b in messages}
    marginals = trace_model(spins(graph, 0.3, fields)).loopy(tolerance=1e-10).marginals()
    assert [marginals[f"x{n}"][1].item() for n in graph] == pytest.approx([(1 + np.tanh(field(n))) / 2 for n in graph])


@given(st.integers(0, 10_000))
def test_it_keeps_every_possible_value_and_its_elbo_is_a_bound(seed):
    model, joint = random_network(seed, 6, zeros=True)
    loopy = trace_model(model).loopy(damping=0.3)
    for axis, marginal in enumerate(loopy.marginals().values()):
        assert (marginal.numpy()[joint.marginal(axis) > 0] > 0).all()
    assert joint.table[tuple(value.numpy() for value in loopy.sample(200).values())].max() > -np.inf


@pytest.mark.feature
def test_the_guide_serves_a_grid_too_wide_for_the_junction_tree():
    model = spins(grid(6), 0.2, torch.randn(36))
    guide, evidence = LoopyGuide(model), trace_model(model).exact().log_evidence().item()
    elbo = -Trace_ELBO(num_particles=400, vectorize_particles=True, max_plate_nesting=0).loss(model, guide)
    assert guide.convergence.converged and evidence - 1.5 < elbo < evidence + 0.1


def test_it_says_when_it_does_not_converge_and_restarts_help():
    traced = trace_model(spins(nx.complete_graph(6), -0.6, torch.randn(6)))
    stuck = traced.loopy(schedule="parallel", restarts=0)
    with pytest.warns(ConvergenceWarning):
        stuck.marginals()
    assert stuck.convergence().residual > 0.1 and stuck.convergence().iterations == 100
    report = traced.loopy(schedule="parallel", restarts=2, iterations=300).convergence()
    assert report.converged and report.starts > 1


def test_impossible_evidence_that_messages_cannot_see_is_an_error():
    def model():
        sites = [pyro.sample(f"x{n}", dist.Bernoulli(0.5)) for n in range(5)]
        for n, (a, b) in enumerate(itertools.pairwise([*sites, sites[0]])):
            pyro.factor(f"differ{n}", (a != b).double().log())

    with pytest.raises(ImpossibleEvidence):
        trace_model(model).loopy()


def test_bad_settings_are_named():
    with pytest.raises(InputError, match="schedule"):
        LoopyGuide(hierarchy, schedule="sweeps")
