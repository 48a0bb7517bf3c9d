"""Each label lands on its own recording, moment and animal."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import pgm_motion as pgm
from pgm_motion.models.movemes.teaching.bouts import read_bouts
from pgm_motion.models.movemes.teaching.teaching import in_steps

FPS = 10
OBSERVATION = "obs,player #1:C:/v/a.mp4;C:/v/b.mp4|player #2:C:/v/side.mp4,100.000,10.000;10.000|20.000"
SHARED = "Observation id,Source,Time offset (s),Media duration (s),Subject,Behavior,Behavior type"
EXPORTS = {
    "aggregated": f"""{SHARED},Start (s),Stop (s),Media file name
{OBSERVATION},Ann,rear,STATE,102.000,104.500,C:/v/a.mp4
{OBSERVATION},Ann,jump,POINT,103.000,103.000,C:/v/a.mp4
{OBSERVATION},Ann,groom,STATE,108.000,113.000,C:/v/a.mp4
""",
    "tabular": f"""{SHARED},Time,Media file name
{OBSERVATION},Ann,rear,START,102.000,C:/v/a.mp4
{OBSERVATION},Ann,jump,POINT,103.000,C:/v/a.mp4
{OBSERVATION},Ann,rear,STOP,104.500,C:/v/a.mp4
{OBSERVATION},Ann,groom,START,108.000,C:/v/a.mp4
{OBSERVATION},Ann,groom,STOP,113.000,C:/v/b.mp4
""",
}
SAVED = {
    "as exported": lambda text: text.encode(),
    "by a German Excel": lambda text: (
        "".join(";".join(f'"{cell}"' for cell in line.split(",")) + "\r\n" for line in text.splitlines())
        .replace(".000", ",000")
        .replace(".500", ",5")
        .encode("cp1252")
    ),
    "as Unicode text": lambda text: text.replace(",", "\t").encode("utf-16"),
    "in reverse": lambda text: "\n".join([text.splitlines()[0].upper(), *text.splitlines()[:0:-1]]).encode(),
}


def animals(source, *names, **columns):
    parts = {f"{name}:{part}_{axis}".lstrip(":"): 1.0 for name in names or [""] for part in "pq" for axis in "xy"}
    pd.DataFrame(parts | columns, range(100)).to_csv(source, index=False)
    return pgm.read_series(source, fps=FPS)


def painted(sheet, series):
    """A letter for each row of each series, or a dot."""
    bouts = read_bouts(sheet, series)[0]
    letters = np.full((len(series), 100), ".")
    for number, first, last, label in bouts[["series", "first", "last", "label"]].itertuples(index=False):
        letters[number, first:last] = label[0]
    return ["".join(own) for own in letters]


def events(*rows, **columns):
    table = pd.DataFrame(rows, columns=["Subject", "Behavior", "Start (s)", "Stop (s)"])
    return table.assign(**{"Media file name": "a.mp4"} | columns)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("export", EXPORTS)
def test_an_observation_of_two_videos_with_an_offset(export, saved):
    Path("boris.csv").write_bytes(SAVED[saved](EXPORTS[export]))
    first, second = painted("boris.csv", [*animals("a.csv"), *animals("b.csv")])
    assert first == "." * 20 + "r" * 10 + "j" + "r" * 14 + "n" * 35 + "g" * 20
    assert second == "g" * 30 + "." * 70


def test_the_tracks_may_be_of_the_second_player():
    Path("boris.csv").write_text(EXPORTS["tabular"])
    assert painted("boris.csv", animals("side.csv"))[0].endswith("n" + "g" * 20)


def test_boris_7_keeps_its_offset_above_the_header():
    rows = "".join(f"{time},C:/a.mp4,10,,rear,,{status}\n" for time, status in ((6, "START"), (7, "STOP")))
    above = "Observation id,o\n\nMedia file(s)\nPlayer #1,C:/a.mp4\n{}\nTime offset (s),5\n"
    text = f"{above}Time,Media file path,Total length,Subject,Behavior,Comment,Status\n{rows}"
    Path("boris.csv").write_text(text.format(""))
    assert painted("boris.csv", animals("a.csv"))[0].rstrip(".") == "." * 10 + "r" * 10
    Path("boris.csv").write_text(text.format("Player #1,C:/b.mp4"))
    with pytest.raises(pgm.InputError, match="several videos"):
        painted("boris.csv", animals("a.csv"))


@pytest.mark.parametrize("clock", [{"frame": 200 + np.arange(100)}, {"time": 20 + np.arange(100) / FPS}])
def test_a_recording_that_does_not_start_at_zero(clock):
    with pytest.warns(UserWarning, match="1 event"):
        states = painted(events(("", "groom", 1, 2), ("", "rear", 21, 22)), animals("a.csv", **clock))
    assert states[0].rstrip(".") == "n" * 10 + "r" * 10


def test_each_subject_teaches_only_its_own_animal():
    sheet = events(("Mouse 2", "rear", 0, 1), ("MOUSE_1", "groom", 0, 2), ("No focal subject", "light", 0, 9))
    with pytest.warns(UserWarning, match="no focal subject"):
        assert [own.rstrip(".") for own in painted(sheet, animals("a.csv", "mouse1", "mouse2"))] == ["g" * 20, "r" * 10]
    for rows, names, message in [
        (sheet, [], "one animal"),
        (sheet, ["mouse1"], "no individual 'Mouse 2'"),
        (sheet[:1], ["resident"], "no individual 'Mouse 2'"),
        (sheet[2:], ["mouse1", "mouse2"], "name one"),
    ]:
        with pytest.raises(pgm.InputError, match=message):
            painted(rows, animals("a.csv", *names))


@pytest.mark.parametrize("subject", ["Pair", "both", "mouse2 + Mouse 1", "mouse1 and mouse2"])
def test_a_bout_of_a_pair_is_of_both(subject):
    states = painted(events((subject, "fight", 0, 1)), animals("a.csv", "mouse1", "mouse2"))
    assert [own.rstrip(".") for own in states] == ["f" * 10] * 2


def test_of_two_states_that_touch_the_later_has_the_frame():
    touching = events(("", "groom", 2.04, 4), ("", "rear", 0, 2.06))
    assert painted(touching, animals("a.csv"))[0].rstrip(".") == "r" * 20 + "g" * 20


def test_other_columns_that_boris_also_has_do_no_harm():
    Path("ours.csv").write_text("file,start,stop,label,Time,Status\na,0,3,rear,10:00,checked\n")
    assert painted("ours.csv", animals("a.csv"))[0].rstrip(".") == "rrr"


def test_an_unpaired_state_is_named():
    Path("boris.csv").write_text(EXPORTS["tabular"].replace("rear,STOP", "rear,START"))
    with pytest.raises(pgm.InputError, match="'rear' starts 2"):
        painted("boris.csv", animals("a.csv"))


def test_a_point_event_between_two_steps_is_still_taught():
    bouts = pd.DataFrame({"first": [5], "last": [6], "label": "jump"})
    placed = in_steps(bouts, SimpleNamespace(fps=40), SimpleNamespace(rate=10, count=lambda _: 4))
    assert placed[["first", "last"]].to_numpy().tolist() == [[2, 3]]
