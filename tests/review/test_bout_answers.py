"""Answers about movemes and behaviours, and the files that result."""

import io
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support.reviewing import Reviewer, numbered_video
from support.routines import as_poses, routine

import pgm_motion as pgm
from pgm_motion.vision.video import read_video


def test_a_name_holds_for_its_own_model_and_the_latest_wins(results, command):
    pgm.fit(pgm.models.Movemes(restarts=1, movemes=2), "mouse.csv").save("other.nc")
    for model, name in ("movemes", "next"), ("other", "other"):
        assert command(f"segment {model}.nc mouse.csv -o {name}.csv --posterior done/{name}.nc")[0] == 0
    review = Reviewer(results)
    review("3/answer", moveme="0", label="rest")
    review("2/answer", moveme="0", label="sleep")
    assert [review(f"{item}/state")["names"].get("0") for item in (2, 3, 4)] == ["sleep", "sleep", None]
    assert not set(review("2/save")) & set(review("4/save"))
    assert command("segment other.nc mouse.csv -o again.csv --posterior done/mouse.nc --overwrite")[0] == 0
    assert Reviewer(results)("2/state")["names"] == {}


def test_bouts_teach_and_what_is_saved_serves_the_commands(review, results, command):
    review("2/answer", moveme="0", label="=rest")
    review("2/answer", start=20, stop=100, label="reach")
    review("2/answer", start=110, stop=180, label="Reach")
    assert review("2/answer", start=300, stop=380, label="None")["keys"] == ["none", "reach"]
    (score,) = review("2/state")["scores"]
    assert (score["behaviour"], score["bouts"]) == ("reach", 2) and score["recall"] > 0.5
    curves = {curve["title"]: curve["seen"] for curve in review("2/curves", chosen="", start=0, stop=400, width=400)}
    assert curves["reach"]["low"][105] > curves["reach"]["high"][340]
    review("2/save")
    assert "=rest" in pgm.load(results / "reviewed_model.nc").names
    assert command("fit movemes mouse.csv --labels done/reviewed_labels.csv -o taught.nc")[0] == 0


def test_a_later_bout_corrects_an_earlier_and_keys_never_move(review, results):
    review("2/answer", label="unused")
    first = review("2/answer", start=20, stop=100, label="b")["answers"][-1]
    review("2/answer", start=40, stop=60, label="a")
    listed = review("2/edit", number=first["number"], start=30, stop=90)
    assert [(bout["label"], bout["start"], bout["stop"]) for bout in listed["bouts"]] == [
        ("b", 30, 40),
        ("a", 40, 60),
        ("b", 60, 90),
    ]
    assert review("2/remove", number=first["number"])["keys"] == ["none", "unused", "b", "a"]
    assert review("2/state")["trouble"] == ""
    review("2/answer", start=70, stop=90, label="unused")
    assert Reviewer(results).get("2/answers").json["keys"] == ["none", "unused", "a"]


def test_a_bad_file_of_answers_is_named_and_closes_no_other_recording(review, results):
    shutil.copy(results / "mouse.nc", results / "other.nc")
    (results / "other.answers.csv").write_text("start,stop,label\n5,,rest\n")
    review = Reviewer(results)
    assert "other.answers.csv" in review("2/state")["trouble"] and review.get("2/answers").json["keys"] == ["none"]


def test_each_animal_and_the_pair_have_their_own_bouts_to_the_frame(results, command):
    review = Reviewer(results.with_name("pair"))
    bouts = [["pair.csv", 300, 380, "none", "ada"], ["pair.csv", 21, 104, "reach", "bo"]]
    bouts += [["pair.csv", 10, 150, "none", "pair"], ["pair.csv", 500, 601, "meet", "pair"]]
    for _, start, stop, label, individual in bouts:
        review("0/answer", start=start, stop=stop, label=label, individual=individual)
    ada, bo = (review("0/state", individual=name) for name in ("ada", "bo"))
    assert ada["trouble"] == "" and ada["found"]["meet"]["start"] and ada["movemes"] != bo["movemes"]
    assert ada["found"]["meet"] == bo["found"]["meet"]
    labels = review("0/save")[1]
    assert pd.read_csv(labels).values.tolist() == bouts
    assert command(f"fit movemes pair.csv --fps 50 --labels {labels} -o taught.nc")[0] == 0
    assert "no individual" in review("0/state", individual="cy")["error"]


def test_keypoints_are_where_they_were_tracked_at_any_size(results, command):
    poses = routine()[0][..., [0, 1]]
    pgm.fit(pgm.models.Movemes(restarts=1), as_poses(poses)).save("flat.nc")
    as_poses(3 * poses + 500).to_csv("large.csv", index=False)
    assert command("segment flat.nc large.csv -o large_frames.csv --posterior large/large.nc")[0] == 0
    points = Reviewer(results.with_name("large")).points(0)
    tracked = 3 * poses[points["frame"].astype(int), points["name"].astype(int)] + 500
    assert np.median(np.linalg.norm(points[["x", "y"]] - tracked, axis=1)) < 0.05 * tracked.std(0).max()


def test_the_video_comes_frame_for_frame(results, tmp_path):
    review = Reviewer(results, [numbered_video(tmp_path / "mouse.mp4")])
    greys = np.asarray(Image.open(io.BytesIO(review.get("2/pictures/3").data))).reshape(32, -1).mean(1)
    expected = [picture.image.mean() for picture in read_video(tmp_path / "mouse.mp4")]
    assert greys == pytest.approx(expected[96:128], abs=0.6)
    assert review.client.get("/api/2/pictures/3").status_code == 403
    assert "no video" in review.get("0/pictures/0").json["error"]
