from collections import Counter
from itertools import combinations, product

import arviz_stats
import networkx as nx
import numpy as np
import pytest

import pgm_motion as pgm
from pgm_motion.models.body.frames.gaussian.structure import bic_cost, mcmc_graph, metropolis
from pgm_motion.models.body.graphs import directed, entropy_cost, is_decomposable


def all_graphs(parts, fan_in):
    """Every acyclic graph, by adding parts in every order."""
    partial = {(None,) * parts}
    for _ in range(parts):
        partial = {
            (*graph[:part], family, *graph[part + 1 :])
            for graph, part, size in product(partial, range(parts), range(fan_in + 1))
            if graph[part] is None
            for family in combinations([n for n in range(parts) if graph[n] is not None], size)
        }
    return sorted(partial)


def cost_of(data):
    return bic_cost(entropy_cost(np.ones(1), np.cov(data.T, bias=True)[None], 1), len(data), 1)


def equivalence_class(graph):
    arcs = {frozenset(arc) for arc in directed(graph).edges}
    return arcs, set(nx.dag.v_structures(directed(graph)))


@pytest.mark.parametrize("decomposable", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_it_finds_the_optimum_of_exhaustive_search(seed, decomposable):
    rng = np.random.default_rng(seed)
    cost = cost_of(rng.normal(size=(300, 5)) @ rng.normal(size=(5, 5)))
    ranked = sorted(all_graphs(5, 2), key=lambda graph: sum(map(cost, range(5), graph)))
    best = next(graph for graph in ranked if not (decomposable and equivalence_class(graph)[1]))
    found, _ = mcmc_graph(cost, ((),) * 5, 2, decomposable, rng)
    assert sum(map(cost, range(5), found)) == pytest.approx(sum(map(cost, range(5), best)))
    assert is_decomposable(found) or not decomposable


def test_it_recovers_a_planted_graph_up_to_equivalence():
    rng, planted = np.random.default_rng(0), ((), (0,), (0,), (1, 2), (3,), (), (4, 5), (6,))
    data = rng.normal(size=(5000, 8))
    for part, family in enumerate(planted):
        data[:, part] += data[:, list(family)] @ rng.uniform(0.6, 1, len(family))
    assert equivalence_class(mcmc_graph(cost_of(data), ((),) * 8, 2, False, rng)[0]) == equivalence_class(planted)


def test_the_chain_visits_graphs_as_often_as_their_posterior_says():
    rng, graphs = np.random.default_rng(0), all_graphs(3, 2)
    cost = cost_of(rng.normal(size=(12, 3)) @ (np.eye(3) + 0.2))
    visits = Counter(graph for _, graph in metropolis(cost, ((),) * 3, 2, False, np.ones(200_000), rng))
    weights = np.exp([-sum(map(cost, range(3), graph)) for graph in graphs])
    assert np.abs(np.array([visits[graph] for graph in graphs]) / 200_000 - weights / weights.sum()).sum() < 0.06


def test_the_trace_is_saved_and_opens_in_arviz(walks, fitted, tmp_path):
    pgm.fit(pgm.models.Body(phases=2, structure="mcmc", decomposable=False), walks).save(tmp_path / "model.nc")
    trace = pgm.posterior.graph_trace(pgm.load(tmp_path / "model.nc"))
    assert 13 <= arviz_stats.summary(trace).loc["arcs", "mean"] <= 25
    with pytest.raises(pgm.InputError, match="not found by MCMC"):
        pgm.posterior.graph_trace(fitted)
