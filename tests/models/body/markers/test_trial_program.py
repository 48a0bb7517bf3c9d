"""One posterior: a trial's table, its draws and exact inference in its Pyro program all agree."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pyro import poutine
from scipy.spatial.transform import Rotation
from support.figures import as_recording, figure, spoiled

import pgm_motion as pgm
from pgm_motion.data.netcdf import write_netcdf
from pgm_motion.models import Body, TrialProgram
from pgm_motion.models.body.markers.density import IMPOSSIBLE, RANGES, SHAPE, log_densities
from pgm_motion.models.body.markers.evidence import Evidence
from pgm_motion.models.body.markers.joining.field import Field, in_the_way
from pgm_motion.models.body.markers.joining.kempe import sample_joins
from pgm_motion.models.body.markers.naming import name_tracks
from pgm_motion.models.body.markers.proposals import BodySearch, blank_state
from pgm_motion.models.body.markers.sets import MarkerSet
from pgm_motion.models.body.markers.target import NO_TURN, SIZES, TURNS, USUAL_SIZE, target_of
from pgm_motion.models.body.markers.template import Template
from pgm_motion.models.body.markers.trial_priors import NamePriors, shipped_priors
from pgm_motion.models.body.trial import TrialJob

SHAPE_SITES = ("level_{}", "size_{}", "posture_{}", "mirrored_{}", "turn_{}_x", "turn_{}_y", "turn_{}_z")
NAMES = ["La", "Ra", "Lb", "Rb", "c", "d", "e"]
SET = MarkerSet(
    segments={"one": NAMES[:3], "two": NAMES[3:]}, optional=["c"], calibration=["d"], unanchored=["La"], inferred=["e"]
)


def small_case(parts, tracks, seed, offset=0.03):
    """Two of the tracks are seen by turns, and one stands still."""
    rng = np.random.default_rng(seed)
    pose = rng.normal(0, 0.2, (max(parts, tracks), 3))
    known = SET.renamed({name: name for name in NAMES[:parts]})
    template = Template.of(pose[:parts] + rng.normal(0, 0.004, (20, parts, 3)), NAMES[:parts], known)
    trial = pose[:tracks] + rng.normal(0, offset, (tracks, 3)) + rng.normal(0, 0.01, (20, tracks, 3))
    trial = trial @ Rotation.random(random_state=seed).as_matrix()
    if tracks > 4:
        trial[:10, -1] = trial[10:, -2] = np.nan
    seen = np.isfinite(trial[..., 0])
    return template, Evidence.of(trial, rng.uniform(0.6, 1, tracks), np.arange(tracks) / 2, seen.T @ seen, parts)


def sites_of(state, tracks):
    values = {f"name_{track}": code + 1 for track, code in enumerate(state[:tracks])}
    for body, shape in enumerate(state[tracks:].reshape(-1, SHAPE)):
        values |= {site.format(body): value for site, value in zip(SHAPE_SITES, shape, strict=True)}
    return {name: torch.tensor(value) for name, value in values.items()}


def log_joint(program, values):
    return poutine.trace(poutine.condition(program, values)).get_trace().log_prob_sum()


def exact_marginals(program, fixed):
    """By stock Pyro's enumeration of the whole joint table."""
    trace = poutine.trace(poutine.enum(poutine.condition(program, fixed), first_available_dim=-1)).get_trace()
    trace.compute_log_prob()
    sites = {name: node for name, node in trace.nodes.items() if "log_prob" in node and name != "in_use"}
    joint = sum(node["log_prob"] for node in sites.values())
    joint = (joint - joint.logsumexp(list(range(joint.dim())))).exp()
    axes = {name: node["infer"]["_enumerate_dim"] for name, node in sites.items() if not node["is_observed"]}
    return {name: joint.movedim(axis, 0).reshape(joint.shape[axis], -1).sum(1).numpy() for name, axis in axes.items()}


def name_chances(marginals, tracks):
    return np.array([marginals[f"name_{track}"][1:].reshape(-1, 2).sum(1) for track in range(tracks)])


