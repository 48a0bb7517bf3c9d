"""The text that labs export, as the vendors write it and as spreadsheets save it again."""

import re

import h5py
import numpy as np
import pandas as pd
import pybvh
import pytest
import sleap_io

import pgm_motion as pgm

pytestmark = pytest.mark.feature

# Each holds LASI at 1.5, 2, 3 in two frames, Knöchel at 4, 5, 6 in the first, and an unlabeled point in the second.
DEVICES = "Devices\n1000\n,,Plate - Force,,\nFrame,Sub Frame,Fx,Fy,Fz\n,,N,N,N\n" + "11,0,0.5,0.5,0.5\n" * 150
VICON = """Trajectories
100
,,Ann:LASI,,,Ann:LASI,,,Ann:Knöchel,,,*7,,
Frame,Sub Frame,X,Y,Z,X',Y',Z',X,Y,Z,X,Y,Z
,,mm,mm,mm,mm/s,mm/s,mm/s,mm,mm,mm,mm,mm,mm
11,0,1.5,2,3,9,9,9,4,5,6,,,
12,0,1.5,2,3,9,9,9,,,,7,8,9

Model Outputs
100
,,Ann:CentreOfMass,,
Frame,Sub Frame,X,Y,Z
,,mm,mm,mm
11,0,9,9,9
"""
MOTIVE = """Format Version,1.23,Export Frame Rate,100.000000,Total Exported Frames,2,Length Units,Millimeters

,Type,Rigid Body,Rigid Body,Rigid Body,Marker,Marker,Marker,Marker,Marker,Marker,Marker,Marker,Marker
,Name,Ann,Ann,Ann,Ann:LASI,Ann:LASI,Ann:LASI,Ann:Knöchel,Ann:Knöchel,Ann:Knöchel,Unlabeled 17,Unlabeled 17,Unlabeled 17
,ID,1,1,1,A,A,A,B,B,B,C,C,C
,,Position,Position,Position,Position,Position,Position,Position,Position,Position,Position,Position,Position
Frame,Time (Seconds),X,Y,Z,X,Y,Z,X,Y,Z,X,Y,Z
10,0.100000,9,9,9,1.5,2,3,4,5,6,,,
11,0.110000,9,9,9,1.5,2,3,,,,7,8,9
"""
QUALISYS = """NO_OF_FRAMES,2
NO_OF_MARKERS,3
FREQUENCY,100
DATA_INCLUDED,3D
EVENT,Start,11,0.100
MARKER_NAMES,LASI,Knöchel,New 0000
{}11,0.100,1.500,2.000,3.000,4.000,5.000,6.000,0.000,0.000,0.000
12,0.110,1.500,2.000,3.000,0.000,0.000,0.000,7.000,8.000,9.000
"""
TRC = """PathFileType,4,(X/Y/Z),a
DataRate,CameraRate,NumFrames,NumMarkers,Units
100,100,2,2,mm
Frame#,Time,LASI,,,Knöchel,,
,,X1,Y1,Z1,X2,Y2,Z2

11,0.10,1.5,2,3,4,5,6
12,0.11,1.5,2,3,,,,7,8,9
"""
MARKERS = {
    "vicon.csv": VICON,
    "devices.csv": f"{DEVICES}\n{VICON}",
    "motive.csv": MOTIVE,
    "bare.tsv": QUALISYS.format(""),
    "headed.tsv": QUALISYS.format(
        f"Frame,Time,{','.join(f'{name} {axis}' for name in ('LASI', 'Knöchel', 'New 0000') for axis in 'XYZ')}\n"
    ),
    "markers.trc": TRC,
}


def padded(text):
    width = max(line.count(",") for line in text.splitlines())
    return "".join(f"{line}{',' * (width - line.count(','))}\n" for line in text.splitlines())


SAVED = {
    "as exported": lambda text: text.encode(),
    "with tabs": lambda text: text.replace(",", "\t").encode(),
    "by Excel": lambda text: padded(text).replace("\n", "\r\n").encode("utf-8-sig"),
    "by a German Excel": lambda text: re.sub(r"(?<=\d)\.", ",", padded(text).replace(",", ";")).encode("cp1252"),
    "as Unicode text": lambda text: padded(text).replace(",", "\t").encode("utf-16"),
    "quoted": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text).encode(),
    "under a title, with empty rows": lambda text: ("Trial 3\n" + text.replace("\n", "\n\n")).encode(),
}


