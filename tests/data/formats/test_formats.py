import json
import sys
import warnings

import c3d
import ezc3d
import h5py
import numpy as np
import pandas as pd
import pytest
from support.figures import NAMES, as_recording, as_table, figure, spoiled
from support.other_readers import with_ezc3d

import pgm_motion as pgm

pytestmark = pytest.mark.filterwarnings("ignore:.*(analog data|holds 29 frames|names no unit|missing parameter)")
XYZ = list("xyz")


def dense(recording, count):
    """(frame, track, xyz), by the file's columns."""
    table, (first, last) = recording.table, recording.span
    points = np.full((last - first + 1, count, 3), np.nan)
    points[table["frame"] - first, table["track"]] = table[XYZ]
    return points


def test_prefixes_unlabeled_computed_and_missing_points(tmp_path):
    points = np.random.default_rng(0).uniform(1, 9, (3, 9, 3))
    points[0, 0], points[1, 0], points[:, 8] = 0, np.nan, np.nan
    names = ["Ann:LKNE", "*1", "Ann:Turn", "PELO", "PELA", "PELL", "PELP", "Bo:LKNE", "Ann:never"]
    table = pgm.read(with_ezc3d(tmp_path / "a.c3d", points, names, ANGLES=["Ann:Turn"])).table
    assert table.groupby(["individual", "label"], observed=True).size().to_dict() == {
        ("", ""): 3,
        ("Ann", "LKNE"): 1,
        ("Bo", "LKNE"): 3,
    }


@pytest.mark.parametrize("shape", [(3, 300), (70_000, 2)], ids=["over 255 points", "over 65,535 frames"])
def test_large_c3d_files(shape, tmp_path):
    points, names = np.random.default_rng(0).uniform(1, 9, (*shape, 3)), [f"m{n:03}" for n in range(shape[1])]
    pgm.write(as_recording(points, names), tmp_path / "ours.c3d", units="m")
    sources = [
        tmp_path / "ours.c3d",
        *[with_ezc3d(tmp_path / "theirs.c3d", points, names) for _ in range(shape[1] > 255)],
    ]
    for path in sources:
        np.testing.assert_allclose(pgm.read(path).poses(names, XYZ), points, rtol=1e-6)
    with (tmp_path / "ours.c3d").open("rb") as file:
        np.testing.assert_allclose([frame[1][:, :3] for frame in c3d.Reader(file).read_frames()], points, rtol=1e-6)
    theirs = ezc3d.c3d(str(tmp_path / "ours.c3d"))["data"]["points"][:3].T
    np.testing.assert_allclose(theirs[:65_535], points[:65_535], rtol=1e-6)


@pytest.mark.parametrize("suffix", ["c3d", "trc", "csv.gz"])
def test_a_round_trip_and_a_truncated_copy(suffix, tmp_path):
    recording = pgm.read(as_table(spoiled(figure(60))).assign(frame=lambda rows: rows["frame"] + 7), fps=59.94)
    pgm.write(recording, path := tmp_path / f"a.{suffix}")
    again = pgm.read(path)
    assert again.span == (7, 66) and again.rate() == 59.94 and len(again.table) == len(recording.table)
    np.testing.assert_allclose(again.poses(NAMES, XYZ), recording.poses(NAMES, XYZ), atol=1e-3)
    whole = path.read_bytes()
    for size in [10, 300, 513, 700, len(whole) // 2, len(whole) - 600]:
        path.write_bytes(whole[:size])
        with pytest.raises(pgm.InputError, match=r"truncated|not a TRC"):
            pgm.read(path)


def test_blank_cells_in_a_trc_row_stay_in_place(tmp_path):
    header = "PathFileType\t4\t(X/Y/Z)\ta.trc\nDataRate\tNumFrames\tUnits\n50\t2\tm\n"
    header += "Frame#\tTime\ta\t\t\tb\t\t\n\t\tX1\tY1\tZ1\n\n"
    (tmp_path / "a.trc").write_text(header + "3\t0.04\t\t\t\t4,5\t5\t6\n4\t0.06\t1\t2\t3\n")
    recording = pgm.read(tmp_path / "a.trc")
    assert recording.table[["frame", "x", "label"]].to_numpy().tolist() == [[3, 4.5, "b"], [4, 1, "a"]]
    assert recording.times() == pytest.approx([0.04, 0.06])


def test_deeplabcut_with_two_animals_that_never_share_a_frame(tmp_path):
    levels = [["net"], ["m1", "m2"], ["nose", "tail"], ["x", "y", "likelihood"]]
    columns = pd.MultiIndex.from_product(levels, names=["scorer", "individuals", "bodyparts", "coords"])
    table = pd.DataFrame(
        [[1, 2, 0.5, 0, 0, 0, *[np.nan] * 6], [*[np.nan] * 6, 3, 4, 0.25, np.nan, np.nan, -1]], columns=columns
    )
    table.to_csv(tmp_path / "a.csv")
    table.to_csv(tmp_path / "b.csv", sep=";", decimal=",")
    table.to_hdf(tmp_path / "a.h5", key="tracks", format="table")
    for name in ("a.csv", "b.csv", "a.h5"):
        rows = pgm.read(tmp_path / name).table[["frame", "individual", "label", "x", "confidence"]]
        assert rows.to_numpy().tolist() == [[0, "m1", "nose", 1, 0.5], [1, "m2", "nose", 3, 0.25]]


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "sleap_io", None)
    (tmp_path / "a.slp").touch()
    with pytest.raises(pgm.InputError, match="extra 'sleap'"):
        pgm.read(tmp_path / "a.slp")


