"""Nothing of the user's is overwritten, and results land where they were asked for."""

import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from support import RELEASES
from support.figures import as_recording, figure, spoiled

import pgm_motion as pgm
from pgm_motion.models.body.body_family import BodyFamily
from pgm_motion.plumbing import cache, files

RELEASE = RELEASES / "format-1"


@pytest.fixture
def lab(command):
    pgm.fit(pgm.models.Body(), as_recording(figure(60))).save("model.nc")
    for name in ("raw/ann/walk.c3d", "raw/bo/walk.c3d"):
        pgm.write(as_recording(spoiled(figure(60)), []), name, units="mm")


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


@pytest.mark.feature
@pytest.mark.parametrize(
    ("line", "usual_name"),
    [
        ("convert {}/body-rigid/input.csv.gz", "input.csv"),
        ("fit movemes {}/movemes-joint/input.csv.gz", "movemes.nc"),
        ("label {0}/body-rigid/model.nc {0}/body-rigid/input.csv.gz", "input.csv.gz"),
        ("segment {0}/movemes-joint/model.nc {0}/movemes-joint/input.csv.gz", "input.csv"),
        ("classify {0}/actions/model.nc {0}/actions/input.mp4", "actions.csv"),
        ("track {}/actions/input.mp4", "input.csv"),
        ("report {}/pyro/posterior.nc", "posterior.html"),
    ],
)
def test_a_command_replaces_only_its_own_untouched_work(line, usual_name, command):
    line, output = f"{line.format(RELEASE)} -o done/", Path("done", usual_name)
    assert command(line)[0] == command(line)[0] == 0
    assert files_in("done") == [usual_name]
    output.write_bytes(b"corrected")
    code, _, error = command(line)
    assert code == 1 and "--overwrite" in error and output.read_bytes() == b"corrected"
    assert command(f"{line} --overwrite")[0] == 0 and output.read_bytes() != b"corrected"


def test_a_batch_keeps_the_structure_names_what_it_skips_and_spares_a_correction(command, lab):
    Path("raw/ann/notes.docx").touch()
    code, _, error = command("label model.nc raw -o raw/done --scores scores")
    assert code == 0 and "notes.docx" in error
    assert files_in("raw/done") == ["ann/walk.c3d", "bo/walk.c3d"]
    assert files_in("scores") == ["ann/walk.scores.csv", "bo/walk.scores.csv"]
    Path("raw/done/ann/walk.c3d").write_bytes(b"corrected")
    code, lines, error = command("label model.nc raw -o raw/done --seed 1")
    assert code == 1 and "--overwrite" in error and lines.count("Wrote") == 1
    assert Path("raw/done/ann/walk.c3d").read_bytes() == b"corrected"
    assert command("label model.nc raw/ann/walk.c3d raw/bo/walk.c3d -o both")[0] == 0
    assert files_in("both") == files_in("raw/done")


def test_a_correction_made_while_the_work_runs_is_kept(command, lab, monkeypatch):
    infer = BodyFamily.infer

    def meanwhile(*arguments, **options):
        Path("out.c3d").write_bytes(b"corrected")
        return infer(*arguments, **options)

    monkeypatch.setattr(BodyFamily, "infer", meanwhile)
    assert command("label model.nc raw/ann/walk.c3d -o out.c3d --scores scores.csv")[0] == 1
    assert Path("out.c3d").read_bytes() == b"corrected" and not Path("scores.csv").exists()


def test_no_stale_side_file_stays(command, lab):
    assert command("label model.nc raw -o done --fill-gaps 1")[0] == 0
    Path("done/bo/walk.c3d.filled.csv").write_text("with my notes")
    assert "out of date" in command("label model.nc raw -o done")[2]
    assert files_in("done") == ["ann/walk.c3d", "bo/walk.c3d", "bo/walk.c3d.filled.csv"]


def test_no_model_is_written_over_a_trial(command, lab):
    assert command("label model.nc raw -o done")[0] == 0
    before = Path("done/ann/walk.c3d").read_bytes()
    assert command("fit body -o done/ann/walk.c3d done/bo/walk.c3d --overwrite")[0] == 1
    assert Path("done/ann/walk.c3d").read_bytes() == before


@pytest.mark.skipif(os.name == "nt", reason="it reads POSIX permissions")
def test_an_output_is_made_in_a_folder_as_open_as_its_own(tmp_path):
    (tmp_path / "usual").mkdir()
    with files.replacing(tmp_path / "a") as scratch:
        scratch.touch()
        assert stat.S_IMODE(scratch.parent.stat().st_mode) == stat.S_IMODE((tmp_path / "usual").stat().st_mode)


def run(*arguments, **environment):
    variables = {name: value for name, value in (os.environ | environment).items() if value}
    return subprocess.run([sys.executable, *arguments], env=variables, capture_output=True, check=True).stdout.decode()


def test_redirected_output_takes_any_name(command):
    main = "from pgm_motion.cli.main import main; main()"
    assert "Ł.csv" in run(
        "-c", main, "convert", RELEASE / "body-rigid/input.csv.gz", "-o", "Ł.csv", PYTHONIOENCODING="cp1252"
    )


def test_a_kernel_is_compiled_again_when_its_callee_changes(command, tmp_path):
    package = Path(
        shutil.copytree(Path(pgm.__file__).parent, "pgm_motion", ignore=shutil.ignore_patterns("__pycache__"))
    )
    head = "from pgm_motion.ops.compiled import kernel\n"
    (package / "outer.py").write_text(f"{head}from pgm_motion.inner import g\n@kernel\ndef f(): return g()\n")
    call = "-B", "-c", "from pgm_motion.outer import f; print(f(), len(f.stats.cache_hits))"
    place = {"NUMBA_CACHE_DIR": "", "PGM_MOTION_CACHE": str(tmp_path / "cache")}
    answers = []
    for value in (1, 1, 2):
        (package / "inner.py").write_text(f"{head}@kernel\ndef g(): return {value}\n")
        answers.append(run(*call, **place).split())
    assert answers == [["1", "0"], ["1", "1"], ["2", "0"]]
    assert run(*call, **place | {"PGM_MOTION_CACHE": str(package / "inner.py/unwritable")}).split() == ["2", "0"]
    assert not list(package.rglob("*.nbi"))


def test_the_cache_is_held_to_its_limit_without_listing_it_at_each_write(tmp_path, monkeypatch):
    listings, drop = [], cache._drop_oldest
    monkeypatch.setattr(cache, "MOST_FILES", 100)
    monkeypatch.setattr(cache, "_drop_oldest", lambda folder: listings.append(drop(folder)))
    for number in range(300):
        with cache.keeping(tmp_path / str(number)) as scratch:
            scratch.touch()
    assert 100 <= len(files_in(tmp_path)) <= 110 and len(listings) <= 30


def test_a_raw_trial_in_the_output_folder_is_an_input(command, lab):
    shutil.copy("raw/ann/walk.c3d", "raw/walk.c3d")
    assert "is an input" in command("label model.nc raw -o raw/bo --overwrite")[2]
