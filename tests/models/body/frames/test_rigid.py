import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation
from scipy.special import logsumexp
from scipy.stats import multivariate_t
from support.figures import NAMES, as_recording, as_table, figure, spoiled
from support.oracles import log_joint
from support.scoring import labels, recall

import pgm_motion as pgm
from pgm_motion.inference import trace_model
from pgm_motion.models import Body, Scene
from pgm_motion.models.body.frames.rigid.rigid_families import family_score, score_labeling
from pgm_motion.models.body.frames.rigid.shape import SUBSET_OF_MASK


@pytest.fixture(scope="module", params=[2, 3])
def toy(request):
    points = figure(200)[:, [0, 1, 2, 4], : request.param]
    return pgm.fit(Body(invariance="rigid"), as_table(points, NAMES[:4])), points


@given(st.randoms(), st.integers(0, 199))
def test_a_fast_score_is_the_programs_log_joint_in_any_position(toy, random, frame):
    fitted, points = toy
    program, axes = fitted.program(), fitted.dimensions
    chosen = np.array(random.sample([-1, -1, 0, 1, 2, 3], 4), np.int16)
    turn = Rotation.from_rotvec([random.random() * (axes == 3), 0, 3 * random.random()]).as_matrix()[:axes, :axes]
    observed = program.observe(as_recording(points[[frame]], NAMES[:4]))
    moved = observed.displays.points @ turn.T + 5000
    score = score_labeling(program.families, moved, observed.displays.log_clutter[0], chosen)
    values = {f"label_{name}": torch.tensor([int(slot) + 1]) for name, slot in zip(fitted.parts, chosen, strict=True)}
    values |= {"present": torch.ones(1, dtype=float)}
    assert log_joint(program, values, observed) == pytest.approx(score + np.log(0.5) + observed.without_body.item())


def test_a_family_is_student_t_in_its_parents_frame(rigid):
    families, pose = rigid.program().families, figure(5, seed=3)[0][np.argsort(NAMES)]
    part = families.order[0, -1]
    one, two, three = pose[families.neighbours[0, part, :3]]
    axes, triangle = np.linalg.qr(np.array([two - one, three - one]).T)
    axes *= np.sign(triangle.diagonal())
    local = (pose[part] - one) @ np.column_stack([axes, np.cross(*axes.T)])
    mean, whitener = (array[0, part, SUBSET_OF_MASK[0b111]] for array in (families.mean, families.whitener))
    root = np.linalg.inv(np.tril(whitener))
    expected = multivariate_t.logpdf(local, mean, root @ root.T, df=3) + families.log_seen[part]
    assert family_score(families, pose, 0.0, np.arange(20), 0, part) == pytest.approx(expected)


def test_with_few_parents_the_density_still_integrates_to_one(toy):
    fitted, points = toy
    families, rng, axes = (
        fitted.program(Scene(tolerance=(0.05, 0, 0))).families,
        np.random.default_rng(0),
        fitted.dimensions,
    )
    for visible in range(1, axes + 1):
        part, chosen = families.order[0, -1], np.full(4, -1)
        chosen[[part, *families.neighbours[0, part, :visible]]] = [part, *families.neighbours[0, part, :visible]]
        proposal, pose, weights = multivariate_t(points[0, part], 150**2 * np.eye(axes), df=3), points[0].copy(), []
        places = proposal.rvs(40_000, random_state=rng)
        for place, density in zip(places, proposal.logpdf(places), strict=True):
            pose[part] = place
            weights.append(
                np.exp(family_score(families, pose, 0.0, chosen, 0, part) - families.log_seen[part] - density)
            )
        assert np.mean(weights) == pytest.approx(
            1, abs=4 * np.std(weights) / 200 + 0.01
        )  # tails past the axis are lost


def test_the_search_finds_what_exact_inference_on_a_toy_does(toy):
    fitted, points = toy
    scene, recording = fitted.usual_scene(), as_recording(points[[7]], NAMES[:4])
    program = fitted.program(scene)
    observed = program.observe(recording)
    exact = trace_model(program, observed).exact()
    found = pgm.infer(fitted, recording, scene=scene)["marginals"]
    assert (found["best_labeling"].values[0] + 1).tolist() == [
        exact.map()[f"label_{part}"].item() for part in fitted.parts
    ]
    valid = [row for row in itertools.product(range(-1, 4), repeat=4) if len({*row} - {-1}) == sum(n >= 0 for n in row)]
    brute = logsumexp(
        [
            score_labeling(program.families, observed.displays.points, observed.displays.log_clutter[0], np.array(row))
            for row in valid
        ]
    )
    assert exact.log_evidence().item() - observed.without_body.item() == pytest.approx(
        np.logaddexp(0, brute) - np.log(2)
    )
    assert found["log_odds"].item() == pytest.approx(brute, abs=0.1)


def test_single_frames_in_any_heading_and_unit(rigid):
    table = as_table(spoiled(np.concatenate([figure(3, seed) for seed in range(1, 12)])))
    given = labels(rigid, table, single_frames=True)
    assert recall(given, pgm.read(table)) > 0.98
    for unit in (1000, 25.4):
        scaled = table.assign(**{axis: table[axis] / unit for axis in "xyz"})
        assert (labels(rigid, scaled, single_frames=True) == given).all()


@pytest.mark.parametrize(("points", "spread"), [(20, 1), (50, 1), (30, 0.2)])
def test_a_cloud_of_still_points_is_no_body_in_any_unit(rigid, points, spread):
    for seed in range(5):
        cloud = np.random.default_rng(seed).normal(0, spread * rigid.radius, (1, points, 3)).repeat(8, 0)
        table = as_table(cloud, [""] * points).drop(columns="label")
        posterior = pgm.infer(rigid, table, single_frames=True, draws=0)
        assert (posterior["labels"]["label"] == "").all()


