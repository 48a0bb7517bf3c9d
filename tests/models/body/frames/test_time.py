import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyro import poutine
from scipy.interpolate import CubicSpline
from scipy.spatial.distance import cdist
from support.figures import FPS, NAMES, as_recording, as_table, figure, spoiled
from support.oracles import one_frame, small_body, small_scene
from support.scoring import labels, recall

import pgm_motion as pgm
from pgm_motion.data.frames import Frames
from pgm_motion.inference import Search, trace_model
from pgm_motion.models import Body, Scene
from pgm_motion.models.body.frames import pooling
from pgm_motion.models.body.frames.phase_chain import PhaseChain
from pgm_motion.models.body.frames.pooling import CLUTTER, decide
from pgm_motion.models.body.lapses import Lapses
from pgm_motion.models.body.tracklets.linking import Tracklets, link_frames
from pgm_motion.models.body.tracklets.nearest_links import AMBIGUITY, FIRST_GATE, _find_nearest
from pgm_motion.ops.hmm import forward_backward


def tracklets(table, radius=400):
    recording = pgm.read(table, fps=FPS)
    return link_frames(recording, Frames.of(recording, list("xyz")), radius)


def test_tracklets_are_long_and_pure():
    table = as_table(spoiled(figure(500)), [*NAMES, "ghost", "other ghost"])
    linked = tracklets(table)
    assert table.groupby(linked.of_point)["label"].nunique().max() == 1 and len(linked) < 80


def test_a_pair_that_is_close_but_finely_measured_is_linked():
    rng = np.random.default_rng(0)
    places = rng.uniform(0, 300, (10, 3))
    points = np.vstack([places, places[0] + 1.2]) + rng.normal(0, 0.05, (100, 11, 3))
    table = as_table(points, NAMES[:11])
    assert len(tracklets(table)) < 30


@given(st.integers(0, 1000))
def test_the_nearest_points_within_reach_are_those_that_all_pairs_give(seed):
    rng = np.random.default_rng(seed)
    live = np.zeros((40, 11))
    live[:, :3] = rng.uniform(0, 2, (40, 3))
    points = live[:30, :3] + rng.normal(0, 0.1, (30, 3))
    near_points, near_slots = np.empty((2, 40, 3))
    _find_nearest(live, points, 1, 1.0, near_points, near_slots)
    squared = cdist(live[:, :3], points, "sqeuclidean")
    reach = (FIRST_GATE / AMBIGUITY) ** 2
    for found, all_pairs in (near_points, squared), (near_slots[:30], squared.T):
        assert found[:, :2].clip(max=reach) == pytest.approx(np.sort(all_pairs)[:, :2].clip(max=reach))


def test_a_files_tracks_are_broken_where_they_swap():
    table = as_table(figure(100))
    table["track"] = table["label"].where(table["frame"] < 50, table["label"].replace({"s1m0": "s1m1", "s1m1": "s1m0"}))
    assert table.groupby(tracklets(table).of_point)["label"].nunique().max() == 1


def test_a_files_tracks_link_what_geometry_alone_would_not():
    steps = np.random.default_rng(0).choice([-7.0, 7.0], (60, 2, 3)) * [1, 0, 0]
    table = as_table(steps + np.array([[0, 0, 0], [0, 60, 0]]), ["a", "b"])
    assert len(tracklets(table.assign(track=table["label"]))) < len(tracklets(table))


def test_unrelated_frames_are_not_linked(fitted):
    shown = pgm.read(fitted.simulate(200).table, fps=60)
    assert (labels(fitted, shown) == labels(fitted, shown, single_frames=True)).all()


@given(st.integers(0, 1000))
def test_smoothing_matches_brute_force(seed):
    rng = np.random.default_rng(seed)
    likelihood, initial, transition, follows = (
        rng.random((4, 3)),
        rng.dirichlet([1] * 3),
        rng.dirichlet([1] * 3, 3),
        rng.random(4) < 0.7,
    )
    expected = np.zeros((4, 3))
    for path in itertools.product(range(3), repeat=4):
        steps = [transition[path[t - 1], s] if t and follows[t] else initial[s] for t, s in enumerate(path)]
        expected[range(4), path] += np.prod(steps) * likelihood[range(4), path].prod()
    assert forward_backward(likelihood, initial, transition, follows).posterior == pytest.approx(
        expected / expected.sum(1, keepdims=True)
    )


