import re
import runpy
import sys
from pathlib import Path

import pytest
from support import ROOT
from support.clips import acting, save
from support.figures import as_recording, figure, spoiled

import pgm_motion as pgm


def trials():
    pgm.write(as_recording(figure(200)), "a.c3d", units="mm")
    pgm.write(as_recording(spoiled(figure(100, 1)), []), "b.c3d", units="mm")
    return ["a.c3d", "b.c3d"]


def clips():
    for action in ("hop", "wave"):
        save(acting(action), f"clips/{action}/a.mp4")
    return ["clips", "clips/hop/a.mp4"]


ARGUMENTS = {"label_markers": trials, "recognise_actions": clips}


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_an_example_runs(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [script.name, *ARGUMENTS.get(script.stem, list)()])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out and "Verdict" in Path("report.html").read_text()


GALLERY = {  # what each prints, with its figure, and the range that holds the truth
    "capture_recapture": (r"effect ([\d.]+)", 0.4, 1.2),
    "detection_rates": (r"miss by ([\d.]+)", 0, 0.09),
    "labels_into_dynamics": (r"rightly in (\d+)%", 90, 100),
    "panel_hmm": (r"by ([\d.]+)", 1.2, 2.8),
    "potts_image": (r"(\d+)% cleaned", 90, 100),
    "ratings": (r"(\d+)%", 85, 100),
    "semi_markov": (r"\[([\d.]+)", 1.2, 3),
    "switching_system": (r"noise ([\d.]+)", 0.24, 0.36),
}


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/gallery/*.py")), ids=lambda path: path.stem)
def test_a_model_of_the_gallery_finds_its_truth(script, capsys):
    runpy.run_path(str(script), run_name="__main__")
    pattern, low, high = GALLERY[script.stem]
    assert low <= float(re.search(pattern, capsys.readouterr().out)[1]) <= high
