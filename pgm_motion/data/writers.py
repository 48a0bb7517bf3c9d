"""Writing a recording in the format that a file's name asks for."""

from pathlib import Path

from pgm_motion.data.c3d_writer import write_c3d
from pgm_motion.data.delimited_writer import write_delimited
from pgm_motion.data.files import PathLike, replacing
from pgm_motion.data.readers import RecordingLike, read
from pgm_motion.data.trc import write_trc
from pgm_motion.errors import InputError

MARKER_WRITERS = {".c3d": write_c3d, ".trc": write_trc}


def check_writable(path: Path) -> None:
    if (
        Path(path.name.lower().removesuffix(".gz")).suffix not in ("", ".csv", ".tsv", ".txt")
        and path.suffix.lower() not in MARKER_WRITERS
    ):
        raise InputError(f"{path}: that format cannot be written; use .csv, .c3d or .trc")


def write(recording: RecordingLike, path: PathLike) -> None:
    """Write a C3D file, a TRC file or else a points table, atomically.

    A C3D file written from one keeps its rate, units, first frame, analog channels, events and computed points.
    """
    points, path = read(recording), Path(path)
    check_writable(path)
    if writer := MARKER_WRITERS.get(path.suffix.lower()):
        with replacing(path) as scratch:
            writer(points, scratch)
        return
    table = points.table
    if "time" not in table and points.fps:
        table = table.assign(time=(points.start_time() + (table["frame"] - points.span[0]) / points.fps).round(9))
    write_delimited(table, path)