@pytest.mark.parametrize("lapses", [Lapses(), Lapses(0.2, 0.3)])
@pytest.mark.parametrize("seed", range(3))
def test_linked_frames_table_and_draws_are_exact_in_their_program(seed, lapses, double):
    fitted = replace(small_body(seed, ((), (0,)), "local", velocity=False), lapses=lapses)
    scene = small_scene(fitted, presence=0.7, unit=1, mirrored=(False, False))
    still = one_frame(fitted, scene, seed, count=2)[0].table.assign(track=[0, 1])
    table = pd.concat([still.assign(frame=t, x=still["x"] + [0.015 * t, -0.015 * t]) for t in range(4)])[:-1]
    posterior = pgm.infer(fitted, table, scene=scene, recipe=Search(beam=100, margin=100, gate=100), draws=1000)
    assert posterior["labels"]["tracklet"].values.tolist() == [0, 1, 0, 1, 0, 1, 0]
    shapes = {"centroid": 2, "scale": (), "speed": ()}  # which a local body does not use
    unused = {f"{name}_{t}": torch.ones(shape) for t in range(4) for name, shape in shapes.items()}
    program = poutine.block(poutine.condition(pgm.posterior.program_of(posterior), unused), hide=list(unused))
    exact = trace_model(program).exact().marginals()
    names = np.array([exact[f"name_{number}"][:-1] for number in range(2)])
    phases = np.array([exact[f"smoothed_phase_{t}"] for t in range(4)])
    assert posterior["marginals"]["assignment"].values == pytest.approx(names, abs=1e-4)
    assert posterior["marginals"]["phase_probability"].values == pytest.approx(phases, abs=1e-4)
    drawn = posterior["posterior"]
    assert (drawn["name"].values[..., None] == [0, 1]).mean((0, 1)) == pytest.approx(names, abs=0.035)
    assert (drawn["label"][:, :, -1] == 6).mean(("chain", "draw")).values == pytest.approx(names[0], abs=0.035)
    assert (drawn["phase"] == 1).mean(("chain", "draw")).values == pytest.approx(phases[:, 1], abs=0.035)
    assert (np.diff(drawn["phase"]) == 0).mean() > 0.8


def test_smoothed_phases_are_those_of_a_program_whose_frames_own_phases_are_a_chain(double):
    fitted = small_body(0, ((), (0,)), "local", velocity=False)
    fitted = replace(fitted, transition=np.array([[0.9, 0.1], [0.2, 0.8]]))
    scene = small_scene(fitted, presence=0.1, unit=1, mirrored=(False, False))
    still = one_frame(fitted, scene, 0, count=2)[0].table.assign(track=[0, 1])
    table = pd.concat([still.assign(frame=t, x=still["x"] + [0.015 * t, -0.015 * t]) for t in range(3)])
    posterior = pgm.infer(fitted, table, scene=scene, recipe=Search(beam=100, margin=100, gate=100), draws=0)
    program = fitted.program(Scene.model_validate_json(posterior.attrs["scene"]))
    shapes = {"centroid": 2, "scale": (), "speed": ()}
    unused = {f"{name}_{t}": torch.ones(shape) for t in range(3) for name, shape in shapes.items()}
    chained = poutine.condition(pgm.models.TemporalProgram(program, fitted.transition), unused)
    exact = trace_model(chained, program.observe(pgm.read(table)), [0, 1] * 3).exact().marginals()
    phases = np.array([exact[f"phase_{t}"] for t in range(3)])
    assert posterior["marginals"]["phase_probability"].values == pytest.approx(phases, abs=1e-4)


