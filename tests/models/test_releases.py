"""What each release saved still opens, whole, and gives the verdicts that it gave then."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from pyro import poutine
from support import RELEASES

import pgm_motion as pgm
from pgm_motion.review.server import open_session

pytestmark = pytest.mark.feature
SAVED = sorted(RELEASES.glob("format-*/*"))
VERDICTS = {
    "body": ["labels/label"],
    "constellation": ["labels/label"],
    "movemes": ["segments/moveme", "segments/action"],
    "actions": ["clips/verdict", "spans/verdict"],
}
CONSTANT = {("behaviours", "mean"), ("behaviours", "variance")}  # an identity and ones, in every file of format 2


def saved(*kinds):
    folders = [folder for folder in SAVED if not kinds or folder.name.startswith(kinds)]
    return pytest.mark.parametrize("folder", folders, ids=lambda folder: f"{folder.parent.name}/{folder.name}")


def assert_holds_all_of(tree, path):
    with xr.open_datatree(path, engine="h5netcdf") as stored:
        for name, node in stored.subtree_with_keys:
            kept = tree[name].to_dataset()
            for variable, values in node.to_dataset().variables.items():
                if (name, variable) not in CONSTANT:
                    xr.testing.assert_equal(kept.variables[variable], values)


@saved()
def test_a_posterior_opens_and_is_reported(folder, command):
    assert_holds_all_of(pgm.load(folder / "posterior.nc"), folder / "posterior.nc")
    assert command(f"report {folder}/posterior.nc -o page.html")[0] == 0
    assert "<td>" in Path("page.html").read_text(encoding="utf-8")


@saved("body")
def test_a_posterior_of_frames_gives_its_program(folder):
    posterior = pgm.load(folder / "posterior.nc")
    if "tracks" not in posterior.children:
        assert poutine.trace(pgm.posterior.program_of(posterior)).get_trace().observation_nodes


@saved(*VERDICTS, "switching")
def test_a_model_loses_nothing_when_it_is_saved_again(folder, tmp_path):
    pgm.load(folder / "model.nc").save(tmp_path / "again.nc")
    with xr.open_datatree(tmp_path / "again.nc", engine="h5netcdf") as again:
        assert_holds_all_of(again, folder / "model.nc")


@saved(*VERDICTS)
def test_a_model_gives_its_verdicts_again(folder):
    then = pgm.load(folder / "posterior.nc")
    now = pgm.infer(pgm.load(folder / "model.nc"), next(folder.glob("input.*")))
    for name in VERDICTS[then.attrs["kind"]]:
        assert now[name].values.tolist() == then[name].values.tolist()


@saved("switching")
def test_a_switching_system_smooths_as_it_did(folder):
    now = pgm.load(folder / "model.nc").smooth(np.loadtxt(folder / "input.csv", skiprows=1))
    xr.testing.assert_allclose(now, xr.load_dataset(folder / "smoothed.nc", engine="h5netcdf"))


def test_answers_about_markers_still_swap_them():
    (item,) = open_session(RELEASES / "format-2/body-trial/posterior.nc")
    before = pgm.load(item.path)["labels/label"].to_series()
    after = item.posterior()["labels/label"].to_series()
    assert after.tolist() == before.replace({"s1m0": "s1m1", "s1m1": "s1m0"}).tolist()


def test_answers_about_movemes_still_name_and_teach():
    (item,) = open_session(RELEASES / "format-2/movemes-taught/posterior.nc")
    state = item.state()
    assert state["names"] == {"0": "=rest"}
    for label, frame in ("reach", item.frames[25]), ("none", item.frames[90]):
        assert ((state["found"][label]["start"] <= frame) & (frame < state["found"][label]["stop"])).any()
    assert np.ptp(item.points(item.frames[:5])[:, 1]) > 0 and item.about()["tiles"]


def test_a_taught_model_names_the_same_behaviours():
    folder = RELEASES / "format-2/movemes-taught"
    then = pgm.load(folder / "posterior.nc")["segments/behaviour"]
    now = pgm.infer(pgm.load(folder / "model.nc"), folder / "input.csv.gz")["segments/behaviour"]
    assert now.values.tolist() == then.values.tolist() and len(np.unique(now)) == 2
