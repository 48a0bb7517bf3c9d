"""Writing a recording in the format that a file's name asks for."""

from dataclasses import replace
from pathlib import Path

from pgm_motion.data.formats.registry import format_to_write, suffix_of
from pgm_motion.data.readers import RecordingLike, read
from pgm_motion.data.recording import POSITIONS, Recording
from pgm_motion.data.units import with_units
from pgm_motion.errors import InputError
from pgm_motion.plumbing.files import PathLike, replacing

_TO_Y_UP = {"x": "-y x z", "-x": "y -x z", "y": "x y z", "-y": "x -y -z", "z": "x z -y", "-z": "x -z y"}  # rotations


def write(
    recording: RecordingLike,
    path: PathLike,
    *,
    units: str | None = None,
    y_up_from: str | None = None,
    unlabeled: bool = True,
) -> None:
    """Write a C3D file, a TRC file or else a points table, atomically. An earlier file of that name is replaced.

    A C3D file written from one keeps all that it held. `units`, such as "mm" or "m", says what the lengths are in, for
    C3D and TRC where the recording does not. Nothing is converted. For OpenSim, `y_up_from` names the axis that
    points up now, such as "z", and turns it into y; and `unlabeled=False` leaves out the points that have no name.
    """
    points = read(recording)
    chosen = format_to_write(Path(path))
    if y_up_from is not None:
        if points.capture and points.capture.c3d and suffix_of(Path(path)) == ".c3d":
            raise InputError(f"{path}: the force plates and angles of a C3D file cannot be turned; write a .trc")
        points = _with_y_up(points, y_up_from)
    if not unlabeled:
        points = _only_labeled(points)
    assert chosen.write is not None
    with replacing(path) as scratch:
        chosen.write(with_units(points, units) if chosen.holds_markers else points, scratch)


def _with_y_up(recording: Recording, up: str) -> Recording:
    if up.lower() not in _TO_Y_UP:
        raise InputError(f"{up!r} is no axis; say which points up, of {', '.join(_TO_Y_UP)}")
    if recording.dimensions != 3:
        raise InputError(f"{recording.name} is 2D, so it cannot be turned")
    table = recording.table
    turned = {
        prefix + axis: table[prefix + old[-1]] * (-1 if old.startswith("-") else 1)
        for axis, old in zip(POSITIONS, _TO_Y_UP[up.lower()].split(), strict=True)
        for prefix in ("", "v")
        if prefix + axis in table
    }
    return replace(recording, table=table.assign(**turned))


def _only_labeled(recording: Recording) -> Recording:
    is_labeled = recording.labels != ""
    if not is_labeled.any():
        raise InputError(f"{recording.name} has no labeled points; label them first")
    return replace(recording, table=recording.table[is_labeled], extent=recording.span)
