"""The unit of length that a motion-capture file must name."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from pgm_motion.data.frames import Frames
from pgm_motion.data.recording import POSITIONS, Recording
from pgm_motion.errors import InputError, suggest

UNITS = ("mm", "cm", "dm", "m", "in", "ft")
_SPELLED_OUT = {"millimet": "mm", "centimet": "cm", "decimet": "dm", "met": "m", "inch": "in", "feet": "ft"}
# In any larger unit, a body of this size and spacing would be over 4 m across with over 35 cm between its markers.
ONLY_MILLIMETRES_ACROSS = 400
ONLY_MILLIMETRES_APART = 35
SAMPLED_FRAMES = 50


def symbol(units: str) -> str:
    """The usual short name: "m" for "Meters"."""
    text = units.strip().lower()
    return next((short for stem, short in _SPELLED_OUT.items() if text.startswith(stem)), text)


def name_and_ratio(given: Sequence[str]) -> tuple[str | None, float | None]:
    """Of what is said of some lengths: the unit that they are in, and their ratio to others."""
    name, ratio = None, None
    for text in given:
        try:
            ratio = float(text)
        except ValueError:
            name = text
    return name, ratio


def with_units(recording: Recording, given: str | None) -> Recording:
    """The recording with its own unit or else the `given` one. A C3D file that names none may stay so."""
    if given is None:
        return recording
    units = symbol(given)
    if units not in UNITS:
        raise InputError(f"{given!r} is not a unit of length; {suggest(units, UNITS)}")
    if recording.units and symbol(recording.units) != units:
        raise InputError(f"{recording.name} says that its lengths are in {recording.units}, not {units}")
    return replace(recording, units=recording.units or units)


def required_units(recording: Recording) -> str:
    """Its own or, where no other is physically possible, millimetres. Otherwise the user must say."""
    if recording.units:
        return recording.units
    if not _only_millimetres_fit(recording):
        raise InputError(
            f"{recording.name} does not say what unit its lengths are in, and this format must; "
            f"give --units, or units to `write`, as one of {', '.join(UNITS)}"
        )
    warnings.warn(f"{recording.name} names no unit; its size can only be in mm, so that is written", stacklevel=2)
    return "mm"


def _only_millimetres_fit(recording: Recording) -> bool:
    frames = Frames.of(recording, list(POSITIONS))
    shown = np.flatnonzero(frames.counts > 1)
    sizes = []
    for frame in shown[:: 1 + len(shown) // SAMPLED_FRAMES]:
        points = frames.points[frames.start[frame] : frames.start[frame + 1]]
        apart = np.median(KDTree(points).query(points, 2)[0][:, 1])
        sizes.append((np.linalg.norm(np.ptp(points, axis=0)), apart))
    return bool(sizes) and bool((np.median(sizes, axis=0) > (ONLY_MILLIMETRES_ACROSS, ONLY_MILLIMETRES_APART)).all())
