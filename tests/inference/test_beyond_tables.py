"""Models that enumeration cannot sum out, against the same model written as a loop, or a closed form."""

import itertools
import math

import arviz_stats
import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer.reparam import LocScaleReparam
from support.chains import run
from support.pyro_models import grid, spins

from pgm_motion.errors import InputError, Untraceable
from pgm_motion.inference import JunctionTreeGuide, SamplePropagation, trace_model
from pgm_motion.inference.engines.blocks import covering_blocks
from pgm_motion.inference.engines.elimination import plan
from pgm_motion.inference.tracer import enumeration
from pgm_motion.posterior import to_datatree

pytestmark = [pytest.mark.usefixtures("double"), pytest.mark.filterwarnings("ignore:num_chains")]
T = torch.tensor
ITEM, RATER, RATING = T([0, 0, 2, 2, 1, 2]), T([0, 1, 0, 1, 1, 0]), T([1.0, 1, 0, 0, 1, 1]).double()


def brute_force(model, shapes):
    """The chance of a one at each index of some sites of bits, by stock Pyro's log joint."""
    sizes = list(shapes.values())
    states = T(list(itertools.product([0.0, 1.0], repeat=sum(sizes))))
    traces = (
        pyro.poutine.trace(pyro.condition(model, dict(zip(shapes, state.split(sizes), strict=True)))).get_trace()
        for state in states
    )
    return (torch.stack([trace.log_prob_sum() for trace in traces]).softmax(0) @ states).detach().numpy()


def sampled_chances(model, names, draws=1500):
    report = run(SamplePropagation(model), draws=draws, chains=1)._diagnostics[0]
    return np.concatenate([report["marginals"][name][..., 1].ravel() for name in names])


@pytest.mark.parametrize("pick", [lambda z, item: z[..., item], lambda z, item: z[item]])
@pytest.mark.parametrize("rows", [6, 3])
def test_data_in_long_form(pick, rows):
    def model():
        care = pyro.param("care", T(0.6))
        with pyro.plate("items", 3):
            z = pyro.sample("z", dist.Bernoulli(0.4))
        with pyro.plate("ratings", rows):
            pyro.sample("y", dist.Bernoulli(0.2 + care * pick(z, ITEM[:rows])), obs=RATING[:rows])

    assert trace_model(model).exact().marginals()["z"][:, 1].numpy() == pytest.approx(brute_force(model, {"z": 3}))
    plain, compiled = (JunctionTreeGuide(model, compiled=compiled) for compiled in (False, True))
    for _ in range(3):
        assert compiled.loss(model, compiled).item() == pytest.approx(plain.loss(model, plain).item())
    assert compiled.path.compiled == 2
    assert to_datatree(plain, draws=5)["log_likelihood"]["y"].shape == (4, 5, rows)


def crossed():
    with pyro.plate("items", 3):
        z = pyro.sample("z", dist.Bernoulli(0.4))
    with pyro.plate("raters", 2):
        careful = pyro.sample("careful", dist.Bernoulli(0.7))
    with pyro.plate("ratings", 6):
        pyro.sample("y", dist.Bernoulli(0.5 + 0.8 * (z[..., ITEM] - 0.5) * careful[..., RATER]), obs=RATING)


def ring():
    with pyro.plate("ring", 5):
        z = pyro.sample("z", dist.Bernoulli(torch.linspace(0.1, 0.6, 5)))
        pyro.factor("follows", 1.2 * (z == z.roll(1, -1)))


@pytest.mark.parametrize(("model", "shapes"), [(crossed, {"z": 3, "careful": 2}), (ring, {"z": 5})])
def test_plates_that_mix_are_sampled(model, shapes):
    with pytest.raises(Untraceable):
        trace_model(model).exact()
    assert sampled_chances(model, shapes) == pytest.approx(brute_force(model, shapes), abs=0.04)


def test_a_factor_too_wide_for_a_table(monkeypatch):
    columns, y = torch.randn(4, 12), torch.randn(12)

    def model():
        size = pyro.sample("size", dist.Normal(0.0, 1.0))
        mean = sum(pyro.sample(f"in{j}", dist.Bernoulli(0.3)) * size * columns[j] for j in range(4))
        with pyro.plate("rows", 12):
            pyro.sample("y", dist.Normal(mean, 1.0), obs=y + 0.5 * columns[0])

    expected = [marginal[1].item() for marginal in trace_model(model).exact().marginals().values()]
    monkeypatch.setattr(enumeration, "MEMORY_LIMIT", 100)
    assert sampled_chances(model, [f"in{j}" for j in range(4)], 3000) == pytest.approx(expected, abs=0.05)


