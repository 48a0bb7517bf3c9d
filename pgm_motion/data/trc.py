"""TRC: tab-separated marker positions under five lines of header, with blank cells for missing markers."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd

from pgm_motion.data.delimited import as_numbers, as_text, from_text, read_text
from pgm_motion.data.markers import Capture, Columns, from_columns
from pgm_motion.data.recording import Recording
from pgm_motion.errors import InputError


def read_trc(path: Path, fps: float | None) -> Recording:
    """Columns beyond the named markers are unlabeled ones, and rows may differ in length."""
    text = read_text(path)
    lines = [[cell.strip() for cell in line.split("\t")] for line in text.splitlines()]
    try:
        top = next(number for number, line in enumerate(lines) if line[0].lower() == "frame#")
        settings = dict(zip((key.lower() for key in lines[top - 2]), lines[top - 1], strict=False))
        rate, expected = float(settings["datarate"].replace(",", ".")), int(settings["numframes"])
    except (StopIteration, KeyError, ValueError) as error:
        raise InputError(
            f"{path} is not a TRC file: it needs a tab-separated header with DataRate, NumFrames and Frame#"
        ) from error
    rows = {number + 1: line for number, line in enumerate(lines) if number > top and line[0]}
    cells = lines[top][2:]
    while cells and not cells[-1]:
        cells.pop()
    spaced = not any(
        cell for place, cell in enumerate(cells) if place % 3
    )  # each name over its X, so a blank is a marker
    names = [from_text(cell) for cell in (cells[::3] if spaced else filter(None, cells))]
    cut = rows and not text.endswith(("\n", "\r")) and len(lines[-1]) < 2 + 3 * len(names)
    if len(rows) < expected or cut or not rows:
        raise InputError(f"{path} is truncated: it holds {len(rows) - bool(cut):,} of its {expected:,} frames")
    markers = max(len(names), *((len(line) - 2) // 3 for line in rows.values()))
    table = pd.DataFrame.from_dict(rows, orient="index", dtype=object).reindex(columns=range(2 + 3 * markers))
    names += [""] * (markers - len(names))
    table.columns = [
        "Frame#",
        "Time",
        *(
            f"{name or f'marker {n}'} {axis}" + " " * names[: n - 1].count(name)
            for n, name in enumerate(names, 1)
            for axis in "XYZ"
        ),
    ]
    values = as_numbers(table.mask(table == ""), ";", path).to_numpy()
    if (np.diff(values[:, 0]) != 1).any():
        last = values[(np.diff(values[:, 0]) != 1).argmax(), 0]
        raise InputError(f"{path}: the frame numbers do not rise by one after frame {last:g}")
    capture = Capture(settings.get("units", ""), float(np.nan_to_num(values[0, 1])))
    return from_columns(
        [values[:, 2:].reshape(len(values), -1, 3)],
        names,
        int(values[0, 0]),
        len(values),
        str(path),
        rate or fps,
        capture,
    )


def write_trc(recording: Recording, path: Path) -> None:
    columns = Columns(recording)
    rate, frames, start = f"{columns.fps:g}", columns.frames, recording.start_time()
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter="\t", lineterminator="\n").writerows(
            [
                ["PathFileType", 4, "(X/Y/Z)", as_text(path.name)],
                [
                    "DataRate",
                    "CameraRate",
                    "NumFrames",
                    "NumMarkers",
                    "Units",
                    "OrigDataRate",
                    "OrigDataStartFrame",
                    "OrigNumFrames",
                ],
                [rate, rate, frames, len(columns.names), as_text(columns.units), rate, columns.first, frames],
                ["Frame#", "Time", *(cell for name in columns.names for cell in (as_text(name), "", ""))],
                ["", "", *(f"{axis}{number}" for number in range(1, len(columns.names) + 1) for axis in "XYZ")],
                [],
            ]
        )
        done = 0
        for block in columns.blocks():
            index, done = np.arange(done, done + len(block)), done + len(block)
            table = pd.DataFrame(block.reshape(len(block), -1), columns.first + index)
            table.insert(0, "time", start + index / columns.fps)
            table.to_csv(file, sep="\t", header=False, float_format="%.6f", lineterminator="\n")
