"""A real `dask scheduler` and its workers, on loopback."""

import json
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from distributed import Client
from support.clips import acting, save

import pgm_motion as pgm

BIN = Path(sys.executable).parent
LOCAL = "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0"
FILES = 5


@contextmanager
def running(line, **options):
    program, *arguments = line.split()
    with subprocess.Popen([BIN / program, *arguments], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def worker(client, folder):
    return running(f"dask worker {client.scheduler.address} {LOCAL} --no-nanny --nthreads 1", cwd=folder)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    file = tmp_path_factory.mktemp("dask") / "scheduler.json"
    with ExitStack() as stack:
        stack.enter_context(running(f"dask scheduler {LOCAL} --port 0 --scheduler-file {file}"))
        until(lambda: file.exists() and file.read_text().endswith("}"))
        connected = stack.enter_context(Client(json.loads(file.read_text())["address"], set_as_default=False))
        stack.enter_context(worker(connected, file.parent))
        connected.wait_for_workers(1)
        yield connected


@pytest.fixture
def study(command, fitted, tmp_path):
    """Trials, and the bytes that labeling them on this machine gives."""
    fitted.save("model.nc")
    for person in range(FILES):
        pgm.write(pgm.models.among_clutter(pgm.models.walker(20, person=person), clutter=5), f"trials/{person}.csv")
    assert command("label model.nc trials -o here")[0] == 0
    return contents("here")


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def tasks_done(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_fitting_and_inference_give_the_same_on_a_cluster(client, walks, display, tmp_path):
    for name in ("hop", "wave"):
        save(acting(name), tmp_path / name / "clip.mp4")
    wiggles = np.sin(np.arange(600) / 5)[:, None] * [1, 2] * (np.arange(600) // 50 % 2)[:, None]
    channels = pgm.read_series(wiggles + np.random.default_rng(0).normal(0, 0.1, wiggles.shape), fps=30)
    for model, training, shown in [
        (pgm.models.Body(phases=2), walks, display),
        (pgm.models.Movemes(), channels, channels),
        (pgm.models.Actions(), tmp_path, tmp_path),
    ]:
        before = tasks_done(client)
        there = pgm.infer(pgm.fit(model, training, scheduler=client), shown, scheduler=client)
        assert tasks_done(client) > before
        here = pgm.infer(pgm.fit(model, training), shown)
        for name, node in here.subtree_with_keys:
            xr.testing.assert_allclose(there[name].to_dataset(), node.to_dataset(), rtol=1e-6, atol=1e-9)


def test_a_batch_survives_a_killed_worker(client, study, tmp_path):
    (steady,) = client.nthreads()
    with worker(client, tmp_path) as doomed:
        client.wait_for_workers(2)
        with running(f"pgm-motion label model.nc trials -o there --scheduler {client.scheduler.address}") as batch:
            until(lambda: any(len(tasks) > 1 for name, tasks in client.processing().items() if name != steady))
            doomed.kill()
            assert batch.wait(180) == 0
    assert contents("there") == study


def test_an_interrupted_batch_resumes(command, study):
    with running("pgm-motion label model.nc trials -o again", stdout=subprocess.PIPE) as batch:
        batch.stdout.readline()
        batch.send_signal(signal.SIGKILL)
    assert all(path.read_bytes() == study[path.name] for path in Path("again").glob("*.csv"))
    written = Path("again/0.csv").stat().st_mtime_ns
    code, lines, _ = command("label model.nc trials -o again")
    assert code == 0 and lines.startswith("Kept")
    assert contents("again") == study and Path("again/0.csv").stat().st_mtime_ns == written


def test_a_batch_redoes_whatever_has_changed(command, study):
    Path("here/1.csv").write_text("edited")
    Path("trials/3.csv").replace("trials/2.csv")
    lines = command("label model.nc trials -o here --overwrite")[1].splitlines()
    assert [line.split(":")[0] for line in lines if "Wrote" in line] == ["Wrote here/1.csv", "Wrote here/2.csv"]
    assert contents("here") == study | {"2.csv": study["3.csv"]}
    assert "Kept" not in command("label model.nc trials -o here --single-frames")[1]


def test_a_bad_file_on_a_worker_stops_no_other(client, command, study):
    Path("trials/0.csv").write_text("nothing,useful\n")
    code, _, error = command(f"label model.nc trials -o there --scheduler {client.scheduler.address}")
    assert code == 1 and "0.csv" in error and len(contents("there")) == FILES - 1


def test_an_address_that_is_none_is_named(fitted, display):
    with pytest.raises(pgm.InputError, match="no Dask scheduler answers at 'nonsense://'"):
        pgm.infer(fitted, display, scheduler="nonsense://")
