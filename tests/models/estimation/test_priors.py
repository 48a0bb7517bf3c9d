"""Declared priors, covariates, individuals and emissions, under each recipe of `fit`."""

from pathlib import Path

import arviz_stats
import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from scipy import stats
from scipy.special import softmax
from support.sequences import EFFECTS, regimes, speeds

import pgm_motion as pgm
from pgm_motion.inference import NUTSRecipe, SVIRecipe, trace_model
from pgm_motion.models import SwitchingLinear

QUICK = NUTSRecipe(warmup=80, draws=100)
LIT = SwitchingLinear(regimes=2, covariates=["light"])


def high_first(fitted):
    return fitted.system.drift[:, 0].argsort()[::-1]


@pytest.fixture(scope="module")
def sampled():
    return pgm.fit(LIT, speeds(600, 0)[0], recipe=QUICK)


@pytest.mark.parametrize(
    "recipe", [NUTSRecipe(warmup=100, draws=500), SVIRecipe(steps=400, draws=500)], ids=["nuts", "svi"]
)
def test_a_posterior_is_the_conjugate_one(recipe):
    counts = np.random.default_rng(0).poisson(3, 40).astype(float)
    declared = SwitchingLinear(
        regimes=1, distribution=dist.Poisson, priors={"rate": dist.Gamma(20.0, 10.0)}, restarts=1
    )
    posterior = pgm.fit(declared, counts, recipe=recipe).posterior
    exact = stats.gamma(20 + counts.sum(), scale=1 / 50)
    drawn = posterior["posterior"]["rate"].values.ravel()
    assert drawn.mean() == pytest.approx(exact.mean(), abs=0.2 * exact.std())
    assert drawn.std() == pytest.approx(exact.std(), rel=0.15)

    def log_evidence(values):
        grid = np.linspace(0.5, 6, 2000)
        return np.log(stats.gamma.pdf(grid, 20, scale=0.1) @ stats.poisson.pmf(values, grid[:, None]).prod(1))

    left_out = [log_evidence(counts) - log_evidence(np.delete(counts, range(n, n + 10))) for n in range(0, 40, 10)]
    assert arviz_stats.loo(posterior, pointwise=True).elpd_i.values == pytest.approx(left_out, abs=0.15)


def test_a_covariates_effects_are_found_and_saved(sampled, tmp_path):
    sampled.save(tmp_path / "model.nc")
    loaded = pgm.load(tmp_path / "model.nc")
    drawn = loaded.posterior["posterior"]["effects"].sel(covariate="light").values[..., high_first(loaded)]
    assert (np.abs(drawn.mean((0, 1)) - EFFECTS) < 2.5 * drawn.std((0, 1))).all() and drawn.std((0, 1)).max() < 0.5
    assert loaded.posterior.attrs == sampled.posterior.attrs
    assert all(
        own.equals(sampled.posterior[name][key]) for name, node in loaded.posterior.items() for key, own in node.items()
    )
    table, truth = speeds(200, 1)
    posterior = pgm.infer(loaded, table[["light", "speed"]])
    assert (high_first(loaded)[truth] == pgm.posterior.regime_table(posterior)["regime"]).mean() > 0.97
    pgm.posterior.write_report(posterior, tmp_path / "page.html")
    assert "light, regime 0 to 1" in (tmp_path / "page.html").read_text()


def test_predictions_are_new_runs_with_the_same_covariates(sampled):
    predicted = sampled.posterior["posterior_predictive"]["observations"].values.reshape(-1, 600)[:, 20:]
    truths = np.array([speeds(600, seed)[0]["speed"][20:] for seed in range(1, 30)])
    assert predicted.std() == pytest.approx(truths.std(), rel=0.1)
    assert np.corrcoef(predicted.mean(0), truths.mean(0))[0, 1] > 0.9


def test_the_default_recipe_finds_the_mode_in_any_unit_of_the_covariate(sampled):
    table = speeds(600, 0)[0]
    fitted = pgm.fit(LIT, table.assign(light=5000 + 1000 * table["light"]))
    effects = 1000 * fitted.further["effects"][0, high_first(fitted)]
    assert effects == pytest.approx(sampled.further["effects"][0, high_first(sampled)], abs=0.15)


def test_loo_prefers_the_true_model_and_counts_its_parameters(sampled):
    table = speeds(600, 0)[0]
    rivals = {"one": LIT.but(regimes=1), "unlit": LIT.but(priors={"effects": 0})}
    trees = {name: pgm.fit(rival, table, recipe=QUICK).posterior for name, rival in rivals.items()}
    ranking = arviz_stats.compare(trees | {"true": sampled.posterior})
    assert list(ranking.index) == ["true", "unlit", "one"] and 7 < ranking["p"]["true"] < 16


