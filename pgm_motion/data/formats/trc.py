"""TRC: marker positions under five lines of header, with blank cells for missing markers."""

import math
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from pgm_motion.data.columns import Columns
from pgm_motion.data.delimited import as_text, from_text
from pgm_motion.data.formats.format import Format
from pgm_motion.data.markers import Name, from_rows, split_name
from pgm_motion.data.recording import Recording
from pgm_motion.data.sheet import Sheet, as_number, starts_a_line
from pgm_motion.data.units import required_units
from pgm_motion.errors import InputError

_SETTINGS = starts_a_line("DataRate")
_NAMES = starts_a_line("Frame ?#")
LEADING = 2  # columns: the frame number and the time


def read_trc(path: Path, fps: float | None) -> Recording:
    """Columns beyond the named markers are unlabeled ones, and rows may differ in length."""
    sheet = Sheet.read(path)
    keys_row = sheet.find(_SETTINGS)
    names_row = sheet.find(_NAMES)
    if keys_row is None or names_row is None:
        raise InputError(f"{path} is not a TRC file: it needs a header with DataRate and Frame#")
    settings = _settings(sheet, keys_row)
    names = _names(sheet.cells(names_row, sheet.separator(names_row))[LEADING:])
    rows = sheet.rows_from(names_row + 1)
    separator = sheet.separator(rows.start) if rows else "\t"
    sheet.check_whole(rows, separator, LEADING + 3 * len(names))
    markers = max(len(names), (sheet.width(rows, separator) - LEADING) // 3)
    values = sheet.values(rows, separator, range(LEADING + 3 * markers))
    positions = values[:, LEADING:].reshape(len(values), markers, 3)
    used = max(len(names), 1 + np.flatnonzero(~np.isnan(positions).all((0, 2))).max(initial=0))
    recording = from_rows(
        positions[:, :used],
        names + [Name("", "")] * (min(used, markers) - len(names)),
        str(path),
        rate=as_number(settings.get("datarate", "")),
        units=from_text(settings.get("units", "")),
        numbers=values[:, 0],
        times=values[:, 1],
    )
    first, last = recording.span
    sheet.check_unbroken(rows)
    held = max(len(rows), last - first + 1)
    if held < (stated := as_number(settings.get("numframes", ""))):
        _check_last_row(sheet, rows, separator)
        warnings.warn(f"{path} holds {held:,} of the {stated:,.0f} frames that its header states", stacklevel=2)
    return recording


def _check_last_row(sheet: Sheet, rows: range, separator: str) -> None:
    """Rows may differ in length, but a whole one has whole markers, and ends as the one before it does."""
    is_closed = sheet.lines[rows[-1] - 1].endswith(separator)
    begun = len(sheet.cells(rows[-1], separator)) - LEADING - sheet.lines[rows[-1]].endswith(separator)
    sheet.check_whole(rows, separator, LEADING + 3 * math.ceil(begun / 3) + is_closed)


def _settings(sheet: Sheet, row: int) -> dict[str, str]:
    """Some programs pad the values with spaces or further tabs, and others leave one blank."""
    separator = sheet.separator(row)
    keys = " ".join(sheet.cells(row, separator)).lower().split()
    cells = sheet.cells(row + 1, separator)
    words = " ".join(cells).split()
    return dict(zip(keys, words if len(words) >= len(keys) else cells, strict=False))


def _names(cells: list[str]) -> list[Name]:
    """If each name stands over its X, a blank there is an unlabeled marker. Otherwise blanks are padding."""
    while cells and not cells[-1]:
        cells.pop()
    over_x = not any(cell for place, cell in enumerate(cells) if place % 3)
    return [split_name(from_text(cell)) for cell in (cells[::3] if over_x else filter(None, cells))]


def write_trc(recording: Recording, path: Path) -> None:
    """Rows end in a tab, as OpenSim's own do; without it, OpenSim loses a blank last cell."""
    columns = Columns(recording)
    times = recording.start_time() + np.arange(columns.frames) / columns.fps
    if "time" in recording.table:
        times = _with_uneven_times(times, recording)
    with path.open("w", newline="", encoding="utf-8") as file:
        for cells in _header(columns, required_units(recording), path):
            file.write("\t".join(map(str, cells)) + "\n")
        done = 0
        for block in columns.blocks():
            rows = np.arange(done, done + len(block))
            done += len(block)
            table = pd.DataFrame(block.reshape(len(block), -1), columns.first + rows)
            table.insert(0, "time", times[rows])
            table["end"] = ""
            table.to_csv(file, sep="\t", header=False, float_format="%.6f", lineterminator="\n")


def _with_uneven_times(even: np.ndarray, recording: Recording) -> np.ndarray:
    """The recording's own times, unless rounding has made two alike, which OpenSim refuses."""
    stated = np.asarray(recording.times())
    ticks = (recording.ticks - recording.span[0])[~np.isnan(stated)]
    stated = stated[~np.isnan(stated)]
    if not len(stated) or (np.diff(stated) <= 0).any():
        return even
    return even + np.interp(np.arange(len(even)), ticks, stated - even[ticks])


def _header(columns: Columns, units: str, path: Path) -> list[list[object]]:
    for name in columns.names[: columns.named]:
        cell = str(as_text(str(name)))
        if re.search(r'[\x00-\x1f]|^"', cell) or split_name(from_text(cell)) != name:
            raise InputError(f"{columns.source}: a TRC file cannot hold the name {name.label!r}; rename it")
    rate = f"{columns.fps:.7g}"
    settings = {
        "DataRate": rate,
        "CameraRate": rate,
        "NumFrames": columns.frames,
        "NumMarkers": len(columns.names),
        "Units": _word(units),
        "OrigDataRate": rate,
        "OrigDataStartFrame": columns.first,
        "OrigNumFrames": columns.frames,
    }
    return [
        ["PathFileType", 4, "(X/Y/Z)", _word(path.name)],
        list(settings),
        list(settings.values()),
        ["Frame#", "Time", *(cell for name in columns.names for cell in (as_text(str(name)), "", ""))],
        ["", "", *(f"{axis}{number}" for number in range(1, len(columns.names) + 1) for axis in "XYZ")],
        [],
    ]


def _word(text: str) -> object:
    """OpenSim splits the first three lines at any space."""
    return as_text(re.sub(r"\s", "_", text.encode(errors="replace").decode()))


FORMAT = Format((".trc",), read_trc, write=write_trc, holds_markers=True)
