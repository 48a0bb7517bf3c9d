"""A recording's unit and mirror, as a site of its program."""

import numpy as np
import pytest
import torch
from pyro import poutine
from support.oracles import one_frame, small_body, small_scene

import pgm_motion as pgm
from pgm_motion.inference import trace_model
from pgm_motion.models import Scene
from pgm_motion.models.body.frames.unit_and_mirror import FramingPosterior, UnitAndMirror

PLAIN = UnitAndMirror(1.0, (False, False))
TURNED = UnitAndMirror(1.0, (True, False))
ZOOMED = UnitAndMirror(1.2, (False, False))


def test_the_framings_probabilities_are_exact_in_the_posteriors_program(double):
    fitted = small_body(1, invariance="local")
    recording = one_frame(fitted, small_scene(fitted), 3, count=4)[0]
    posterior = pgm.infer(fitted, recording, scene=Scene(presence=0.5, bodies=1))
    unused = {"centroid": torch.zeros(1, 2), "scale": torch.ones(1), "speed": torch.ones(1)}  # by a local body
    program = poutine.block(poutine.condition(pgm.posterior.program_of(posterior), unused), hide=list(unused))
    stated = posterior["framings"]["probability"].values
    assert stated.max() < 0.9999
    assert stated == pytest.approx(trace_model(program).exact().marginals()["framing"].numpy())
    assert posterior["framings"]["unit"][stated.argmax()] == Scene.model_validate_json(posterior.attrs["scene"]).unit


def test_a_slight_preference_in_every_frame_does_not_add_up():
    """As when someone is a little taller than the model, and is seen from the front."""
    framings = FramingPosterior([PLAIN, TURNED, ZOOMED], np.tile([20.0, 21.0, 24.0], (1000, 1)))
    weights = np.array([0.8 * 0.81, 0.8 * 0.09 * np.e, 0.00125 * 0.81 * np.e**4])
    assert framings.probability() == pytest.approx(weights / weights.sum())


def test_frames_without_a_body_say_nothing_against_the_one_that_has_it():
    log_odds = np.tile([-6.0, -9.0], (48, 1))
    log_odds[7] = -4.0, 15.0
    assert FramingPosterior([PLAIN, TURNED], log_odds).ranked()[0] == TURNED


@pytest.mark.parametrize("zoom", [1, 3.7, 1000])
def test_a_zoomed_and_mirrored_walker_is_found(fitted, zoom):
    table = pgm.models.among_clutter(pgm.models.walker(20, person=9), visible=14, clutter=5).table
    table[["x", "y", "vx", "vy"]] *= zoom * np.array([1, -1, 1, -1])
    framings = pgm.infer(fitted, table, single_frames=True)["framings"].to_dataset()
    best = framings.isel(framing=framings["probability"].values.argmax())
    assert best["mirrored"].values.tolist() == [False, True]
    assert best["unit"] == pytest.approx(zoom, rel=0.2 if zoom == 3.7 else 1e-9)


@pytest.mark.parametrize("unit", [0.001, 2.0])
def test_a_rigid_body_in_another_unit_is_found_though_few_frames_hold_it(data, unit):
    walk = pgm.read(data / "markers/cmu_02_01.c3d").table[["frame", "x", "y", "z", "label"]]
    rigid = pgm.fit(pgm.models.Body(), walk[walk["frame"] < 150])
    late = walk[walk["frame"].between(200, 300)]
    is_whole = late["frame"].between(210, 219)
    late = late[is_whole | (np.random.default_rng(0).random(len(late)) < 0.12)].copy()
    late[["x", "y", "z"]] *= unit
    posterior = pgm.infer(rigid, late.drop(columns="label"), single_frames=True, draws=0)
    assert Scene.model_validate_json(posterior.attrs["scene"]).unit == pytest.approx(unit, rel=0.1)
    assert (posterior["labels"]["label"].values == late["label"])[is_whole].mean() > 0.95
