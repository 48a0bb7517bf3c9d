"""A lab's day: trials of a rigid body, their mishaps, corrections and audits."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from support.figures import FPS, NAMES, as_recording, as_table, figure, spoiled
from support.scoring import recall

import pgm_motion as pgm
from pgm_motion.data.frames import Frames
from pgm_motion.data.netcdf import write_netcdf
from pgm_motion.models import Body
from pgm_motion.models.body.markers import density, sampler
from pgm_motion.models.body.markers.joining.kempe import sample_joins
from pgm_motion.models.body.markers.marker_tracks import find_tracks
from pgm_motion.models.body.markers.rehearsal import rehearse
from pgm_motion.models.body.markers.trial_priors import shipped_priors
from pgm_motion.models.body.results.disagreements import doubts
from pgm_motion.models.body.tracklets.linking import link_markers
from pgm_motion.models.body.trial import TrialJob
from pgm_motion.models.labeled.labels import findings


def verdicts(fitted, recording, **settings):
    labels = pgm.infer(fitted, recording, draws=0, **settings)["labels"]
    return labels["label"].values, labels["probability"].values


def test_a_marker_placed_far_off_keeps_its_name_and_a_spare_gets_none(static):
    points = figure(300, seed=2)
    points[:, 5] += 0.3 * (points[:, 5] - points[:, 4])
    spare = points[:, [9]] + 0.45 * (points[:, [10]] - points[:, [9]])
    trial = as_recording(np.hstack([points, spare]))
    posterior = pgm.infer(static, trial, draws=0)
    assert (posterior["labels"]["label"].values == trial.labels).all()
    assert "worn but not in the model: 1" in " ".join(findings(posterior))


def test_a_fallen_marker_loses_its_name(static):
    points = figure(400, seed=3)
    points[150:, 6] = points[150, 6] + np.random.default_rng(0).normal(0, 0.2, (250, 3))
    trial = as_recording(points)
    named = trial.table[verdicts(static, trial)[0] == NAMES[6]]
    assert (named["label"] == NAMES[6]).all() and named["frame"].min() == 0 and 140 < named["frame"].max() < 190


def test_feet_are_found_although_the_ankle_markers_of_the_static_trial_were_taken_off(data):
    fitted = pgm.fit(Body(), data / "labs/runner_static.csv.gz")
    table = pgm.read(data / "labs/runner_run.csv.gz").table.astype({"label": str})
    names = sorted(set(table["label"]) - {""})
    for seed in range(1, 17, 5):
        rng = np.random.default_rng(seed)
        gap_of = dict(zip(rng.choice(names, 20), rng.choice(table["frame"], 20), strict=True))
        trial = pgm.read(table[~(table["frame"] - table["label"].map(gap_of)).between(0, 40)], fps=60)
        labeled = TrialJob(fitted, trial, draws=1).label()
        tracklets = labeled.tracklets
        searched = np.append(labeled.naming.best[: len(labeled.tracks.coverage)] // 2, -1)[labeled.tracks.track_of]
        found = np.array([*fitted.parts, ""])[searched[tracklets.of_point]]
        assert (found == trial.labels[tracklets.frames.rows]).mean() > 0.995


def test_a_marker_that_is_lost_as_it_falls_loses_its_name_on_the_way_down(static):
    points = figure(400, seed=3)
    seconds = np.arange(32)[:, None] / FPS
    points[200:232, 6] += seconds**2 * [0, 0, -4905]
    points[232:, 6] = np.nan
    trial = as_recording(points)
    assert 195 < trial.table["frame"][verdicts(static, trial)[0] == NAMES[6]].max() < 218  # 15 cm down


@pytest.mark.parametrize("marker", [2, 9, 14])
def test_a_ghost_in_a_gap_does_not_keep_its_marker_from_coming_back(static, marker):
    points = figure(600, seed=6)
    ghost = np.full((600, 1, 3), np.nan)
    ghost[480:575, 0] = points[480:575, marker] + [0, 12, 12]
    points[440:560, marker] = np.nan
    trial = as_recording(np.hstack([points, ghost]))
    assert (verdicts(static, trial)[0] == trial.labels).all()


def test_a_reflection_that_stands_where_an_unused_marker_would_be_gets_no_name(static):
    points = figure(150, seed=7, swing=0.15) - np.arange(150)[:, None, None] * [2.5, 0.8, 0]
    points[:, 14] = points[30, 14] + np.random.default_rng(0).normal(0, 1, (150, 3))
    points[60:, 14] = np.nan
    trial = as_recording(points, ["" if name == NAMES[14] else name for name in NAMES])
    assert (verdicts(static, trial)[0] == trial.labels).all()


@pytest.mark.parametrize("seed", range(3))
def test_two_people_in_one_marker_set_do_not_exchange_limbs(static, seed):
    trial = as_recording(np.hstack([figure(100), figure(100, 1, place=(2500, 0, 0))]), NAMES * 2)
    labels = pgm.infer(static, trial, draws=0, seed=seed)["labels"]
    assert pd.crosstab(labels["individual"].values, trial.table["x"] > 1500).max(axis=1).tolist() == [2000, 2000]
    assert labels["probability"].min() > 0.95


def test_a_mirrored_trial_is_named_and_said_to_be(rigid):
    trial = as_recording(figure(200, seed=4)[..., [0, 2, 1]])
    posterior = pgm.infer(rigid, trial)
    assert recall(posterior["labels"]["label"].values, trial) == 1 and posterior["posterior"]["mirrored"].all()
    assert "mirror image" in " ".join(findings(posterior))


def test_reflections_are_no_second_body_and_another_marker_set_is_no_body(static):
    rng = np.random.default_rng(0)
    floor = rng.uniform([-500, -500, -600], [1000, 500, -580], (12, 3)) + rng.normal(0, 0.3, (200, 12, 3))
    trial = as_recording(np.hstack([figure(200, seed=5), floor]))
    assert (verdicts(static, trial)[0] == trial.labels).all()
    for seed, person in product(range(5, 9), (120, 200)):
        assert (verdicts(static, as_recording(figure(200, seed, person=person)))[0] == "").all()


def test_one_kept_frame_overrules_the_model_for_the_whole_trial(static):
    table = as_table(spoiled(figure(300, seed=6)))
    truth = table["label"].replace({"s1m0": "s1m1", "s1m1": "s1m0"})
    frame = table["frame"][truth != ""].mode()[0]
    kept = pgm.read(table.assign(label=truth.where(table["frame"] == frame, "")), fps=FPS)
    name, probability = verdicts(static, kept, keep_labels=True)
    assert (name == truth)[truth != ""].mean() > 0.995 and probability[kept.labels != ""].min() > 0.999


def test_kept_names_hold_even_where_they_change_along_a_tracklet(static):
    table = as_table(figure(100, seed=6))
    late = table["frame"] >= 50
    table.loc[late, "label"] = table["label"].replace({"s1m0": "s1m1", "s1m1": "s1m0", "s2m0": "(clutter)"})[late]
    name = verdicts(static, pgm.read(table, fps=FPS), keep_labels=True)[0]
    assert (name == table["label"].replace("(clutter)", "")).all()
    table.loc[table["label"] == "s0m0", "label"] = "s0m1"
    with pytest.raises(pgm.InputError, match="frame 0 has two points named 's0m1'"):
        verdicts(static, pgm.read(table, fps=FPS), keep_labels=True)


def test_a_gaussian_body_keeps_names_too(fitted):
    table = pgm.models.walker(40, person=9).table
    one, other = table["label"].unique()[:2]
    truth = table["label"].replace({one: other, other: one})
    kept = pgm.read(table.assign(label=truth.where(table["frame"] == 20, "")), fps=60)
    assert (verdicts(fitted, kept, keep_labels=True)[0] == truth).mean() > 0.97


def swapped(points, frames):
    points = points.copy()
    points[frames, [4, 9]] = points[frames, [9, 4]]
    return points


def test_an_audit_finds_a_swap_and_nothing_else(static, command, tmp_path):
    points = figure(200, seed=7)
    assert pgm.audit(static, as_recording(points)).empty
    static.save(tmp_path / "model.nc")
    as_table(swapped(points, slice(60, 90))).to_csv(tmp_path / "trial.csv", index=False)
    assert command("audit model.nc trial.csv --fps 100 -o spans.csv")[0] == 0
    spans = pd.read_csv(tmp_path / "spans.csv")
    assert spans.iloc[:, :4].values.tolist() == [["s1m0", 60, 90, "s2m1"], ["s2m1", 60, 90, "s1m0"]]
    assert (
        "s1m0 in frames 60 to 89, which looks like s2m1" in command("label model.nc trial.csv --fps 100 -o out.csv")[1]
    )


def test_an_audit_weighs_a_close_call_against_the_name_that_a_person_gave(static):
    trial = as_recording(figure(20, seed=7))
    posterior = pgm.infer(static, trial, draws=0)
    names = trial.table["label"].astype(str).replace({"s1m0": "s1m1", "s1m1": "s1m0"})
    exchanged = pgm.read(trial.table.assign(label=names), fps=FPS)
    assignment = posterior["marginals"]["assignment"].values
    sure = assignment[:, 4:6].round()
    for share, doubt in (0.3, 0.007 / 0.308), (0.0, 0.01 / 0.011):
        assignment[:, 4:6] = (1 - share) * sure + share * sure[:, ::-1]
        assert doubts(posterior, exchanged).max() == pytest.approx(doubt, rel=1e-3)


def test_fit_leaves_out_what_it_doubts():
    points = figure(300, seed=8)
    with pytest.warns(UserWarning, match="left out 120 points .* s1m0 in frames 100 to 159"):
        fitted = pgm.fit(Body(), as_recording(swapped(points, slice(100, 160))))
    assert np.nanstd(np.linalg.norm(fitted.poses[:, 4] - fitted.poses[:, 5], axis=1)) < 1


def test_computed_points_and_those_left_out_are_no_parts():
    points = figure(100, swing=0.02)
    along = points[:, [1]] - points[:, [0]]
    axes = [points[:, [0]] + size * along / np.linalg.norm(along, axis=2)[..., None] for size in (40, 80, 120, 160)]
    names = [*NAMES, "a_middle", "x0", "x1", "x2", "x3"]
    table = as_table(np.hstack([points, points[:, 4:6].mean(1, keepdims=True), *axes]), names).sort_values("label")
    with pytest.warns(UserWarning, match="computed from other points: a_middle, x0, x1, x2, x3"):
        assert pgm.fit(Body(leave_out=["s4m3"]), table).parts == NAMES[:-1]
    with pytest.raises(pgm.InputError, match="no 's4m9' to leave out"):
        pgm.fit(Body(leave_out=["s4m9"]), table)


def test_subjects_and_unknown_names_survive_and_a_second_model_labels_a_prop(static, command, tmp_path):
    corners = np.array([[0, 0, 0], [400, 0, 0], [0, 650, 0], [350, 500, 200], [100, 200, 420]])
    box = (
        corners
        + np.array([0, 1500, 0])
        + np.arange(100)[:, None, None] * [5, 0, 0]
        + np.random.default_rng(0).normal(0, 0.3, (100, 5, 3))
    )
    prop = as_table(box, list("ABCDE"))
    people = (
        as_table(figure(100)).assign(individual="Ann"),
        as_table(figure(100, 1, place=(2500, 0, 0))).assign(individual="Bo"),
    )
    pgm.write(pgm.read(pd.concat([*people, prop.assign(individual="Box")]), fps=FPS), tmp_path / "in.c3d", units="mm")
    static.save(tmp_path / "person.nc")
    pgm.fit(Body(), prop).save(tmp_path / "box.nc")
    assert command("label person.nc in.c3d -o out.c3d")[0] == 0
    before, after = (
        pgm.read(tmp_path / name).table.astype({"individual": str, "label": str}) for name in ("in.c3d", "out.c3d")
    )
    assert len(before.merge(after, on=["frame", "x", "individual", "label"])) == len(before)
    before[["frame", *"xyz"]].to_csv(tmp_path / "raw.csv", index=False)
    assert command("label person.nc raw.csv --also box.nc -o out.csv --fps 100")[0] == 0
    found = pd.read_csv(tmp_path / "out.csv")
    assert (found["label"] == before["label"]).all() and set(found["individual"]) == {"person0", "person1", "box"}


def test_the_posterior_has_draws_for_arviz_and_is_small(data, tmp_path):
    trial = data / "markers/cmu_85_02.c3d"
    posterior = pgm.infer(pgm.fit(Body(), data / "markers/cmu_85_12.c3d"), trial)
    write_netcdf(posterior, tmp_path / "posterior.nc")
    assert (tmp_path / "posterior.nc").stat().st_size < 3 * trial.stat().st_size
    loaded = pgm.load(tmp_path / "posterior.nc")
    assert (
        loaded["labels"].equals(posterior["labels"]) and pgm.posterior.diagnose(loaded).loc["name", "disagreeing"] == 0
    )
    pgm.posterior.write_report(loaded, tmp_path / "page.html")


def test_tracks_follow_their_paths_across_a_break_where_distances_cannot_tell():
    """Two markers lie alike to all others, as those of a wrist do, and vanish together for a moment."""
    rng = np.random.default_rng(0)
    plane = np.column_stack([rng.uniform(-300, 300, (6, 2)), np.zeros(6)])
    points = np.vstack([plane, [[0, 0, 60], [0, 0, -60]]]) + np.arange(200)[:, None, None] * [3, 1, 0]
    points[100:105, 6:] = np.nan
    trial = as_recording(points + rng.normal(0, 0.3, points.shape), NAMES[:8])
    tracks = find_tracks(link_markers(trial, Frames.of(trial, list("xyz")), 400), 400, FPS, shipped_priors().joins)
    assert trial.table.groupby(tracks.track_of[tracks.tracklets.of_point])["label"].nunique().tolist() == [1] * 8
    assert (sample_joins(tracks.joins, np.ones(400), 0) == 0).mean(0).min(initial=1) > 0.95


def test_a_row_of_markers_that_moves_by_its_spacing_in_a_frame_keeps_its_links():
    rng = np.random.default_rng(0)
    row = np.arange(4)[:, None] * [45, 0, 0]
    points = np.vstack([row, rng.uniform(-150, 150, (5, 3))]) + np.arange(60)[:, None, None] * [45, 0, 0]
    trial = as_recording(points + rng.normal(0, 0.3, points.shape), NAMES[:9])
    tracklets = link_markers(trial, Frames.of(trial, list("xyz")), 400)
    assert trial.table.groupby(tracklets.of_point)["label"].nunique().max() == 1 and len(tracklets) < 30


@pytest.mark.parametrize("overlap", [1, 6])
def test_a_marker_that_goes_on_as_its_double_keeps_its_name(static, overlap):
    points = figure(200, seed=2)
    doubles = points[:, ::4] + [0, 0, 2]
    doubles[:100] = points[100 + overlap :, ::4] = np.nan
    trial = as_recording(np.hstack([points, doubles]), NAMES + NAMES[::4])
    is_apart = ~trial.table["frame"].between(100, 99 + overlap)
    assert (verdicts(static, trial)[0] == trial.labels)[is_apart].all()


def test_ten_people_are_all_named(static):
    people = [figure(40, seed, place=(2500 * (seed % 4), 2500 * (seed // 4), 0)) for seed in range(10)]
    trial = as_recording(np.hstack(people), NAMES * 10)
    labels = pgm.infer(static, trial, draws=0)["labels"]
    assert (labels["label"].values == trial.labels).all() and len(np.unique(labels["individual"])) == 10


def test_two_people_in_turn_are_both_named(static):
    gap = np.full((50, 20, 3), np.nan)
    trial = as_recording(np.vstack([figure(200, 1, person=6), gap, 0.85 * figure(100, 2, person=6)]))
    names, probability = verdicts(static, trial)
    assert recall(names, trial) > 0.99
    assert probability.min() > 0.7, "the second's tracks are not taken for the first's markers, come back"


def test_a_person_who_wears_more_markers_than_the_model_knows_is_named(static):
    points = figure(200, seed=4)
    weights = np.random.default_rng(0).dirichlet(np.ones(4), 3) * 3 - 0.5
    spares = np.einsum("sm,tgma->tgsa", weights, points.reshape(200, 5, 4, 3)).reshape(200, -1, 3)
    trial = as_recording(np.hstack([points, spares]))
    assert (verdicts(static, trial)[0] == trial.labels).all()


def test_an_audit_finds_left_for_right(data):
    fitted = pgm.fit(Body(), data / "labs/lower_static.csv.gz")
    table = pgm.read(data / "labs/lower_walk.csv.gz").table
    exchanged = [{"L": "R", "R": "L"}[name[0]] + name[1:] for name in table["label"]]
    spans = pgm.audit(fitted, pgm.read(table.assign(label=exchanged), fps=100))
    assert set(spans["label"]) == set(fitted.parts) and (spans["suggested"].str[1:] == spans["label"].str[1:]).all()


@pytest.mark.parametrize("count", [4, 8, 20])
def test_reflections_alone_are_no_body_in_any_unit(static, count):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        points = rng.uniform(-3000, 3000, (count, 3)) + rng.normal(0, 0.3, (50, count, 3))
        name, probability = verdicts(static, as_recording(points, []))
        assert not (probability[name != ""] > 0.95).any()


def test_a_marker_that_is_always_seen_twice_is_named_once(static):
    points = figure(60, seed=2)
    trial = as_recording(np.hstack([points, points[:, :1]]), [*NAMES, NAMES[0]])
    name = verdicts(static, trial)[0]
    assert (name == NAMES[0]).sum() == 60 and (name == trial.labels).sum() == 60 * 20


def test_the_rehearsal_compiles_just_what_a_trial_needs(static):
    """Two processes fill one cache, which is safe while they compile a kernel for the same types."""
    pgm.infer(static, as_recording(spoiled(figure(100, seed=2))))
    kernels = density.log_densities, density.track_scores, sampler.settled, sampler.neighbourhood, sampler.run
    before = [list(kernel.signatures) for kernel in kernels]
    rehearse()
    assert all(before) and [kernel.signatures for kernel in kernels] == before