def test_infer_carries_the_parameters_doubt():
    """So few counts leave the rates in doubt, and with them the regime of a count that lies between."""
    declared = SwitchingLinear(regimes=2, distribution="poisson", restarts=1)
    priors = {"rate": "Gamma([[4], [40]], 2)", "initial": [0.5, 0.5], "transition": [0.5, 0.5]}
    fitted = pgm.fit(declared.but(priors=priors), np.array([2.0, 21, 1, 18]), recipe=NUTSRecipe(warmup=100, draws=25))
    rates = fitted.posterior["posterior"]["rate"].values.reshape(-1, 2)
    chances = softmax(stats.poisson.logpmf(np.array([6, 8])[:, None, None], rates), -1).mean(1)
    posterior = pgm.infer(fitted, np.array([6.0, 8]))
    assert posterior["marginals"]["regime_probability"].values == pytest.approx(chances, abs=1e-6)
    assert abs(fitted.smooth([8.0])["regime_probability"][0, 0] - chances[1, 0]) > 0.01
    exact = trace_model(pgm.posterior.program_of(posterior)).exact().marginals()
    assert exact["switch_1"].numpy() == pytest.approx(chances[1], abs=1e-6)
    predictive = np.log(stats.poisson.pmf(np.array([6, 8])[:, None, None], rates).mean((1, 2)))
    assert posterior["log_likelihood"]["observations"].values[0, 0] == pytest.approx(predictive, abs=1e-6)


@pytest.mark.filterwarnings("ignore::pgm_motion.inference.ConvergenceWarning")
def test_individuals_vary_around_a_shared_mean():
    offsets = np.random.default_rng(0).normal(0, 1, (8, 2))
    fitted = pgm.fit(
        LIT.but(individuals=True, restarts=2),
        [speeds(400, n, own)[0] for n, own in enumerate(offsets)],
        recipe=SVIRecipe(steps=400, draws=100),
    )
    sites = fitted.posterior["posterior"]
    drawn = (sites["individual_sd"] * sites["individual_score"]).values[..., high_first(fitted)]
    assert np.corrcoef(drawn.mean((0, 1)).ravel(), (offsets - offsets.mean(0)).ravel())[0, 1] > 0.75
    assert 0.5 < fitted.further["individual_sd"] < 1.6
    restless = pgm.infer(fitted, speeds(600, 20, (2, 2))[0])["constant_data"]
    assert (restless["individual_score"] * restless["individual_sd"]).mean() > 1
    with pytest.raises(pgm.InputError, match="no best estimate"):
        pgm.fit(LIT.but(individuals=True), [speeds(50, n)[0] for n in range(2)], recipe="em")


def heavy_steps(drift, scale, previous):
    return dist.StudentT(3.0, previous + drift, scale)


def test_an_emission_of_ones_own_is_fitted_saved_and_reported(tmp_path):
    rng = np.random.default_rng(0)
    path, _ = regimes(500, rng)
    walk = (np.array([1.0, -1.0])[path] + 0.3 * rng.standard_t(3, 500)).cumsum()
    walk[[50, 51, 200]] = np.nan
    priors = {"drift": "Normal(0, 2)", "scale": dist.HalfNormal(1.0)}
    pgm.fit(SwitchingLinear(regimes=2, distribution=heavy_steps, priors=priors), walk).save(tmp_path / "model.nc")
    fitted = pgm.load(tmp_path / "model.nc")
    order = fitted.further["drift"][:, 0].argsort()[::-1]
    assert fitted.further["drift"][order, 0] == pytest.approx([1, -1], abs=0.1)
    assert fitted.further["scale"] == pytest.approx(0.3, abs=0.06)
    posterior = pgm.infer(fitted, walk)
    assert (pgm.posterior.regime_table(posterior)["regime"] == order[path]).mean() > 0.97
    pgm.posterior.write_report(posterior, tmp_path / "page.html")
    assert np.abs(np.diff(fitted.simulate(200)[:, 0])).mean() == pytest.approx(1, abs=0.15)


def test_a_prior_for_each_regime_names_them_and_a_fixed_value_stays():
    table = speeds(300, 0)[0][["speed"]]
    for signs in ([1, -1], [-1, 1]):
        priors = {"drift": dist.Normal(torch.tensor(signs)[:, None] * 0.8, 0.2), "observation_sd": 0.25}
        system = pgm.fit(SwitchingLinear(regimes=2, priors=priors), table).system
        assert system.drift[:, 0] == pytest.approx(0.8 * np.array(signs), abs=0.15)
        assert system.observation_noise == pytest.approx(0.25**2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"priors": {"drifts": "Normal(0, 1)"}}, "did you mean 'drift'"),
        ({"priors": {"drift": "__import__('os').getcwd()"}}, "not a distribution"),
        ({"priors": {"drift": "Normal(0, -1)"}}, "not a valid distribution"),
        ({"priors": {"drift": "Nromal(0, 1)"}}, "did you mean 'normal'"),
        ({"priors": {"drift": "Poisson(1)"}}, "is continuous"),
        ({"priors": {"state_sd": "Normal(0, 1)"}}, "beyond its range"),
        ({"priors": {"transition": [[0.9, 0.9], [0.1, 0.9]]}}, "beyond its range"),
        ({"priors": {"drift": [1, 2, 3]}}, r"shape, \(2, 1\)"),
        ({"covariates": ["lihgt"]}, "did you mean 'light'"),
        ({"covariates": [0, 1]}, "leave a column"),
        ({"individuals": True}, "two or more"),
        ({"distribution": "Poisson", "priors": {"rate": "Gamma(1, 1)"}}, "step 0: Poisson cannot give"),
        ({"distribution": "Normal", "priors": {"loc": "Normal(0, 1)"}}, "each argument of Normal"),
        ({"distribution": "mine"}, "EMISSIONS"),
    ],
)
def test_a_mistake_in_a_declaration_is_named(settings, message):
    with pytest.raises(pgm.InputError, match=message):
        pgm.fit(LIT.but(restarts=1, iterations=2, **settings), speeds(30, 0)[0])


