"""A body that adapts to the people of one recording."""

from dataclasses import replace

import numpy as np
import pyro
import pytest
import torch
from pyro import poutine
from support.scoring import recall

import pgm_motion as pgm
from pgm_motion.models import Scene, StyleProgram, among_clutter, walker
from pgm_motion.models.body.frames.gaussian.style import Departures, Style


@pytest.fixture(scope="module")
def long_armed():
    table = walker(600, person=7).table
    table.loc[table["label"].str.contains("wrist"), "y"] -= 0.11
    return among_clutter(pgm.read(table), visible=7, clutter=30)


def labeled(fitted, shown, **settings):
    return pgm.infer(fitted, shown, single_frames=True, draws=0, **settings)


def test_unrelated_frames_teach_a_strangers_build(fitted, long_armed):
    adapted, plain = (labeled(fitted, long_armed, scene=Scene(adapt=adapt)) for adapt in (None, False))
    missed, missed_before = (1 - recall(each["labels"]["label"].values, long_armed) for each in (adapted, plain))
    assert missed < missed_before / 2
    moved = (adapted["model"]["mean"] - plain["model"]["mean"]).sel(feature="y").mean("phase")
    assert moved.sel(part="left_wrist") - moved.sel(part="left_hip") < -0.05


def test_the_models_own_frames_and_a_few_frames_change_nothing(fitted, long_armed):
    for shown in fitted.simulate(400, Scene(presence=1, clutter=10)), long_armed.table.query("frame < 50"):
        assert labeled(fitted, shown)["model"]["mean"].values == pytest.approx(fitted.means)


def sightings(fitted, count, rng):
    phases, parts, features = fitted.means.shape
    cells = rng.integers(phases, size=count), rng.integers(parts, size=count)
    return Departures(
        np.arange(count), *cells, np.ones(count), np.ones(count), rng.normal(0.05, 0.1, (count, features))
    )


def test_no_frame_is_evidence_for_the_style_that_labels_it(fitted):
    rows = sightings(fitted, 100, np.random.default_rng(0))
    style = Style(fitted, rows)
    first_half = Style(fitted, Departures(*(column[:50] for column in rows))).body()
    assert replace(style.body(), adaptation=style).unaware_of(range(50, 128)).means == pytest.approx(first_half.means)


@pytest.mark.usefixtures("double")
def test_the_style_is_the_mode_of_the_programs_prior_and_the_sightings(fitted):
    rows = sightings(fitted, 300, np.random.default_rng(1))
    program = StyleProgram(fitted)
    sites = {"build": torch.zeros(fitted.means.shape[1:]), "gait": torch.zeros(fitted.means.shape)}
    optimiser = torch.optim.LBFGS([site.requires_grad_() for site in sites.values()], max_iter=300)
    given = sites | {"phase_weights": torch.as_tensor(fitted.weights)}

    def loss():
        optimiser.zero_grad()
        offset = (sites["build"] + sites["gait"])[rows.phase, rows.part]
        seen = pyro.distributions.Normal(offset, program.deviation[rows.part]).log_prob(torch.as_tensor(rows.departure))
        value = -seen.sum() - poutine.trace(poutine.condition(program.body, given)).get_trace().log_prob_sum()
        value.backward()
        return value

    optimiser.step(loss)
    expected = fitted.means + (sites["build"] + sites["gait"]).detach().numpy()
    assert Style(fitted, rows).body().means == pytest.approx(expected, abs=1e-3)


def test_the_program_simulates_in_the_style_that_it_draws(fitted):
    program = StyleProgram(fitted, Scene(presence=1, detection=1, clutter=0))
    weights = torch.full((len(fitted.weights),), 1e-9, dtype=torch.float64)
    weights[2] = 1
    build = torch.zeros(fitted.means.shape[1:])
    build[0, 1] = 5
    gait = torch.zeros(fitted.means.shape)
    gait[2, 0, 1] = 2
    given = {"build": build, "gait": gait, "phase_weights": weights}
    trace = poutine.trace(poutine.condition(program, given)).get_trace(50)
    points = trace.nodes["_RETURN"]["value"]["points"]
    assert (trace.nodes["phase"]["value"] == 2).all()
    above = points[:, 0, 1] - points[:, 1, 1] - (fitted.means[2, 0, 1] - fitted.means[2, 1, 1])
    assert above.mean().item() == pytest.approx(7, abs=0.3)
