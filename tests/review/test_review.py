"""The review's server, and its page in a headless browser."""

import io
import re
import shutil
import threading

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support.clips import save
from support.figures import as_recording, as_table, figure
from support.routines import as_poses, routine
from werkzeug.serving import make_server

import pgm_motion as pgm
from pgm_motion.models.body.results.plots import view_of
from pgm_motion.review.server import open_session, review_app
from pgm_motion.vision.video import read_video

TOKEN = {"X-Token": "secret"}
SWAP = {"s1m0": "s1m1", "s1m1": "s1m0"}


@pytest.fixture
def results(command, tmp_path):
    """Two trials of one person, and an animal."""
    pgm.fit(pgm.models.Body(), as_table(figure(1, swing=0))).save("model.nc")
    for name, points in zip("ab", np.split(figure(300, seed=11, person=10), 2), strict=True):
        pgm.write(as_recording(points, []), f"raw/{name}.c3d", units="mm")
    as_poses(routine(0, [0, 1, 2])[0]).to_csv("mouse.csv", index=False)
    pgm.fit(pgm.models.Movemes(restarts=1), "mouse.csv").save("movemes.nc")
    assert command("label model.nc raw -o done/ --posterior done/")[0] == 0
    assert command("segment movemes.nc mouse.csv -o frames.csv --posterior done/mouse.nc")[0] == 0
    return tmp_path / "done"


def client_of(folder):
    client = review_app(open_session(folder), "secret").test_client()
    return client, lambda path, **body: client.post(f"/api/{path}", json=body, headers=TOKEN).json


def first_point_named(state, name):
    return [state["name"][tracklet] for tracklet in state["tracklet"]].index(state["parts"].index(name))


def test_an_answer_is_kept_carried_over_saved_and_undone(results, command):
    _, act = client_of(results)
    before, other = act("0/state"), act("1/state")
    for name, answer in SWAP.items():
        after = act("0/answer", point=first_point_named(before, name), label=answer)
    assert first_point_named(after, "s1m1") == first_point_named(before, "s1m0")
    _, act = client_of(results)  # as after a crash
    assert first_point_named(act("1/state"), "s1m1") == first_point_named(other, "s1m0")
    labeled = pgm.read(results / "a.c3d").table.astype({"label": str})
    expected = labeled.assign(label=labeled["label"].replace(SWAP))[["frame", "x", "label"]]
    assert len(expected.merge(pgm.read(act("0/save")["saved"][0]).table.astype({"label": str}))) == len(labeled)
    assert command("label model.nc raw -o done/ --posterior done/")[0] == 0
    assert len(expected.merge(pgm.read(results / "a.c3d").table.astype({"label": str}))) == len(labeled)
    assert act("0/undo", **after["answers"][0])["answers"] == after["answers"][1:]
    assert "already" in act("0/undo", **after["answers"][0])["error"]


def test_a_swap_over_a_span_changes_only_that_span_and_is_undone_whole(results):
    _, act = client_of(results)
    before = act("0/state")
    after = act("0/answer", point=first_point_named(before, "s1m0"), label="s1m1", swap=True, span=[40, 90])
    old, new = (np.array(state["parts"])[np.array(state["name"])[state["tracklet"]]] for state in (before, after))
    inside = np.isin(np.repeat(before["frames"], np.diff(before["start"])), before["frames"][40:90])
    assert new.tolist() == np.where(inside, pd.Series(old).replace(SWAP), old).tolist()
    assert act("0/undo", **after["answers"][-1])["answers"] == []


def names_in(state):
    return np.array([*state["parts"], ""])[np.array(state["name"])[state["tracklet"]]]


def test_a_name_in_use_is_taken_for_a_span_alone_and_saved_beside_the_trial(results, command):
    line = "label model.nc raw -o labeled/ --posterior posteriors/"
    assert command(line)[0] == 0
    _, act = client_of(results.with_name("posteriors"))
    before, other = act("0/state"), act("1/state")
    after = act("0/answer", point=first_point_named(before, "s1m0"), label="s3m0", span=[40, 90])
    inside = np.isin(np.repeat(before["frames"], np.diff(before["start"])), before["frames"][40:90])
    expected = np.where(inside, pd.Series(names_in(before)).replace({"s1m0": "s3m0", "s3m0": ""}), names_in(before))
    assert names_in(after).tolist() == expected.tolist() and act("1/state") == other
    (saved,) = act("0/save")["saved"]
    assert saved.endswith("a.reviewed.c3d") and command(line)[0] == 0
    for path in saved, "labeled/a.c3d":
        assert (pgm.read(path).labels == "s1m0").sum() == 100


