import os
import sys
from pathlib import Path

import pyro
import pytest
import torch
from hypothesis import settings

import pgm_motion as pgm
from pgm_motion.cli.main import main
from pgm_motion.plumbing.cache import cache_folder

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


@pytest.fixture(autouse=True, scope="session")
def cache(tmp_path_factory):
    os.environ.setdefault("NUMBA_CACHE_DIR", str(cache_folder()))  # so that subprocesses need not compile again
    os.environ["PGM_MOTION_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def seeded():
    pyro.set_rng_seed(0)
    pyro.clear_param_store()


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["pgm-motion", *line.split()])
        with pytest.raises(SystemExit) as exit_:
            main()
        return exit_.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def double():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture(scope="session")
def walks():
    return [pgm.models.walker(120, person=person) for person in range(4)]


@pytest.fixture(scope="session")
def fitted(walks):
    return pgm.fit(pgm.models.Body(phases=8), walks)


@pytest.fixture(scope="session")
def display():
    return pgm.models.among_clutter(pgm.models.walker(40, person=9))


@pytest.fixture(scope="session")
def data():
    if "PGM_MOTION_DATA" not in os.environ:
        pytest.skip("PGM_MOTION_DATA is not set")
    return Path(os.environ["PGM_MOTION_DATA"])
