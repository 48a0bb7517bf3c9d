from pathlib import Path

import numpy as np
import pytest

import pgm_motion as pgm


def light(text):
    Path("table.csv").write_text(text)
    (series,) = pgm.read_series(np.zeros((40, 1)), fps=10, covariates="table.csv")
    return series.covariate_at("light", np.arange(40))


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "time,light\n0,0\n2.5,1\n",
        "Stimuli\n\nTime (s);light;note\n0;0,0;dark\n\n2,5;1,0;lamp, at last\n",
        "time_ms\tlight\n2500\tON\n0\toff\n",
        "TIME,light,odour\n00:00:00,FALSE,0\n0:01,,1\n00:00:02.5,TRUE,\n",
        "frame,time,light\n,0,no\n,2.5,yes\n",
        "Frame,light\n1,0\n25,1\n",
    ],
)
def test_a_table_as_people_write_it(text):
    assert light(text).tolist() == [0] * 25 + [1] * 15


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,light\n2,1\n3,0\n", "no 'light' at the recording's start"),
        ("time,light,odour\n0,,1\n2,1,\n", "no 'light' at the recording's start"),
        ("time,light\n1700000000,1\n1700000002,0\n", "no 'light' at the recording's start"),
        ("time,light\n-9,1\n-5,0\n", "ends before"),
        ("time,light\n0,0\n2,dim\n", "dim"),
        ("time,light\n0,0\n,1\n", "row 3: its time is empty"),
        ("light\n0\n1\n", "column frame or time"),
    ],
)
def test_a_table_that_leaves_doubt_is_refused(text, message):
    with pytest.raises(pgm.InputError, match=message):
        light(text)
