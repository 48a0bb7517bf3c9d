"""Save a tiny model, input and posterior of every kind: `python tests/releases/make.py FOLDER`.

Run it once for each format version, at the commit that releases it. `test_releases.py` opens every such folder.
"""

import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import MCMC

sys.path.insert(0, str(Path(__file__).parent.parent))

from support.clips import acting, save
from support.figures import as_recording, figure, spoiled
from support.planted import examples, planted
from support.routines import as_poses, routine

import pgm_motion as pgm
from pgm_motion.models import Actions, Body, Constellation, Movemes, SwitchingLinear
from pgm_motion.review.server import open_session

FEW_PARTS = ["head", "neck", "left_wrist", "right_wrist", "left_ankle", "right_ankle"]


def keep(folder, fitted, source, **options):
    fitted.save(folder / "model.nc")
    pgm.infer(fitted, source, **options).to_netcdf(folder / "posterior.nc", engine="h5netcdf")


def keep_table(folder, fitted, table, **options):
    folder.mkdir(parents=True)
    table.round(4).to_csv(folder / "input.csv.gz", index=False)
    keep(folder, fitted, folder / "input.csv.gz", **options)


def timed(recording):
    return recording.table.assign(time=recording.table["frame"] / recording.fps)


def coloured(recording):
    table = timed(recording)
    shade = table["label"].map({part: n for n, part in enumerate(FEW_PARTS)}).fillna(9)
    return table.assign(appearance_shade=shade + np.random.default_rng(0).normal(0, 0.3, len(table)))


def bodies(root):
    walks = [coloured(pgm.models.walker(60, person=person)) for person in range(3)]
    display = coloured(pgm.models.among_clutter(pgm.models.walker(8, person=1), visible=14, clutter=3))
    declarations = {
        "body-global": Body(parts=FEW_PARTS, phases=3, structure="mcmc"),
        "body-local": Body(parts=FEW_PARTS, phases=3, invariance="local", appearance=False),
    }
    for name, declaration in declarations.items():
        keep_table(root / name, pgm.fit(declaration, walks), display.drop(columns="label"), draws=4)
    rigid = pgm.fit(Body(), as_recording(figure(60)[:, :12], [f"m{n}" for n in range(12)]))
    trial = as_recording(spoiled(figure(60))[:30, [*range(12), 20]], [])
    keep_table(root / "body-rigid", rigid, timed(trial).drop(columns="label"), draws=4)


def trial(root):
    """A whole trial from a static one, in which two markers are then swapped by hand."""
    folder = root / "body-trial"
    fitted = pgm.fit(Body(), as_recording(figure(10, swing=0)))
    keep_table(folder, fitted, timed(as_recording(spoiled(figure(60, seed=11)), [])).drop(columns="label"), draws=4)
    (item,) = open_session(folder / "posterior.nc")
    points = item.points(item.frames)
    point = int(points[points[:, 4] == fitted.parts.index("s1m0")][0, -1])
    item.answer({"point": point, "label": "s1m1", "swap": True})


def taught(root):
    """With a moveme's name and two bouts as answers."""
    folder = root / "movemes-taught"
    poses = as_poses(routine(order=[0, 1])[0])
    bouts = pd.DataFrame({"file": "the data frame", "start": [20, 260], "stop": [200, 440], "label": ["wave", "none"]})
    fitted = pgm.fit(Movemes(movemes=4), poses).teach([poses], bouts)
    keep_table(folder, fitted, poses[180:300])
    (item,) = open_session(folder / "posterior.nc")
    item.answer({"moveme": "0", "label": "=rest"})
    item.answer({"start": 5, "stop": 50, "label": "reach"})
    item.answer({"start": 70, "stop": 110, "label": "none"})


def study(root):
    orders = {"a": [0, 0, 1], "b": [0, 0, 1], "c": [0, 1, 1], "d": [0, 1, 1]}
    animals = [
        replace(pgm.read_series(as_poses(routine(seed, order)[0]))[0], source=name)
        for seed, (name, order) in enumerate(orders.items())
    ]
    groups = pd.DataFrame({"file": list(orders), "group": ["control", "control", "treated", "treated"]})
    posterior = pgm.compare(pgm.fit(Movemes(movemes=4), animals), animals, groups).posterior
    (root / "study").mkdir()
    posterior.isel(draw=slice(8)).to_netcdf(root / "study/posterior.nc", engine="h5netcdf")


def movemes(root):
    poses = as_poses(routine(order=[0, 1])[0])
    for method in ("joint", "phases", "codewords"):
        fitted = pgm.fit(Movemes(method=method, movemes=4), poses)
        keep_table(root / f"movemes-{method}", fitted, poses[180:300])


def constellation(root):
    truth = planted(0)
    fitted = pgm.fit(Constellation(spaces=truth.declaration.spaces), examples(truth, 0))
    keep_table(root / "constellation", fitted, examples(truth, 1, frames=8), draws=4)


def actions(root):
    with TemporaryDirectory() as clips:
        for action in ("hop", "wave"):
            for person in range(2):
                save(acting(action, person), Path(clips, action, f"{person}.mp4"))
        fitted = pgm.fit(Actions(dynamics_parts=8, pose_parts=3, pose_offsets=(0,)), clips)
    keep(root / "actions", fitted, save(acting("hop", 0), root / "actions/input.mp4"))


def switching(root):
    steps = np.repeat([1.0, -1.0, 1.0], 15) + np.random.default_rng(0).normal(0, 0.2, 45)
    fitted = pgm.fit(SwitchingLinear(regimes=2), steps.cumsum())
    fitted.save(root / "switching/model.nc")
    np.savetxt(root / "switching/input.csv", steps.cumsum(), header="position", comments="")
    fitted.smooth(steps.cumsum()).to_netcdf(root / "switching/smoothed.nc", engine="h5netcdf")
    mcmc = MCMC(pgm.inference.SwitchingGibbs(fitted), num_samples=8, disable_progbar=True)
    mcmc.run(steps.cumsum())
    pgm.posterior.to_datatree(mcmc).to_netcdf(root / "switching/posterior.nc", engine="h5netcdf")


def pyro_model(root):
    def model(data):
        with pyro.plate("data", len(data)):
            pyro.sample("y", dist.Normal(pyro.sample("z", dist.Bernoulli(0.5)), 1.0), obs=data)

    exact = pgm.inference.trace_model(model, torch.arange(3.0)).exact()
    (root / "pyro").mkdir()
    pgm.posterior.to_datatree(exact, draws=8).to_netcdf(root / "pyro/posterior.nc", engine="h5netcdf")


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    for make in (bodies, trial, movemes, taught, study, constellation, actions, switching, pyro_model):
        make(Path(sys.argv[1]))
