import subprocess
import sys
from pathlib import Path

import pytest
from figures import as_recording, figure, spoiled

import pgm_motion as pgm

EXAMPLES = sorted((Path(__file__).parent.parent / "examples").glob("*.py"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_runs_and_writes_its_report(path, tmp_path):
    trials = [tmp_path / name for name in ("training.c3d", "raw.c3d") if "markers" in path.name]
    for seed, trial in enumerate(trials):
        pgm.write(as_recording(spoiled(figure(200, seed))), trial)
    done = subprocess.run([sys.executable, path, *trials], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Verdict" in next(tmp_path.glob("*.html")).read_text()
