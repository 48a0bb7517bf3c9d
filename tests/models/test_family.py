"""Every kind of model has the one interface, and another package can add to it."""

import os
import subprocess
import sys
from pathlib import Path

import arviz_stats
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from support import RELEASES, ROOT
from torch.distributions import constraints

import pgm_motion as pgm
from pgm_motion.models import Body, Model, PyroFamily

SAVED = sorted(path.parent for path in RELEASES.glob("format-1/*/model.nc"))
every_kind = pytest.mark.parametrize("folder", SAVED, ids=lambda folder: folder.name)


@every_kind
def test_a_posterior_has_draws_and_a_likelihood_for_arviz(folder, command):
    assert command(f"infer {folder}/model.nc {next(folder.glob('input.*'))} -o a.csv --posterior a.nc")[0] == 0
    posterior = pgm.load("a.nc")
    assert len(pd.read_csv("a.csv")) and posterior["posterior"].sizes["chain"] == 4
    assert np.isfinite(arviz_stats.loo(posterior, reff=1.0).elpd)


@every_kind
def test_a_simulation_depends_on_its_seed_alone(folder):
    def simulated(seed):
        drawn = fitted.simulate(12, seed=seed)
        return np.asarray(drawn.table["x"] if hasattr(drawn, "table") else getattr(drawn, "values", drawn))

    fitted = pgm.load(folder / "model.nc")
    np.testing.assert_array_equal(simulated(1), simulated(1))
    assert not np.array_equal(simulated(1), simulated(2), equal_nan=True)


@pytest.mark.parametrize("method", ["joint", "codewords"])
@pytest.mark.usefixtures("double")
def test_the_likelihood_of_movemes_is_their_programs_evidence(method):
    folder = SAVED[0].parent / f"movemes-{method}"
    fitted = pgm.load(folder / "model.nc")
    (series,) = pgm.read_series(pd.read_csv(folder / "input.csv.gz")[:25])
    exact = pgm.inference.trace_model(fitted.program(), fitted.observe(series)).exact()
    total = pgm.infer(fitted, series)["log_likelihood"]["features"][0, 0].sum()
    assert float(total) == pytest.approx(float(exact.log_evidence()), abs=1e-5)


def test_a_switching_system_from_toml_and_files_matches_channels_by_name(command):
    steps = np.random.default_rng(0).normal(np.repeat([[1, 0], [-1, 0]], 30, axis=0), 0.2).cumsum(0)
    pd.DataFrame(steps, columns=["a", "b"]).to_csv("a.csv", index=False)
    pd.read_csv("a.csv")[["b", "a"]].to_csv("b.csv", index=False)
    Path("two.toml").write_text('[switching]\nregimes = 2\ndynamics = "fixed"\n')
    assert command("fit two.toml a.csv -o m.nc")[0] == command("infer m.nc b.csv -o out.csv")[0] == 0
    assert pd.read_csv("out.csv")["regime"][1:].diff().abs().sum() == 1
    assert "apply it with `pgm-motion infer`" in command("segment m.nc a.csv -o out.csv")[2]


@pytest.mark.parametrize("setting", [{"position_noise": 0.1}, {"fan_in": 0}, {"decomposable": False}])
def test_a_setting_that_a_3d_body_would_ignore_is_refused(setting):
    with pytest.raises(pgm.InputError, match=f"{next(iter(setting))} does not apply.*invariance"):
        pgm.fit(Body(**setting), np.random.default_rng(0).normal(size=(20, 4, 3)))


def test_other_settings_apply_or_are_refused(walks):
    with pytest.raises(pgm.InputError, match="fan_in is for a graph that is learned"):
        pgm.fit(Body(graph={"head": ["neck"]}, fan_in=3), walks)
    with pytest.raises(pgm.InputError, match="speed_sd is for a body that uses velocities"):
        pgm.fit(Body(velocity=False, speed_sd=0.3), walks)
    with pytest.raises(pgm.InputError, match="single_frames does not apply"):
        pgm.infer(pgm.load(SAVED[0].parent / "switching/model.nc"), np.zeros(5), single_frames=True)
    with pytest.raises(pgm.InputError, match="unknown recipe for this model 'search'"):
        pgm.infer(pgm.load(SAVED[0].parent / "switching/model.nc"), np.zeros(5), recipe="search")
    with pytest.raises(pgm.InputError, match="learns no 'mean'; did you mean 'means'"):
        pgm.fit(Body(phases=2, priors={"mean": "Normal(0, 1)"}), walks[:1])
    for body in (Body(invariance="rigid"), Body(parts=5)):
        with pytest.raises(pgm.InputError, match="takes no priors"):
            pgm.fit(body, walks, recipe="nuts")


