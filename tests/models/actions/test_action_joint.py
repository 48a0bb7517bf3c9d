"""The posterior of how well each action matches its own clips."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax
from support import RELEASES

import pgm_motion as pgm
from pgm_motion.inference import NUTSRecipe, trace_model
from pgm_motion.models.actions.action_joint import ActionJoint
from pgm_motion.models.actions.weighing import Scale
from pgm_motion.models.estimation.estimating import estimate


@pytest.fixture(scope="module")
def taught():
    """Two clips of each action, which match as a known scale says."""
    fitted = pgm.load(RELEASES / "format-2/actions/model.nc")
    actions = len(fitted.names)
    shown = np.arange(actions).repeat(2)
    noise = np.random.default_rng(0).normal(0, 0.1, (len(shown), actions, 2))
    matches = (np.eye(actions)[shown][..., None] + noise) * [20, 1]
    return replace(fitted, scale=Scale.learn(matches, shown), held_out=(matches, shown))


@pytest.fixture(scope="module")
def sampled(taught):
    width = np.full(taught.scale.span.shape, 1e-4)
    width[0, 0] = 0.5
    prior = f"LogNormal({np.log(taught.scale.span).tolist()}, {width.tolist()})"
    declared = replace(taught, declaration=taught.declaration.but(priors={"span": prior}))
    return estimate(ActionJoint(declared), NUTSRecipe(warmup=50, draws=150), 0)


def test_a_span_has_the_posterior_of_a_grid(taught, sampled):
    matches, shown = taught.held_out
    grid = np.linspace(5, 50, 90)
    log_density = stats.lognorm(0.5, scale=taught.scale.span[0, 0]).logpdf(grid)
    for number, value in enumerate(grid):
        span = taught.scale.span.copy()
        span[0, 0] = value
        log_density[number] += replace(taught.scale, span=span).log_joint(matches)[np.arange(len(shown)), shown].sum()
    mean = softmax(log_density) @ grid
    deviation = np.sqrt(softmax(log_density) @ (grid - mean) ** 2)
    drawn = sampled[1]["posterior"]["span"].values[..., 0, 0]
    assert drawn.mean() == pytest.approx(mean, abs=0.25 * deviation)
    assert drawn.std() == pytest.approx(deviation, rel=0.25)


def test_a_clips_chances_carry_that_doubt_as_its_program_does(taught, sampled, tmp_path, double):
    sampled[0].save(tmp_path / "model.nc")
    fitted = pgm.load(tmp_path / "model.nc")
    faint = 0.55 * taught.held_out[0][:1]
    stated = softmax(fitted.scale.log_joint(faint)[0])
    assert stated == pytest.approx(trace_model(fitted.program(), faint).exact().marginals()["shown"].numpy().ravel())
    assert np.abs(stated - softmax(replace(fitted.scale, variants=None).log_joint(faint)[0])).max() > 1e-4


def test_the_training_clips_count_as_the_actions_that_they_are_said_to_be(taught, double):
    matches, shown = taught.held_out
    said = np.roll(shown, 1)
    joint = ActionJoint(replace(taught, held_out=(matches, said)))
    joint.priors = joint.priors.given({"span": joint.start})
    expected = taught.scale.log_joint(matches)[np.arange(len(said)), said].sum()
    assert float(trace_model(joint).exact().log_evidence()) == pytest.approx(expected)