def test_counts_without_a_bound():
    """Those that were missed are Poisson, whatever was seen; and the start must first climb to what was."""
    seen = T([0.0, 2.0, 60.0])

    def model():
        with pyro.plate("ponds", 3):
            size = pyro.sample("size", dist.Poisson(6.0))
            pyro.sample("seen", dist.Binomial(size, 0.4, validate_args=False), obs=seen)

    mcmc = run(SamplePropagation(model), draws=3000, chains=1)
    missed = (mcmc.get_samples()["size"] - seen).numpy()
    assert missed.mean(0) == pytest.approx([3.6] * 3, abs=0.25) and missed.var(0) == pytest.approx([3.6] * 3, abs=0.6)
    assert to_datatree(mcmc)["posterior"]["size"].shape == (1, 3000, 3)


def test_a_long_vector_of_bits_and_a_range_that_moves_with_a_count():
    def bits():
        z = pyro.sample("z", dist.Bernoulli(torch.full((20,), 0.5)).to_event(1))
        pyro.factor("pull", z @ torch.linspace(-2, 2, 20))

    def thinned():
        pyro.sample("kept", dist.Binomial(pyro.sample("size", dist.Poisson(6.0)), 0.5))

    shares = run(SamplePropagation(bits), draws=600, chains=1).get_samples()["z"].mean(0)
    assert shares.numpy() == pytest.approx(torch.linspace(-2, 2, 20).sigmoid().numpy(), abs=0.08)
    with pytest.raises(InputError, match="range of 'kept'"):
        run(SamplePropagation(thinned), chains=1)


@pytest.mark.parametrize("block_states", [2, 4, 16])
def test_a_grids_blocks_are_narrow_and_give_its_marginals(block_states):
    model = spins(grid(4), 0.4, torch.randn(16))
    traced = trace_model(model)
    variables, scopes = traced.tracing.variables, traced.tracing.scopes.values()
    blocks = covering_blocks(variables, scopes, block_states)
    assert sorted(name for block in blocks for name in block) == sorted(variables)
    for block in blocks:
        inner = [tuple(name for name in scope if name in block) for scope in scopes]
        assert 2 ** (plan([v for v in variables.values() if v.name in block], inner).treewidth + 1) <= block_states
    found = run(SamplePropagation(model, block_states=block_states), draws=5000, chains=1)._diagnostics[0]["marginals"]
    for name, marginal in traced.exact().marginals().items():
        assert found[name] == pytest.approx(marginal.detach().numpy(), abs=0.04)


def test_a_delta_is_a_function_of_its_parents():
    def model():
        both = pyro.sample("a", dist.Bernoulli(0.3)) + pyro.sample("b", dist.Bernoulli(0.3))
        pyro.sample("y", dist.Normal(pyro.sample("total", dist.Delta(both)), 1.0), obs=T(2.0))

    expected = (T([0.49, 0.42, 0.09]) @ dist.Normal(torch.arange(3.0), 1.0).log_prob(T(2.0)).exp()).log()
    assert trace_model(model).exact().log_evidence().item() == pytest.approx(expected.item())
    drawn = to_datatree(run(SamplePropagation(model), draws=20, chains=1))["posterior"]
    assert (drawn["total"] == drawn["a"] + drawn["b"]).all()


def written_in(logit, alive):
    chances = torch.zeros(2, 2)
    chances[0, 0] = 1
    chances[1] = torch.stack([-logit, logit]).sigmoid()
    return dist.Categorical(chances[alive.long()])


SURVIVAL = {
    "product": lambda logit, alive: dist.Bernoulli(logit.sigmoid() * alive),
    "complement": lambda logit, alive: dist.Bernoulli(1 - (-logit.exp() * alive).exp()),
    "softmax": lambda logit, alive: dist.Categorical(
        torch.stack([0 * alive, logit + (1.0 * alive).log()], -1).softmax(-1)
    ),
    "written in": written_in,
}


@pytest.mark.parametrize("name", SURVIVAL)
def test_the_dead_stay_dead_and_a_rounded_certainty_is_none(name):
    def model(logit, signals):
        alive = T(1.0)
        for t, signal in enumerate(signals):
            alive = pyro.sample(f"alive{t}", SURVIVAL[name](pyro.param(f"logit{logit}", T(logit)), alive))
            pyro.sample(f"signal{t}", dist.Normal(5.0 * alive, 0.5), obs=T(signal))

    assert trace_model(model, 0.0, [5.0, 0.0, 0.0, 5.0]).exact().marginals()["alive3"][1] < 1e-9
    assert trace_model(model, 50.0, [-5.0]).exact().marginals()["alive0"][0] > 0.99
    guide = JunctionTreeGuide(model, compiled=True)
    first, replayed = (guide.loss(model, guide, 0.0, [5.0, 0.0, 0.0, 5.0]).item() for _ in range(2))
    assert replayed == pytest.approx(first) and guide.path.compiled == 1