@settings(max_examples=8)
@given(st.integers(0, 1000))
def test_the_compiled_density_is_the_programs_log_joint_but_for_a_constant(seed):
    rng = np.random.default_rng(seed)
    template, evidence = small_case(7, 9, seed)
    evidence = evidence._replace(
        called=rng.normal(size=(9, 8)) + 200 * (np.arange(72) == 2).reshape(9, 8), subject=np.array([1] + [-1] * 8)
    )
    priors = NamePriors(*(NamePriors() * rng.uniform(0.7, 1.4, len(NamePriors._fields))))
    codes = [rng.integers(-1, 28, 9) for _ in range(3)] + [2 * (rng.permutation(9) % 7), np.full(9, -1)]
    states = np.array([[*own, *rng.integers(np.tile(RANGES, 2))] for own in codes])
    slow = [log_joint(TrialProgram(template, evidence, priors, 2), sites_of(state, 9)).item() for state in states]
    assert len(template.corners) and evidence.stillness.any()
    assert np.diff(log_densities(target_of(evidence, template, priors), states)) == pytest.approx(
        np.diff(slow), abs=1e-5
    )


def test_the_program_scores_its_own_simulation_and_gradients_reach_every_prior():
    template, evidence = small_case(7, 9, 0)
    evidence = evidence._replace(lags=np.arange(9) == 0)
    priors = NamePriors(*(torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in NamePriors()))
    program = TrialProgram(template, evidence, priors, 2)
    simulated = [poutine.trace(program).get_trace().log_prob_sum() for _ in range(10)]
    whole = np.array([*range(0, 14, 2), 3, 2, *[3, 30, 1, 0, 20, 25, 30] * 2])
    whole[8] = whole[7] = 1
    total = sum(simulated) + log_joint(program, sites_of(whole, 9))
    gradients = torch.autograd.grad(total, list(priors))
    assert total.isfinite()
    assert [name for name, slope in zip(priors._fields, gradients, strict=True) if not slope.abs() > 0] == []


@pytest.mark.parametrize("seed", range(3))
def test_the_draws_are_those_of_exact_inference(seed):
    """With priors under which the turn and size say nothing, all else can be enumerated."""
    template, evidence = small_case(3, 3, seed, offset=0.08)
    evidence = evidence._replace(called=np.random.default_rng(seed).normal(0, seed, (3, 4)))
    priors = NamePriors(turn_weight=1e-9, least_size=1e-6, most_size=1e-6)
    fixed = dict(zip(SHAPE_SITES, (None, USUAL_SIZE, None, 0, *[NO_TURN] * 3), strict=True))
    fixed = {site.format(0): torch.tensor(value) for site, value in fixed.items() if value is not None}
    exact = exact_marginals(TrialProgram(template, evidence, priors), fixed)
    naming = name_tracks(target_of(evidence, template, priors), 1, 20_000, seed)
    drawn = (naming.names[..., None] == np.arange(3)).mean((0, 1))
    assert 0.1 < drawn.max(1).min() < 0.97
    assert drawn == pytest.approx(name_chances(exact, 3), abs=0.03)
    assert (naming.shapes[..., 0, :1] == np.arange(6)).mean((0, 1)) == pytest.approx(exact["level_0"], abs=0.03)


def test_the_table_is_the_posterior_of_its_own_program(tmp_path):
    """Nothing is changed from what ships. Exact inference is given each of some draws of the body's values."""
    rng = np.random.default_rng(0)
    pose = np.array([[0, 0, 0], [400, 0, 0], [150, 300, 12], [150, 310, -12]])
    fitted = pgm.fit(Body(), as_recording(pose + rng.normal(0, 0.3, (20, 4, 3)), list("abcd")))
    pose[2:] = [[160, 305, 0], [135, 305, 2]]
    trial = as_recording(pose + np.arange(40)[:, None, None] * [4, 0, 0] + rng.normal(0, 0.3, (40, 4, 3)), list("abcd"))
    write_netcdf(pgm.infer(fitted, trial, draws=2000), tmp_path / "posterior.nc")
    posterior = pgm.load(tmp_path / "posterior.nc")
    draws = (
        posterior["posterior"].to_dataset().isel(body=0, draw=slice(None, None, 100)).stack(sample=("chain", "draw"))
    )
    conditionals = []
    for number in range(draws.sizes["sample"]):
        draw = draws.isel(sample=number)
        turn = np.abs(TURNS[:, None] - draw["turn"].values).argmin(0)
        shape = [int(draw["level"]), np.abs(SIZES - float(draw["size"])).argmin(), int(draw["posture"]), 0, *turn]
        conditionals.append(
            name_chances(exact_marginals(pgm.posterior.program_of(posterior), sites_of(np.array(shape), 0)), 4)
        )
    table = posterior["tracks"]["chance"].values[:, 0]
    assert table.max(1).min() < 0.9
    assert table == pytest.approx(np.mean(conditionals, 0), abs=0.06)


