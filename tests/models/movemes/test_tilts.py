"""Covariates and individuals change which moveme comes next."""

import numpy as np
import pandas as pd
import pytest
from support.sequences import FPS, PULLS, gestures

import pgm_motion as pgm
from pgm_motion.inference import SVIRecipe, trace_model
from pgm_motion.models import Movemes

pytestmark = pytest.mark.filterwarnings("ignore::pgm_motion.inference.ConvergenceWarning")
LIT = Movemes(movemes=3, restarts=1, covariates=["light"])
QUICK = SVIRecipe(steps=150, draws=50)


def by_gesture(fitted, table, truth):
    """The moveme that each gesture has become."""
    found = pgm.infer(fitted, table, draws=0)["segments"]["moveme"].values[0]
    order = pd.crosstab(truth, found).to_numpy().argmax(1)
    assert (order[truth] == found).mean() > 0.9
    return order


@pytest.fixture(scope="module")
def fitted():
    return pgm.fit(LIT, gestures(400, 0)[0], recipe=QUICK)


def test_the_effects_are_found_with_intervals_that_cover(fitted, tmp_path):
    fitted.save(tmp_path / "model.nc")
    loaded = pgm.load(tmp_path / "model.nc")
    assert loaded.encoder.names == ["a", "b", "c"]
    drawn = loaded.posterior["posterior"]["effects"].values[:, :, 0, by_gesture(loaded, *gestures(100, 1))]
    assert (np.abs(drawn.mean((0, 1)) - PULLS) < 2.5 * drawn.std((0, 1))).all() and drawn.std((0, 1)).max() < 0.2


def test_the_table_and_draws_are_exact_inference_in_the_tilted_program(fitted, double):
    table = gestures(4, 2)[0].assign(light=3.0)
    table.loc[14:40, ["a", "b", "c"]] = np.nan
    posterior = pgm.infer(fitted, table, draws=500)
    marginals = trace_model(pgm.posterior.program_of(posterior)).exact().marginals()
    steps = posterior["steps"].sizes["step"]
    exact = (
        np.array([marginals[f"0/moveme/state_{step}"] for step in range(steps)]) @ np.eye(3)[fitted.dictionary.owner]
    )
    assert posterior["steps"]["moveme_probability"].values[0] == pytest.approx(exact, abs=1e-4)
    drawn = np.eye(3)[posterior["posterior"]["moveme"].values[:, :, 0]].mean((0, 1))
    assert drawn == pytest.approx(exact, abs=4.5 * 0.5 / np.sqrt(2000))
    dark = pgm.infer(fitted, table.assign(light=-3.0), draws=0)["steps"]["moveme_probability"].values[0]
    assert np.abs(dark - exact).max() > 0.5


def test_a_table_beside_the_recording_gives_covariates_by_frame_or_time(fitted, command):
    table = gestures(20, 3)[0]
    table = table.assign(light=np.where(np.arange(len(table)) < 100, -2.0, 2.0))
    expected = pgm.infer(fitted, table)["constant_data"]["covariates"]
    fitted.save("model.nc")
    table.drop(columns="light").to_csv("a.csv", index=False)
    assert "no covariate 'light'" in command("segment model.nc a.csv -o out.csv")[2]
    for key in {"Frame": [0, 100]}, {"time": [0, 100 / FPS]}:
        pd.DataFrame(key | {"Light": [-2.0, 2.0]}).to_csv("a.covariates.csv", index=False, sep=";", decimal=",")
        assert command("segment model.nc a.csv -o out.csv --posterior out.nc --overwrite")[0] == 0
        assert pgm.load("out.nc")["constant_data"]["covariates"].equals(expected)


def test_individuals_choose_in_ways_of_their_own():
    offsets = np.random.default_rng(0).normal(0, 1, (5, 3))
    fitted = pgm.fit(
        LIT.but(individuals=True), [gestures(100, n, own)[0] for n, own in enumerate(offsets)], recipe=QUICK
    )
    order = by_gesture(fitted, *gestures(60, 9))
    sites = fitted.posterior["posterior"]
    found = (sites["individual_sd"] * sites["individual_score"]).mean(("chain", "draw")).values[:, order]
    offsets -= offsets.mean(0)
    assert np.corrcoef(found.ravel(), (offsets - offsets.mean(1, keepdims=True)).ravel())[0, 1] > 0.85


def test_a_renamed_moveme_is_renamed_in_the_posterior(fitted):
    assert fitted.rename({fitted.names[0]: "walk"}).posterior["posterior"]["moveme"][0] == "walk"
