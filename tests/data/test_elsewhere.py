"""What we write opens in other programs, whole."""

import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec

import c3d
import ezc3d
import numpy as np
import pytest
from support.figures import as_recording, figure, spoiled
from support.other_readers import with_ezc3d

import pgm_motion as pgm

pytestmark = [pytest.mark.feature, pytest.mark.filterwarnings("ignore::UserWarning")]
ODD_NAMES = ["L knee", "Knöchel", "=A1", "-x", "a,b", 'say "a"', "#1", "Ł\u2028x"]
OPENSIM = """
import pickle, sys, opensim
opensim.Logger.setLevelString("Off")
for path in sys.argv[1:]:
    table = opensim.TimeSeriesTableVec3(path)
    opensim.MarkerData(path)
    flat = table.flatten()
    content = table.getColumnLabels(), table.getIndependentColumn(), flat.getMatrix().to_numpy()
    pickle.dump(content, open(path + ".seen", "wb"))
"""


def assert_opensim_reads(paths):
    """In a process of its own, since its libraries clash with ezc3d's. Returns the names in the last file."""
    if not find_spec("opensim"):
        pytest.skip("OpenSim is not installed")
    done = subprocess.run([sys.executable, "-c", OPENSIM, *paths], capture_output=True, text=True, cwd=paths[0].parent)
    assert done.returncode == 0, done.stderr
    for path in paths:
        names, times, positions = np.load(f"{path}.seen", allow_pickle=True)
        ours = pgm.read(path)
        rows = ours.table["frame"] - ours.span[0]
        np.testing.assert_allclose(np.array(times)[ours.frames - ours.span[0]], ours.times(), atol=1e-5)
        positions = positions.reshape(len(times), -1, 3)
        np.testing.assert_allclose(positions[rows, ours.table["track"]], ours.table[list("xyz")])
        assert np.isfinite(positions[..., 0]).sum() == len(rows)
    return list(names)


def test_opensim_reads_gaps_and_odd_names(tmp_path):
    points = figure(6)[:, : len(ODD_NAMES)]
    points[0], points[2, -1], points[3, 0], points[5, 1:] = np.nan, np.nan, np.nan, np.nan
    paths = [tmp_path / "gaps and ghosts.trc", tmp_path / "names.trc"]
    pgm.write(as_recording(spoiled(figure(80))), paths[0])
    pgm.write(as_recording(points, ODD_NAMES), paths[1], units="mm")
    assert {name.lstrip("'") for name in assert_opensim_reads(paths)} == set(ODD_NAMES)
    assert set(pgm.read(paths[1]).parts) == set(ODD_NAMES)


def test_opensim_reads_every_real_file_and_a_labeled_trial(data, command, tmp_path):
    sources = [*data.glob("formats/*.c3d"), *data.glob("formats/*.trc"), data / "markers/clusters_raw.c3d"]
    for source in sources:
        assert command(f"convert {source} -o {source.name}.trc")[0] == 0
    assert command(f"fit body {data}/markers/cmu_85_12.c3d -o model.nc")[0] == 0
    assert command(f"label model.nc {data}/markers/cmu_02_01.c3d -o walk.trc")[0] == 0
    names = assert_opensim_reads([*(tmp_path / f"{source.name}.trc" for source in sources), tmp_path / "walk.trc"])
    assert "TakeoMonday:LFWT" in names


@pytest.mark.parametrize("name", ["a\tb", "a\nb", "L:knee", "*3", "Unlabeled", "'=a", '"a"', "x" * 200])
@pytest.mark.parametrize("suffix", ["trc", "c3d"])
def test_any_name_survives_or_is_refused(name, suffix, tmp_path):
    try:
        pgm.write(as_recording(figure(3)[:, :2], ["b", name]), tmp_path / f"a.{suffix}", units="mm")
    except pgm.InputError as error:
        assert "rename it" in str(error) and not list(tmp_path.iterdir())
    else:
        assert set(pgm.read(tmp_path / f"a.{suffix}").parts) == {"b", name}


def test_c3d_keeps_rotations_residuals_cameras_and_the_case_of_names(tmp_path):
    rng = np.random.default_rng(0)
    file = ezc3d.c3d(str(with_ezc3d(tmp_path / "a.c3d", rng.uniform(1, 900, (50, 3, 3)), ["B", "*4", "A"])))
    file["data"]["meta_points"] = {
        "residuals": rng.integers(1, 9, (1, 3, 50)).astype(float),
        "camera_masks": rng.random((7, 3, 50)) < 0.5,
    }
    file.add_parameter("Processing", "Bodymass", [70.0])
    file.add_parameter("ROTATION", "RATE", [100.0])
    file.add_parameter("ROTATION", "LABELS", ["pelvis_4X4"])
    file["parameters"]["ANALOG"]["RATE"]["value"] = [100]
    file["parameters"]["ANALOG"]["LABELS"]["value"] = ["F"]
    file["data"]["analogs"] = rng.random((1, 1, 50))
    file["data"]["rotations"] = rng.random((4, 4, 1, 50))
    file.write(str(tmp_path / "a.c3d"))
    pgm.write(tmp_path / "a.c3d", tmp_path / "b.c3d")
    before, after = (ezc3d.c3d(str(tmp_path / name)) for name in ("a.c3d", "b.c3d"))
    assert after["parameters"]["Processing"]["Bodymass"]["value"] == [70]
    assert before["data"]["rotations"].shape == (4, 4, 1, 50)
    np.testing.assert_array_equal(after["data"]["rotations"], before["data"]["rotations"])
    for name in ("residuals", "camera_masks"):  # the unlabeled point has moved to the end
        np.testing.assert_array_equal(
            after["data"]["meta_points"][name][:, [0, 2, 1]], before["data"]["meta_points"][name]
        )


