"""What every kind of model promises of its program. Trials and movemes have their exact cases in their own folders."""

import warnings

import arviz_plots
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from pyro import poutine
from scipy.special import softmax
from support import RELEASES
from support.oracles import one_frame, small_body, small_scene
from support.planted import examples, planted
from support.sequences import gestures, speeds

import pgm_motion as pgm
from pgm_motion.inference import Search, trace_model
from pgm_motion.models import Scene, SwitchingLinear
from pgm_motion.posterior import predict, program_of

SAVED = sorted(path.parent for path in RELEASES.glob("format-2/*/model.nc"))
DRAWS = 500
ERROR = 4.5 * 0.5 / np.sqrt(4 * DRAWS)


def saved(name):
    return pgm.load(RELEASES / "format-2" / name / "model.nc")


def shares(draws, values):
    """Of (chain, draw, ...) draws, as (..., value)."""
    return (np.asarray(draws)[..., None] == values).mean((0, 1))


@pytest.mark.parametrize("folder", SAVED, ids=lambda folder: folder.name)
def test_a_saved_posterior_gives_its_program_and_predictions_like_its_data(folder, tmp_path):
    fitted = pgm.load(folder / "model.nc")
    pgm.infer(fitted, next(folder.glob("input.*")), draws=3).to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    posterior = predict(pgm.load(tmp_path / "a.nc"))
    assert poutine.trace(program_of(posterior)).get_trace().observation_nodes
    for name, predicted in posterior["posterior_predictive"].data_vars.items():
        observed = posterior["observed_data"][name]
        assert predicted.shape == (4, 3, *observed.shape)
        assert abs(predicted.median() - observed.median()) < observed.std() + predicted.std()
    with warnings.catch_warnings(action="ignore"):
        arviz_plots.plot_ppc_dist(posterior, backend="matplotlib", num_samples=3)
    plt.close("all")


def test_a_bodys_named_points_are_predicted_where_they_were_seen(fitted, display):
    table = display.table.assign(
        x=-10 * display.table["x"], vx=-10 * display.table["vx"], y=10 * display.table["y"], vy=10 * display.table["vy"]
    )
    posterior = predict(pgm.infer(fitted, table, single_frames=True), draws=2)
    miss = np.abs(posterior["posterior_predictive"]["points"] - posterior["observed_data"]["points"]).median(
        ("chain", "draw")
    )
    is_named = display.labels != ""
    assert np.median(miss.values[is_named, :2]) < 1 < 3 < np.median(miss.values[~is_named, :2])


@pytest.mark.parametrize("mirrored", [(False, False), (True, False)])
def test_a_frames_table_and_draws_are_exact_in_the_program_of_its_own_scene(mirrored, double):
    fitted = small_body(1, invariance="local")
    recording = one_frame(fitted, small_scene(fitted), 3, count=5)[0]
    table = recording.table.assign(x=recording.table["x"] * (1 - 2 * mirrored[0]))
    thorough = Search(beam=5000, margin=100, gate=100)
    scene = Scene(presence=0.5, mirrored=mirrored, unit=1, bodies=1)
    posterior = pgm.infer(fitted, table, scene=scene, recipe=thorough, draws=DRAWS)
    unused = {"centroid": torch.zeros(1, 2), "scale": torch.ones(1), "speed": torch.ones(1)}  # by a local body
    program = poutine.block(poutine.condition(program_of(posterior), unused), hide=list(unused))
    exact = trace_model(program).exact()
    chances = np.array([exact.marginals()[f"label_{part}"][0, 1:] for part in fitted.parts]).T
    assert posterior["marginals"]["assignment"].values == pytest.approx(chances, abs=1e-3)
    assert pytest.approx(chances, abs=ERROR) == shares(posterior["posterior"]["label"][:, :, 0], np.arange(5)).T
    assert float(posterior["log_likelihood"]["points"][0, 0, 0]) == pytest.approx(float(exact.log_evidence()), abs=1e-3)


def test_a_switching_systems_table_and_draws_are_near_exact_inference(double):
    """Its regimes overlap. The filter's collapse is the one approximation."""
    fitted = pgm.fit(SwitchingLinear(regimes=2, covariates=["light"], observation_noise=0.6), speeds(300, 0)[0])
    errors = []
    for seed in range(4):
        table = pd.DataFrame(fitted.simulate(7, covariates=np.linspace(-2, 2, 7), seed=seed), columns=fitted.channels)
        posterior = pgm.infer(fitted, table, draws=DRAWS)
        stated = posterior["marginals"]["regime_probability"].values
        assert shares(posterior["posterior"]["switches"], np.arange(2)) == pytest.approx(stated, abs=ERROR)
        exact = pgm.infer(fitted, table, recipe="junction-tree", draws=1)["marginals"]["regime_probability"].values
        assert exact[3] == pytest.approx(trace_model(program_of(posterior)).exact().marginals()["switch_3"].numpy())
        errors.append(np.abs(stated - exact).max())
    assert max(errors) < 0.05


