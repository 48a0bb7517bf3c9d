"""Motion-capture files whose headers disagree with what they hold, and files for OpenSim."""

import struct

import ezc3d
import numpy as np
import pytest

import pgm_motion as pgm

XYZ = list("xyz")
ANALOG_SAMPLES, LAST_FRAME = 4, 8  # bytes into the header


def by_ezc3d(path, frames, samples_a_frame=0):
    made = ezc3d.c3d()
    for key, value in {"RATE": [100], "UNITS": ["mm"], "LABELS": ["A", "B"]}.items():
        made["parameters"]["POINT"][key]["value"] = value
    places = np.random.default_rng(0).uniform(1, 900, (frames, 2, 3))
    made["data"]["points"] = np.dstack([places, np.ones((frames, 2))]).T
    if samples_a_frame:
        made["parameters"]["ANALOG"]["RATE"]["value"] = [100 * samples_a_frame]
        made["parameters"]["ANALOG"]["LABELS"]["value"] = ["e1", "e2", "e3"]
        made["data"]["analogs"] = np.ones((1, 3, frames * samples_a_frame))
    made.write(str(path))
    return places


def misstate(path, offset, value):
    content = bytearray(path.read_bytes())
    struct.pack_into("<H", content, offset, value)
    path.write_bytes(content)


@pytest.mark.parametrize(("offset", "value"), [(ANALOG_SAMPLES, 3), (LAST_FRAME, 2000), (LAST_FRAME, 20)])
def test_a_wrong_header_gives_way_to_the_parameters_and_the_length(offset, value, tmp_path):
    places = by_ezc3d(path := tmp_path / "a.c3d", 200, 7)
    misstate(path, offset, value)
    pgm.write(path, tmp_path / "again.c3d")
    for name in ("a.c3d", "again.c3d"):
        np.testing.assert_allclose(pgm.read(tmp_path / name).poses(["A", "B"], XYZ), places, rtol=1e-6)
    assert ezc3d.c3d(str(tmp_path / "again.c3d"))["data"]["analogs"].shape == (1, 3, 1400)
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(pgm.InputError, match="truncated"):
        pgm.read(path)


@pytest.mark.parametrize("frames", [65_535, 65_537, 70_000])
def test_a_count_that_stopped_at_its_16_bits(frames, tmp_path):
    by_ezc3d(tmp_path / "a.c3d", frames)
    first, last = pgm.read(tmp_path / "a.c3d").span
    assert last - first + 1 == frames


@pytest.mark.parametrize(("label", "encoding"), [("Knöchel", "cp1252"), ("Łokieć", "utf-8")])
def test_a_c3d_file_keeps_one_encoding(label, encoding, tmp_path):
    by_ezc3d(path := tmp_path / "a.c3d", 5)
    path.write_bytes(path.read_bytes().replace(b"mm", "µm".encode("cp1252")))
    recording = pgm.read(path)
    recording.table["label"] = recording.table["label"].astype(str).replace("A", label)
    pgm.write(recording, written := tmp_path / "b.c3d")
    assert label.encode(encoding) in written.read_bytes() and "µm".encode(encoding) in written.read_bytes()
    assert pgm.read(written).units == "µm" and label in pgm.read(written).parts


def test_the_headings_of_qualisys_decide_and_may_start_with_a_digit(tmp_path):
    lines = ["NO_OF_FRAMES,1", "FREQUENCY,100", "MARKER_NAMES,A,B,5MT", "5MT X,5MT Y,5MT Z,A X,A Y,A Z", "1,2,3,4,5,6"]
    (tmp_path / "a.tsv").write_text("\n".join(lines).replace(",", "\t"))
    assert pgm.read(tmp_path / "a.tsv").table[["label", "x"]].to_numpy().tolist() == [["5MT", 1], ["A", 4]]


def test_a_trc_cut_to_whole_rows_opens_with_a_warning(tmp_path):
    pgm.write(pgm.read(np.ones((9, 2, 3)), fps=10), path := tmp_path / "a.trc", units="mm")
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-4]))
    with pytest.warns(UserWarning, match="5 of the 9 frames"):
        assert len(pgm.read(path).frames) == 5


@pytest.mark.parametrize("up", ["x", "y", "Z", "-x", "-y", "-z"])
def test_a_trc_with_y_up_and_no_unlabeled_points(up, command):
    recording = pgm.read(np.vstack([np.eye(3), np.ones(3)])[None].repeat(2, 0), fps=10)
    recording.table["label"] = [*XYZ, ""] * 2
    pgm.write(recording, "a.c3d", units="m")
    assert command(f"convert a.c3d -o a.trc --y-up-from {up} --no-unlabeled")[0] == 0
    turned = pgm.read("a.trc")
    axes = turned.poses(XYZ, XYZ)[0]
    assert len(turned.table) == 6 and np.linalg.det(axes) == pytest.approx(1)
    assert axes[XYZ.index(up[-1].lower())].tolist() == [0, -1 if "-" in up else 1, 0]
