"""Start-up, and the time and memory of whole commands at ten times a usual job's frames, points, parts and files."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from page import header
from timing import milliseconds, peak_of

import pgm_motion as pgm

USUAL = {"frames": 1000, "clutter": 30, "parts": 12, "files": 1}


def trial(frames: int, clutter: int, parts: int, seed: int) -> pd.DataFrame:
    """A labeled figure whose parts circle about their places, among clutter."""
    shape, rng = np.random.default_rng(0).uniform(-1, 1, (2, parts, 2)) @ (1, 1j), np.random.default_rng(seed)
    swing = 0.15 * shape[1] * np.exp(1j * (np.arange(frames)[:, None] / 8 + seed))
    body = np.stack([shape[0] + swing, 7.5j * swing], -1).view(float) + rng.normal(0, 0.01, (frames, parts, 4))
    points = np.hstack([body, rng.uniform(-2, 2, (frames, clutter, 4))]).reshape(-1, 4)
    table = pd.DataFrame(points.round(4), columns=["x", "y", "vx", "vy"])
    return table.assign(
        frame=table.index // (parts + clutter), label=[*map("p{}".format, range(parts)), *[""] * clutter] * frames
    )


def job(folder: str, frames: int, clutter: int, parts: int, files: int) -> list[tuple[float, float]]:
    for number in range(files):
        pgm.write(pgm.read(trial(frames, 0, parts, number)), Path(folder, f"labeled/{number}.csv"))
        pgm.write(
            pgm.read(trial(frames, clutter, parts, 99 + number).drop(columns="label")),
            Path(folder, f"raw/{number}.csv"),
        )
    return [peak_of(line, folder) for line in ("fit body labeled -o model.nc", "label model.nc raw -o done --fps 60")]


def seconds(*command: str, folder: str) -> float:
    return milliseconds(lambda: subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL), 5) / 1000


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        job(folder, **USUAL | {"frames": 100})
        imports = seconds(sys.executable, "-c", "import torch, pyro", folder=folder)
        label = seconds("pgm-motion", "label", "model.nc", "raw/0.csv", "-o", "out.csv", "--fps", "60", folder=folder)
        print(f"`--help` takes {seconds('pgm-motion', '--help', folder=folder):.2f} s")
        print(f"`label` on 100 frames takes {label:.1f} s, and importing torch and Pyro alone {imports:.1f} s")
    print(header("Job", "`fit body`", "`label`"))
    for name, change in {"The usual": {}, **{f"Ten times the {key}": {key: 10 * USUAL[key]} for key in USUAL}}.items():
        with TemporaryDirectory() as folder:
            print(
                f"| {name} |",
                *("{:.1f} s, {:.2f} GB |".format(*each) for each in job(folder, **USUAL | change)),
                flush=True,
            )
