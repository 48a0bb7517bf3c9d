"""The posterior of a constellation's parameters."""

import numpy as np
import pytest
from scipy import stats
from support.planted import examples, planted

import pgm_motion as pgm
from pgm_motion.inference import NUTSRecipe


@pytest.fixture(scope="module")
def truth():
    return planted(0)


def test_the_posterior_is_the_conjugate_one_and_widens_the_model(truth, tmp_path):
    table = examples(truth, 1)
    declared = truth.declaration.but(priors={"offset_sd": 1.5, "detection": "Beta(2, 3)"})
    pgm.fit(declared, table, recipe=NUTSRecipe(warmup=60, draws=200)).save(tmp_path / "model.nc")
    fitted = pgm.load(tmp_path / "model.nc")
    best = pgm.infer(fitted, table, draws=0)["marginals"]["best_labeling"].values
    seen = best[:, 1] >= 0
    places = table[["x", "y", "z"]].to_numpy()
    gaps = places[best[seen, 1]] - places[best[seen, 0]]
    deviation = 1.5 / np.sqrt(seen.sum())
    drawn = fitted.posterior["posterior"].to_dataset().sel(child=fitted.names[1])
    assert drawn["offset"].mean(("chain", "draw")).values == pytest.approx(gaps.mean(0), abs=0.25 * deviation)
    assert drawn["offset"].std(("chain", "draw")).values == pytest.approx([deviation] * 3, rel=0.15)
    assert fitted.parts[1].variance - 1.5**2 == pytest.approx([deviation**2] * 3, rel=0.3)
    assert fitted.parts[1].detection == pytest.approx(stats.beta(2 + seen.sum(), 3 + (~seen).sum()).mean(), abs=0.015)
    assert fitted.parts[-1].variance[-1] == 0  # it stays in its landmark's slice


def test_a_learned_deviation_has_the_posterior_of_a_grid(truth):
    table = examples(truth, 2, frames=30)
    fitted = pgm.fit(truth.declaration.but(priors={"offset_sd": "HalfNormal(2)"}), table, recipe="svi")
    best = pgm.infer(fitted, table, draws=0)["marginals"]["best_labeling"].values
    best = best[best[:, 1] >= 0]
    gaps = table["x"].to_numpy()[best[:, 1]] - table["x"].to_numpy()[best[:, 0]]
    grid = np.linspace(0.1, 5, 500)
    likelihood = grid ** (1.0 - len(gaps)) * np.exp(-len(gaps) * gaps.var() / grid**2 / 2)
    density = stats.halfnorm(scale=2).pdf(grid) * likelihood
    drawn = fitted.posterior["posterior"]["offset_sd"].sel(child=fitted.names[1], axis="x")
    assert drawn.mean() == pytest.approx(np.average(grid, weights=density), rel=0.06)


def test_a_constellation_of_one_part_has_only_its_look(truth):
    table = examples(truth, 1, frames=20).query("space == 'volume'")
    declared = truth.declaration.but(spaces={"volume": truth.declaration.spaces["volume"].but(parts=1)})
    fitted = pgm.fit(declared, table, recipe=pgm.inference.SVIRecipe(steps=50))
    assert set(fitted.posterior["posterior"].data_vars) == {"look", "look_sd"}


def test_parts_may_be_declared_always_to_be_seen(truth):
    table = examples(truth, 1, frames=20)
    fitted = pgm.fit(truth.declaration.but(priors={"detection": 1.0}), table)
    assert [part.detection for part in fitted.parts] == pytest.approx([1] * len(fitted.parts))
    assert pgm.infer(fitted, table)["marginals"]["present"].max() > 0.9
