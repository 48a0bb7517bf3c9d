"""The Pyro program against a dense Gaussian, and the fast routines against both."""

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyro import poutine
from pyro.infer import TraceEnum_ELBO, infer_discrete
from scipy.special import expit, logsumexp
from scipy.stats import multivariate_normal
from support.oracles import LOOP, TRIANGLES, body_joint, labeling_score, log_joint, one_frame, small_body, small_scene

import pgm_motion as pgm
from pgm_motion.inference import Search, trace_model
from pgm_motion.inference.engines.junction import JunctionTree
from pgm_motion.models.body.frames.gaussian.beliefs import rescore
from pgm_motion.models.body.frames.gaussian.factor_tables import Starts, candidates
from pgm_motion.models.body.frames.gaussian.relaxed import relaxed_graph

EXHAUSTIVE = Search(beam=20_000, margin=1e3, gate=1e3)
KINDS = [{}, {"parents": LOOP}, {"invariance": "local"}, {"velocity": False}, {"parents": ((), (), ())}]


def globals_of(shared):
    shared = torch.as_tensor(shared)[None]
    return {"centroid": shared[:, :-2], "scale": 1 + shared[:, -2], "speed": 1 + shared[:, -1]}


@given(st.integers(0, 1000), st.sampled_from([*KINDS, {"dimensions": 3}]), st.integers(0, 1), st.randoms())
def test_a_fast_score_is_the_programs_log_joint(seed, kind, phase, random):
    fitted = small_body(seed, **kind)
    scene = small_scene(fitted)
    recording, points = one_frame(fitted, scene, seed)
    program = fitted.program(scene)
    observed = program.observe(recording)
    labels = random.sample([-1, -1, -1, 0, 1, 2, 3], len(fitted.parts))
    found = rescore(program.families, observed.displays, np.array([0]), np.array([labels]), np.array([phase]))
    assert found.score[0] == pytest.approx(labeling_score(fitted, scene, points, labels, phase))

    # Bayes' rule: the joint at any globals is the integrated score times their conditional density.
    shared = np.random.default_rng(seed).normal(0, 0.1, fitted.dimensions + 2)
    values = {f"label_{name}": torch.tensor([label + 1]) for name, label in zip(fitted.parts, labels, strict=True)}
    values |= globals_of(shared) | {"present": torch.ones(1, dtype=float), "phase": torch.tensor([phase])}
    expected = found.score[0] + multivariate_normal.logpdf(shared, found.mean[0], found.covariance[0])
    expected += np.log(scene.presence) + observed.without_body.item()
    assert log_joint(program, values, observed) == pytest.approx(expected)


@pytest.mark.parametrize("kind", KINDS)
def test_an_exhaustive_search_is_brute_force(kind):
    fitted = small_body(1, **kind)
    scene = small_scene(fitted)
    recording, points = one_frame(fitted, scene, 2, count=3 if kind.get("parents") == LOOP else 4)
    joint = body_joint(fitted, scene, points)
    marginals = pgm.infer(fitted, recording, recipe=EXHAUSTIVE, scene=scene)["marginals"]
    assert marginals["log_odds"].item() == pytest.approx(joint.log_evidence)
    assert marginals["phase_probability"].values[0] == pytest.approx(joint.marginal(0))
    expected = np.array([joint.marginal(1 + part)[1:] for part in range(len(fitted.parts))]).T
    assert marginals["assignment"].values == pytest.approx(expected * expit(joint.log_evidence), abs=1e-6)
    best = np.unravel_index(joint.table.argmax(), joint.sizes)
    assert marginals["best_labeling"].values[0].tolist() == [slot - 1 for slot in best[1:]]
    assert pgm.infer(fitted, recording, scene=scene)["marginals"]["assignment"].values == pytest.approx(
        marginals["assignment"].values, abs=0.05
    )


@pytest.mark.parametrize("count", [0, 1, 4])
def test_stock_enumeration_of_the_full_program_gives_the_searchs_evidence(count):
    fitted = small_body(3, invariance="local")
    scene = small_scene(fitted, presence=0.3)
    table = one_frame(fitted, scene, 4)[0].table
    table.loc[count:, "x"] = np.nan
    program, recording = fitted.program(scene), pgm.read(table)
    observed, given = program.observe(recording), globals_of(np.zeros(4))
    loss = TraceEnum_ELBO(max_plate_nesting=1).loss(poutine.condition(program, given), lambda _: None, observed)
    log_odds = pgm.infer(fitted, recording, recipe=EXHAUSTIVE, scene=scene)["marginals"]["log_odds"].item()
    prior = multivariate_normal.logpdf(np.zeros(4), np.zeros(4), observed.displays.variance[0])
    assert -loss == pytest.approx(np.log(0.7 + 0.3 * np.exp(log_odds)) + observed.without_body.item() + prior)


