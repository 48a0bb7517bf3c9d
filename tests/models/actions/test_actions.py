import shutil

import cv2
import numpy as np
import pandas as pd
import pytest
from support.clips import acting, save

import pgm_motion as pgm
from pgm_motion.vision import projections
from pgm_motion.vision.video import Picture, read_video

ACTIONS = ("hop", "walk", "wave")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("clips")
    for action in ACTIONS:
        for person in range(5):
            save(acting(action, person), root / ("train" if person < 3 else "test") / action / f"{person}.mp4")
    pgm.fit(pgm.models.Actions(), root / "train").save(root / "model.nc")
    return root


@pytest.fixture(scope="module")
def actions(folder):
    return pgm.load(folder / "model.nc")


def verdicts(actions, *videos):
    return pgm.posterior.class_table(pgm.infer(actions, videos))["action"].tolist()


def test_classify_writes_a_table_and_a_report(command, folder, tmp_path):
    assert command(f"classify {folder}/model.nc {folder}/test -o out.csv --posterior p.nc")[0] == 0
    table = pd.read_csv("out.csv")
    assert list(table) == ["file", "action", *ACTIONS, "like no class"]
    assert table["action"].tolist() == list(np.repeat(ACTIONS, 2))
    assert table[list(ACTIONS)].sum(axis=1).to_numpy() == pytest.approx(1, abs=1e-5)
    assert command("report p.nc -o page.html")[0] == 0
    page = (tmp_path / "page.html").read_text()
    assert "Of the 6 clips in folders named after actions, 6 got that name" in page
    assert str(folder) not in page


@pytest.mark.parametrize("action", ACTIONS)
def test_direction_size_rate_and_noise_do_not_matter(actions, action, tmp_path):
    images = acting(action, 6)
    small = np.pad(images, ((0, 0), (60, 44), (100, 76), (0, 0)), constant_values=190)
    videos = [
        save(images[:, :, ::-1], tmp_path / "mirrored.mp4"),
        save(acting(action, 6, height=240), tmp_path / "large.mp4"),
        save(small, tmp_path / "far.mp4"),
        save(images[::2], tmp_path / "slow.mp4", np.arange(25) / 12.5),
        save(np.random.default_rng(0).normal(images, 6).clip(0, 255).astype(np.uint8), tmp_path / "noisy.mp4"),
    ]
    assert verdicts(actions, *videos) == [action] * 5


def test_a_still_or_short_clip_has_no_action_and_a_strange_one_no_class(actions, tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (50, 12, 18, 3), np.uint8)
    videos = [
        save(acting("walk")[:1].repeat(50, 0), tmp_path / "still.mp4"),
        save(acting("walk")[:4], tmp_path / "short.mp4"),
        save([cv2.resize(each, (144, 96)) for each in noise], tmp_path / "flicker.mp4"),
    ]
    assert verdicts(actions, *videos) == ["no action", "no action", "like no class"]


@pytest.mark.feature
def test_a_long_video_gets_a_timeline_and_an_overlay(command, folder):
    images = np.concatenate([acting(action, 4, frames=150) for action in ("wave", "hop")])
    save(images, "long.mp4")
    assert command(f"classify {folder}/model.nc ./long.mp4 -o out.csv --timeline when.csv --overlay seen.mp4")[0] == 0
    timeline = pd.read_csv("when.csv")
    assert timeline["action"].tolist() == ["wave"] * 5 + ["hop"] * 5
    assert set(timeline["file"]) == {"./long.mp4"}
    assert timeline["time"].between(timeline["start"], timeline["stop"]).all()
    columns = np.flatnonzero((images != 190).any((0, 1, 3)))
    assert timeline["x"].between(columns[0] - 3, columns[-1] + 3).all()
    assert sum(1 for _ in read_video("seen.mp4")) == 300


def test_an_action_that_was_not_taught_is_likely_like_no_class(folder):
    fitted = pgm.fit(pgm.models.Actions(), {name: np.array([folder / "train" / name]) for name in ("walk", "hop")})
    table = pgm.posterior.class_table(pgm.infer(fitted, folder / "test"))
    assert (table["like no class"] > 0.5).tolist() == [False] * 4 + [True] * 2
    assert table["action"].tolist()[4:] == ["like no class"] * 2