def read(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return pgm.read(tmp_path / name)


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", MARKERS)
def test_markers(name, saved, tmp_path):
    recording = read(tmp_path, name, SAVED[saved](MARKERS[name]))
    rows = [[1.5, 2, 3, "LASI"], [4, 5, 6, "Knöchel"], [1.5, 2, 3, "LASI"], [7, 8, 9, ""]]
    assert recording.table[["x", "y", "z", "label"]].to_numpy().tolist() == rows
    assert (recording.rate(), recording.units) == (100, "mm")
    assert recording.times() == pytest.approx([0.1, 0.11])


@pytest.mark.parametrize("saved", SAVED)
def test_sleap_and_anipose_tables(saved, tmp_path):
    sleap = "track,frame_idx,instance.score,nose.x,nose.y,nose.score\na,7,0.9,1.5,2,0.5\n,7,0.9,3,4,1\n,7,0.9,5,6,1\n"
    table = read(tmp_path, "sleap.csv", SAVED[saved](sleap)).table
    assert table[["frame", "individual", "x", "confidence"]].to_numpy().tolist() == [
        [7, "a", 1.5, 0.5],
        [7, "untracked_0", 3, 1],
        [7, "untracked_1", 5, 1],
    ]
    anipose = "nose_x,nose_y,nose_z,nose_error,nose_ncams,nose_score,M_00,center_0,fnum\n1.5,2,3,0.1,2,0.5,1,0,7\n"
    table = read(tmp_path, "anipose.csv", SAVED[saved](anipose)).table
    assert table.to_dict("records") == [{"frame": 7, "x": 1.5, "y": 2, "z": 3, "confidence": 0.5, "label": "nose"}]


def test_a_trc_header_padded_with_spaces_and_tabs(tmp_path):
    text = TRC.replace(",", "\t").replace("100\t100\t2\t2\tmm", "  100.0\t\t  100.0    2\t\t  2\t\t mm")
    for names in ("Frame#  Time  LASI    Knöchel", "Frame#\tTime\t LASI\t\t\t\t\tKnöchel \t"):
        recording = read(tmp_path, "a.trc", re.sub("Frame#.*", names, text))
        assert (recording.parts, recording.units, len(recording.table)) == (["LASI", "Knöchel"], "mm", 4)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", DEVICES, "no Trajectories section"),
        ("a.csv", MOTIVE.replace("Marker", "Bone"), "no measured marker"),
        ("a.csv", MOTIVE.rpartition("11,0.11")[0], "1 of the 2 frames"),
        ("a.csv", VICON.partition(",7,8")[0], "truncated"),
        ("a.csv", VICON.replace("1.5,2,3,9,9,9,4", "oops,2,3,9,9,9,4"), "line 6"),
        ("a.tsv", "NO_OF_FRAMES\t2\nDATA_INCLUDED\t6D\nBODY_NAMES\ta\n1\t2\n", "export the 3D data"),
        ("a.trc", TRC.replace("0.11", "0.05"), "time does not rise after frame 11"),
    ],
)
def test_what_cannot_be_read_has_its_cause_named(name, content, cause, tmp_path):
    with pytest.raises(pgm.InputError, match=cause) as error:
        read(tmp_path, name, content)
    assert name in str(error.value) and "damaged" not in str(error.value)


def test_sleap_files_in_every_axis_order(tmp_path):
    tracks = np.random.default_rng(0).uniform(1, 99, (5, 2, 2, 2))  # frame, track, node, xy
    labels = sleap_io.Labels.from_numpy(
        tracks, [sleap_io.Video("a.mp4", open_backend=False)], [sleap_io.Skeleton(["nose", "tail"])]
    )
    custom = {"frame_dim": 2, "track_dim": 1, "node_dim": 3, "xy_dim": 0}
    for number, order in enumerate([{"preset": "matlab"}, {"preset": "standard"}, custom]):
        sleap_io.save_analysis_h5(labels, tmp_path / f"{number}.h5", **order)
    for name, axes in (("old.h5", (1, 3, 2, 0)), ("untransposed.h5", (0, 2, 3, 1))):
        with h5py.File(tmp_path / name, "w") as file:
            file.update(tracks=tracks.transpose(axes), node_names=["nose", "tail"], track_names=["a", "b"])
    for layout in ("sleap", "points", "instances"):
        sleap_io.save_csv(labels, tmp_path / f"{layout}.csv", format=layout)
    for path in tmp_path.iterdir():
        poses = pgm.read(path).poses(["nose", "tail"], ["x", "y"])
        np.testing.assert_allclose(poses, np.concatenate(tracks.swapaxes(0, 1)), err_msg=path.name)


def test_a_deeplabcut_data_frame():
    levels = {"scorer": ["net"], "individuals": ["m"], "bodyparts": ["nose"], "coords": ["x", "y", "likelihood"]}
    table = pd.DataFrame([[1, 2, 0.5]], [40], pd.MultiIndex.from_product(levels.values(), names=list(levels)))
    row = {"frame": 40, "x": 1, "y": 2, "confidence": 0.5, "label": "nose"}
    assert pgm.read(table).table.to_dict("records") == [row | {"individual": "m"}]
    assert pgm.read(table.droplevel("individuals", axis=1)).table.to_dict("records") == [row]


def test_bvh_with_position_channels_on_any_joint(tmp_path):
    six = "CHANNELS 6 Xposition Yposition Zposition Zrotation Xrotation Yrotation"
    tree = f"ROOT Hips\n{{\nOFFSET 0 0 0\n{six}\nJOINT Upper spine\n{{\nOFFSET 0 10 0\n{six}\n}}\n}}"
    motion = "Frames: 1\nFrame Time: 0.0083333\n1 90 0 90 0 0 0 12 0 0 0 0\n"
    recording = read(tmp_path, "a.bvh", f"HIERARCHY\n{tree}\nMOTION\n{motion}")
    assert recording.rate() == 120
    np.testing.assert_allclose(recording.poses(["Hips", "Upper spine"], list("xyz")), [[[1, 90, 0], [-11, 90, 0]]])


def test_a_real_bvh_file_matches_pybvh(data):
    theirs = pybvh.read_bvh_file(data / "formats/10_03.bvh")
    ours = pgm.read(data / "formats/10_03.bvh").poses(theirs.joint_names, list("xyz"))
    np.testing.assert_allclose(ours, theirs.joint_positions(), atol=1e-6)


@pytest.mark.parametrize("gap", ["NULL\tNULL\tNULL", "\t\t", "-nan\t-nan\t-nan"])
def test_qualisys_gaps_in_a_first_row_with_no_header(gap, tmp_path):
    text = f"NO_OF_FRAMES\t2\nFREQUENCY\t100\nMARKER_NAMES\tA\tB\n1\t0.00\t1\t2\t3\t{gap}\n2\t0.01\t1\t2\t3\t4\t5\t6\n"
    assert read(tmp_path, "a.tsv", text).table["x"].tolist() == [1, 1, 4]