def test_each_run_of_linked_frames_has_its_own_path_of_phases():
    likelihood = np.random.default_rng(0).random((6, 2))
    follows = np.array([False, True, False, False, True, True])
    chain = PhaseChain(likelihood, follows, np.array([0.3, 0.7]), np.array([[0.9, 0.1], [0.2, 0.8]]))
    assert chain.drawn((4000,), np.random.default_rng(0)).mean(0) == pytest.approx(chain.smoothed()[:, 1], abs=0.035)


def test_the_parts_that_are_taken_for_clutter_are_so_many_for_each_one_named():
    looks = np.array([[1.0, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 1]])
    points = np.array([6, 4, 30, 10])
    lapsed = Lapses(unplaced=0.2).rates_in(looks, points).allow_for(looks.copy())
    assert points[2:] @ lapsed[2:, :-1].sum(1) == pytest.approx(0.2 * 10)


def test_a_tracklets_name_is_that_of_any_of_its_frames_alike():
    tracklets = Tracklets(Frames(np.array([0, 2, 4, 5]), np.zeros((5, 2)), np.arange(5)), np.array([0, 1, 1, 0, 0]))
    labels = np.tile([[0, 1], [0, -1], [-1, 0]], (3, 1, 1))
    names = pooling.witnessed(labels, tracklets, np.array([0.1, 0.4, 0.9]))
    assert names.tolist() == [[0, 1], [CLUTTER, 1], [1, 0]]
    assert pooling.as_labels(names, tracklets, np.ones((2, 3), np.float32))[2].tolist() == [[1, 0], [0, 1], [-1, 0]]


def test_a_kept_name_stands_in_the_draws_and_the_program_whatever_it_looks_like(fitted):
    table = pgm.models.walker(6, person=9).table
    is_kept = (table["label"] == "head").to_numpy()
    posterior = pgm.infer(fitted, table.assign(label=np.where(is_kept, "neck", "")), keep_labels=True)
    assert (posterior["posterior"]["label"].sel(part="neck") == np.flatnonzero(is_kept)).all()
    tracklet = posterior["labels"]["tracklet"].values[is_kept][0]
    site = poutine.trace(pgm.posterior.program_of(posterior)).get_trace().nodes[f"name_{tracklet}"]
    assert site["value"] == fitted.parts.index("neck")


def test_a_noisy_strangers_tracklets_are_seldom_sure_and_wrong(walks):
    fitted = pgm.fit(Body(phases=8), walks[:1])
    walk = pgm.models.among_clutter(pgm.models.walker(200, person=9), visible=14, clutter=5).table
    noisy = walk.assign(vx=walk["vx"] + np.random.default_rng(0).normal(0, 0.3, len(walk)))
    found = pgm.infer(fitted, pgm.read(noisy, fps=60))["labels"]
    assert ((found["label"].values != walk["label"]) & (found["probability"].values > 0.95)).mean() < 0.01


def test_markers_that_are_close_beside_the_body_are_still_followed():
    points = figure(100)
    points[:, 1] = points[:, 0] + (8, 0, 0)
    assert len(tracklets(as_table(points))) < 2 * len(NAMES)


@pytest.mark.parametrize("invariance", ["rigid", "global"])
def test_two_noisy_mice_are_named_rightly_or_doubtfully(data, tmp_path, invariance):
    mice = pgm.read(data / "formats/testDLC_csv_table_madlc.csv", fps=30).table
    early, late = (pgm.read(mice[(mice["frame"] < 50) == half], fps=30) for half in (True, False))
    pgm.fit(Body(invariance=invariance), early).save(tmp_path / "model.nc")
    found = pgm.infer(pgm.load(tmp_path / "model.nc"), late)["labels"]
    right, probability = found["label"].values == late.labels, found["probability"].values
    assert (~right & (probability > 0.95)).mean() < 0.01 and abs(probability.mean() - right.mean()) < 0.1


