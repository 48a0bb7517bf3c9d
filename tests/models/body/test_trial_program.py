"""The trial's compiled score and sampler, against its Pyro program."""

import numpy as np
import pyro
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pyro import poutine
from scipy.stats import kstest
from support.figures import figure

from pgm_motion.inference import trace_model
from pgm_motion.models import TrialProgram
from pgm_motion.models.body.markers import chain
from pgm_motion.models.body.markers.evidence import Evidence
from pgm_motion.models.body.markers.modes import find_modes
from pgm_motion.models.body.markers.naming import name_tracks
from pgm_motion.models.body.markers.template import ELSEWHERE, SPARE, Template


def small_case(parts, tracks, seed=0):
    rng = np.random.default_rng(seed)
    pose = rng.normal(0, 0.25, (max(parts, tracks), 3))
    model = Template.of(pose[:parts] + rng.normal(0, 0.004, (20, parts, 3)))
    trial = pose[:tracks] + rng.normal(0, 0.03, (tracks, 3)) + rng.normal(0, 0.01, (20, tracks, 3))
    return model, Evidence.of(trial, rng.uniform(0.6, 1, tracks), np.arange(tracks) / 2)


def given_state(program, state):
    codes = np.where(state.placement == ELSEWHERE, program.parts * ELSEWHERE, state.place * ELSEWHERE + state.placement)
    values = dict(zip(("session", "size", "mirrored"), state.shared, strict=True))
    values |= {f"state_{track}": code for track, code in enumerate(codes)}
    return poutine.condition(program, {name: torch.tensor(value) for name, value in values.items()})


@settings(max_examples=6)
@given(st.integers(0, 1000))
def test_the_compiled_score_is_the_programs_log_joint_but_for_a_constant(seed):
    model, evidence = small_case(5, 6, seed % 3)
    program, target = TrialProgram(model), chain.Target.of(evidence, model)
    assert len(evidence.corners) and (evidence.is_still & evidence.is_among_moving).any()
    pyro.set_rng_seed(seed)
    states = [program.simulate(evidence)[1] for _ in range(3)]
    states[0].shared[chain.MIRRORED] = 1
    slow = [trace_model(given_state(program, state), evidence).exact().log_evidence().item() for state in states]
    fast = [chain.log_joint(target, state) for state in states]
    assert np.diff(fast) == pytest.approx(np.diff(slow), abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_each_names_chance_is_that_of_exact_inference(seed):
    model, evidence = small_case(3, 3, seed)
    labels = np.random.default_rng(seed).normal(0, 3 * seed, (3, 4))
    exact = trace_model(TrialProgram(model), evidence, labels).exact().marginals()
    expected = [exact[f"state_{track}"][:-1].reshape(3, ELSEWHERE)[:, :SPARE].sum(1) for track in range(3)]
    found = name_tracks(chain.Target.of(evidence, model, labels), seed, sweeps=20_000)
    assert found.chances == pytest.approx(np.array(expected), abs=0.05)


def test_simulation_based_calibration():
    """On trials drawn from the program, the truth's log joint ranks evenly among the draws', and chances hold."""
    model, layout = small_case(5, 5)
    program, rng = TrialProgram(model), np.random.default_rng(0)
    pyro.set_rng_seed(0)
    ranks, chances, truths = [], [], []
    for seed in range(120):
        evidence, truth = program.simulate(layout)
        target = chain.Target.of(evidence, model)
        naming = name_tracks(target, seed, sweeps=600)
        scores = naming.sample(1500, seed)[1]
        gaps = (scores - chain.log_joint(target, truth)).round(6)
        ranks.append(((gaps < 0).sum() + rng.random() * ((gaps == 0).sum() + 1)) / (scores.size + 1))
        chances.append(naming.chances)
        truths.append((truth.place[:, None] == np.arange(5)) & (truth.placement < SPARE)[:, None])
    assert kstest(ranks, "uniform").pvalue > 0.01
    chances, truths = np.ravel(chances), np.ravel(truths)
    for low, high in (0, 0.1), (0.1, 0.5), (0.5, 1):
        rows = (low <= chances) & (chances <= high)
        assert truths[rows].mean() == pytest.approx(chances[rows].mean(), abs=0.07)


@pytest.mark.parametrize("seed", range(3))
def test_the_mass_around_a_mode_is_near_the_programs_evidence_and_not_above_it(seed):
    model, evidence = small_case(3, 3, seed)
    program, target = TrialProgram(model), chain.Target.of(evidence, model)
    mode = name_tracks(target, seed).modes[0]
    constant = trace_model(given_state(program, mode), evidence).exact().log_evidence() - chain.log_joint(target, mode)
    exact = (trace_model(program, evidence).exact().log_evidence() - constant).item()
    assert exact - 4 < chain.log_mass(target, mode.copy(), 2000, seed) < exact + 0.1


def test_names_that_were_found_as_a_strangers_are_tried_as_the_training_persons(monkeypatch):
    """Otherwise a mirror image that some beam does find in the training session can win, and be sure."""
    poses = figure(200) / 400
    target = chain.Target.of(Evidence.of(poses, np.ones(20), np.ones(20)), Template.of(poses[:1]))
    monkeypatch.setattr(chain, "run", lambda target, state, *_: (None, [chain.log_joint(target, state)]))
    found = find_modes(target, ((1, 0, 1.0),) * 3, (), np.random.default_rng(0))
    best = max(found, key=lambda mode: mode[0])[1]
    assert best.shared[chain.SESSION] == 0 and (best.place == np.arange(20)).all()
