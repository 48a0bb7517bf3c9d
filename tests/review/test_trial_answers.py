"""Answers about a trial's markers, and the files that result."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import RELEASES
from support.figures import as_recording, figure
from support.reviewing import Reviewer

import pgm_motion as pgm
from pgm_motion.models.body.markers.sets import sides_of
from pgm_motion.models.body.results.body_plots import view_of
from pgm_motion.models.body.reviewed import Reviewed
from pgm_motion.ops.sticks import sticks_of

SWAP = {"s1m0": "s1m1", "s1m1": "s1m0"}
RANGE = {"start": 40, "stop": 90}
AGAIN = "label model.nc raw -o done/ --posterior done/ --overwrite"


def renamed(points, names, start=-np.inf, stop=np.inf):
    is_inside = points["frame"].between(start, stop - 1)
    return points["label"].replace(names).where(is_inside, points["label"]).tolist()


def rows_in(path):
    return pgm.read(path).table.astype({"label": str})[["frame", "x", "label"]]


def test_an_answer_is_kept_carried_over_and_saved(review, results, command):
    before = [review.points(item) for item in range(2)]
    labeled = rows_in(results / "a.c3d")
    review.rename(0, "s1m0", "s1m1", swap=True)
    review = Reviewer(results)  # as after a crash
    assert [item["doubt"] is None for item in review.get("items").json if item["name"] in "ab"].count(True) == 1
    changes = review("1/state")["changes"]
    assert {(change["old"], change["new"], change["points"]) for change in changes} == {
        (*pair, 150) for pair in SWAP.items()
    }
    assert [review.labels(item) for item in range(2)] == [renamed(own, SWAP) for own in before]
    expected = labeled.assign(label=labeled["label"].replace(SWAP))
    assert len(expected.merge(rows_in(review("0/save")[0]))) == len(labeled)
    assert command(AGAIN)[0] == 0
    assert len(expected.merge(rows_in(results / "a.c3d"))) == len(labeled)


def test_one_trial_alone_and_its_report_have_the_answers_of_its_folder(review, results, command):
    before = review.points(1)
    review.rename(0, "s1m0", "s1m1", swap=True)
    assert Reviewer(results / "b.nc").labels(0) == renamed(before, SWAP)
    review.rename(0, "s3m0", "(clutter)")
    assert command("report done/a.nc -o page.html")[0] == 0
    assert "2,840 of 2,990 points named" in Path("page.html").read_text(encoding="utf-8")


def test_confirming_a_name_changes_nothing(review):
    review.rename(0, "s1m0", "s1m0")
    assert review("0/state")["changes"] == review("1/state")["changes"] == []


def test_confirming_the_first_answers_about_a_hard_session_changes_nothing(data, command):
    trials = [data / f"markers/clusters_{name}.c3d" for name in ("raw", "prone_to_run")]
    pgm.fit(pgm.models.Body(), data / "markers/clusters_kneel_to_prone.c3d").save("clusters.nc")
    assert command(f"label clusters.nc {trials[0]} {trials[1]} -o hard/ --posterior hard/")[0] == 0
    review = Reviewer(Path("hard"))
    state = review("1/state")
    for _ in range(2):
        question = state["questions"][0]
        review("1/answer", point=question["point"], label=question["options"][0]["label"])
        state = review("1/state")
        assert state["changes"] == review("0/state")["changes"] == []


def test_an_answer_about_the_second_person_leaves_both_their_numbers(results, command):
    points = np.hstack([figure(60, seed=11, person=10), figure(60, seed=3, person=10, place=(2500, 0, 0))])
    pgm.write(as_recording(points, []), "two.c3d", units="mm")
    assert command("label model.nc two.c3d -o two/ --posterior two/")[0] == 0
    review = Reviewer(Path("two"))
    before = review.points(0)
    review.rename(0, "1:s0m0", "1:s0m0")
    assert review("0/state")["changes"] == []
    review.rename(0, "1:s1m0", "1:s1m1", swap=True)
    assert review.labels(0) == renamed(before, {f"1:{old}": f"1:{new}" for old, new in SWAP.items()})


def test_a_posterior_is_inferred_again_draw_for_draw(results):
    first = pgm.load(results / "a.nc")
    reviewed = Reviewed(results / "a.nc", first, draws=None)
    again = reviewed._infer(reviewed._loan_of(results / "b.nc").peers)
    assert np.array_equal(again["sample_stats/lp"], first["sample_stats/lp"])


def test_a_change_of_mind_at_another_frame_replaces_the_answer(review):
    points = review.points(0)
    early, late = points.query("label == 's2m0'")["point"].iloc[[0, -1]].astype(int).tolist()
    first = review("0/answer", point=early, label="(clutter)")["answers"]
    assert first[0]["text"] == "s2m0 → (clutter)" and "s2m0" not in review.labels(0)
    (second,) = review("0/answer", point=late, label="s2m0")["answers"]
    assert review.labels(0) == points["label"].tolist()
    assert review("0/undo")["answers"] == first
    assert review("0/answer", fill=1)["answers"][-1]["number"] > second["number"]


def test_typed_answers_may_part_a_track_and_keep_their_notes(review, results):
    seen = pgm.read(results / "a.c3d").table.query("label == 's2m0'").iloc[[0, -1]][["frame", "x", "y", "z"]]
    seen.assign(label=["S2M0", "(clutter)"], note="seen twice").to_csv(results / "a.answers.csv", index=False)
    assert review.labels(0).count("s2m0") == 100
    review("0/answer", fill=1)
    assert pd.read_csv(results / "a.answers.csv")["note"].tolist()[:2] == ["seen twice"] * 2
    seen.assign(label="s2m00").to_csv(results / "a.answers.csv", index=False)
    assert "a.answers.csv: the model has no marker 's2m00'" in review("0/state")["error"]


def test_confirming_a_name_that_an_edit_gave_changes_nothing(review):
    review.rename(0, "s1m0", "s1m1", swap=True, **RANGE)
    point = int(review.points(0).query("label == 's1m1' and frame == 50")["point"].iloc[0])
    review("0/answer", point=point, label="s1m1")
    assert review("0/state")["changes"] == []


def test_an_answer_about_a_kept_name_holds_for_the_whole_marker(results, command):
    assert command("label model.nc done/a.c3d --keep-labels -o kept/ --posterior kept/")[0] == 0
    review = Reviewer(Path("kept"))
    before = review.points(0)
    review.rename(0, "s1m0", "s1m1", swap=True)
    assert review.labels(0) == renamed(before, SWAP)


def test_a_trc_with_filled_gaps_is_saved(results, command):
    assert command("label model.nc raw/a.c3d -o trc/a.trc --posterior trc/a.nc --fill-gaps 1")[0] == 0
    saved, listed = Reviewer(Path("trc"))("0/save")
    assert len(pgm.read(saved).table) == 3000 and len(pd.read_csv(listed)) == 10


@pytest.mark.parametrize("kind", ["trial", "global"])
def test_a_posterior_of_format_2_is_saved_with_its_answers(kind, command):
    folder = Path(shutil.copytree(RELEASES / f"format-2/body-{kind}", "old"))
    review = Reviewer(folder)
    labels = pd.Series(review.labels(0)).replace("", None).value_counts().to_dict()
    assert pd.read_csv(review("0/save")[0])["label"].value_counts().to_dict() == labels


def test_a_swap_over_a_range_changes_only_that_and_can_be_edited(review):
    before = review.points(0)
    (answer,) = review.rename(0, "s1m0", "s1m1", swap=True, **RANGE)["answers"]
    assert review.labels(0) == renamed(before, SWAP, **RANGE)
    assert answer | RANGE == answer and answer["text"] == "Swap s1m1 and s1m0"
    review("0/edit", number=answer["number"], start=20, stop=60)
    assert review.labels(0) == renamed(before, SWAP, 20, 60)
    review("0/undo")
    assert review.labels(0) == renamed(before, SWAP, **RANGE)
    assert review("0/remove", number=answer["number"])["answers"] == []
    assert "already" in review("0/remove", number=answer["number"])["error"]


def test_a_name_in_use_is_taken_for_a_range_alone_and_saved_beside_the_trial(results, command):
    line = "label model.nc raw -o labeled/ --posterior posteriors/"
    assert command(line)[0] == 0
    review = Reviewer(results.with_name("posteriors"))
    before = review.points(0)
    (answer,) = review.rename(0, "s1m0", "s3m1", **RANGE)["answers"]
    review("0/edit", number=answer["number"], label="s3m0", **RANGE)
    assert review.labels(0) == renamed(before, {"s1m0": "s3m0", "s3m0": ""}, **RANGE)
    assert review("1/state")["changes"] == []
    (saved,) = review("0/save")
    assert saved.endswith("a.reviewed.c3d") and command(line)[0] == 0
    for path in saved, "labeled/a.c3d":
        assert (pgm.read(path).labels == "s1m0").sum() == 100


@pytest.mark.parametrize("frames", [{}, RANGE])
def test_undo_after_a_later_label_takes_the_effect_back_and_redo_gives_it_again(review, results, command, frames):
    before = [review.labels(item) for item in range(2)]
    review.rename(0, "s1m0", "s1m1", swap=True, **frames)
    after = review.labels(0)
    assert command(AGAIN)[0] == 0
    review = Reviewer(results)
    review("0/undo")
    assert [review.labels(item) for item in range(2)] == before
    review("0/redo")
    assert review.labels(0) == after != before[0]
    assert "nothing to redo" in review("0/redo")["error"]


def test_a_gap_is_filled_on_the_page_in_the_saved_trial_and_by_a_later_label(review, results, command):
    review("0/answer", fill=0.01)
    assert (review.points(0)["point"] >= 0).all()
    review("0/answer", fill=1, label="s2m0", start=90, stop=120)
    shown = review.points(0).query("point < 0")
    assert shown["label"].tolist() == ["s2m0"] * 10
    chosen = {"name": int(shown["name"].iloc[0])}
    curve = review("0/curves", chosen=chosen, start=0, stop=200, width=500)[0]
    assert curve["filled"]["frame"] == shown["frame"].tolist() and len(curve["seen"]["low"]) == 140
    saved = review("0/save")
    assert command(AGAIN)[0] == 0
    for path in saved[0], results / "a.c3d":
        modelled = pgm.read(path).table.query("modelled == 1")[["x", "y", "z"]].to_numpy()
        assert np.sort(modelled) == pytest.approx(np.sort(shown[["x", "y", "up"]].to_numpy()), abs=0.1)
        assert len(pd.read_csv(f"{path}.filled.csv")) == 10
    review("0/undo")
    review("0/undo")
    assert not Path(f"{review('0/save')[0]}.filled.csv").exists()


def test_a_cropped_trial_names_its_answers_and_a_remedy(review, command):
    review("0/answer", point=0, label="s1m1")
    trial = pgm.read("raw/a.c3d").table
    pgm.write(pgm.read(trial[trial["frame"] > 20], fps=100), "raw/a.c3d", units="mm")
    error = command("label model.nc raw/a.c3d -o done/a.c3d --overwrite")[2]
    assert "a.answers.csv" in error and "delete that row" in error


def test_fit_takes_the_answers_beside_its_trials(review, results, command):
    review.rename(0, "s0m0", "(clutter)")
    assert "s0m0" in pgm.read(results / "a.c3d").parts
    assert "s0m0" not in pgm.fit(pgm.models.Body(), results / "a.c3d").parts
    (results / "a.nc").unlink()
    assert "not the posterior" in command("fit body done/a.c3d -o new.nc")[2]


def test_a_person_who_lies_down_keeps_the_floor_below(results):
    lying = np.random.default_rng(0).uniform([500, 900, 20], [900, 2600, 250], (400, 3))
    assert view_of(pgm.load("model.nc"), lying, np.arange(400) // 40).tolist() == [1, 2]


def test_a_side_is_what_tells_a_name_from_its_twin():
    names = ["LASI", "RASI", "RBAK", "ArmR1", "ArmL1", "wrist_left", "wrist_right"]
    assert sides_of(names) == ["left", "right", "middle", "right", "left", "left", "right"]


def test_sticks_join_a_segment_and_not_a_hand_that_passes():
    poses = np.tile([[0.0, 0], [0, 4], [1, 4], [3, 6], [3, 1]], (20, 1, 1))
    poses[:5, 4] = 0.1, 0
    poses[5:, 4] = 6, 6
    poses[3, 0] = np.nan
    assert sticks_of(poses, ["leg", "leg", "leg", None, None]) == [[0, 1], [0, 2], [1, 2], [2, 3], [2, 4]]