@given(st.integers(0, 1000))
def test_no_name_goes_to_two_tracklets_at_once(seed):
    rng = np.random.default_rng(seed)
    first = rng.integers(10, size=8)
    last, probability = first + rng.integers(5, size=8), rng.dirichlet([1] * 4, 8)
    verdict = decide(probability, np.arange(8), first, last, 15)
    for one, two in itertools.combinations(range(8), 2):
        assert (
            verdict[one] == CLUTTER or verdict[one] != verdict[two] or last[one] < first[two] or last[two] < first[one]
        )
    assert verdict[0] == probability[0, :3].argmax() or probability[0].argmax() == 3


def test_time_mends_what_single_frames_get_wrong_and_smooths_phases(walks):
    fitted = pgm.fit(Body(phases=8, velocity=False), walks)
    walk = pgm.models.among_clutter(pgm.models.walker(200, person=9), visible=14, clutter=60).table
    walk = pgm.read(walk, fps=60)
    pooled, single = pgm.infer(fitted, walk), pgm.infer(fitted, walk, single_frames=True)
    assert recall(pooled["labels"]["label"].values, walk) > recall(single["labels"]["label"].values, walk)
    changes = [
        (np.diff(each["marginals"]["phase_probability"].argmax("phase")) != 0).sum() for each in (pooled, single)
    ]
    assert changes[0] <= changes[1]


def test_linked_frames_have_the_phases_that_the_chain_gives_their_single_ones(fitted):
    table = pgm.models.walker(60, person=9).table
    alone = pgm.infer(fitted, table, single_frames=True)["marginals"]["phase_probability"].max("phase")
    first = int(alone[:-5].idxmin())
    walk = pgm.read(table[table["frame"].between(first, first + 5)], fps=60)
    scene = pgm.models.Scene(adapt=False)
    linked, single = (
        pgm.infer(fitted, walk, scene=scene, single_frames=alone)["marginals"]["phase_probability"].values
        for alone in (False, True)
    )
    joint = single[0]
    for frame in single[1:]:
        joint = joint[..., None] * fitted.transition_at(60) * frame / fitted.weights
    assert linked[0] == pytest.approx(joint.reshape(8, -1).sum(1) / joint.sum(), abs=1e-4)
    assert np.abs(linked - single).max() > 0.01


def test_velocities_are_derived_for_labeling_and_for_fitting(walks, fitted):
    def still(walk):
        return pgm.read(walk.table.drop(columns=["vx", "vy"]), fps=60)

    walk = pgm.models.walker(100, person=9)
    derived = pgm.fit(Body(phases=8, velocity=True), map(still, walks))
    assert (
        derived.spread[:3] == pytest.approx(fitted.spread[:3], rel=0.1)
        and recall(labels(derived, still(walk)), walk) > 0.95
    )
    assert recall(labels(fitted, still(walk)), walk) > 0.85
    with pytest.raises(pgm.InputError, match="frame rate"):
        pgm.infer(fitted, still(walk).table)


def assert_identities_hold(fitted, table, fps):
    recording = pgm.read(table, fps=fps)
    posterior = pgm.infer(fitted, recording)
    found = pgm.posterior.labeled_points(posterior, recording)
    assert (found["label"] == found["input_label"]).mean() > 0.98
    counts = pd.crosstab(found["who"], found["individual"]).drop(columns="", errors="ignore").to_numpy()
    assert counts.shape == (2, 2) and (counts > 0).sum() == 2
    assert not found.query("label != ''").duplicated(["frame", "individual", "label"]).any()
    return posterior


def test_two_rigid_bodies_who_come_and_go(rigid, tmp_path):
    one, two = figure(300, seed=1), figure(300, seed=2, place=(2200, 0, 0))[::-1].copy()
    one[250:], two[:60], two[240:] = np.nan, np.nan, np.nan
    lone = pd.DataFrame({"frame": [290], "x": 0.0, "y": 0.0, "z": 0.0, "label": "", "who": "a"})
    table = pd.concat([as_table(one).assign(who="a"), as_table(two).assign(who="b"), lone])
    posterior = assert_identities_hold(rigid, table, FPS)
    there = (
        pgm.posterior.frame_scores(posterior)
        .assign(there=lambda rows: rows["log_odds"] > 0)
        .groupby("frame")["there"]
        .sum()
    )
    assert there[[10, 100, 270, 290]].tolist() == [1, 2, 0, 0]
    pgm.posterior.write_report(posterior, tmp_path / "page.html")
    assert "There are 2 individuals" in (tmp_path / "page.html").read_text()