def test_a_brief_body_is_found_though_most_frames_hold_only_two_near_points(rigid):
    pair = as_table(np.tile([[0, 0, 0], [rigid.radius / 500, 0, 0]], (200, 1, 1)), ["", ""])
    body = as_table(figure(5, seed=3), NAMES)
    recording = pgm.read(pd.concat([pair, body.assign(frame=body["frame"] + 200)]))
    assert recall(labels(rigid, recording, single_frames=True), recording) > 0.95


def test_a_mirror_image_is_far_less_likely(rigid):
    pose = figure(1, seed=2)
    odds = [pgm.infer(rigid, as_table(each))["marginals"]["log_odds"].item() for each in (pose, pose * [-1, 1, 1])]
    assert odds[0] > odds[1] + 30


@pytest.mark.parametrize("training", ["moving", "static"])
def test_a_new_person_through_a_whole_trial(training, rigid):
    fitted = rigid if training == "moving" else pgm.fit(Body(), as_table(figure(1, swing=0)))
    trial = as_recording(spoiled(figure(400, seed=5, person=5)))
    assert recall(labels(fitted, trial), trial) > 0.99


def test_an_animal_seen_from_above():
    def animal(seed):
        time, rng = np.arange(300)[:, None], np.random.default_rng(seed)
        body = np.array([40, 28 + 9j, 28 - 9j, 0, -20 + 14j, -20 - 14j, -38]) * np.exp(
            0.2j * np.sin(time / 9) * [1, 1, 1, 0, 0, 0, -1]
        )
        points = body * np.exp(1j * (time / 40 + 2 * seed)) + time
        return as_recording(np.stack([points.real, points.imag], -1) + rng.normal(0, 0.3, (300, 7, 2)), list("abcdefg"))

    assert recall(labels(pgm.fit(Body(invariance="rigid"), animal(0)), animal(1)), animal(1)) == 1


def test_a_given_occlusion_is_summed_out_as_the_program_says(toy, double):
    fitted, points = toy
    window = fitted.usual_scene().window
    scene = Scene(occlusion=0.3, detection=0.9, presence=0.5, unit=1, bodies=1, adapt=False, window=window)
    shown = pgm.read(as_table(points[:1, :3], NAMES[:3]))
    posterior = pgm.infer(fitted, shown, scene=scene, single_frames=True)
    exact = trace_model(pgm.posterior.program_of(posterior)).exact().marginals()
    assert posterior["marginals"]["log_odds"].item() == pytest.approx(exact["present"].log().diff().item(), abs=0.05)
    assert "phase" not in exact and "phase" not in posterior["posterior"]


def test_a_simulated_body_keeps_the_distances_of_its_segment():
    pose = figure(1)[:, :4]
    fitted = pgm.fit(Body(), as_table(pose, NAMES[:4]))
    drawn = fitted.simulate(200, Scene(presence=1, detection=1, clutter=0)).poses(NAMES[:4], list("xyz"))
    assert np.median([pdist(each) for each in drawn], axis=0) == pytest.approx(pdist(pose[0]), rel=0.03)


def test_simulated_bodies_can_be_labeled(rigid):
    shown = rigid.simulate(30, Scene(presence=1, detection=0.97))
    assert recall(labels(rigid, shown, single_frames=True), shown) > 0.8


def test_training_files_in_other_units_and_with_a_marker_seen_once(rigid):
    first, second = figure(100), figure(100, seed=1) / 1000
    first[:, 3] = second[1:, 3] = np.nan
    fitted = pgm.fit(Body(), [as_table(first), as_table(second)])
    assert fitted.parts == NAMES and fitted.radius == pytest.approx(rigid.radius, rel=0.2)


def test_it_saves_and_other_recipes_and_settings_are_refused(rigid, tmp_path):
    rigid.save(tmp_path / "model.nc")
    assert pgm.load(tmp_path / "model.nc").to_tree().identical(rigid.to_tree())
    with pytest.raises(pgm.InputError, match=r"too wide.*'search'"):
        pgm.infer(rigid, as_table(figure(1)), recipe="junction-tree")
    with pytest.raises(pgm.InputError, match="phases does not apply"):
        Body(invariance="rigid", phases=4)
    with pytest.raises(pgm.InputError, match='add invariance = "global"'):
        Body(phases=4).resolved(3)


def test_a_raw_trial_of_another_person_holds_its_clusters_together(data):
    fitted = pgm.fit(Body(), [data / f"markers/clusters_{name}.c3d" for name in ("kneel_to_prone", "prone_to_run")])
    raw = pgm.read(data / "markers/clusters_raw.c3d")
    poses = pgm.posterior.labeled_recording(pgm.infer(fitted, raw), raw).poses(fitted.parts, list("xyz"))
    assert np.isfinite(poses).mean() > 0.9
    for prefix in ("LTH", "RTH", "LSH", "RSH", "LUA", "RUA", "LFA", "RFA", "PV", "LB"):
        cluster = poses[:, [name.startswith(prefix) for name in fitted.parts]]
        distances = np.linalg.norm(cluster[:, :, None] - cluster[:, None], axis=-1)
        assert cluster.shape[1] == 4 and np.nanmax(np.nanstd(distances, axis=0)) < 5, prefix
    heights = [np.nanmean(poses[:, fitted.parts.index(name), 2]) for name in ("LHEE", "LTHDP", "PVUL", "LBUL", "BHD")]
    assert heights == sorted(heights)
