import shutil

import numpy as np
import pandas as pd
import pytest
from support.figures import as_recording, as_table, figure
from support.reviewing import Reviewer
from support.routines import as_poses, routine
from typer.testing import CliRunner

import pgm_motion as pgm
from pgm_motion.cli.main import app


@pytest.fixture(scope="package")
def made(tmp_path_factory):
    """Two trials of one person, the first with a gap in s2m0; an animal; and a pair."""
    folder = tmp_path_factory.mktemp("review")
    pgm.fit(pgm.models.Body(), as_table(figure(1, swing=0))).save(folder / "model.nc")
    points = figure(300, seed=11, person=10)
    points[100:110, pgm.load(folder / "model.nc").parts.index("s2m0")] = np.nan
    for name, own in zip("ab", np.split(points, 2), strict=True):
        pgm.write(as_recording(own, []), folder / f"raw/{name}.c3d", units="mm")
    poses = [as_poses(routine(seed, [0, 1, 2])[0]) for seed in (0, 1)]
    poses[0].to_csv(folder / "mouse.csv", index=False)
    tables = [pgm.read(own.drop(columns="time", errors="ignore")).table for own in poses]
    pair = [own.assign(individual=name) for own, name in zip(tables, ("ada", "bo"), strict=True)]
    pd.concat(pair).to_csv(folder / "pair.csv", index=False)
    pgm.fit(pgm.models.Movemes(restarts=1), folder / "mouse.csv").save(folder / "movemes.nc")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for line in (
            "label model.nc raw -o done/ --posterior done/",
            "segment movemes.nc mouse.csv -o frames.csv --posterior done/mouse.nc",
            "segment movemes.nc pair.csv --fps 50 -o pairs.csv --posterior pair/pair.nc",
        ):
            assert CliRunner().invoke(app, line).exit_code == 0
    return folder


@pytest.fixture
def results(made, command, tmp_path):
    shutil.copytree(made, tmp_path, dirs_exist_ok=True)
    return tmp_path / "done"


@pytest.fixture
def review(results):
    return Reviewer(results)