@pytest.mark.parametrize("span", [None, [40, 90]])
def test_undo_after_a_later_label_takes_the_effect_back_and_redo_gives_it_again(results, command, span):
    _, act = client_of(results)
    before = [act(f"{number}/state") for number in range(2)]
    after = act("0/answer", point=first_point_named(before[0], "s1m0"), label="s1m1", swap=True, span=span)
    assert command("label model.nc raw -o done/ --posterior done/")[0] == 0
    _, act = client_of(results)
    act("0/undo", **after["answers"][0])
    assert all((names_in(act(f"{number}/state")) == names_in(before[number])).all() for number in range(2))
    assert (names_in(act("0/redo")) == names_in(after)).all()
    assert "no answer" in act("0/redo")["error"]


def test_a_cropped_trial_names_its_answers_and_a_remedy(results, command):
    _, act = client_of(results)
    act("0/answer", point=0, label="s1m1")
    trial = pgm.read("raw/a.c3d").table
    pgm.write(pgm.read(trial[trial["frame"] > 20], fps=100), "raw/a.c3d", units="mm")
    error = command("label model.nc raw/a.c3d -o done/a.c3d --overwrite")[2]
    assert "a.answers.csv" in error and "delete that row" in error


def test_a_person_who_lies_down_keeps_the_floor_below(results):
    lying = np.random.default_rng(0).uniform([500, 900, 20], [900, 2600, 250], (400, 3))
    assert view_of(pgm.load("model.nc"), lying, np.arange(400) // 40).tolist() == [1, 2]


def test_a_name_holds_for_its_own_model_and_the_latest_wins(results, command):
    pgm.fit(pgm.models.Movemes(restarts=1, movemes=2), "mouse.csv").save("other.nc")
    for model, name in ("movemes", "next"), ("other", "other"):
        assert command(f"segment {model}.nc mouse.csv -o {name}.csv --posterior done/{name}.nc")[0] == 0
    _, act = client_of(results)
    act("3/answer", moveme="0", label="rest")
    act("2/answer", moveme="0", label="sleep")
    assert [act(f"{number}/state")["movemes"][0]["name"] for number in (2, 3, 4)] == ["sleep", "sleep", "0"]
    assert not set(act("2/save")["saved"]) & set(act("4/save")["saved"])
    assert command("segment other.nc mouse.csv -o again.csv --posterior done/mouse.nc --overwrite")[0] == 0
    assert client_of(results)[1]("2/state")["movemes"][0]["name"] == "0"


def test_each_animal_has_its_own_bouts_to_the_frame(results, command):
    poses = [
        pgm.read(as_poses(routine(seed, [0, 1, 2])[0]).drop(columns="time", errors="ignore")).table for seed in (0, 1)
    ]
    pd.concat([own.assign(individual=name) for own, name in zip(poses, ("ada", "bo"), strict=True)]).to_csv(
        "pair.csv", index=False
    )
    assert command("segment movemes.nc pair.csv --fps 50 -o pairs.csv --posterior pair/pair.nc")[0] == 0
    client, act = client_of(results.with_name("pair"))
    assert {item["name"] for item in client.get("/api/items", headers=TOKEN).json} == {"pair: ada", "pair: bo"}
    act("0/answer", start=300, stop=380, label="none")
    assert [answer["label"] for answer in act("1/answer", start=21, stop=104, label="reach")["answers"]] == ["reach"]
    assert pd.read_csv(act("0/save")["saved"][1]).values.tolist()[1] == ["pair.csv", 21, 104, "reach", "bo"]
    assert "error" not in act("1/answer", start=21, stop=104, label="none")


def test_fit_takes_the_answers_beside_its_trials(results, command):
    _, act = client_of(results)
    act("0/answer", point=first_point_named(act("0/state"), "s0m0"), label="(clutter)")
    assert "s0m0" in pgm.read(results / "a.c3d").parts
    assert "s0m0" not in pgm.fit(pgm.models.Body(), results / "a.c3d").parts
    (results / "a.nc").unlink()
    assert "not the posterior" in command("fit body done/a.c3d -o new.nc")[2]


def numbered_video(path, frames=200):
    return save(np.arange(frames, dtype=np.uint8)[:, None, None, None] * np.ones((1, 32, 48, 3), np.uint8), path)


def test_the_video_comes_frame_for_frame(results, tmp_path):
    client = review_app(open_session(results, [numbered_video(tmp_path / "mouse.mp4")]), "secret").test_client()
    reel = Image.open(io.BytesIO(client.get("/api/2/pictures/3", headers=TOKEN).data))
    greys = np.asarray(reel).reshape(32, -1).mean(1)
    assert greys == pytest.approx(
        [picture.image.mean() for picture in read_video(tmp_path / "mouse.mp4")][96:128], abs=0.6
    )
    assert client.get("/api/2/pictures/3").status_code == 403
    assert "no video" in client.get("/api/0/pictures/0", headers=TOKEN).json["error"]


def test_bouts_teach_and_what_is_saved_serves_the_commands(results, command):
    _, act = client_of(results)
    act("2/answer", moveme="0", label="=rest")
    act("2/answer", start=20, stop=100, label="reach")
    state = act("2/answer", start=300, stop=380, label="none")
    assert state["behaviours"][state["behaviour"][150]] == "reach"
    act("2/save")
    assert "=rest" in pgm.load(results / "reviewed_model.nc").names
    assert command("fit movemes mouse.csv --labels done/reviewed_labels.csv -o taught.nc")[0] == 0


def test_a_script_has_its_type_whatever_the_system_says(monkeypatch):
    monkeypatch.setattr("mimetypes.guess_type", lambda *_: ("text/plain", None))
    assert review_app([], "secret").test_client().get("/static/review.js").mimetype == "text/javascript"


def test_nobody_else_gets_in(results):
    client, _ = client_of(results)
    assert client.get("/api/items", headers=TOKEN).status_code == 200
    for headers in (
        {},
        {"X-Token": "guess"},
        TOKEN | {"Host": "example.test"},
        TOKEN | {"Origin": "http://example.test"},
    ):
        assert client.get("/api/items", headers=headers).status_code == 403
    assert client.get("/viewer/../labels.py").status_code in (403, 404)


@pytest.mark.skipif(not shutil.which("chromium"), reason="it needs Chromium")
def test_the_page_in_a_browser(results):
    playwright = pytest.importorskip("playwright.sync_api")
    session = open_session(results, [numbered_video("mouse.mp4", 255)])
    server = make_server("127.0.0.1", 0, review_app(session, "secret"), threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    errors = []
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--enable-unsafe-swiftshader"]
        ).new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(f"http://127.0.0.1:{server.port}/#secret")
        page.get_by_text("0 answers so far").wait_for()
        page.locator("#items button", has_text="a").first.click()
        page.get_by_text("a: 0 answers").wait_for()
        stage = page.locator("#stage").bounding_box()
        x, y = page.evaluate(
            "document.getElementById('stage').viewer.onScreen(document.getElementById('stage').viewer.points[0])"
        )
        chosen = "document.getElementById('stage').viewer.chosen"
        asked = page.evaluate(chosen)
        page.mouse.move(stage["x"] + x, stage["y"] + y - 6)
        page.mouse.down()
        page.mouse.move(stage["x"] + x, stage["y"] + y)
        page.mouse.up()
        assert page.evaluate(chosen) == asked != 0
        page.mouse.click(stage["x"] + x, stage["y"] + y)
        for key in ("[", "ArrowRight", "ArrowRight", "]"):
            page.keyboard.press(key)
        page.get_by_text(re.compile(r"For frames \d+ to \d+ only")).wait_for()
        page.keyboard.press("c")
        page.get_by_text("3 points changed").wait_for()
        page.get_by_text(re.compile(r"→ \(clutter\), frames \d+ to \d+")).wait_for()
        page.locator("body:not(.busy)").wait_for()
        page.keyboard.press("u")
        page.locator("#undo:disabled").wait_for()
        page.locator("body:not(.busy)").wait_for()
        page.locator("#items button", has_text="mouse").click()
        page.get_by_text("mouse: 0 answers").wait_for()
        page.locator("#timeline").click(position={"x": 95, "y": 5})
        page.locator("#video[data-frame]").wait_for()
        page.get_by_placeholder("A new behaviour").fill("<b>rear")
        page.keyboard.press("Enter")
        page.get_by_role("button", name="<b>rear").wait_for()
        page.locator("body:not(.busy)").wait_for()
        page.keyboard.press("1")
        page.get_by_text("Taught again").wait_for()
        page.get_by_placeholder("A new behaviour").fill("half a na")
        page.locator(".grid input:visible").first.fill("rest")
        page.keyboard.press("Tab")
        page.get_by_text("is rest").wait_for()
        page.keyboard.type("sun 1")
        page.locator("#save").click()
        page.get_by_text("Saved").wait_for()
        assert {"rest", "sun 1"} <= set(pgm.load(results / "reviewed_model.nc").names)
        pgm.posterior.write_report(pgm.load(results / "a.nc"), results / "report.html")
        page.goto((results / "report.html").as_uri())
        page.locator("#now", has_text="frame").wait_for()
    server.shutdown()
    assert not errors and pd.read_csv(results / "reviewed_labels.csv")["label"].tolist() == ["<b>rear", "none"]
