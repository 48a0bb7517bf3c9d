"""Writing C3D: Intel floats, with all that the input held besides its markers.

The c3d package's writer stops at 255 points and rescales analog samples, so its parameter classes are used directly.
"""

import io
import struct
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from c3d.c3d import DataTypes, Group, Header

from pgm_motion.data.c3d_reader import MODELLED_FLAG, Extras, floats, integers, strings
from pgm_motion.data.markers import Columns
from pgm_motion.data.recording import Recording
from pgm_motion.errors import InputError

# A point's fourth word. Readers disagree on which of its bytes is the residual, so a measured point sets both.
MEASURED, MODELLED, INVALID = 257.0, 0.0, -1.0
_Groups = dict[str, Group]


def write_c3d(recording: Recording, path: Path) -> None:
    columns = Columns(recording)
    empty = Extras(None, np.empty((columns.frames, 0)), np.empty((columns.frames, 0, 4)), [])
    extras: Extras = columns.capture.c3d or empty
    first = columns.first if extras.parameters else max(columns.first, 1)  # C3D counts from one
    groups = _copied(extras.parameters)
    _describe(groups, columns, extras, first)
    header = _header(extras, len(columns.names) + len(extras.computed_names), first, columns)
    header.data_block = 2 + len(_packed(groups)) // 512
    _set(groups, "POINT:DATA_START", np.uint16(header.data_block))
    if header.data_block > 257 or header.point_count > 65535:
        raise InputError(f"{recording.name} has too many markers for a C3D file; write a .csv")
    with path.open("wb") as file:
        header.write(file)
        file.write(_packed(groups))
        start, flags = 0, [name for name in ("modelled",) if name in recording.table]
        for block in columns.blocks(*flags):
            rows, start = slice(start, start + len(block)), start + len(block)
            word = np.where(
                np.isnan(block[..., :1]),
                INVALID,
                np.where(block[..., 3:] > 0, MODELLED, MEASURED) if flags else MEASURED,
            )
            points = np.concatenate(
                [np.concatenate([np.nan_to_num(block[..., :3]), word], 2), extras.computed[rows]], 1
            )
            file.write(np.hstack([points.reshape(len(block), -1), extras.analog[rows]]).astype("<f4").tobytes())
        file.write(bytes(-file.tell() % 512))


def _header(extras: Extras, points: int, first: int, columns: Columns) -> Header:
    header, source = Header(), extras.parameters and extras.parameters.header
    header.point_count, header.frame_rate, header.scale_factor = points, columns.fps, -1.0
    header.first_frame, header.last_frame = min(first, 65535), min(first + columns.frames - 1, 65535)
    header.analog_count, header.analog_per_frame = extras.analog.shape[1], 0
    if source:
        header.analog_per_frame, header.max_gap = source.analog_per_frame, source.max_gap
        if source.event_count:
            header.encode_events([(time, f"{label:4.4}") for time, label in source.events])
    return header


def _copied(parameters: Any) -> _Groups:
    """The input's parameters, in Intel's byte order."""
    groups: _Groups = {}
    for name, source in parameters.group_items() if parameters else ():
        group = groups[name] = Group(DataTypes(), name, _ascii(source.desc))
        for key, old in source.param_items():
            raw = old.bytes or b""
            if raw and old.bytes_per_element in (2, 4):
                values = (
                    integers(parameters, raw).astype("<i2")
                    if old.bytes_per_element == 2
                    else floats(parameters, raw).astype("<f4")
                )
                raw = values.tobytes()
            group.add_param(
                key,
                desc=_ascii(old.desc),
                bytes_per_element=old.bytes_per_element,
                dimensions=old.dimensions,
                bytes=raw,
            )
    return groups


def _ascii(text: str | None) -> str:
    """A description's length is a byte, which wider characters could overflow."""
    return (text or "").encode("ascii", "replace").decode()


def _describe(groups: _Groups, columns: Columns, extras: Extras, first: int) -> None:
    labels, last = [*columns.names, *extras.computed_names], first + columns.frames - 1
    described = {}
    if extras.parameters:
        described = dict(
            zip(*(strings(extras.parameters, f"POINT:{key}") for key in ("LABELS", "DESCRIPTIONS")), strict=False)
        )
    for key, texts in ("LABELS", labels), ("DESCRIPTIONS", [described.get(label, "") for label in labels]):
        for stale in list(takewhile(lambda name: name in groups.get("POINT", ()), (f"{key}{n}" for n in count(2)))):
            groups["POINT"].remove_param(stale)
        for number, start in enumerate(range(0, len(texts), 255), 1):
            _set(groups, f"POINT:{key}{number if number > 1 else ''}", texts[start : start + 255])
    values: dict[str, Any] = {
        "POINT:USED": np.uint16(len(labels)),
        "POINT:FRAMES": np.uint16(min(columns.frames, 65535)),
        "POINT:SCALE": np.float32(-1),
        "POINT:RATE": np.float32(columns.fps),
        "POINT:DATA_START": np.uint16(0),
        "TRIAL:ACTUAL_START_FIELD": np.array(divmod(first, 65536)[::-1], np.uint16),
        "TRIAL:ACTUAL_END_FIELD": np.array(divmod(last, 65536)[::-1], np.uint16),
    }
    if last > 65535 or "LONG_FRAMES" in groups["POINT"]:
        values["POINT:LONG_FRAMES"] = np.float32(columns.frames)
    if "modelled" in columns.table:
        values[MODELLED_FLAG] = np.uint16(1)
    if not extras.parameters:
        values |= {"POINT:UNITS": columns.units, "ANALOG:USED": np.uint16(0), "ANALOG:RATE": np.float32(0)}
    if "SUBJECTS" in groups:  # the prefixes must be those now in use
        subjects = list(dict.fromkeys(name.rpartition(":")[0] for name in columns.names if ":" in name))
        values["SUBJECTS:USES_PREFIXES"] = np.uint16(bool(subjects))
        if subjects:
            prefixes = [f"{subject}:" for subject in subjects]
            values |= {
                "SUBJECTS:USED": np.uint16(len(subjects)),
                "SUBJECTS:NAMES": subjects,
                "SUBJECTS:LABEL_PREFIXES": prefixes,
            }
    for key, value in values.items():
        _set(groups, key, value)


def _set(groups: _Groups, key: str, value: Any) -> None:
    name, key = key.split(":")
    group = groups.setdefault(name, Group(DataTypes(), name, ""))
    if key in group:
        group.remove_param(key)
    if isinstance(value, str | list):
        texts = [
            text.encode()[:120] for text in np.atleast_1d(value).tolist()
        ]  # 255 of them fit a signed 16-bit offset
        width = max(1, *map(len, texts))
        shape = [width] if isinstance(value, str) else [width, len(texts)]
        group.add_param(
            key, bytes_per_element=-1, dimensions=shape, bytes=b"".join(text.ljust(width) for text in texts)
        )
    else:
        raw = np.asarray(value, value.dtype.newbyteorder("<")).tobytes()
        group.add_param(key, bytes_per_element=value.itemsize, dimensions=list(value.shape), bytes=raw)


def _packed(groups: _Groups) -> bytes:
    """The parameter section, in whole blocks."""
    body = io.BytesIO()
    for number, group in enumerate(groups.values(), 1):
        group.write(number, body)
    blocks = (body.tell() + 6) // 512 + 1
    return (struct.pack("BBBB", 1, 80, min(blocks, 255), 84) + body.getvalue()).ljust(512 * blocks, b"\0")