def frames_by_c3d(path):
    with path.open("rb") as file:
        _, points, analog = zip(*c3d.Reader(file).read_frames(), strict=True)
    return np.array(points), np.array(analog)


@pytest.mark.parametrize("name", ["Eb015pi", "Eb015pr", "Eb015vi", "Eb015si"])
@pytest.mark.parametrize("shift", [0, 5000.01], ids=["as it is", "moved beyond its integers"])
def test_real_c3d_files_keep_their_residuals_and_cameras(name, shift, data, tmp_path):
    recording = pgm.read(data / f"formats/{name}.c3d")
    pgm.write(replace(recording, table=recording.table.assign(x=recording.table["x"] + shift)), tmp_path / "a.c3d")
    (before, analog), (after, analog_after) = map(frames_by_c3d, (data / f"formats/{name}.c3d", tmp_path / "a.c3d"))
    seen = before[..., 3] >= 0
    assert len(np.unique(before[seen][:, 4])) > 5
    np.testing.assert_allclose(after[seen], before[seen] + [shift, 0, 0, 0, 0], atol=1e-3)
    np.testing.assert_allclose(analog_after, analog, rtol=1e-6)


def test_required_parameters_are_always_there(tmp_path):
    pgm.write(as_recording(figure(3)), tmp_path / "a.c3d")
    with (tmp_path / "a.c3d").open("rb") as file:
        reader = c3d.Reader(file)
    required = {
        "POINT": "USED SCALE RATE DATA_START FRAMES LABELS DESCRIPTIONS UNITS",
        "ANALOG": "USED RATE GEN_SCALE SCALE OFFSET LABELS DESCRIPTIONS UNITS",
        "FORCE_PLATFORM": "USED",
    }
    assert not [key for group, keys in required.items() for key in keys.split() if reader.get(f"{group}:{key}") is None]


def test_subject_prefixes_as_they_are_declared(tmp_path):
    labels = ["Ann_L_KNE", "Ann_2_L_KNE", "_0001", "uname*1", "unlabeled_point_3", "Unlabeled 12", "U_4", "New 0002"]
    file = ezc3d.c3d(str(with_ezc3d(tmp_path / "a.c3d", np.ones((3, 8, 3)), labels)))
    file.add_parameter("SUBJECTS", "NAMES", ["Ann", "Bo"])
    file.add_parameter("SUBJECTS", "LABEL_PREFIXES", ["Ann_", "Ann_2_"])
    file.write(str(tmp_path / "a.c3d"))
    table = pgm.read(tmp_path / "a.c3d").table[:8]
    assert table[["individual", "label"]].to_numpy().tolist() == [["Ann", "L_KNE"], ["Bo", "L_KNE"], *[["", ""]] * 6]
    pgm.write(tmp_path / "a.c3d", tmp_path / "b.c3d")
    assert ezc3d.c3d(str(tmp_path / "b.c3d"))["parameters"]["POINT"]["LABELS"]["value"][:2] == labels[:2]


def test_a_zero_based_trial_starts_at_zero_in_every_format(data, tmp_path):
    for suffix in ("c3d", "trc", "csv"):
        pgm.write(data / "formats/walkingOptiTrack.c3d", tmp_path / f"a.{suffix}")
        pgm.write(tmp_path / f"a.{suffix}", tmp_path / "b.c3d", units="mm")
        assert pgm.read(tmp_path / f"a.{suffix}").start_time() == pgm.read(tmp_path / "b.c3d").start_time() == 0


def test_every_subject_keeps_its_columns_even_if_never_seen(tmp_path):
    labels = ["Ann:RSHO", "Ann:RSHA", "Ann:RSHP", "Ann:RSHL", "Bo:TOE", "Bo:HEAD", "Wand:W1"]
    points = np.ones((3, 7, 3))
    points[:, [2, 6]] = np.nan
    pgm.write(with_ezc3d(tmp_path / "a.c3d", points, labels), tmp_path / "b.c3d")
    assert ezc3d.c3d(str(tmp_path / "b.c3d"))["parameters"]["POINT"]["LABELS"]["value"] == labels
    assert len(pgm.read(tmp_path / "b.c3d").parts) == 5
