"""The three ways to find movemes against published labels, and the time and memory of a long study."""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from displays import data_folder
from page import header
from sklearn.metrics import adjusted_rand_score, f1_score
from timing import peak_of

import pgm_motion as pgm

MOUSE, MOUSE_FPS = "segments/freezing/mouse1_50fps.csv", 50


def segmented(method: str, seed: int, paths: list[Path], fps: float | None = None) -> pd.DataFrame:
    """One model's labels for the files, beside their published ones."""
    series = [pgm.read_series(path, fps=fps) for path in paths]
    fitted = pgm.fit(pgm.models.Movemes(method=method), series, seed=seed)
    table = pd.concat([pgm.posterior.segment_table(pgm.infer(fitted, each)) for each in series], ignore_index=True)
    spans = pd.concat(pd.read_csv(path.parent / f"{path.name.partition('.')[0]}.truth.csv") for path in paths)
    return table.assign(published=spans["label"].repeat(spans["stop"] - spans["start"]).to_numpy())


def agreement(method: str, seed: int, name: str) -> float:
    paths = sorted((data_folder() / "segments" / name).glob("*.csv.gz"))
    tables = [
        segmented(method, seed, group) for group in ([paths] if name == "exercises" else [[each] for each in paths])
    ]
    return float(np.mean([adjusted_rand_score(table["published"], table["action"]) for table in tables]))


def freezing(method: str, seed: int) -> float:
    """A moveme means freezing if it mostly does so in the other half of the alternating 10 s blocks."""
    table = segmented(method, seed, [data_folder() / MOUSE], MOUSE_FPS)
    half = table.index // (10 * MOUSE_FPS) % 2
    shares = table.groupby([1 - half, "moveme"])["published"].mean()
    return f1_score(table["published"], shares.reindex(pd.MultiIndex.from_arrays([half, table["moveme"]])) > 0.5)


def ten_keypoints() -> pd.DataFrame:
    """The mouse's eight and two between them, repeated to fill 20,000 frames."""
    (mouse,) = pgm.read_series(data_folder() / MOUSE, fps=MOUSE_FPS)
    poses = np.resize(np.hstack([mouse.values, (mouse.values[:, :2] + mouse.values[:, -2:]) / 2]), (20_000, 20))
    table = pd.DataFrame(poses, columns=[f"p{number}_{axis}" for number in range(10) for axis in "xy"])
    return table.ffill().bfill()


def study(frames: int) -> tuple[float, float]:
    """Fit copies of that recording, and return the seconds and gigabytes that it took."""
    table = ten_keypoints()
    with TemporaryDirectory() as folder:
        Path(folder, "study").mkdir()
        text = table.to_csv(index=False, float_format="%.2f")
        for number in range(frames // len(table)):
            Path(folder, f"study/{number}.csv").write_text(text)
        return peak_of(f"fit movemes study -o model.nc --fps {MOUSE_FPS}", folder)


def long_recording(hours: int = 12, fps: int = 30) -> None:
    """The mouse's eight keypoints as DeepLabCut saved them, again and again, with its freezing labeled."""
    tracks = pd.read_csv(data_folder() / MOUSE, header=[0, 1, 2], index_col=0).round(2)
    bouts = pd.read_csv((data_folder() / MOUSE).with_suffix(".truth.csv")).assign(file="long.csv")
    copies = range(hours * 3600 * fps // len(tracks))
    with TemporaryDirectory() as folder:
        pd.concat([tracks] * len(copies), ignore_index=True).to_csv(Path(folder, "long.csv"))
        labels = [bouts.eval(f"start = start + {n * len(tracks)}\nstop = stop + {n * len(tracks)}") for n in copies]
        pd.concat(labels).to_csv(Path(folder, "labels.csv"), index=False)
        for line in ("fit movemes long.csv -o model.nc --labels labels.csv", "segment model.nc long.csv -o out.csv"):
            seconds, gigabytes = peak_of(f"{line} --fps {fps}", folder)
            print(f"`{line.split()[0]}` on {hours} hours, taught: {seconds:.0f} s, {gigabytes:.2f} GB")


if __name__ == "__main__":
    print(header("Method", "CMU 86, channels", "CMU 86, skeletons", "Exercises", "Freezing F1", "Seconds"))
    for job in sys.argv[1:] or ["joint", "phases", "codewords", "study"]:
        if job == "study":
            long_recording()
        else:
            start = time.perf_counter()
            figures = [*(agreement(job, 0, name) for name in ("cmu86", "skeletons", "exercises")), freezing(job, 0)]
            cells = [f"{figure:.2f} |" for figure in figures]
            print(f"| `{job}` |", *cells, f"{time.perf_counter() - start:.0f} |", flush=True)
