"""An output belongs to its input, a job's files change together, and what we write is not read as a recording."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from support import RELEASES
from support.routines import as_poses, routine

from pgm_motion.data.formats.registry import recordings_in
from pgm_motion.errors import InputError
from pgm_motion.plumbing import files
from pgm_motion.vision.clips import clips_in

RELEASE = RELEASES / "format-2"


@pytest.fixture
def days(command):
    for seed, name in enumerate(["day1/m1", "day1/m2", "day2/m1", "day2/m3"]):
        Path(name).parent.mkdir(exist_ok=True)
        as_poses(routine(seed)[0][:300]).to_csv(f"{name}.csv", index=False)
    assert command("fit movemes day1 -o model.nc")[0] == 0
    assert command("rename model.nc 0=rest -o named.nc")[0] == 0


def contents(folder):
    found = (path for path in sorted(Path(folder).rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


@pytest.mark.parametrize("option", ["", "--overwrite"])
def test_a_second_day_lands_beside_the_first_and_stays_there(option, command, days):
    assert command("segment model.nc day1 -o done/")[0] == 0
    first = contents("done")
    assert command(f"segment model.nc day2 -o done/ {option}")[0] == 0
    both = contents("done")
    assert both.items() >= first.items() and set(both) - set(first) == {"day2/m1.csv", "day2/m3.csv"}
    shutil.rmtree("day1")
    Path("done/m1.csv").unlink()
    assert command("segment named.nc day2/m1.csv -o done/")[0] == 0
    after = contents("done")
    assert {name for name in after if after[name] != both[name]} == {"day2/m1.csv"}


def test_a_named_output_is_replaced_only_for_its_own_input_even_if_that_moved(command, days):
    assert command("segment model.nc day1/m1.csv -o frames.csv")[0] == 0
    code, _, error = command("segment model.nc day2/m1.csv -o frames.csv")
    assert code == 1 and str(Path("day1/m1.csv")) in error
    Path("day1").rename("archive")
    assert command("segment named.nc archive/m1.csv -o frames.csv")[0] == 0
    assert command("fit movemes day2 -o model.nc")[0] == 1


@pytest.mark.parametrize("locked", ["frames.csv", "bouts.csv", "ask.nc"])
def test_a_locked_file_leaves_all_as_they_were(locked, command, days, monkeypatch):
    line = "day1/m1.csv -o out/frames.csv --bouts out/bouts.csv --posterior out/ask.nc"
    assert command(f"segment model.nc {line}")[0] == 0
    before, replace = contents("out"), Path.replace

    def as_on_windows(path, target):
        if Path("out", locked).resolve() in (path.resolve(), Path(target).resolve()):
            raise PermissionError(errno.EACCES, "in use")
        return replace(path, target)

    with monkeypatch.context() as patched:
        patched.setattr(Path, "replace", as_on_windows)
        code, _, error = command(f"segment named.nc {line}")
    assert code == 1 and locked in error and contents("out") == before
    assert command(f"segment named.nc {line}")[0] == 0


def test_a_failed_replacement_takes_back_new_files_and_restores_removed_ones(tmp_path):
    (tmp_path / "side.new").write_text("new")
    (tmp_path / "stale").write_text("old")
    moves = {tmp_path / "main": tmp_path / "missing", tmp_path / "side": tmp_path / "side.new"}
    with pytest.raises(FileNotFoundError):
        files.replace_together(moves, [tmp_path / "stale"])
    assert contents(tmp_path) == {"stale": b"old"}


@pytest.mark.skipif(os.name == "nt", reason="it limits the size of files as POSIX does")
def test_a_full_disk_is_one_line_and_leaves_nothing(command, days):
    line = ["segment", "model.nc", "day1/m1.csv", "-o", "done/", "--posterior", "done/"]
    assert command(" ".join(line))[0] == 0
    room = Path("done/m1.nc").stat().st_size // 2
    shutil.rmtree("done")
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))"
    main = f"{limit}; from pgm_motion.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", main, *line], capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "done/m1.nc'" in done.stderr
    assert not list(Path("done").iterdir())


def test_a_bouts_table_goes_once_it_no_longer_describes_its_frames(command, days):
    assert command("segment model.nc day1/m1.csv -o out/f.csv --bouts out/b.csv --posterior out/p.nc")[0] == 0
    assert command("segment model.nc day1/m1.csv -o out/f.csv")[0] == 0
    assert set(contents("out")) == {"f.csv", "b.csv", "p.nc"}
    assert command("segment named.nc day1/m1.csv -o out/f.csv")[0] == 0
    assert set(contents("out")) == {"f.csv", "p.nc"}


def test_side_files_and_sheets_are_no_recordings(command, days):
    Path("day1/groups.csv").write_text("Our study\nFile;Group\nm1;a\n")
    Path("day1/bouts.tsv").write_text("file\tstart\tstop\tlabel\nm1\t1\t5\trear\n")
    Path("day1/boris.csv").write_text("Behavior,Start (s),Stop (s)\nrear,1,2\n")
    Path("day1/m1.answers.csv").write_text("frame,x,y,label,answer\n1,2,3,nose,0\n")
    Path("day1/m1.h5").write_bytes(b"the same tracks")
    pd.read_csv("day2/m3.csv").assign(file="m3.mp4", group="a").to_csv("day1/m3.csv", index=False)
    assert command("segment model.nc day1/m1.csv -o day1/f.csv --bouts day1/b.csv")[0] == 0
    body = RELEASE / "body-rigid"
    assert command(f"label {body}/model.nc {body}/input.csv.gz -o elsewhere.csv --scores day1/s.csv")[0] == 0
    for given in ([Path("day1")], sorted(Path("day1").iterdir())):
        assert [path.name for path in recordings_in(given)] == ["m1.csv", "m2.csv", "m3.csv"]
    with pytest.raises(InputError, match="results or sheets"):
        recordings_in([Path("day1/f.csv"), Path("day1/b.csv")])


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "mov"])
def test_an_overlay_is_no_clip(suffix, command):
    Path("clips").mkdir()
    shutil.copy(RELEASE / "actions/input.mp4", "clips")
    assert command(f"classify {RELEASE}/actions/model.nc clips -o done/ --overlay clips/drawn.{suffix}")[0] == 0
    assert [Path(clip).name for clip in clips_in(["clips"])] == ["input.mp4"]


def test_a_folders_name_may_be_used_again(command, days):
    assert command("segment model.nc day1 -o done/ --bouts done/")[0] == 0
    first = contents("done")
    Path("day1").rename("archive")
    Path("day2").rename("day1")
    assert command("segment model.nc day1 -o done/")[0] == 0
    assert contents("done").items() >= first.items() and Path("done/day1/m1.csv").exists()
    assert command("segment named.nc archive -o done/ --bouts elsewhere/")[0] == 0
    assert not Path("done/m1.bouts.csv").exists()


def test_the_classes_of_other_clips_are_set_aside(command):
    for name in ("one", "two"):
        Path(f"{name}.mp4").write_bytes((RELEASE / "actions/input.mp4").read_bytes() + name.encode())
        assert command(f"classify {RELEASE}/actions/model.nc {name}.mp4 -o classes.csv")[0] == 0
    assert [pd.read_csv(name)["file"][0] for name in ("classes.one.csv", "classes.csv")] == ["one.mp4", "two.mp4"]