@pytest.mark.parametrize("recipe", ["junction-tree", "loopy", "sample-propagation"])
def test_the_general_recipes_agree_with_a_models_own(recipe):
    priors = {"rate": [[1.0], [4.0]], "transition": [[0.8, 0.2], [0.3, 0.7]], "initial": [0.5, 0.5]}
    counts = np.array([0.0, 2, 3, 5, np.nan, 2, 1])
    chain = pgm.fit(SwitchingLinear(regimes=2, distribution="Poisson", priors=priors), counts)
    own, general = (pgm.infer(chain, counts, recipe=each, draws=DRAWS) for each in (None, recipe))
    assert general.attrs["recipe"] == recipe
    expected = own["marginals"]["regime_probability"].values
    assert general["marginals"]["regime_probability"].values == pytest.approx(expected, abs=ERROR)
    assert shares(general["posterior"]["switches"], np.arange(2)) == pytest.approx(expected, abs=ERROR)


def test_movemes_by_the_junction_tree_are_those_by_their_own_passes():
    fitted = pgm.fit(pgm.models.Movemes(movemes=3, restarts=1), gestures(40, 0)[0].drop(columns="light"))
    table = gestures(3, 1)[0].drop(columns="light")
    table.loc[10:25, ["a", "b", "c"]] = np.nan
    own, general = (
        pgm.infer(fitted, table, recipe=each)["steps"]["moveme_probability"] for each in (None, "junction-tree")
    )
    assert general.values == pytest.approx(own.values, abs=1e-4) and own.max("moveme_name").min() < 0.9


@pytest.mark.parametrize("recipe", [None, "junction-tree"])
def test_a_constellations_table_and_draws_are_exact(recipe, double):
    space = pgm.models.Space(parts=3)
    table = examples(planted(0), 0).query("space == 'volume'")
    fitted = pgm.fit(pgm.models.Constellation(spaces={"volume": space}), table)
    posterior = pgm.infer(fitted, fitted.simulate(3, clutter=2), recipe=recipe, draws=DRAWS)
    marginals = trace_model(program_of(posterior)).exact().marginals()
    missing = np.array([[marginals[f"{frame}/label_{name}"][0] for name in fitted.names] for frame in range(3)])
    assert posterior["marginals"]["missing"].values == pytest.approx(missing, abs=0.05)
    assert shares(posterior["posterior"]["label"], np.array([-1]))[..., 0] == pytest.approx(missing, abs=0.05)


def test_a_constellations_verdicts_and_likelihood_carry_the_doubt_that_it_is_there(double):
    table = examples(planted(0), 0).query("space == 'volume'")
    fitted = pgm.fit(pgm.models.Constellation(spaces={"volume": pgm.models.Space(parts=3)}), table)
    shown = fitted.simulate(60, clutter=2).table.sample(frac=0.6, random_state=0)
    present = pgm.infer(fitted, shown, draws=0)["marginals"]["present"].to_series()
    for doubt in (0.3, 0.7):
        posterior = pgm.infer(fitted, shown[shown["frame"] == (present - doubt).abs().idxmin()], draws=1)
        exact = trace_model(program_of(posterior)).exact().marginals()
        there = exact["0/present"][1].item()
        assert 0.1 < there < 0.9
        chances = pd.DataFrame({name: exact[f"0/label_{name}"][1:] for name in fitted.names})
        chances[""] = 1 - chances.sum(axis=1)
        assert sorted(posterior["labels"]["probability"].values) == pytest.approx(sorted(chances.max(axis=1)), abs=0.03)
        assert float(posterior["log_likelihood"]["points"].mean()) == pytest.approx(-np.log(2 * (1 - there)), abs=0.05)


