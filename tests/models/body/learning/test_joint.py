"""The posterior of a body's phases."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import linalg

import pgm_motion as pgm
from pgm_motion.inference import NUTSRecipe, SVIRecipe
from pgm_motion.models import Body
from pgm_motion.models.body.frames.gaussian.gaussian_body import ANYWHERE

PARTS = ["head", "neck", "left_knee", "right_knee"]
QUICK = NUTSRecipe(warmup=60, draws=250)


@pytest.fixture(scope="module")
def gappy():
    """A quarter of the points are hidden."""
    walk = pgm.models.walker(40, person=1)
    table = walk.table[walk.table["label"].isin(PARTS)]
    return replace(walk, table=table[np.random.default_rng(0).random(len(table)) > 0.25])


@pytest.mark.parametrize("recipe", [QUICK, SVIRecipe(steps=300)], ids=["nuts", "svi"])
def test_one_phases_mean_has_the_posterior_of_a_dense_gaussian(gappy, recipe):
    body = Body(parts=PARTS, phases=1, velocity=False)
    plain = pgm.fit(body, gappy)
    width = 0.03 * plain.radius
    fitted = pgm.fit(
        body.but(priors={"means": f"Normal({plain.means[0].round(1).tolist()}, {width})"}), gappy, recipe=recipe
    )
    poses = gappy.poses(PARTS, ["x", "y"]).reshape(-1, 8)
    poses = poses[(~np.isnan(poses)).sum(1) >= 4]
    seen = ~np.isnan(poses.ravel())
    design = np.tile(np.eye(8), (len(poses), 1))[seen]
    noise = linalg.block_diag(*[plain.marginal_covariance(ANYWHERE * plain.radius)[0]] * len(poses))[np.ix_(seen, seen)]
    covariance = np.linalg.inv(design.T @ np.linalg.solve(noise, design) + np.eye(8) / width**2)
    pull = design.T @ np.linalg.solve(noise, poses.ravel()[seen]) + plain.means[0].round(1).ravel() / width**2
    centring = np.kron(np.eye(4) - 1 / 4, np.eye(2))
    doubt = centring @ covariance @ centring
    deviation = np.sqrt(doubt.diagonal())
    drawn = fitted.posterior["posterior"]["means"].values.reshape(-1, 8)
    assert np.abs((drawn.mean(0) - centring @ covariance @ pull) / deviation).max() < 0.3
    assert drawn.std(0) == pytest.approx(deviation, rel=0.15)
    if isinstance(recipe, SVIRecipe):  # whose guide can be exact here
        assert fitted.posterior["sample_stats"]["log_weight"].std() < 0.02
    assert (fitted.mixture.covariance - plain.mixture.covariance)[0] == pytest.approx(doubt, abs=0.3 * doubt.max())


def test_fixed_weights_stay_and_the_means_follow_them(gappy):
    fitted = pgm.fit(Body(parts=PARTS, phases=2, priors={"weights": [0.999, 0.001]}), gappy)
    plain = pgm.fit(Body(parts=PARTS, phases=2), gappy)
    assert fitted.weights.tolist() == [0.999, 0.001]
    assert fitted.weights @ fitted.transition == pytest.approx(fitted.weights, rel=0.01)
    with pytest.raises(pgm.InputError, match="weight zero"):
        pgm.fit(Body(parts=PARTS, phases=2, priors={"weights": [1.0, 0.0]}), gappy)
    assert np.linalg.norm(fitted.means[0] - plain.means[1]) < np.linalg.norm(plain.means[0] - plain.means[1])


def test_a_whole_body_with_a_posterior_is_saved_renamed_and_applied(walks, display, tmp_path):
    fitted = pgm.fit(Body(phases=12), walks[:2], recipe=SVIRecipe(steps=100, draws=25))
    fitted.rename({"head": "top"}).save(tmp_path / "model.nc")
    opened = pgm.load(tmp_path / "model.nc")
    means = opened.posterior["posterior"]["means"]
    assert means.sel(part="top").shape == (4, 25, 12, 4)
    assert 0.002 < means.sel(feature="x").std(("chain", "draw")).median() / fitted.radius < 0.05
    pgm.posterior.write_report(opened.posterior, tmp_path / "page.html")
    assert "means[0, top, x]" in (page := (tmp_path / "page.html").read_text())
    assert "first 25 elements of means" in page
    found = pgm.infer(opened, display, single_frames=True)["labels"]["label"].values
    assert (found == np.where(display.labels == "head", "top", display.labels)).mean() > 0.9
    assert "log_likelihood" not in pgm.infer(opened, walks[0], draws=2).children