@pytest.mark.parametrize("parents", [TRIANGLES, LOOP])
def test_the_junction_tree_on_direct_tables_is_stock_pyro_on_the_relaxed_program(parents):
    fitted = small_body(5, parents)
    scene = small_scene(fitted, presence=1)
    program = fitted.program(scene, relaxed=True)
    table = one_frame(fitted, scene, 6)[0].table
    observed, shared = program.observe(pgm.read(table)), np.array([0.1, -0.1, 0.02, 0.05])
    model = poutine.condition(program, globals_of(shared) | {"present": torch.ones(1, dtype=float)})
    starts = Starts(np.zeros(2, int), np.arange(2), np.tile(shared, (2, 1)))
    slots = candidates(program.families, observed.displays, starts, np.inf)
    tree = JunctionTree(relaxed_graph(program.families, observed.displays, starts, slots))
    by_phase = tree.log_evidence(batched=True).numpy() + program.families.log_weight
    rest = observed.without_body.item() + multivariate_normal.logpdf(shared, np.zeros(4), observed.displays.variance[0])
    elbo = TraceEnum_ELBO(max_plate_nesting=1)
    assert logsumexp(by_phase) + rest == pytest.approx(-elbo.loss(model, lambda _: None, observed))
    assert trace_model(model, observed).exact().log_evidence().item() == pytest.approx(logsumexp(by_phase) + rest)

    twice = program.observe(pgm.read(pd.concat([table, table.assign(frame=-1)])))  # stock Pyro fails on a plate of one
    stock = elbo.compute_marginals(model, lambda _: None, twice)
    for part, name in enumerate(fitted.parts):
        ours = np.exp(by_phase - logsumexp(by_phase)) @ tree.marginals()[str(part)].numpy()
        assert ours == pytest.approx(stock[f"label_{name}"].probs[0].numpy(), abs=1e-6)
    best = poutine.trace(infer_discrete(model, temperature=0, first_available_dim=-2)).get_trace(observed).nodes
    ours = [slot[best["phase"]["value"]].item() for slot in tree.map().values()]
    assert ours == [best[f"label_{name}"]["value"].item() for name in fitted.parts]


def test_simulated_displays_are_calibrated_under_exact_inference():
    fitted = small_body(7)
    scene = small_scene(fitted)
    displays = fitted.simulate(3000, scene, seed=1)
    posterior = pgm.infer(fitted, displays, recipe=Search(beam=2000), scene=scene, single_frames=True, draws=0)
    table = pgm.posterior.labeled_points(posterior, displays).dropna()
    assert len(table) / 3000 == pytest.approx(1.5 + 0.5 * 2.6, abs=4 * np.sqrt(3.7 / 3000))
    # Parts outside the clutter's window would be surer than the model, which has no edge, allows.
    table = table[(table[["x", "y"]].abs() < scene.window[0] / 2).all(axis=1) & (table["label"] != "")]
    right = table["label"] == table["input_label"]
    error = np.sqrt(4 * (table["probability"] * (1 - table["probability"])).sum())  # up to 4 names err together
    assert abs(right.sum() - table["probability"].sum()) < 3 * error


def test_a_centroids_stated_deviation_is_that_of_its_draws():
    fitted = small_body(1)
    scene = small_scene(fitted, presence=1)
    posterior = pgm.infer(fitted, one_frame(fitted, scene, 2)[0], scene=scene, draws=2000)
    drawn = posterior["posterior"]["centroid"].std(("chain", "draw")).values
    assert posterior["marginals"]["centroid_sd"].values == pytest.approx(drawn, rel=0.05)


def test_simulation_is_seeded_and_leaves_the_global_stream_alone(fitted):
    pyro.set_rng_seed(1)
    before = torch.get_rng_state()
    assert fitted.simulate(5, seed=3).table.equals(fitted.simulate(5, seed=3).table)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("name", ["means", "detection", "clutter"])
def test_a_tensor_in_the_program_has_the_gradient_of_the_model_with_that_number(name):
    fitted = small_body(0, ((), (0,)))
    scene = small_scene(fitted)
    recording = one_frame(fitted, scene, 0, count=3)[0]
    observed = fitted.program(scene).observe(recording)
    shared = {"centroid": torch.zeros(1, 2).double(), "scale": torch.tensor([1.1]), "speed": torch.tensor([0.8])}
    value = torch.tensor({"means": fitted.means, "detection": [0.6, 0.8], "clutter": 2.5}[name], dtype=float)

    def evidence(value):
        given = {"means": value} if name == "means" else {"scene": pgm.models.Scene(**{name: value}).over(scene)}
        program = fitted.program(**{"scene": scene} | given)
        return pgm.inference.trace_model(poutine.condition(program, shared), observed).exact().log_evidence()

    assert torch.autograd.gradcheck(evidence, value.requires_grad_(), fast_mode=True)
    plain = fitted.program(scene.but(clutter=2.5) if name == "clutter" else scene)
    expected = pgm.inference.trace_model(poutine.condition(plain, shared), plain.observe(recording)).exact()
    assert name == "detection" or evidence(value).item() == pytest.approx(expected.log_evidence().item())
