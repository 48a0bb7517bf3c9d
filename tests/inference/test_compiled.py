"""The compiled engines, against their twins in torch's own operations."""

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pgm_motion.distributions import SwitchingLinearHMM
from pgm_motion.inference.engines import flat, junction, loopy
from pgm_motion.inference.engines.factors import Factor, FactorGraph
from pgm_motion.inference.engines.variables import Variable

PLATES = [((1, 1), 1.0), ((1, 3), 2.5), ((2, 3), 2.5)]


def plated_graph(seed):
    """Nested plates, scales, scopes in any order, and some zeros."""
    rng = np.random.default_rng(seed)
    variables = {name: Variable(name, int(rng.choice([1, 2, 3, 9])), *PLATES[rng.integers(3)]) for name in "abcde"}
    factors = []
    for _ in range(6):
        scope = tuple(map(str, rng.permutation(list(variables))[: rng.integers(4)]))
        batch, scale = max([PLATES[rng.integers(3)], *((variables[n].batch, variables[n].scale) for n in scope)])
        table = rng.normal(size=(*batch, *(variables[name].size for name in scope)))
        if scope and table.shape[-1] > 2:
            table[..., -1] = -np.inf
        factors.append(Factor(scope, torch.tensor(table, requires_grad=True), scale))
    return FactorGraph(variables, factors)


def both_ways(module, answers):
    compiled = answers()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "is_compiled", lambda _: False)
        return zip(compiled, answers(), strict=True)


@given(st.integers(0, 10_000))
def test_evidence_gradients_marginals_and_conditionals(seed):
    graph = plated_graph(seed)

    def answers():
        tree = junction.JunctionTree(graph)
        gradients = torch.autograd.grad(tree.log_evidence(), [factor.table for factor in graph.factors])
        drawn = tree.sample(3, torch.Generator().manual_seed(0))
        return [tree.log_evidence(batched=True), *gradients, *tree.marginals().values(), *drawn.values()]

    for compiled, expected in both_ways(junction, answers):
        torch.testing.assert_close(compiled, expected)


def test_the_evidence_has_second_derivatives():
    def evidence(pair, single):
        variables = {name: Variable(name, 2) for name in "ab"}
        factors = [Factor(("a", "b"), pair), Factor(("b",), single), Factor(("a",), single)]
        return junction.JunctionTree(FactorGraph(variables, factors)).log_evidence()

    tables = [torch.randn(shape, dtype=float, requires_grad=True) for shape in ((2, 2), (2,))]
    assert torch.autograd.gradgradcheck(evidence, tables)


@given(st.integers(0, 10_000), st.sampled_from(loopy.SCHEDULES))
def test_every_round_of_loopy_propagation(seed, schedule):
    graph = plated_graph(seed)

    def answers():
        engine = loopy.Loopy(graph, loopy.LoopySettings(iterations=3, damping=0.3, schedule=schedule, restarts=1))
        return [
            *engine.marginals().values(),
            engine.convergence().residuals,
            engine.convergence(maximise=True).residuals,
        ]

    for compiled, expected in both_ways(loopy, answers):
        torch.testing.assert_close(compiled, expected, atol=1e-5, rtol=1e-5)


@given(st.floats(-699, 0))
def test_the_exponential_has_twelve_digits(value):
    assert flat.exp(value) == pytest.approx(np.exp(value), rel=1e-12, abs=0)
    assert flat.exp(-np.inf) == 0 and np.isnan(flat.exp(np.nan))


@pytest.mark.parametrize("steps", [1, 6])
def test_a_switching_hmms_first_and_second_derivatives_are_its_differences(steps):
    shapes = [(3,), (3, 2), (steps, 3, 3), (2, steps, 3, 2, 2), (3, 2), (3, 2, 2), (3, 2, 3), (3, 3), (2, 6, 3)]
    leaves = [torch.randn(shape, dtype=float, requires_grad=True) for shape in shapes]
    is_missing = torch.rand(shapes[-1]) < 0.2

    def density(initial, start, moves, dynamics, drift, root, emission, noise, values):
        moving = dist.MultivariateNormal(drift, root @ root.mT + torch.eye(2))
        seeing = dist.MultivariateNormal(noise, noise.exp().diag_embed() + noise.mT @ noise)
        first = dist.Normal(start, start.exp()).to_event(1)
        chain = SwitchingLinearHMM(initial, first, moves, dynamics / 2, moving, emission, seeing)
        return chain.log_prob(values.masked_fill(is_missing, torch.nan))

    assert torch.autograd.gradcheck(density, leaves)
    assert torch.autograd.gradgradcheck(density, leaves, fast_mode=True)
