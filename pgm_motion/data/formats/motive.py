"""OptiTrack Motive's CSV export: a line of settings, and then each column's type, name, ID, quantity and axis."""

import re
from pathlib import Path

from pgm_motion.data.formats.format import Format
from pgm_motion.data.markers import Name, from_rows, split_name
from pgm_motion.data.recording import Recording
from pgm_motion.data.sheet import Sheet, as_number, axis_columns, head_has, starts_a_line
from pgm_motion.data.units import symbol
from pgm_motion.errors import InputError

_SETTINGS = starts_a_line(r"Format Version\W+\d")
_AXES = starts_a_line(r"Frame\W+(Time|X\b)")
_TYPES = starts_a_line(r"\W*(Type\W+)?(Marker|Rigid Body|Bone)")
_UNLABELED_BEFORE_MOTIVE_2 = re.compile(r"Marker[_-]\d{3,}")


def read_motive(path: Path, fps: float | None) -> Recording:
    """The measured markers. Rigid bodies and bones, and the markers that Motive solves from them, are left out."""
    sheet = Sheet.read(path)
    top = sheet.find(_SETTINGS) or 0
    axes_row = sheet.find(_AXES, top)
    if axes_row is None:
        raise InputError(f"{path} is a Motive export with no row that starts with Frame; it may be truncated")
    separator = sheet.separator(axes_row)
    pairs = sheet.cells(top, separator)
    settings = {key.lower(): value for key, value in zip(pairs[::2], pairs[1::2], strict=False)}
    header = sheet.cells(axes_row, separator)
    types_row = sheet.find(_TYPES, top + 1) or top + 1
    types = sheet.cells(types_row, separator, len(header))
    names = sheet.cells(types_row + 1, separator, len(header))
    starts = [start for start in axis_columns(header) if types[start].lower() == "marker"]
    if not starts:
        raise InputError(f"{path} is a Motive export with no measured marker; export it again with Markers on")
    rows = sheet.rows_from(axes_row + 1)
    sheet.check_whole(rows, separator, starts[-1] + 3)
    is_timed = header[1].lower().startswith("time")
    leading = [0, 1] if is_timed else [0]
    values = sheet.values(rows, separator, [*leading, *(start + axis for start in starts for axis in range(3))])
    rate = as_number(settings.get("export frame rate", ""))
    recording = from_rows(
        values[:, len(leading) :],
        [_name(names[start]) for start in starts],
        str(path),
        rate=rate,
        units=symbol(settings.get("length units", "")),
        numbers=values[:, 0],
        times=values[:, 1] if is_timed else values[:, 0] / rate,  # Motive counts from zero
    )
    first, last = recording.span
    sheet.check_count(rows, max(len(rows), last - first + 1), as_number(settings.get("total exported frames", "")))
    return recording


def _name(text: str) -> Name:
    return split_name("" if _UNLABELED_BEFORE_MOTIVE_2.fullmatch(text) else text)


FORMAT = Format((".csv", ".tsv", ".txt"), read_motive, lambda path: head_has(path, _SETTINGS))
