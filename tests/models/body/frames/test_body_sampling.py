"""Sample propagation on the body model."""

import numpy as np
import pandas as pd
import pytest
import torch
from pyro import poutine
from scipy.special import expit
from scipy.stats import chisquare
from support.chains import batch_error, run
from support.oracles import LOOP, TRIANGLES, body_joint, log_joint, one_frame, small_body, small_scene

import pgm_motion as pgm
from pgm_motion.inference import SamplePropagation, SamplePropagationRecipe
from pgm_motion.models.body.frames.gaussian.mixture import Mixture
from pgm_motion.models.body.frames.gaussian.propagation_recipe import LabelSampler
from pgm_motion.models.body.frames.recipe import Problem

pytestmark = pytest.mark.filterwarnings("ignore:num_chains")
CHAIN = ((), (0,), (1,), (2,), (3,))


@pytest.mark.parametrize(
    ("kind", "beam"),
    [
        ({}, 1),
        ({}, 64),
        ({"parents": LOOP}, 1),
        ({"parents": CHAIN}, 64),
        ({"invariance": "local"}, 1),
        ({"parents": ((),) * 3}, 1),
    ],
)
def test_marginals_and_evidence_match_brute_force_however_poor_the_search(kind, beam):
    fitted = small_body(1, **kind)
    scene = small_scene(fitted, presence=1, clutter=4)
    recording, points = one_frame(fitted, small_scene(fitted), 3, count=3)
    joint, recipe = body_joint(fitted, scene, points), SamplePropagationRecipe(tours=20_000, beam=beam)
    posterior = pgm.infer(fitted, recording, recipe=recipe, scene=scene, draws=5000)
    taken = posterior["posterior"]["label"].values.reshape(20_000, 1, -1) == np.arange(3)[:, None]
    expected = np.array([joint.marginal(1 + part)[1:] for part in range(len(fitted.parts))]).T
    bound = 4.5 * batch_error(taken) + 2e-3
    assert bound.max() < 0.1
    assert (np.abs(taken.mean(0) - expected) < bound).all()
    assert (np.abs(posterior["marginals"]["assignment"].values - expected) < bound).all()
    assert posterior["marginals"]["log_odds"].item() == pytest.approx(joint.log_evidence, abs=0.2)
    best = (posterior["marginals"]["best_labeling"].values[0] + 1).tolist()
    assert joint.table[:, *best].max() > joint.table.max() - np.log(2)


def test_simulation_based_calibration():
    """The truth ranks uniformly among posterior draws, in the centroid, scale and number of visible parts."""
    fitted = small_body(2, TRIANGLES)
    scene = small_scene(fitted, presence=1, window=(8, 8), clutter_velocity=((-3, 3), (-3, 3)), clutter=12)
    program = fitted.program(scene)
    with poutine.trace() as recorded:
        displays = program.simulate(500, seed=0)
    truth = {name: site["value"].numpy() for name, site in recorded.trace.nodes.items()}
    recipe = SamplePropagationRecipe(warmup=20, tours=80, beam=4)
    drawn = pgm.infer(fitted, displays, recipe=recipe, scene=scene, single_frames=True, draws=6)["posterior"]
    pairs = [
        (truth["centroid"][:, 0], drawn["centroid"].values[..., 0]),
        (truth["scale"], drawn["scale"].values),
        (truth["phase"], drawn["phase"].values),
        (sum(truth[f"seen_{part}"] for part in fitted.parts), (drawn["label"].values >= 0).sum(-1)),
    ]
    rng = np.random.default_rng(0)
    for true, draws in pairs:
        values = np.vstack([true, draws.reshape(24, -1)]) + 1e-6 * rng.random((25, 500))  # ties rank at random
        assert chisquare(np.bincount((values[1:] < values[0]).sum(0) // 5, minlength=5)).pvalue > 1e-3


def swappable():
    """Two phases that are each other's left-right swap, and a frame that fits both."""
    left = np.array([[-1.0, y] for y in range(4)])
    pose = np.vstack([left, left * [-1, 1]])
    mixture = Mixture(
        np.array([0.5, 0.5]), np.array([pose.ravel(), np.roll(pose, 4, 0).ravel()]), np.array([0.01 * np.eye(16)] * 2)
    )
    parents = ((), *((n,) for n in range(7)))
    fitted = pgm.models.GaussianBody(
        pgm.models.Body(invariance="global"), list("abcdefgh"), 2, mixture, parents, (0.05, 0.1), np.eye(2)
    )
    scene = pgm.models.Scene(detection=0.999, clutter=0.1, centre=(0, 0), presence=1).over(fitted.usual_scene())
    return fitted, scene, pgm.read(pd.DataFrame(pose, columns=["x", "y"]).assign(frame=0))


def test_chains_cross_a_left_right_swap():
    fitted, scene, recording = swappable()
    posterior = pgm.infer(fitted, recording, recipe="sample-propagation", scene=scene)
    by_chain = (posterior["posterior"]["label"].values[..., 0, 0] == 0).mean(1)
    assert by_chain == pytest.approx([0.5] * 4, abs=4 * np.sqrt(0.25 / 50))
    assert pgm.posterior.diagnose(posterior)["disagreeing"].sum() == 0


def test_no_draw_gives_one_point_to_two_parts(fitted, display):
    program = fitted.program(pgm.models.Scene(centre=(1, 1), centroid_sd=(1, 1)))
    sampler = LabelSampler(Problem(fitted, program.families, program.families, program.observe(display).displays), 8)
    rng = np.random.default_rng(0)
    drawn = np.sort(sampler.advance(sampler.start(rng), 10, rng)[0], -1)
    assert not ((np.diff(drawn) == 0) & (drawn[..., 1:] >= 0)).any()


def test_stock_mcmc_runs_the_full_program():
    fitted = small_body(1)
    scene = small_scene(fitted, presence=0.02)
    recording, points = one_frame(fitted, scene, 3, count=3)
    program, joint = fitted.program(scene), body_joint(fitted, scene, points)
    observed = program.observe(recording)
    mcmc = run(SamplePropagation(program), observed, draws=1000)
    samples, present = mcmc.get_samples(), expit(joint.log_evidence + np.log(0.02 / 0.98))
    assert samples["present"].mean().item() == pytest.approx(
        present, abs=4.5 * batch_error(samples["present"].numpy()[:, 0])
    )
    estimate = mcmc.diagnostics()["marginals"]["chain 1"]["label_p2"][0, 1:]
    assert estimate == pytest.approx(present * joint.marginal(3)[1:], abs=4.5 * np.sqrt(0.25 / 1000))
    last = {name: v[-1].long() if name.startswith(("label", "phase")) else v[-1] for name, v in samples.items()}
    assert np.isfinite(log_joint(program, last, observed))
    tree = pgm.posterior.to_datatree(run(SamplePropagation(program), observed, draws=10))
    assert tree["posterior"]["label_p0"].dims == ("chain", "draw", "frames")
    assert torch.isfinite(torch.tensor(tree["log_likelihood"]["points"].values)).all()
