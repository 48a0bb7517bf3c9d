"""The review's server, and its page in a headless browser."""

import shutil
import threading

import numpy as np
import pandas as pd
import pytest
from support.figures import as_recording, as_table, figure
from support.routines import as_poses, routine
from werkzeug.serving import make_server

import pgm_motion as pgm
from pgm_motion.review.server import open_session, review_app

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


def test_bouts_teach_and_what_is_saved_serves_the_commands(results, command):
    _, act = client_of(results)
    act("2/answer", moveme="0", label="=rest")
    act("2/answer", start=20, stop=100, label="reach")
    state = act("2/answer", start=300, stop=380, label="none")
    assert state["behaviours"][state["behaviour"][150]] == "reach"
    act("2/save")
    assert "=rest" in pgm.load(results / "reviewed_model.nc").names
    assert command("fit movemes mouse.csv --labels done/reviewed_labels.csv -o taught.nc")[0] == 0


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
    server = make_server("127.0.0.1", 0, review_app(open_session(results), "secret"), threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    errors = []
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--enable-unsafe-swiftshader"]
        ).new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(f"http://127.0.0.1:{server.port}/#secret")
        page.get_by_text("0 answers so far").wait_for()
        page.locator("#items button", has_text="mouse").click()
        page.get_by_text("mouse: 0 answers").wait_for()
        page.get_by_placeholder("A new behaviour").fill("<b>rear")
        page.keyboard.press("Enter")
        page.get_by_role("button", name="<b>rear").wait_for()
        page.locator("body:not(.busy)").wait_for()
        page.keyboard.press("1")
        page.get_by_text("Taught again").wait_for()
        page.keyboard.press("s")
        page.get_by_text("Saved").wait_for()
        pgm.posterior.write_report(pgm.load(results / "a.nc"), results / "report.html")
        page.goto((results / "report.html").as_uri())
        page.locator("#now", has_text="frame").wait_for()
    server.shutdown()
    assert not errors and pd.read_csv(results / "reviewed_labels.csv")["label"].tolist() == ["<b>rear", "none"]
