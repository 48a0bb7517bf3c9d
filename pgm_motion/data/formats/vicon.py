"""Vicon Nexus's CSV export: sections such as Devices and Trajectories, each with a title, a rate and three headers."""

from pathlib import Path

from pgm_motion.data.formats.format import Format
from pgm_motion.data.markers import from_rows, split_name
from pgm_motion.data.recording import Recording
from pgm_motion.data.sheet import Sheet, as_number, axis_columns, head_has, starts_a_line
from pgm_motion.errors import InputError

_TITLE = starts_a_line(r"Trajectories\W*$")
_AXES = starts_a_line(r"Frame\W+Sub\s?Frame")


def read_vicon(path: Path, fps: float | None) -> Recording:
    """The Trajectories section. Velocities and accelerations in it are left out."""
    sheet = Sheet.read(path)
    title = sheet.find(_TITLE)
    if title is None:
        raise InputError(f"{path} is a Vicon export with no Trajectories section; export it again with the markers")
    axes_row = title + 3
    if sheet.find(_AXES, title) != axes_row:
        raise InputError(f"{path}: under Trajectories there must be the rate, the names, and then Frame and Sub Frame")
    separator = sheet.separator(axes_row)
    header = sheet.cells(axes_row, separator)
    starts = axis_columns(header)
    if not starts:
        raise InputError(f"{path} is a Vicon export with no positions among its trajectories")
    names = sheet.cells(axes_row - 1, separator, len(header))
    rows = sheet.rows_from(axes_row + 1)
    sheet.check_whole(rows, separator, starts[-1] + 3)
    sheet.check_unbroken(rows, next_header=sheet.find(_AXES, rows.stop))
    values = sheet.values(rows, separator, [0, *(start + axis for start in starts for axis in range(3))])
    has_units = rows.start > axes_row + 1
    return from_rows(
        values[:, 1:],
        [split_name(names[start]) for start in starts],
        str(path),
        rate=as_number(sheet.cells(title + 1, separator, 1)[0]),
        units=sheet.cells(axes_row + 1, separator, len(header))[starts[0]] if has_units else "",
        numbers=values[:, 0],
    )


FORMAT = Format((".csv", ".tsv", ".txt"), read_vicon, lambda path: head_has(path, _AXES))