def test_a_points_probability_is_the_share_of_draws_that_agree(static):
    points = spoiled(figure(200, seed=3, person=25))
    points[np.random.default_rng(0).random(points.shape[:2]) < 0.3] = np.nan
    posterior = pgm.infer(static, as_recording(points))
    draws = posterior["posterior"]
    track = np.tile(posterior["tracks"]["track_of"].values, (4, 100, 1))
    track[..., posterior["constant_data"]["tracklets"].values] = draws["track_of"].values
    names = np.where(track < 0, -1, np.take_along_axis(draws["name"].values, track, 2))
    labels = posterior["labels"]
    agrees = np.array([*static.parts, ""])[names][..., labels["tracklet"].values] == labels["label"].values
    assert (draws["track_of"].std(("chain", "draw")) > 0).any()
    assert labels["probability"].values == pytest.approx(agrees.mean((0, 1)), abs=1e-6)
    sites = poutine.trace(pgm.posterior.program_of(posterior)).get_trace().nodes
    assert {"bodies", "in_use", "spares", "size_0"} < set(sites) and any(site.startswith("track_of") for site in sites)


def test_draws_of_joins_are_those_of_exact_inference():
    rng = np.random.default_rng(0)
    tables = rng.normal(0, 1, (4, 3, 3))
    tables[0] += IMPOSSIBLE * np.fliplr(np.eye(3))[[1, 0, 2]]
    tables[1] += IMPOSSIBLE * (1 - np.eye(3))  # which no change of one site can cross
    pairs = np.array([[0, 1], [2, 3], [1, 2], [0, 3]])
    field = Field(np.arange(4), np.tile(np.arange(3), (4, 1)), rng.normal(0, 1, (4, 3)), pairs, tables)
    template, evidence = small_case(3, 3, 0)
    program = TrialProgram(template, evidence, shipped_priors().names, 1, field)
    exact = exact_marginals(program, sites_of(np.array([-1, -1, -1, *[0] * SHAPE]), 3))
    drawn = (sample_joins(field, np.ones(40_000), 0)[..., None] == np.arange(3)).mean(0)
    assert drawn == pytest.approx(np.array([exact[f"track_of_{site}"] for site in range(4)]), abs=0.02)


@given(st.integers(0, 1000))
def test_what_is_in_a_tracklets_way_is_found_as_by_brute_force(seed):
    rng = np.random.default_rng(seed)
    spans, asked = (np.sort(rng.integers(12, size=(2, count)), axis=0) for count in (9, 5))
    track_of, weight = rng.integers(-1, 3, 9), rng.random(9)
    overlaps = (spans[0] <= asked[1, :, None]) & (spans[1] >= asked[0, :, None])
    expected = (overlaps * weight) @ (track_of[:, None] == np.arange(3))
    assert in_the_way(track_of, weight, spans, asked, 3) == pytest.approx(expected)


def test_a_graft_takes_the_limb_that_another_state_has_right_and_leaves_the_one_it_has_wrong(static):
    naming = TrialJob(static, as_recording(figure(100, seed=2)), draws=1).label().naming
    tracks = len(naming.target.distance)
    track_of_part = np.argsort(naming.best[:tracks])
    ours, donor = naming.best.copy(), naming.best.copy()
    for state, limb in (ours, track_of_part[12:16]), (donor, track_of_part[16:20]):
        state[limb] = np.roll(state[limb], 1)
    search = BodySearch(naming.target, blank_state(tracks, 1), 0, np.random.default_rng(0))
    search.keep(ours[None], log_densities(naming.target, ours[None]))
    search.graft(donor)
    assert (search.best[:tracks] // 2).tolist() == (naming.best[:tracks] // 2).tolist()