def test_the_verdicts_on_actions_are_exact_in_a_program_that_simulates_untaught_ones():
    fitted = saved("actions")
    with poutine.trace() as traced:
        matches = fitted.simulate(300)
    shown = traced.trace.nodes["shown"]["value"].numpy().ravel()
    exact = trace_model(fitted.program(), matches).exact()
    chances = exact.marginals()["shown"].numpy().reshape(300, -1)
    assert softmax(fitted.scale.log_joint(matches), axis=1) == pytest.approx(chances, abs=1e-6)
    assert set(shown) == set(range(len(fitted.names) + 1))
    assert (chances.argmax(1) == shown).mean() == pytest.approx(chances.max(1).mean(), abs=0.05)
    posterior = pgm.infer(fitted, RELEASES / "format-2/actions/input.mp4", draws=DRAWS)
    exact = trace_model(program_of(posterior)).exact().marginals()["shown"].numpy().ravel()
    clips = posterior["clips"]
    assert [*(clips["probability"] * (1 - clips["untaught"])).values[0], clips["untaught"][0]] == pytest.approx(exact)
    assert shares(posterior["posterior"]["shown"], np.arange(len(exact)))[0] == pytest.approx(exact, abs=ERROR)


def scored(kind, value):
    """The program, with one parameter that is this tensor, on its own simulation."""
    fitted = saved(kind)
    if kind == "actions":
        return fitted.program(span=torch.as_tensor(fitted.scale.span) * value), fitted.simulate(5)
    if kind == "switching":
        return fitted.program(drift=fitted.tensors({})["drift"] + value), fitted.simulate(4)
    program = fitted.program(relaxed=True)
    return lambda clouds: program(clouds, value), program.observe(fitted.simulate(1, clutter=1))[0]


@pytest.mark.parametrize("kind", ["actions", "switching", "constellation"])
def test_a_program_scores_its_own_simulation_and_gradients_reach_its_parameters(kind):
    def evidence(value):
        return trace_model(*scored(kind, value)).exact().log_evidence()

    value = torch.tensor(0.6, dtype=torch.float64, requires_grad=True)
    (gradient,) = torch.autograd.grad(evidence(value), value)
    assert gradient.abs() > 1e-3
    assert gradient.item() == pytest.approx((evidence(value + 1e-4) - evidence(value - 1e-4)).item() / 2e-4, rel=1e-3)


def test_a_training_score_is_not_passed_off_as_a_likelihood(walks, fitted, tmp_path):
    fitted.save(tmp_path / "body.nc")
    body = pgm.load(tmp_path / "body.nc")
    for table, is_new in (walks[1].table.query("frame < 30"), False), (pgm.models.walker(5, person=8).table, True):
        assert ("log_likelihood" in pgm.infer(body, table.sample(frac=1), draws=2).children) == is_new
    table = speeds(600, 0)[0]
    chain = pgm.fit(SwitchingLinear(regimes=1, restarts=1), table[:400])
    assert "log_likelihood" not in pgm.infer(chain, table[100:200][["light", "speed"]], draws=2).children
    assert "log_likelihood" in pgm.infer(chain, table[400:], draws=2).children


def test_a_plain_programs_parameters_take_priors_and_infer_carries_their_doubt(tmp_path):
    class Shifted(pgm.models.Model):
        kind = "two-levels"

    def program(settings, data):
        level = pyro.param("level", torch.tensor(1.0))
        noise = pyro.param("noise", torch.tensor(2.0), pyro.distributions.constraints.positive)
        with pyro.plate("steps", len(data)):
            is_high = pyro.sample("is_high", pyro.distributions.Bernoulli(0.5))
            pyro.sample("y", pyro.distributions.Normal(level * is_high, noise), obs=data[:, 0])

    pgm.models.FAMILIES.register("two-levels", pgm.models.PyroFamily(Shifted, program, iterations=20))
    data = np.array([0.3, 2.5, 3.1, -0.4, 1.9])
    grid = np.linspace(-4, 8, 1000)[:, None]
    high, low = np.exp(-((data - grid) ** 2) / 2), np.exp(-(data**2) / 2)
    weights = softmax(np.log(high + low).sum(1) - (grid[:, 0] - 1) ** 2 / 8)
    declared = Shifted(priors={"level": "Normal(1, 2)", "noise": 1})
    assert pgm.fit(declared, data).values["level"].item() == pytest.approx(grid[weights.argmax(), 0], abs=0.02)
    pgm.fit(declared, [data[:2], data[2:]], recipe="nuts").save(tmp_path / "model.nc")
    fitted = pgm.load(tmp_path / "model.nc")
    assert float(fitted.posterior["posterior"]["level"].mean()) == pytest.approx(weights @ grid[:, 0], abs=0.15)
    for recipe in None, "loopy":
        drawn = pgm.infer(fitted, data, recipe=recipe, draws=250)["posterior"]["is_high"].mean(("chain", "draw"))
        assert drawn.values == pytest.approx(weights @ (high / (high + low)), abs=0.15 if recipe else 0.07)
