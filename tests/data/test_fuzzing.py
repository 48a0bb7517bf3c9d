"""Damaged files are read, or refused with an `InputError`. PGM_MOTION_FUZZ sets how many of each kind are tried."""

import json
import os
import pickle
from contextlib import suppress

import h5py
import numpy as np
import pandas as pd
import pytest
from support.figures import as_recording, figure
from support.planted import planted

import pgm_motion as pgm
from pgm_motion.data.netcdf import read_netcdf

TRIALS = int(os.environ.get("PGM_MOTION_FUZZ", 60))
WORDS = [
    b"",
    b"\n",
    b"\t",
    b",",
    b";",
    b'"',
    b"\0",
    b"-",
    b"1e999",
    b"nan",
    b"x",
    b"frame",
    b"99999999999",
    b"\xff\xff",
]
pytestmark = pytest.mark.filterwarnings("ignore")


def damaged(content, rng):
    content = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        at, word = int(len(content) * rng.random() ** 3), WORDS[rng.integers(len(WORDS))]
        match rng.integers(4):
            case 0:
                content[at : at + 1] = rng.bytes(1)
            case 1:
                content[at : at + len(word)] = word
            case 2:
                content[at : at + rng.integers(12)] = word
            case 3:
                del content[len(content) - at :]
    return content


def tracker_table():
    columns = pd.MultiIndex.from_product([["me"], ["nose", "tail"], ["x", "y", "likelihood"]])
    return pd.DataFrame(np.arange(24.0).reshape(4, 6), columns=columns.set_names(["scorer", "bodyparts", "coords"]))


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.c3d", "a.trc", "tracker.csv", "poses.csv", "open/a0.json"])
def test_readers(name, tmp_path):
    path, rng = tmp_path / name, np.random.default_rng(0)
    if name.startswith("a."):
        pgm.write(as_recording(figure(3)), path)
    elif name == "tracker.csv":
        tracker_table().to_csv(path)
    elif name == "poses.csv":
        path.write_text("time,a_x,a_y,b_x,b_y\n0,1,2,3,4\n0.1,2,3,4,5\n0.2,3,4,5,6\n")
    else:
        path.parent.mkdir()
        path.write_text(json.dumps({"people": [{"person_id": [-1], "pose_keypoints_2d": [1, 2, 1, 3, 4, 1]}]}))
    source, content, refused = tmp_path / name.split("/")[0], path.read_bytes(), 0
    assert len(pgm.read(source).table)
    for _ in range(TRIALS):
        path.write_bytes(damaged(content, rng))
        try:
            pgm.read(source)
        except pgm.InputError as error:
            assert source.name in str(error)
            refused += 1
        with suppress(pgm.InputError):
            pgm.read_series(source, fps=30)
    assert refused


def spoil(tree, rng):
    """Leave a file that NetCDF opens, with one attribute or variable gone, or of another shape, type or value."""
    node = list(tree.subtree)[rng.integers(len(list(tree.subtree)))]
    dataset = node.to_dataset(inherit=False)
    if not (names := [*dataset.attrs, *dataset.data_vars]):
        return
    name, way = names[rng.integers(len(names))], rng.integers(5)
    if name in dataset.attrs:
        value = [None, "text", "[]", "{}", -1][way]
        dataset.attrs = {key: each for key, each in (dataset.attrs | {name: value}).items() if each is not None}
    elif way == 0 or dataset[name].dtype.kind not in "if":
        dataset = dataset.drop_vars(name)
    else:
        values = dataset[name]
        dataset[name] = [("odd", values.values.ravel()[1:]), values.astype(str), values + 100, values * np.nan][way - 1]
    node.dataset = dataset


@pytest.fixture(scope="module")
def models(fitted, display):
    rng = np.random.default_rng(0)
    channels = pgm.read_series(np.sin(np.arange(400)[:, None] / [4, 7]) + rng.normal(0, 0.1, (400, 2)), fps=30)
    return {
        "gaussian": fitted,
        "rigid": pgm.fit(pgm.models.Body(), as_recording(figure(30))),
        "movemes": pgm.fit(pgm.models.Movemes(restarts=1), channels),
        "constellation": planted(0),
    }


@pytest.mark.parametrize("kind", ["gaussian", "rigid", "movemes", "constellation"])
def test_the_loader_refuses_a_changed_model(kind, models, tmp_path):
    models[kind].save(tmp_path / "model.nc")
    rng, content, whole = (
        np.random.default_rng(0),
        (tmp_path / "model.nc").read_bytes(),
        read_netcdf(tmp_path / "model.nc"),
    )
    for trial in range(TRIALS // 3):
        if trial % 2:
            (tmp_path / "bad.nc").write_bytes(damaged(content, rng))
        else:
            spoil(tree := whole.copy(deep=True), rng)
            tree.to_netcdf(tmp_path / "bad.nc", engine="h5netcdf")
        with suppress(pgm.InputError):
            pgm.load(tmp_path / "bad.nc").save(tmp_path / "again.nc")
            assert read_netcdf(tmp_path / "again.nc").identical(whole)


def test_a_deeplabcut_file_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    for layout in ("fixed", "table"):
        tracker_table().to_hdf(tmp_path / "a.h5", key="df_with_missing", format=layout, mode="w")
        assert pgm.read(tmp_path / "a.h5").table["x"].tolist() == list(range(0, 24, 3))
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        file["df_with_missing/table"].attrs["values_block_0_kind"] = np.bytes_(pickle.dumps(Trap(), 0))
    with pytest.raises(pgm.InputError, match="export it as CSV"):
        pgm.read(tmp_path / "a.h5")
    assert not (tmp_path / "sprung").exists()