@pytest.mark.parametrize("last", [1.0, 400.0])
def test_a_panels_likelihoods_leave_each_observation_out(last):
    """At 400 the others' evidence is too strong for one pass."""
    y = torch.cat([torch.randn(3, 2) - 5 * (last > 1), torch.full((1, 2), last)])

    def model(hidden=None):
        with pyro.plate("animals", 2):
            z = T(1)
            for t, row in enumerate(y):
                z = pyro.sample(f"z{t}", dist.Categorical(T([[1.0, 0.0], [0.3, 0.7]])[z]))
                if t != hidden:
                    pyro.sample(f"y{t}", dist.Normal(1.0 * z, 0.1 if last > 1 else 1.0), obs=row)

    whole, *without = (trace_model(model, t).exact().log_evidence(batched=True) for t in (None, 0, 1, 2, 3))
    found = to_datatree(trace_model(model).exact(), draws=1)["log_likelihood"]["observations"][0, 0]
    assert found.values == pytest.approx(torch.cat([whole - each for each in without]).numpy(), abs=1e-5)


@pytest.mark.parametrize("plate", ["chain", "draw", "rows"])
def test_a_tree_has_its_parameters_predictions_and_only_the_rows_that_count(plate):
    y = T([0.5, 1.0, 9.0, 1.5])

    @pyro.poutine.reparam(config={"level": LocScaleReparam(0.0)})
    def model():
        level = pyro.sample("level", dist.Normal(0.0, 1.0))
        with pyro.plate(plate, 4):
            pyro.sample("y", dist.Normal(level, 1.0).mask(y < 5), obs=y)

    tree = to_datatree(run(SamplePropagation(model), draws=500))
    assert "level" in tree["posterior"] and list(tree["observed_data"]) == ["y"]
    assert arviz_stats.loo(tree).n_data_points == 3
    predicted = tree["posterior_predictive"]["y"]
    assert predicted.shape == (2, 500, 4) and predicted.mean().item() == pytest.approx(0.75, abs=0.1)
    assert predicted.std().item() == pytest.approx(math.sqrt(1.25), abs=0.07)


def test_an_index_that_moves_with_a_continuous_site_is_not_taken_for_long_form():
    t, y = torch.arange(10.0), T([0.0] * 6 + [3.0] * 4)

    def model():
        corner = pyro.sample("corner", dist.Uniform(0.0, 9.0))
        with pyro.plate("halves", 2):
            z = pyro.sample("z", dist.Bernoulli(0.5))
        with pyro.plate("rows", 10):
            pyro.sample("y", dist.Normal(3 * z[..., (t > corner).long()], 1.5), obs=y)

    with pytest.raises(Untraceable):
        trace_model(model)
    corners = run(SamplePropagation(model, max_tree_depth=4), draws=600).get_samples()["corner"]
    assert ((corners > 4) & (corners < 7)).double().mean() > 0.85


def test_long_form_rows_that_the_model_picks_itself():
    start = [0]

    def model():
        with pyro.plate("items", 3):
            z = pyro.sample("z", dist.Bernoulli(0.4))
        with pyro.plate("ratings", 4):
            pyro.sample("y", dist.Bernoulli(0.2 + 0.6 * z[..., ITEM[start[0] :][:4]]), obs=RATING[:4])

    guide = JunctionTreeGuide(model)
    for start[0] in (0, 0, 1, 2):
        assert guide.posterior().marginals()["z"][:, 1].numpy() == pytest.approx(brute_force(model, {"z": 3}))


def test_a_constraint_on_a_sum_does_not_freeze_the_chain():
    def model():
        with pyro.plate("bits", 4):
            z = pyro.sample("z", dist.Bernoulli(T([0.2, 0.4, 0.6, 0.8])))
        pyro.factor("two", (z.sum(-1) == 2).double().log())

    assert sampled_chances(model, ["z"]) == pytest.approx(brute_force(model, {"z": 4}), abs=0.05)


def test_a_range_may_move_with_a_continuous_site():
    def model():
        pyro.sample("x", dist.Uniform(0.0, pyro.sample("top", dist.Uniform(1.0, 3.0))))

    mcmc = run(SamplePropagation(model), draws=1500)
    assert [draws.mean().item() for draws in mcmc.get_samples().values()] == pytest.approx([2, 1], abs=0.07)
    assert mcmc.diagnostics()["acceptance rate"]["chain 0"] > 0.8


@pytest.mark.parametrize(
    "chance",
    [lambda z: 1 - 0.1 ** (400 + z), lambda z: torch.special.ndtr(40 + z), lambda z: torch.sigmoid(input=90 + z)],
)
def test_other_functions_round_too(chance):
    def model():
        pyro.sample("y", dist.Bernoulli(chance(pyro.sample("z", dist.Bernoulli(0.5)))), obs=T(0.0))

    assert trace_model(model).exact().log_evidence().isfinite()