def test_toml_and_the_commands(command):
    speeds(200, 0)[0].rename(columns=str.title).to_csv("a.csv", index=False, sep=";", decimal=",")
    Path("lit.toml").write_text(
        '[switching]\nregimes = 2\ncovariates = ["light"]\npriors.effects = "Normal(0, 0.01)"\n'
    )
    Path("quick.toml").write_text("[svi]\nsteps = 100\ndraws = 20\n")
    assert command("fit lit.toml a.csv -o m.nc --recipe quick.toml --posterior p.nc")[0] == 0
    assert np.abs(pgm.load("p.nc")["posterior"]["effects"]).max() < 0.05
    assert command("report p.nc -o p.html")[0] == command("infer m.nc a.csv -o out.csv")[0] == 0
    assert len(pd.read_csv("out.csv")) == 200
    assert "needs --recipe" in command("fit lit.toml a.csv -o n.nc --posterior q.nc")[2]


BRIEF = SVIRecipe(steps=20, draws=4)


@pytest.mark.filterwarnings("ignore::pgm_motion.inference.ConvergenceWarning")
def test_individuals_with_named_channels_are_saved_and_shown_next_to_nothing(tmp_path):
    tables = [speeds(60, seed)[0] for seed in range(2)]
    pgm.fit(SwitchingLinear(regimes=2, individuals=True, restarts=1), tables, recipe=BRIEF).save(tmp_path / "m.nc")
    fitted = pgm.load(tmp_path / "m.nc")
    assert list(fitted.posterior["observed_data"]["channel"]) == ["speed", "light"]
    for table in tables[0][:1], tables[0].assign(light=np.nan).rename(columns=str.title):
        assert len(pgm.posterior.regime_table(pgm.infer(fitted, table))) == len(table)


def test_a_model_keeps_its_emission_when_another_takes_the_name():
    def spread_by(factor):
        def spread(loc):
            return dist.Normal(loc, factor)

        return SwitchingLinear(regimes=1, distribution=spread, priors={"loc": 0.0}, restarts=1)

    values = np.arange(20.0) / 10
    models = [pgm.fit(spread_by(factor), values) for factor in (1.0, 2.0)]
    for factor, fitted in zip((1, 2), models, strict=True):
        assert fitted.filter(values)["log_likelihood"].values == pytest.approx(stats.norm.logpdf(values, 0, factor))
    with pytest.raises(pgm.InputError, match="must have a name"):
        SwitchingLinear(distribution=lambda loc: dist.Normal(loc, 1.0))


def test_a_value_with_no_density_is_named():
    priors = {"concentration": "Gamma(2, 1)", "rate": "Gamma(2, 1)"}
    with pytest.raises(pgm.InputError, match="step 2: Gamma cannot give"):
        pgm.fit(SwitchingLinear(regimes=2, distribution="Gamma", priors=priors), np.array([1.0, 2, 0, 3] * 5))


def test_an_unused_column_does_not_hide_the_training_data():
    table = speeds(60, 0)[0]
    fitted = pgm.fit(SwitchingLinear(regimes=2, restarts=1), table[["speed"]])
    assert "log_likelihood" not in pgm.infer(fitted, table.assign(light=table["light"] > 0)).children


def test_the_states_stated_variance_has_the_doubt_about_the_parameters():
    """Far into a gap, the state is where the drift has taken it, and few steps leave the drift in doubt."""
    steps = np.random.default_rng(0).normal(0.5, 1, 8).cumsum()
    declared = SwitchingLinear(regimes=1, dynamics=1.0, observation_noise=0.01, restarts=1)
    posterior = pgm.infer(pgm.fit(declared, steps, recipe=QUICK), np.append(steps, [np.nan] * 40), draws=500)
    drawn = posterior["posterior"]["states"].values[:, :, -1, 0]
    assert posterior["marginals"]["covariance"].values[-1, 0, 0] == pytest.approx(drawn.var(), rel=0.15)
