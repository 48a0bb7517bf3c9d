"""Each page's commands and Python run in order, in a folder that has the files which they name."""

import doctest
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from support import ROOT
from support.clips import acting, save
from support.figures import as_recording, figure, spoiled
from support.planted import examples, planted
from support.routines import as_poses, routine
from support.sequences import speeds

import pgm_motion as pgm

NEEDS_A_MACHINE = re.compile("--scheduler|--device|uv ")
BLOCKS = {
    page.stem: re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.S)
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}


def points():
    pgm.write(pgm.models.walker(), "training.csv")
    pgm.write(pgm.models.among_clutter(pgm.models.walker(20, person=1)), "points.csv")
    return {"paths": ["training.csv"]}


def markers():
    for seed, name in enumerate(["labeled/range_of_motion", "raw/walk01", "labeled_trial", "raw_trial"]):
        pgm.write(as_recording(spoiled(figure(100, seed))), f"{name}.c3d")
    return points()


def keypoints():
    Path("recordings").mkdir()
    for name in ("recordings/one.csv", "mouse.csv"):
        as_poses(routine()[0]).to_csv(name, index=False)
    return {"paths": ["mouse.csv"]}


def clips():
    for number, name in enumerate(["walk1", "walk2", "new", "clips/walk/a", "held_out/walk/b"]):
        save(acting("walk", 2 * number, frames=40, height=192), f"{name}.mp4")
    save(acting("hop"), "clips/hop/a.mp4")


def constellations():
    examples(planted(0), 0).to_csv("examples.csv", index=False)


def own_model():
    def model(data):
        shift = pyro.sample("shift", dist.Normal(0.0, 1.0))
        with pyro.plate("data", len(data)):
            pyro.sample("y", dist.Normal(shift + pyro.sample("z", dist.Bernoulli(0.5)), 1.0), obs=data)

    fixed, data = pyro.condition(model, {"shift": torch.tensor(0.0)}), torch.arange(4.0)
    mcmc = pyro.infer.MCMC(pgm.inference.SamplePropagation(fixed), num_samples=5, disable_progbar=True)
    mcmc.run(data)
    return {"model": model, "fixed": fixed, "data": data, "mcmc": mcmc, "guide": pgm.inference.JunctionTreeGuide(fixed)}


def sequences():
    return dict(zip(("first", "second"), np.random.default_rng(0).normal(size=(2, 40, 1)).cumsum(1), strict=True))


GIVEN = {
    "README": markers,
    "motion-capture": markers,
    "labeling": points,
    "movemes": keypoints,
    "video": clips,
    "actions": clips,
    "constellations": constellations,
    "pyro": own_model,
    "posteriors": own_model,
    "switching": sequences,
    "priors": lambda: {"table": speeds(100, 0)[0]},
}


@pytest.mark.parametrize(
    "page", sorted(page for page, own in BLOCKS.items() if not all(NEEDS_A_MACHINE.search(text) for _, text in own))
)
def test_a_pages_examples_run(page, command, fitted):
    shutil.copytree(ROOT / "models", "models")
    names = {"pgm": pgm, "fitted": fitted} | (GIVEN.get(page, dict)() or {})
    for language, text in BLOCKS[page]:
        if language == "python":
            exec(text, names)
        elif not NEEDS_A_MACHINE.search(text):
            for line in text.splitlines():
                code, _, error = command(line.partition("#")[0].removeprefix("pgm-motion"))
                assert code == 0, error
                assert Path(re.search(r"-o (\S+)", line)[1]).exists()


class AnyNumbers(doctest.OutputChecker):
    """Which movemes are found, and their order, can turn on a machine's rounding."""

    def check_output(self, want, got, optionflags):
        return super().check_output(*(re.sub(r"\d+", "0", text) for text in (want, got)), optionflags)


@pytest.mark.skipif(not os.environ.get("PGM_MOTION_DATA"), reason="PGM_MOTION_DATA is not set")
@pytest.mark.parametrize(("page", "checker"), [("markers", None), ("pyro", None), ("behaviour", AnyNumbers())])
def test_a_tutorial_prints_what_it_shows(page, checker, command):
    text = (ROOT / f"docs/tutorials/{page}.md").read_text()
    runner = doctest.DocTestRunner(checker, verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE)
    results = runner.run(doctest.DocTestParser().get_doctest(text, {}, page, page, 0))
    assert results.attempted and not results.failed


def test_the_code_that_the_docs_name_exists():
    folders = ".", "pgm_motion", "pgm_motion/models/body", "pgm_motion/models/movemes"  # which paths start from
    for path in re.findall(
        r"`((?:\w+/)+[\w-]+\.(?:py|toml))`", "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    ):
        assert any((ROOT / folder / path).exists() for folder in folders), path
