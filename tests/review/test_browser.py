"""The review's page in a headless browser, and the files that result."""

import shutil
import threading
from contextlib import contextmanager

import pandas as pd
import pytest
from support.reviewing import numbered_video
from werkzeug.serving import make_server

import pgm_motion as pgm
from pgm_motion.review.server import open_session, review_app

playwright = pytest.importorskip("playwright.sync_api")
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="it needs Chromium")
VIEWER = "document.getElementById('stage').viewer"


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--enable-unsafe-swiftshader"])


@contextmanager
def reviewing(browser, source, videos=()):
    server = make_server("127.0.0.1", 0, review_app(open_session(source, videos), "secret"), threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    errors = []
    with browser.new_page() as page:
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(f"http://127.0.0.1:{server.port}/#secret")
        page.locator("body:not(.busy) #timeline").wait_for()
        yield page
    server.shutdown()
    assert not errors


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        page.locator("body:not(.busy)").wait_for()


def enter(page, field, text):
    field.fill(text)
    press(page, "Enter")


def test_markers(browser, results):
    with reviewing(browser, results) as page:
        page.locator("#items button", has_text="a").first.click()
        page.locator("body:not(.busy) .lane", has_text="1 gap").wait_for()
        enter(page, page.locator("#frame"), "41")
        page.wait_for_function(f"() => {VIEWER}.points[0]?.point === 40 * {VIEWER}.points.length")
        stage = page.locator("#stage").bounding_box()
        x, y = page.evaluate(f"{VIEWER}.onScreen({VIEWER}.points.find(point => point.name === 0).place)")
        asked = page.locator("#question").inner_text()
        page.mouse.move(stage["x"] + x, stage["y"] + y - 6)
        page.mouse.down()
        page.mouse.move(stage["x"] + x, stage["y"] + y)
        page.mouse.up()
        assert page.locator("#question").inner_text() == asked
        page.mouse.click(stage["x"] + x, stage["y"] + y)
        page.get_by_text("The black point is s0m0").wait_for()
        press(page, "[", "ArrowRight", "ArrowRight", "]", "c")
        page.locator("#changes", has_text="3 points changed").get_by_text("s0m0 → (clutter)").wait_for()
        press(page, "u", "r")
        page.locator("#answers .link").click()
        enter(page, page.get_by_label("Last frame of this answer"), "45")
        page.locator(".lane .title", has_text="s2m0").click()
        press(page, "Escape", "g", "f")
        page.get_by_role("button", name="Filled").wait_for()
        page.locator("#save-all").click()
        page.get_by_text("Saved 2 of 2").wait_for()
        pgm.posterior.write_report(pgm.load(results / "a.nc"), results / "report.html")
        page.goto((results / "report.html").as_uri())
        page.locator("#now", has_text="frame").wait_for()
    saved = pgm.read(results / "a.reviewed.c3d").table
    assert set(saved["frame"]) - set(saved.query("label == 's0m0'")["frame"]) == set(range(41, 46))
    assert saved["modelled"].sum() == 10 and (results / "b.reviewed.c3d").is_file()


def test_behaviour(browser, results):
    with reviewing(browser, results / "mouse.nc", [numbered_video("mouse.mp4", 255)]) as page:
        lane = page.locator(".pinned canvas").last.bounding_box()
        page.mouse.move(lane["x"] + 0.03 * lane["width"], lane["y"] + 5)
        page.mouse.down()
        page.mouse.move(lane["x"] + 0.2 * lane["width"], lane["y"] + 5, steps=3)
        page.mouse.up()
        last = int(page.get_by_label("Last frame of the range").input_value())
        page.locator(f"#picture[data-frame='{last}']").wait_for()
        enter(page, page.get_by_placeholder("A new behaviour"), "<b>rear")
        page.locator("#panel").get_by_role("button", name="<b>rear").wait_for()
        press(page, "2")
        enter(page, page.locator("#frame"), "300")
        press(page, " ", "1")
        page.wait_for_function("() => document.getElementById('frame').value > 330")
        press(page, "1", " ")
        page.locator("#scores", has_text="<b>rear").wait_for()
        page.get_by_placeholder("A new behaviour").fill("half a na")
        page.locator(".tile input").first.fill("rest")
        page.keyboard.press("Tab")
        page.keyboard.type("sun 1")
        page.locator("#save").click()
        page.get_by_text("Saved").wait_for()
    assert {"rest", "sun 1"} <= set(pgm.load(results / "reviewed_model.nc").names)
    rear, none = pd.read_csv(results / "reviewed_labels.csv").itertuples()
    assert (rear.label, rear.stop, none.label) == ("<b>rear", last + 1, "none") and 300 <= none.start < 330 < none.stop
