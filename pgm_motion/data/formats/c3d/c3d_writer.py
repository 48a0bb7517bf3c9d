"""Writing C3D for an Intel processor, with all that the input held besides its markers."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from pgm_motion.data.columns import Columns
from pgm_motion.data.formats.c3d.c3d_reader import MODELLED_FLAG, START_TIME, Extras
from pgm_motion.data.formats.c3d.header import Header
from pgm_motion.data.formats.c3d.layout import WORD
from pgm_motion.data.formats.c3d.parameter_section import MOST_ALONG_AXIS, Parameters
from pgm_motion.data.formats.c3d.point_names import declared_prefixes, names_of
from pgm_motion.data.formats.c3d.processors import BLOCK_BYTES, padding
from pgm_motion.data.recording import POSITIONS, Recording
from pgm_motion.data.units import required_units
from pgm_motion.errors import InputError

# A point's fourth word. Readers disagree on which of its bytes is the residual, so a measured point sets both.
MEASURED = 257
MODELLED = 0
INVALID = -1
LONGEST_TEXT = 120  # bytes: 255 such fit the signed offset that leads from one parameter to the next
SAME_TIME = 1e-6  # seconds


def write_c3d(recording: Recording, path: Path) -> None:
    columns = Columns(recording)
    extras = _extras(recording, columns)
    parameters = Parameters(list(extras.parameters.records))
    if recording.units or not extras.parameters.records:  # a C3D file that named no unit may stay so
        _set_units(parameters, required_units(recording))
    scale = extras.header.scale if _fits_integers(columns, extras.header.scale) else -abs(extras.header.scale)
    first = _set_frames(parameters, recording, columns, extras)
    points = _set_labels(parameters, columns, extras.computed_labels)
    parameters.set("POINT:SCALE", np.float32(scale))
    if "modelled" in columns.table:
        parameters.set(MODELLED_FLAG, np.uint16(1))
    _add_required(parameters, extras.header)
    data_bytes = columns.frames * (4 * points + extras.analog.shape[1]) * (4 if scale < 0 else 2)
    data_block = _set_blocks(parameters, extras, data_bytes, recording.name)
    layout = {"points": points, "scale": scale, "rate": columns.fps, "data_block": data_block}
    if not extras.analog.size and not parameters.number("ANALOG:RATE"):
        layout["samples_a_frame"] = 0
    span = {"first": min(first, WORD - 1), "last": min(first + columns.frames - 1, WORD - 1)}
    with path.open("wb") as file:
        file.write(extras.header.packed(**layout, **span))
        file.write(parameters.packed())
        file.writelines(_frames(columns, extras, scale))
        file.write(padding(file.tell()))
        file.write(extras.rotations.tobytes())
        file.write(padding(file.tell()))


def _extras(recording: Recording, columns: Columns) -> Extras:
    """Those of the frames that are written, or blank ones if the recording is not from a C3D file."""
    extras: Extras | None = recording.capture.c3d if recording.capture else None
    if extras is None:
        header = Header.blank()
        header.fields["scale"] = -1
        nothing = np.empty((columns.frames, 0), np.float32)
        return Extras(
            header, Parameters(), columns.first, nothing, nothing.reshape(len(nothing), 0, 4), [], nothing, nothing
        )
    start = columns.first - extras.first
    if not 0 <= start <= len(extras.analog) - columns.frames:
        raise InputError(f"{recording.name} has frames that its C3D file lacks, so its other channels cannot be kept")
    arrays = ("quality", "computed", "analog", "rotations")
    kept = {name: getattr(extras, name)[start : start + columns.frames] for name in arrays}
    return replace(extras, first=columns.first, **kept)


def _fits_integers(columns: Columns, scale: float) -> bool:
    """Whether the input's integers still hold every measured point exactly, and every modelled one to their step."""
    if scale < 0:
        return False
    modelled = columns.table["modelled"].to_numpy() > 0 if "modelled" in columns.table else False
    for axis in POSITIONS:
        steps = np.nan_to_num(columns.table[axis].to_numpy() / scale)
        if (np.abs(steps) > WORD // 2 - 1).any() or ((np.abs(steps - np.rint(steps)) > 0.01) & ~modelled).any():
            return False
    return True


def _set_units(parameters: Parameters, units: str) -> None:
    if parameters.strings("POINT:UNITS")[:1] != [units]:
        parameters.set("POINT:UNITS", units)


def _set_frames(parameters: Parameters, recording: Recording, columns: Columns, extras: Extras) -> int:
    """Returns the number of the first frame, which is how C3D says when a trial starts."""
    first = columns.first if extras.parameters.records else max(columns.first, 1)
    if recording.is_timed and not extras.parameters.records:
        start = recording.start_time()
        first = 1 + round(start * columns.fps)
        if not 1 <= first < WORD**2 // 2 - columns.frames:
            warnings.warn(f"C3D cannot start at {start:g} s, so other programs will start it at zero", stacklevel=2)
            first = 1
        if abs((first - 1) / columns.fps - start) > SAME_TIME:
            parameters.set(START_TIME, repr(start))
    last = first + columns.frames - 1
    parameters.set("POINT:RATE", np.float32(columns.fps))
    parameters.set("POINT:FRAMES", np.uint16(min(columns.frames, WORD - 1)))
    if last >= WORD or "POINT:LONG_FRAMES" in parameters:
        parameters.set("POINT:LONG_FRAMES", np.float32(columns.frames))
    for key, frame in (("TRIAL:ACTUAL_START_FIELD", first), ("TRIAL:ACTUAL_END_FIELD", last)):
        parameters.set(key, np.array([frame % WORD, frame // WORD], np.uint16))
    return first


def _set_labels(parameters: Parameters, columns: Columns, computed: list[str]) -> int:
    """Returns the number of points. A subject keeps the prefix that the input declared."""
    declared = declared_prefixes(parameters)
    subjects = list(dict.fromkeys(name.subject for name in columns.names if name.subject))
    prefixes = {subject: declared.get(subject, f"{subject}:") for subject in subjects}
    labels = [prefixes.get(name.subject, "") + name.label for name in columns.names] + computed
    if len(labels) >= WORD or len(subjects) > MOST_ALONG_AXIS:
        raise InputError(f"{columns.source} has too many markers for a C3D file; write a .csv")
    if long := [label for label in labels if len(label.encode()) > LONGEST_TEXT]:
        raise InputError(f"{columns.source}: a C3D file cannot hold a name as long as {long[0]!r}; rename it")
    described = dict(zip(parameters.strings("POINT:LABELS"), parameters.strings("POINT:DESCRIPTIONS"), strict=False))
    descriptions = [described.get(label, "").encode()[:LONGEST_TEXT].decode(errors="ignore") for label in labels]
    parameters.set("POINT:USED", np.uint16(len(labels)))
    parameters.set_strings("POINT:LABELS", labels)
    parameters.set_strings("POINT:DESCRIPTIONS", descriptions)
    if subjects and not prefixes.keys() <= declared.keys():
        parameters.set("SUBJECTS:USED", np.uint16(len(subjects)))
        parameters.set_strings("SUBJECTS:NAMES", subjects)
        parameters.set_strings("SUBJECTS:LABEL_PREFIXES", list(prefixes.values()))
    if subjects or "SUBJECTS:USES_PREFIXES" in parameters or any(":" in name.label for name in columns.names):
        parameters.set("SUBJECTS:USES_PREFIXES", np.uint16(bool(subjects)))
    for name, read in zip(columns.names[: columns.named], names_of(parameters, labels), strict=False):
        if name != read:
            raise InputError(f"{columns.source}: a C3D file cannot hold the name {name.label!r}; rename it")
    return len(labels)


def _add_required(parameters: Parameters, header: Header) -> None:
    """Those that the format demands of every file, even one with no analog channel and no force plate."""
    channels = min(header["analog_samples"] // max(header["samples_a_frame"], 1), MOST_ALONG_AXIS)
    blank = np.full((channels, 1), b" ")
    required: dict[str, np.generic | np.ndarray | str] = {
        "POINT:UNITS": "",
        "ANALOG:USED": np.uint16(channels),
        "ANALOG:RATE": np.float32(header.rate * header["samples_a_frame"] if channels else 0),
        "ANALOG:GEN_SCALE": np.float32(1),
        "ANALOG:SCALE": np.ones(channels, np.float32),
        "ANALOG:OFFSET": np.zeros(channels, np.int16),
        "ANALOG:LABELS": blank,
        "ANALOG:DESCRIPTIONS": blank,
        "ANALOG:UNITS": blank,
        "FORCE_PLATFORM:USED": np.uint16(0),
    }
    for key, value in required.items():
        if key not in parameters:
            parameters.set(key, value)


def _set_blocks(parameters: Parameters, extras: Extras, data_bytes: int, source: str) -> int:
    """Say where the frames and the rotations start. Returns the former."""
    keys = ["POINT:DATA_START", *(["ROTATION:DATA_START"] if "ROTATION:DATA_START" in parameters else [])]
    for key in keys:
        parameters.set(key, np.uint16(0))
    data_block = 2 + len(parameters.packed()) // BLOCK_BYTES
    rotation_block = data_block + math.ceil(data_bytes / BLOCK_BYTES)
    if data_block > 2 + MOST_ALONG_AXIS:
        raise InputError(f"{source} has too many markers for a C3D file; write a .csv")
    if extras.rotations.size and rotation_block >= WORD:
        warnings.warn(f"{source} is so long that other programs may not find its rotations in C3D", stacklevel=2)
    for key, block in zip(keys, (data_block, rotation_block), strict=False):
        parameters.set(key, np.uint16(block % WORD))
    return data_block


def _quality(columns: Columns, extras: Extras) -> np.ndarray:
    """Each row's fourth word: the one that it had in its column of the input, which is its `track`."""
    table = columns.table
    quality = np.full(len(table), MEASURED, np.float32)
    # Where every residual is zero the input's writer meant nothing by it, and ours must tell modelled points apart.
    is_usable = "modelled" not in table or (extras.quality > 0).any()
    if extras.quality.size and is_usable and "track" in table and table["track"].dtype.kind == "i":
        track = table["track"].to_numpy()
        stored = extras.quality[columns.tick - extras.first, track.clip(0, extras.quality.shape[1] - 1)]
        np.copyto(quality, stored, where=(track >= 0) & (stored >= 0))
    if "modelled" in table:
        quality[table["modelled"].to_numpy() > 0] = MODELLED
    return quality


def _frames(columns: Columns, extras: Extras, scale: float) -> Iterator[bytes]:
    stored = "<f4" if scale < 0 else "<i2"
    was_integers = extras.header.scale > 0
    is_unsigned = extras.parameters.strings("ANALOG:FORMAT")[:1] == ["UNSIGNED"]
    done = 0
    for markers in columns.blocks(_quality(columns, extras)):
        rows = slice(done, done + len(markers))
        done = rows.stop
        computed = extras.computed[rows].astype(np.float32)
        analog = extras.analog[rows]
        markers[np.isnan(markers[..., 0])] = 0, 0, 0, INVALID
        if scale > 0:
            markers[..., :3] = np.rint(markers[..., :3] / scale)
        elif was_integers:
            computed[..., :3] *= extras.header.scale
            analog = analog.view("<u2") if is_unsigned else analog
        points = np.concatenate([markers, computed], 1).reshape(len(markers), -1)
        yield np.hstack([points.astype(stored), analog.astype(stored)]).tobytes()
