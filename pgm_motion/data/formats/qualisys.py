"""Qualisys's TSV export: a setting on each line, and then millimetres, with zeros for a missing marker."""

from pathlib import Path

from pgm_motion.data.delimited import BLANKS
from pgm_motion.data.formats.format import Format
from pgm_motion.data.markers import from_rows, split_name
from pgm_motion.data.recording import Recording
from pgm_motion.data.sheet import Sheet, as_number, axis_columns, head_has, starts_a_line
from pgm_motion.errors import InputError

_FIRST = starts_a_line("NO_OF_(FRAMES|SAMPLES)")
_NAMES = starts_a_line("MARKER_NAMES")


def read_qualisys(path: Path, fps: float | None) -> Recording:
    """The row of column names, and the columns of frames and times, are each optional. Where there are column
    names, they decide: MARKER_NAMES stays as it was when columns are moved or removed.
    """
    sheet = Sheet.read(path)
    top = sheet.find(_FIRST) or 0
    if sheet.find(_NAMES, top) is None:
        raise InputError(f"{path} is a Qualisys export with no MARKER_NAMES; export the 3D data, with the header")
    separator = sheet.separator(top)
    rows = sheet.rows_from(top)
    if axis_columns(sheet.cells(rows.start, separator)):  # the first marker's name starts with a digit
        rows = sheet.rows_from(rows.start + 1)
    lines = [sheet.cells(row, separator, 2) for row in range(top, rows.start)]
    settings = {cells[0].upper(): cells[1:] for cells in lines}
    names = [name for name in settings.get("MARKER_NAMES", ()) if name]
    starts = axis_columns(lines[-1])
    headed = [lines[-1][start][:-1].strip() for start in starts]
    names = headed if any(headed) else names
    sheet.check_whole(rows, separator, 3 * len(names))
    starts = starts or _unheaded_columns(sheet, rows, separator, len(names))
    sheet.check_whole(rows, separator, starts[-1] + 3)
    leading = [0, 1] if starts[0] >= 2 else []
    values = sheet.values(rows, separator, [*leading, *(start + axis for start in starts for axis in range(3))])
    recording = from_rows(
        values[:, len(leading) :],
        [split_name(name) for name in (names + [""] * len(starts))[: len(starts)]],
        str(path),
        rate=as_number(settings.get("FREQUENCY", [""])[0]),
        units="mm",
        numbers=values[:, 0] if leading else None,
        times=values[:, 1] if leading else None,
    )
    first, last = recording.span
    sheet.check_count(rows, max(len(rows), last - first + 1), as_number(settings.get("NO_OF_FRAMES", [""])[0]))
    return recording


def _unheaded_columns(sheet: Sheet, rows: range, separator: str, markers: int) -> list[int]:
    """Where each marker starts in a row: after any frame, time and timecode, and before any word for its type."""
    fullest = max(rows, key=lambda row: sheet.lines[row].rstrip(separator + ' "').count(separator))
    cells = sheet.cells(fullest, separator)
    while not cells[-1]:
        cells.pop()
    each_marker = 4 if cells[-1][0].isalpha() and cells[-1] not in BLANKS else 3
    leading = len(cells) - each_marker * markers
    if not markers or not 0 <= leading <= 3:
        raise InputError(f"{sheet.path} names {markers} markers, but its rows have {len(cells)} cells")
    return list(range(leading, len(cells), each_marker))


FORMAT = Format((".tsv", ".csv", ".txt"), read_qualisys, lambda path: head_has(path, _FIRST))
