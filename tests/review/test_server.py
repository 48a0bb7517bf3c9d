"""The review's guard, its record of answers, and what it sends to a timeline."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support.reviewing import TOKEN

from pgm_motion.review.animals.bout_answers import read_bout_answers
from pgm_motion.review.answer_log import AnswerLog
from pgm_motion.review.lanes import curve_of, runs_of
from pgm_motion.review.server import review_app


def test_a_script_has_its_type_whatever_the_system_says(monkeypatch):
    monkeypatch.setattr("mimetypes.guess_type", lambda *_: ("text/plain", None))
    assert review_app([], "secret").test_client().get("/static/review.js").mimetype == "text/javascript"


def test_nobody_else_gets_in():
    client = review_app([], "secret").test_client()
    assert client.get("/api/items", headers=TOKEN).status_code == 200
    for headers in (
        {},
        {"X-Token": "guess"},
        TOKEN | {"Host": "example.test"},
        TOKEN | {"Origin": "http://example.test"},
    ):
        assert client.get("/api/items", headers=headers).status_code == 403
    assert client.get("/viewer/../labels.py").status_code in (403, 404)


@given(st.lists(st.tuples(st.sampled_from(["add", "edit", "remove"]), st.integers(0, 9)), max_size=6))
def test_undo_passes_back_through_every_state_and_redo_forward(tmp_path_factory, changes):
    record = AnswerLog(tmp_path_factory.mktemp("record") / "a.csv", read_bout_answers)
    states = [record.answers()]
    for count, (change, place) in enumerate(changes):
        rows = [{"moveme": "0", "label": f"name {count}"}] * (1 + place % 2)
        if change == "add" or not states[-1]:
            record.add(rows)
        else:
            record.replace(list(states[-1])[place % len(states[-1])], rows * (change == "edit"))
        states.append(record.answers())
    for step, expected in (lambda: record.undo(None), states[-2::-1]), (record.redo, states[1:]):
        for state in expected:
            step()
            assert list(record.answers().items()) == list(state.items())
    assert not record.can_redo


@given(st.lists(st.tuples(st.integers(1, 2), st.integers(-1, 1)), max_size=30), st.integers(1, 20))
def test_runs_and_curves_hold_all_that_they_summarise(steps, width):
    steps = np.array(steps, int).reshape(-1, 2)
    frame, kind = steps[:, 0].cumsum(), steps[:, 1]
    runs = zip(*runs_of(frame, kind).values(), strict=True)
    spelled = [(own, of_run) for start, stop, of_run in runs for own in range(start, stop)]
    assert spelled == [pair for pair in zip(frame, kind, strict=True) if pair[1] >= 0]
    curve = curve_of(frame, kind, range(61), width)
    for first, low, high in zip(curve["frame"], curve["low"], curve["high"], strict=True):
        inside = kind[(first <= frame) & (frame < first + curve["step"])]
        assert (low, high) == (inside.min(), inside.max())
    assert len(curve["frame"]) == len(set(frame // curve["step"]))