def test_two_walkers(fitted):
    one, two = (pgm.models.walker(80, person=person).table for person in (8, 9))
    assert_identities_hold(fitted, pd.concat([one.assign(who="a"), two.assign(who="b", x=two["x"] + 1.5)]), 60)


def test_a_doubled_body_is_one_body_and_keeps_its_names(fitted):
    walk = pgm.models.walker(10, person=9).table
    found = pgm.posterior.labeled_points(pgm.infer(fitted, pd.concat([walk, walk])))
    assert "individual" not in found and (found["label"] != "").sum() > 0.9 * len(walk)


def test_filled_gaps_beat_splines_and_say_how_sure_they_are():
    truth = figure(500)
    points = truth.copy()
    points[100:180, 5], points[300:320, 17], points[200:400, 9], points[:20, 2] = np.nan, np.nan, np.nan, np.nan
    filled = pgm.posterior.fill_gaps(as_recording(points)).table.query("modelled == 1")
    assert filled.groupby("label").size().to_dict() == {NAMES[5]: 80, NAMES[17]: 20}
    for name, rows in filled.groupby("label"):
        part = NAMES.index(name)
        seen = np.flatnonzero(np.isfinite(points[:, part, 0]))
        ours = np.linalg.norm(rows[["x", "y", "z"]] - truth[rows["frame"], part], axis=1)
        spline = np.linalg.norm(
            CubicSpline(seen, points[seen, part])(rows["frame"]) - truth[rows["frame"], part], axis=1
        )
        assert ours.mean() < spline.mean() and 0.2 < np.sqrt((ours**2).mean()) / rows["sd"].mean() < 5


def test_two_deviations_hold_nearly_all_filled_points_of_a_real_trial_and_one_does_not(data):
    table = pgm.read(data / "markers/cmu_85_02.c3d").table.astype({"label": str})
    names = sorted(set(table["label"]))
    first = dict(zip(names, np.random.default_rng(0).integers(50, 700, len(names)), strict=True))
    gapped = table[~(table["frame"] - table["label"].map(first)).between(0, 40)]
    filled = pgm.posterior.fill_gaps(pgm.read(gapped, fps=120)).table.query("modelled == 1").astype({"label": str})
    truth = filled[["frame", "label"]].merge(table)
    miss = np.linalg.norm(filled[list("xyz")].to_numpy() - truth[list("xyz")].to_numpy(), axis=1) / filled["sd"]
    assert (miss < 1).mean() < 0.9 < (miss < 2).mean()


def test_two_real_flies_of_three_parts_each(data):
    flies = pgm.read(data / "formats/predictions.analysis.h5")
    found = pgm.posterior.labeled_points(pgm.infer(pgm.fit(Body(invariance="rigid"), flies), flies), flies)
    assert (found["label"] == found["input_label"]).mean() > 0.85  # head and abdomen are nearly symmetric


@pytest.mark.parametrize("signs", [(-1, 1), (1, -1)])
def test_a_mirrored_picture_is_named_in_its_own_axes(fitted, signs):
    table = pgm.models.among_clutter(pgm.models.walker(30, person=9), visible=14, clutter=5).table
    turned = table.assign(
        **{name: table[name] * sign for name, sign in zip(("x", "y", "vx", "vy"), signs * 2, strict=True)}
    )
    usual, mirrored = (pgm.infer(fitted, pgm.read(points, fps=60)) for points in (table, turned))
    assert (usual["labels"]["label"] == mirrored["labels"]["label"]).all()
    assert mirrored["marginals"]["centroid"].values == pytest.approx(usual["marginals"]["centroid"].values * signs)
    assert mirrored["observed_data"]["points"].values[:, :2] == pytest.approx(turned[["x", "y"]].to_numpy())
