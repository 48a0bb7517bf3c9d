"""The contract: the table, the draws and the log likelihood are those of one Pyro program."""

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import hmean
from support.routines import as_poses, routine

import pgm_motion as pgm
from pgm_motion.inference import trace_model
from pgm_motion.models import Movemes
from pgm_motion.models.movemes.markov import Decoded
from pgm_motion.ops import hmm, profile_hmm
from pgm_motion.ops.profile_hmm import Moves

DRAWS = 1000
ERROR = 4.5 * 0.5 / np.sqrt(4 * DRAWS)


def taught(method):
    poses, truth = routine(order=[0, 1, 0, 1])
    starts = np.arange(0, len(truth), 120)
    label = np.where(truth[starts] ^ (starts == 120), "kick", "none")
    labels = pd.DataFrame({"file": "the data frame", "start": starts, "stop": starts + 100, "label": label})
    return pgm.fit(Movemes(method=method, movemes=4, restarts=1 + (method != "codewords")), as_poses(poses)).teach(
        [as_poses(poses)], labels
    )


@pytest.fixture(scope="module")
def fitted():
    return taught("joint")


@pytest.fixture(scope="module")
def posterior(fitted):
    poses = routine(1)[0][225:255]
    poses[12:, 6] = np.nan
    return pgm.infer(fitted, as_poses(poses), draws=DRAWS)


@pytest.mark.parametrize("method", ["joint", "phases", "codewords"])
def test_a_probability_is_the_share_of_draws_that_agree(method):
    posterior = pgm.infer(taught(method), as_poses(routine(1)[0][200:300]), draws=DRAWS)
    for level in ("moveme", "action", "behaviour"):
        segments = posterior["segments"]
        agreeing = (posterior["posterior"][level].values == segments[level].values).mean((0, 1))
        assert agreeing == pytest.approx(segments[f"{level}_probability"].values, abs=ERROR)


def test_the_table_is_exact_inference_in_the_program_of_the_posterior(fitted, posterior, double):
    marginals = trace_model(pgm.posterior.program_of(posterior)).exact().marginals()
    owners = {"moveme": fitted.dictionary.owner, "action": fitted.groupings[0].owner, "behaviour": np.arange(2)}
    for level, owner in owners.items():
        site = "behaviour" if level == "behaviour" else "state"
        exact = np.array([marginals[f"0/{level}/{site}_{step}"] for step in range(30)]) @ np.eye(owner.max() + 1)[owner]
        stated = posterior["segments"][f"{level}_probability"].values[0]
        assert exact[range(30), posterior["segments"][level].values[0]] == pytest.approx(stated, abs=1e-4)
    lapse = np.array([marginals[f"0/lapse/state_{step}"][1] for step in range(30)])
    assert posterior["posterior"]["lapse"].mean(("chain", "draw")).values[0] == pytest.approx(lapse, abs=ERROR)
    assert posterior["steps"]["hidden"].any()


def test_the_log_likelihood_is_the_density_that_the_program_simulates(fitted, double):
    pyro.set_rng_seed(0)
    simulation = pyro.poutine.trace(fitted.program()).get_trace(22)
    features = simulation.nodes["_RETURN"]["value"]
    states = {name: site["value"] for name, site in simulation.nodes.items() if name.startswith("state")}
    scored = pyro.poutine.trace(pyro.condition(fitted.program(), states)).get_trace(features)
    assert float(scored.log_prob_sum()) == pytest.approx(float(simulation.log_prob_sum()))
    observed = fitted.observe(fitted.simulate(22))._replace(features=features.numpy())
    observed.hidden[10:, 6] = True
    evidence = trace_model(fitted.program(), observed).exact().log_evidence()
    assert fitted.dictionary.infer(observed).log_likelihood.sum() == pytest.approx(float(evidence), abs=1e-4)


def random_moves(rng):
    inside = np.triu(rng.dirichlet([1] * 4, 3)[:, :3])
    return Moves(inside, np.array([0.7, 0.3, 0]), rng.dirichlet([1] * 3, (2, 3)), rng.dirichlet([1] * 6), rng.random())


@given(st.integers(0, 1000))
def test_the_passes_over_profiles_are_those_of_the_dense_chain(seed):
    rng, follows = np.random.default_rng(seed), np.array([False, True, True, seed % 2 == 0, True])
    moves, likelihood = random_moves(rng), rng.random((5, 3, 6), np.float32)
    dense = hmm.forward_backward(
        likelihood.reshape(5, -1).astype(float), moves.initial().ravel(), moves.transition(), follows
    )
    states, totals, _ = profile_hmm.forward(moves, likelihood, moves.initial(), moves.initial(), follows)
    left, entered = profile_hmm.backward(moves, likelihood, states, totals, follows, np.ones((3, 6)))
    assert states.reshape(5, -1) == pytest.approx(dense.posterior)
    assert np.log(totals).sum() == pytest.approx(dense.log_likelihood)
    onward = (1 - moves.change) * moves.following[0, 0, 1] + moves.change * moves.fresh[1]
    assert left[:-1, 0] @ entered[:-1, 1] * onward == pytest.approx(dense.pairs.reshape(3, 6, 3, 6)[:, 0, :, 1].sum())


def test_drawn_paths_make_each_move_as_often_as_is_expected():
    rng, follows, draws = np.random.default_rng(0), np.ones(2, bool), 100_000
    moves, likelihood = random_moves(rng), rng.random((2, 3, 6), np.float32)
    dense = hmm.forward_backward(
        likelihood.reshape(2, -1).astype(float), moves.initial().ravel(), moves.transition(), follows
    )
    filtered, _, entering = profile_hmm.forward(moves, likelihood, moves.initial(), moves.initial(), follows)
    paths = profile_hmm.sample_back(moves, filtered, entering, np.full(draws, -1), rng.random((draws, 2)))
    shares = np.bincount(paths @ [18, 1], minlength=18**2).reshape(18, 18) / draws
    assert (np.abs(shares - dense.pairs) <= 4.5 * np.sqrt(dense.pairs / draws)).all()


def test_the_grouping_decodes_its_programs_best_path(fitted, double):
    grouping, symbols = fitted.groupings[0], np.array([0, 0, 1, 1, 1, 2, 2, 2])
    exact = trace_model(grouping.program, torch.as_tensor(symbols)).exact()
    path = grouping.best_path(symbols, np.ones(8, bool))
    assert grouping.owner[[state.item() for state in exact.map().values()]].tolist() == path.tolist()


@pytest.mark.parametrize(("are_given_data", "mean"), [(False, np.mean), (True, hmean)])
def test_a_steps_likelihood_under_variants_leaves_out_its_own_pull_on_them(are_given_data, mean):
    likelihoods = np.random.default_rng(0).random((3, 5))
    variants = [Decoded(np.zeros(5), np.ones((5, 1)), np.zeros((1, 5)), np.log(own)) for own in likelihoods]
    mixed = Decoded.mixed(variants, 3, are_given_data=are_given_data)
    assert np.exp(mixed.log_likelihood) == pytest.approx(mean(likelihoods, axis=0))