def test_one_clip_of_each_action_is_enough(folder):
    fitted = pgm.fit(pgm.models.Actions(), {name: [folder / "train" / name / "0.mp4"] for name in ACTIONS})
    assert verdicts(fitted, folder / "test") == list(np.repeat(ACTIONS, 2))


def test_each_of_two_people_has_a_timeline(actions, tmp_path):
    video = save(np.concatenate([acting("wave", 4), acting("hop", 4)], axis=2), tmp_path / "two.mp4")
    timeline = pgm.posterior.action_timeline(pgm.infer(actions, [video]))
    people = timeline.groupby("person").agg(x=("x", "mean"), action=("action", set)).sort_values("x")
    assert people["action"].tolist() == [{"wave"}, {"hop"}]


@pytest.mark.parametrize("action", ACTIONS)
def test_a_slow_pan_does_not_matter(actions, action, tmp_path):
    images = np.pad(acting(action, 4), ((0, 0), (30, 10), (60, 60), (0, 0)), constant_values=190)
    wall = cv2.GaussianBlur(np.random.default_rng(0).uniform(110, 255, images.shape[1:]), (0, 0), 1.5)
    images = np.where((images == 190).all(-1, keepdims=True), wall, images).astype(np.uint8)
    panned = [image[:, n : n + 200] for n, image in enumerate(images)]
    assert verdicts(actions, save(panned, tmp_path / "pan.mp4")) == [action]


def test_specks_elsewhere_do_not_change_a_persons_size():
    images = acting("wave")
    specked = images.copy()
    specked[::4, -6:-2, 4:8] = 0
    pictures = ([Picture(n / 25, image) for n, image in enumerate(clip)] for clip in (images, specked))
    clean, noisy = (projections.extract(clip)[0].pixel[0] for clip in pictures)
    assert noisy == pytest.approx(clean, rel=0.1)


def test_features_are_cached_by_content(actions, folder, tmp_path, monkeypatch):
    shutil.copytree(folder / "train", tmp_path / "copy")
    monkeypatch.delattr(projections, "extract")
    assert pgm.fit(pgm.models.Actions(), tmp_path / "copy").to_tree().identical(actions.to_tree())


@pytest.mark.parametrize("settings", [{"pose_parts": 0}, {"dynamics_parts": 0}])
def test_either_projection_works_alone(folder, settings):
    fitted = pgm.fit(pgm.models.Actions(**settings), {name: [folder / "train" / name] for name in ("walk", "wave")})
    clips = pgm.infer(fitted, [folder / "test/walk", folder / "test/wave"])["clips"]
    assert (clips["probability"].idxmax("action") == clips["truth"]).all()


def test_bad_folders_and_clips_are_named(command, folder, tmp_path):
    shutil.copytree(folder / "train", "train")
    (tmp_path / "train/hop/notes.txt").write_text("take two")
    code, _, error = command("fit actions train -o model.nc")
    assert code == 0 and "as no video: notes.txt" in error
    assert "is an input" in command("fit actions train -o train/hop/0.mp4")[2]
    (tmp_path / "train/swim").mkdir()
    code, _, error = command("fit actions train -o other.nc")
    assert code == 1 and "swim holds no video" in error
    code, _, error = command("classify model.nc train/hop/notes.txt train/hop/0.mp4 -o out.csv")
    assert code == 1 and "notes.txt is not a video" in error
    assert pd.read_csv("out.csv")["action"].tolist() == ["hop"]


def test_a_fixed_span_decides_how_well_a_clip_must_match(actions, folder):
    span = (4 * actions.scale.span).tolist()
    demanding = pgm.fit(pgm.models.Actions(priors={"span": span}), folder / "train")
    assert demanding.scale.span.tolist() == span
    assert verdicts(demanding, folder / "test/hop/3.mp4") == ["like no class"]
