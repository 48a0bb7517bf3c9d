"""Each command on a small and a large real input, from start to exit, beside the same work in a running Python."""

import os
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from displays import data_folder
from page import header
from timing import peak_of

import pgm_motion as pgm

TRIALS = {"3 s of 41 markers": "cmu_02_01", "38 s of 41 markers": "cmu_85_12"}
TRACKS = {
    "2 minutes of a mouse": ("segments/freezing", "*fps.csv", 50),
    "133 minutes of two rats": ("studies/rats", "*.csv.gz", 30),
}
CLIPS = {"3 s of video": "weizmann/daria_walk.avi", "30 s of video": "traffic/bgslibrary_video02.avi"}


def timed(title: str, name: str, arguments: str, work: Callable[[], object], folder: str) -> object:
    """The command runs after the work has, so that both find their kernels compiled."""
    work()
    start = time.perf_counter()
    result = work()
    in_python = time.perf_counter() - start
    seconds, gigabytes = peak_of(f"{name} {arguments} --overwrite", folder)
    print(f"| `{name}` | {title} | {seconds:.1f} | {gigabytes:.2f} | {in_python:.2f} |", flush=True)
    return result


def of_a_trial(title: str, trial: Path, folder: str) -> None:
    fitted = timed(title, "fit body", f"{trial} -o model.nc", lambda: pgm.fit(pgm.models.Body(), trial), folder)
    label = f"model.nc {trial} -o done.c3d --posterior posterior.nc"
    posterior = timed(title, "label", label, lambda: pgm.infer(fitted, trial), folder)
    timed(title, "audit", f"model.nc {trial} -o spans.csv", lambda: pgm.audit(fitted, trial), folder)
    page = Path(folder, "python.html")
    timed(title, "report", "posterior.nc -o page.html", lambda: pgm.posterior.write_report(posterior, page), folder)
    table = Path(folder, "python.trc")
    timed(title, "convert", f"{trial} -o trial.trc", lambda: pgm.write(pgm.read(trial), table), folder)


def of_tracks(title: str, files: list[Path], fps: int, folder: str) -> None:
    def read() -> list:
        return [pgm.read_series(file, fps=fps) for file in files]

    given = f"{' '.join(map(str, files))} --fps {fps}"
    fitted = timed(title, "fit movemes", f"{given} -o model.nc", lambda: pgm.fit(pgm.models.Movemes(), read()), folder)
    segment = f"model.nc {given} -o frames/"
    timed(title, "segment", segment, lambda: [pgm.infer(fitted, series, draws=0) for series in read()], folder)


def of_a_clip(title: str, clip: Path, folder: str) -> None:
    timed(title, "track", f"{clip} -o points.csv", lambda: pgm.track(clip), folder)


def first_label(trial: Path, folder: str) -> None:
    pgm.fit(pgm.models.Body(), trial).save(Path(folder, "first.nc"))
    with patch.dict(os.environ, NUMBA_CACHE_DIR=str(Path(folder, "empty"))):
        seconds = peak_of(f"label first.nc {trial} -o first.c3d", folder)[0]
    print(f"with an empty cache, the first `label` of a trial takes {seconds:.0f} s")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    data = data_folder().resolve()
    print(header("Command", "Input", "Seconds", "GB", "Seconds in Python"))
    with TemporaryDirectory() as folder:
        for title, name in TRIALS.items():
            of_a_trial(title, data / f"markers/{name}.c3d", folder)
        for title, (study, pattern, fps) in TRACKS.items():
            of_tracks(title, sorted((data / study).glob(pattern)), fps, folder)
        for title, name in CLIPS.items():
            of_a_clip(title, data / "video" / name, folder)
        first_label(data / "markers/cmu_85_02.c3d", folder)
