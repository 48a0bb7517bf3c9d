"""Writing a recording in the format that a file's name asks for."""

from pathlib import Path

from pgm_motion.data.formats.registry import format_to_write
from pgm_motion.data.readers import RecordingLike, read
from pgm_motion.data.units import with_units
from pgm_motion.files import PathLike, replacing


def write(recording: RecordingLike, path: PathLike, *, units: str | None = None) -> None:
    """Write a C3D file, a TRC file or else a points table, atomically. An earlier file of that name is replaced.

    A C3D file written from one keeps all that it held. `units`, such as "mm" or "m", says what the lengths are in, for
    C3D and TRC where the recording does not. Nothing is converted.
    """
    points = read(recording)
    chosen = format_to_write(Path(path))
    assert chosen.write is not None
    with replacing(path) as scratch:
        chosen.write(with_units(points, units) if chosen.holds_markers else points, scratch)
