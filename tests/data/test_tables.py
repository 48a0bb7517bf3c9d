import gzip

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import pgm_motion as pgm
from pgm_motion.data.delimited_writer import write_delimited

CLEAN = "frame,x,y,label,note\n0,1.5,-2.25,Tête,007\n0,1234.5,4,,NA\n2,0.125,,NA,\n"
VARIANTS = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ",").encode(),
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "a byte-order mark": CLEAN.encode("utf-8-sig"),
    "capitals and spaces": CLEAN.replace("frame,x,y,label", " Frame, X ,Y,LABEL").encode(),
    "a title": f'"Trial 3, x and y in m",,,,\n\n{CLEAN}'.encode(),
    "empty rows": CLEAN.replace("\n", "\n,,,,\n\n").encode(),
    "trailing separators": CLEAN.replace("\n", ",\n").encode(),
    "grouped thousands": CLEAN.replace("1234.5", '"1,234.5"').encode(),
    "a typographic minus": CLEAN.replace("-", "\u2212").encode(),
}


def read(tmp_path, content, name="points.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return pgm.read(tmp_path / name)


def test_a_clean_table(tmp_path):
    table = read(tmp_path, gzip.compress(CLEAN.encode()), "points.csv.gz").table
    assert table.fillna(9).to_dict("list") == {
        "frame": [0, 0, 2],
        "x": [1.5, 1234.5, 0.125],
        "y": [-2.25, 4, 9],
        "label": ["Tête", "", "NA"],
        "note": ["007", "NA", ""],
    }


@pytest.mark.parametrize("variant", VARIANTS)
def test_as_people_save_it(variant, tmp_path):
    pd.testing.assert_frame_equal(read(tmp_path, VARIANTS[variant]).table, read(tmp_path, CLEAN).table)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("frame,x\n0,1\n", "no column 'y'"),
        ("x,y\n0,1\n", "no column 'frame'"),
        ("frame,x,y,vx\n0,1,2,3\n", "no column 'vy'"),
        ("a_x,a_y,b_x\n0,1,2\n", "no column 'b_y'"),
        ("title\nframe,x,y\n0,1,2\n1,oops,2\n", "line 4: x is 'oops'"),
        ('frame,x,y\n0,"1,234",2\n', "decimals or thousands"),
        ("frame,x,y\n0,1,5,2,5\n", "do not fit the header"),
        ("frame,x,y\n0,1,2\n1,1", "truncated"),
        ("frame,x,X,y\n0,1,2,3\n", "two columns"),
        ("frame,x,y\n0.5,1,2\n", "whole numbers"),
        ("frame,x,y\n0,inf,2\n", "infinite"),
        ("frame,x,y\n0,1,2\n,1,2\n", "no frame number"),
        ("frame,x,y\n0,1,2\n99999999999,1,2\n", "limit"),
        ("frame,x,y\n", "no rows"),
        ("", "no header"),
        (gzip.compress(CLEAN.encode()), "is binary"),
    ],
)
def test_a_bad_table_is_explained(content, message, tmp_path):
    with pytest.raises(pgm.InputError, match=f"points.csv.*({message})"):
        read(tmp_path, content)


def test_poses_arrays_and_datasets_are_the_same_recording(tmp_path):
    poses = np.array([[[0, 1], [2, 3]], [[np.nan, np.nan], [6, 7]]])
    dataset = xr.Dataset(
        {"position": (("time", "keypoints", "space"), poses)}, {"keypoints": ["left eye", "b_1"], "space": ["x", "y"]}
    )
    from_file = read(tmp_path, "time,left eye_x,left eye_Y,b_1_x,b_1_y\n0,0,1,2,3\n0.5,,,6,7\n")
    assert from_file.times().tolist() == [0, 0.5]
    for recording in (from_file, pgm.read(dataset.transpose("time", "space", "keypoints"))):
        np.testing.assert_array_equal(recording.poses(["left eye", "b_1"], ["x", "y"]), poses)
    np.testing.assert_array_equal(pgm.read(poses).poses(["0", "1"], ["x", "y"]), poses)


@given(
    st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=5),
    st.sampled_from(["=SUM(A1)", "@x", "-a", "a,b", 'q"', "-1"]),
)
def test_tables_survive_writing_and_formulas_stay_text(tmp_path_factory, values, name):
    path = tmp_path_factory.mktemp("tables") / "points.csv"
    table = pd.DataFrame({"frame": 0, "x": values, "y": 1.0, "label": name, "=note": name})
    write_delimited(table, path)
    assert pgm.read(path).table.to_dict("list") == table.to_dict("list")
    raw = pd.read_csv(path, dtype=str)
    assert raw.columns[-1] == "'=note" and (name == "-1" or raw["label"][0][0] not in "=@-")