def test_a_program_with_continuous_sites_is_fitted_and_leaves_the_users_parameters_alone():
    class Shifted(Model):
        kind = "shifted"

    def program(settings, data):
        noise = pyro.param("noise", torch.tensor(3.0), dist.constraints.positive)
        shift = pyro.sample("shift", dist.Normal(0.0, 5.0))
        with pyro.plate("steps", len(data)):
            pyro.sample("y", dist.Normal(shift, noise), obs=data[:, 0])

    pgm.models.FAMILIES.register("shifted", PyroFamily(Shifted, program))
    pyro.param("noise", torch.tensor(7.0))
    rng = np.random.default_rng(0)
    fitted = pgm.fit(Shifted(), [rng.normal(2, 1, 200), rng.normal(-2, 1, 100)])
    assert poutine.trace(fitted.program()).get_trace(torch.ones(1, 1)).nodes["noise"]["value"] == pytest.approx(
        1, abs=0.15
    )
    assert dict(pyro.get_param_store()) == {"noise": 7}
    shift = pgm.infer(fitted, np.full(100, 3.0), draws=20)["posterior"]["shift"]
    assert shift.shape == (4, 20) and float(shift.mean()) == pytest.approx(3, abs=0.1)


def test_the_manuals_kind_and_format_work_in_commands_through_entry_points(tmp_path):
    page = (ROOT / "docs/extending.md").read_text()
    kind = page.split("```python\n")[1].partition("pgm.models.FAMILIES.register")[0]
    reader = 'FORMAT = pgm.Format((".npy",), lambda path, fps: pgm.read(np.load(path)))\n'
    (tmp_path / "mine.py").write_text(kind + reader)
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    points = "[pgm_motion.models]\nlevels = mine:FAMILY\n[pgm_motion.formats]\nnumpy = mine:FORMAT\n"
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text(points)
    np.save(tmp_path / "a.npy", np.tile([0.0, 9.0], 5)[:, None, None] * np.ones((1, 2, 2)))
    for line in ("fit levels a.npy -o m.nc", "infer m.nc a.npy -o a.csv"):
        command = [Path(sys.executable).with_name("pgm-motion"), *line.split()]
        subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path)}, check=True)
    assert pd.read_csv(tmp_path / "a.csv")["estimate"].tolist() == [0, 1] * 5


@every_kind
def test_stock_pyro_predicts_from_each_program_and_draws_its_graph(folder):
    program = pgm.load(folder / "model.nc").program()
    arguments = () if folder.name in ("constellation",) else (3,)
    drawn = pyro.infer.Predictive(program, num_samples=2)(*arguments)
    graph = pyro.render_model(program, arguments)
    assert drawn and all(len(values) == 2 and name in graph.source for name, values in drawn.items())


def test_a_plain_program_says_what_is_wrong_with_its_data():
    class Plain(Model):
        kind = "plain"

    def program(settings, data):
        with pyro.plate("steps", len(data)):
            pyro.sample("y", dist.Normal(pyro.param("level", torch.zeros(2)), 1.0).to_event(1), obs=data)

    pgm.models.FAMILIES.register("plain", PyroFamily(Plain, program, iterations=2))
    fitted = pgm.fit(Plain(), np.zeros((5, 2)))
    assert pgm.infer(fitted, np.ones((5, 2)), draws=2)["log_likelihood"]["y"].shape == (4, 2, 5)
    with pytest.raises(pgm.InputError, match=r"not \(step, 2\)"):
        pgm.infer(fitted, np.zeros((5, 1)))
    with pytest.raises(pgm.InputError, match="missing values, which the program must mask"):
        pgm.infer(fitted, np.full((5, 2), np.nan))


@pytest.mark.parametrize("constraint", [constraints.positive, constraints.interval(0.01, 9.0)])
def test_a_constrained_parameter_stays_in_its_range(constraint):
    class Spread(Model):
        kind = "spread"

    def program(settings, data):
        with pyro.plate("steps", len(data)):
            pyro.sample("y", dist.Normal(0.0, pyro.param("sd", torch.tensor(1.0), constraint)), obs=data[:, 0])

    pgm.models.FAMILIES.register("spread", PyroFamily(Spread, program, iterations=2))
    values = np.random.default_rng(0).normal(0, 0.1, 50)
    fitted = pgm.fit(Spread(), values, recipe=pgm.inference.SVIRecipe(steps=100, draws=20))
    assert fitted.posterior["posterior"]["sd"].values == pytest.approx(values.std(), rel=0.5)