def test_openpose_frames_go_by_their_numbers(tmp_path):
    for number in (2, 10):
        (tmp_path / f"v_{number}_keypoints.json").write_text(
            json.dumps({"people": [{"pose_keypoints_2d": [0, 0, 0, number, 5, 0.5] + [0] * 69}]})
        )
    assert pgm.read(tmp_path).table[["frame", "x", "label"]].to_numpy().tolist() == [[2, 2, "Neck"], [10, 10, "Neck"]]
    (tmp_path / "v_11_keypoints.json").write_text('{"people": [')
    with pytest.raises(pgm.InputError, match=r"v_11.*truncated"):
        pgm.read(tmp_path)


def test_a_folder_of_trials_with_a_bad_one_among_them(command, tmp_path):
    pgm.write(as_recording(figure(400)), tmp_path / "labeled.c3d")
    trial = spoiled(figure(200, seed=3))
    for name in ("a.c3d", "c.trc"):
        pgm.write(as_recording(trial, []), tmp_path / "raw" / name)
    (tmp_path / "raw/b.c3d").write_bytes(b"no")
    assert command("fit body labeled.c3d -o model.nc")[0] == 0
    code, _, error = command("label model.nc raw -o out --fill-gaps 1 --posterior posteriors")
    assert code == 1 and error.count("\n") == 1 and "b.c3d" in error
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "a.c3d",
        "a.c3d.filled.csv",
        "c.trc",
        "c.trc.filled.csv",
    }
    for name in ("a.c3d", "c.trc"):
        result = pgm.read(tmp_path / "out" / name)
        assert (
            np.nanmean(np.abs(result.poses(NAMES, XYZ) - trial[:, :20]) < 0.01, where=np.isfinite(trial[:, :20]))
            > 0.995
        )
        assert len(result.table) == np.isfinite(trial[..., 0]).sum() + len(
            pd.read_csv(tmp_path / f"out/{name}.filled.csv")
        )
    residuals = ezc3d.c3d(str(tmp_path / "out/a.c3d"))["data"]["meta_points"]["residuals"]
    assert (residuals == 0).sum() == pgm.read(tmp_path / "out/a.c3d").table["modelled"].sum() > 10
    assert command("label model.nc raw -o raw")[2].endswith("is an input; write the result to another file\n")
    assert command("report posteriors/a.nc -o page.html")[0] == 0
    assert all(text in (tmp_path / "page.html").read_text() for text in ("What to check", "new Viewer"))


@pytest.mark.parametrize(
    "name",
    ["Eb015pi", "Eb015pr", "Eb015vi", "Eb015si", "Gait", "Optotrak", "PiG_Motion-FlatFoot-Hole", "walkingOptiTrack"],
)
def test_real_c3d_files_match_ezc3d_and_keep_everything_when_rewritten(name, data, tmp_path):
    before = ezc3d.c3d(str(data / f"formats/{name.replace('si', 'pi')}.c3d"))  # it cannot read the big-endian twin
    recording, expected = pgm.read(data / f"formats/{name}.c3d"), before["data"]["points"][:3].T
    markers = 35 if name.startswith("PiG") else expected.shape[1]
    np.testing.assert_allclose(dense(recording, markers), expected[:, :markers], atol=0.1 * ("si" in name), rtol=1e-5)
    pgm.write(recording, tmp_path / "again.c3d")
    after = ezc3d.c3d(str(tmp_path / "again.c3d"))
    np.testing.assert_allclose(after["data"]["analogs"], before["data"]["analogs"], rtol=1e-5, atol=1e-6)
    assert after["header"]["events"] == before["header"]["events"]
    assert after["header"]["points"]["first_frame"] == before["header"]["points"]["first_frame"]
    for group, key in [("POINT", "RATE"), ("POINT", "UNITS"), ("EVENT", "TIMES"), ("FORCE_PLATFORM", "CORNERS")]:
        if key in before["parameters"].get(group, {}):
            np.testing.assert_array_equal(*(file["parameters"][group][key]["value"] for file in (before, after)))
    sums = [np.nansum(file["data"]["points"][:3], dtype=float) for file in (before, after)]
    assert sums[1] == pytest.approx(sums[0], rel=1e-4)
    with (tmp_path / "again.c3d").open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert sum(1 for _ in c3d.Reader(file).read_frames()) == len(expected)


def test_real_files_of_one_recording_agree(data):
    def points(name, keys):
        table = pgm.read(data / "formats" / name).table.query("frame < 97")
        return table.sort_values(keys)[["frame", "x", "y", *table.columns.intersection(["z", "confidence"])]].to_numpy()

    keys = ["frame", "individual", "label"]
    np.testing.assert_allclose(points("predictions.slp", keys), points("predictions.analysis.h5", keys), rtol=1e-5)
    np.testing.assert_allclose(
        points("testDLC_csv_table_madlc.csv", keys), points("testDLC_h5_table_madlc.h5", keys), rtol=1e-5
    )
    assert isinstance(h5py.File(data / "formats/testDLC_h5_table_madlc.h5")["tracks"], h5py.Group)
    gait = [dense(pgm.read(data / f"formats/Gait.{suffix}"), 120)[:, :22] for suffix in ("c3d", "trc")]
    assert np.nanmedian(np.abs(gait[0] - gait[1])) < 0.5  # two exports of one trial


def test_every_real_file_converts_and_none_does_when_cut(data, command, tmp_path):
    for path in sorted(set((data / "formats").iterdir()) - {data / "formats/BTKData_Copyright.txt"}):
        assert command(f"convert {path} -o points.csv --overwrite")[0] == 0, path
        assert len(pgm.read(tmp_path / "points.csv").table) == len(pgm.read(path).table)
        if path.is_file():
            (tmp_path / path.name).write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 5])
            code, _, error = command(f"convert {path.name} -o cut.csv")
            assert code == 1 and "truncated" in error, path


def test_markers_keep_their_names_order_and_columns(tmp_path):
    points, names = np.random.default_rng(0).uniform(1, 9, (3, 4, 3)), ["RSJC", "never", "LScapInfAngle", "A"]
    points[:, 1] = np.nan
    pgm.write(pgm.read(with_ezc3d(tmp_path / "a.c3d", points, names)), tmp_path / "a.trc", units="m")
    text = (tmp_path / "a.trc").read_text()
    assert text.splitlines()[3].split()[2:] == names
    (tmp_path / "b.trc").write_text(text.replace("LScapInfAngle", ""))
    assert pgm.read(tmp_path / "b.trc").table["label"][:3].tolist() == ["RSJC", "", "A"]
    with pytest.raises(pgm.InputError, match="cannot be written"):
        pgm.write(tmp_path / "a.trc", tmp_path / "a.xlsx")


def test_a_prop_is_no_part_and_the_subject_keeps_its_name(tmp_path):
    box = np.broadcast_to(3000 + 100 * np.eye(3), (100, 3, 3))
    names = [*(f"Ann:{name}" for name in NAMES), "Box:a", "Box:b", "Box:c"]
    recording = pgm.read(with_ezc3d(tmp_path / "a.c3d", np.concatenate([figure(100), box], 1), names))
    fitted = pgm.fit(pgm.models.Body(), recording)
    pgm.write(pgm.posterior.labeled_recording(pgm.infer(fitted, recording), recording), tmp_path / "b.c3d")
    assert ezc3d.c3d(str(tmp_path / "b.c3d"))["parameters"]["POINT"]["LABELS"]["value"] == names


def test_another_marker_set_gets_no_names(data):
    with pytest.warns(UserWarning, match="holds 29 frames"):
        other = pgm.read(data / "formats/Optotrak.c3d")
    posterior = pgm.infer(pgm.fit(pgm.models.Body(), data / "formats/Eb015pi.c3d"), other, draws=0)
    assert (posterior["labels"]["label"] == "").all()
