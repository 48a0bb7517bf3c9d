"""How many frames a C3D file holds, and what is in each. It says so in several places, and its length decides."""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pgm_motion.data.formats.c3d.header import Header
from pgm_motion.data.formats.c3d.parameter_section import Parameters
from pgm_motion.data.formats.c3d.processors import BLOCK_BYTES
from pgm_motion.errors import InputError

WORD = 65536  # the header's counts stop below it
_MOST_PADDING = BLOCK_BYTES  # after the last frame


class Span(NamedTuple):
    first: int
    frames: int


def data_start(header: Header) -> int:
    return BLOCK_BYTES * (header["data_block"] - 1)


def frame_bytes(header: Header) -> int:
    return (4 * header["points"] + header["analog_samples"]) * (4 if header.scale < 0 else 2)


def settled(path: Path, header: Header, parameters: Parameters) -> tuple[Header, Span]:
    """The header with the right count of analog samples, and the frames that the file holds."""
    spans = _stated_spans(header, parameters)
    if not header["points"] or not spans:
        raise InputError(f"{path} has no markers")
    room = _data_end(path, header, parameters) - data_start(header)
    headers = _stated_headers(header, parameters)
    for candidate in headers:
        for span in spans:
            if 0 <= room - span.frames * frame_bytes(candidate) <= _MOST_PADDING:
                return candidate, _past_the_count(path, candidate, span, room)
    if len(headers) > 1:
        counts = " and ".join(str(candidate["analog_samples"]) for candidate in headers)
        raise InputError(
            f"{path} is truncated or damaged: its parameters and its header give {counts} analog samples "
            "to a frame, and its length fits neither"
        )
    longest = max(spans, key=lambda span: span.frames)
    if room < longest.frames * frame_bytes(header):
        return header, _short_of_the_count(path, header, parameters, longest, room)
    return header, _past_the_count(path, header, longest, room)


def _stated_headers(header: Header, parameters: Parameters) -> list[Header]:
    """The parameters come first: MotionMonitor's header counts the channels, and not their samples."""
    channels = parameters.number("ANALOG:USED") or 0
    each = (parameters.number("ANALOG:RATE") or 0) / (header.rate or np.inf)
    if not 0 < channels * each < WORD or channels * round(each) == header["analog_samples"]:
        return [header]
    fields = header.fields.copy()
    fields["samples_a_frame"] = round(each)
    fields["analog_samples"] = channels * round(each)
    return [Header(fields), header]


def _stated_spans(header: Header, parameters: Parameters) -> list[Span]:
    """In the order of the C3D guide. The header and TRIAL may keep the range that a trial had before it was cropped."""
    first = header["first"]
    stated = parameters.number("POINT:FRAMES") or 0
    counts = [stated if stated != WORD - 1 else 0, parameters.number("POINT:LONG_FRAMES") or 0]
    spans = [Span(first, int(count)) for count in counts if 0 < count < np.inf]
    fields = [parameters.values(f"TRIAL:ACTUAL_{end}_FIELD") for end in ("START", "END")]
    if all(field.dtype.kind == "i" and field.size == 2 for field in fields):
        start, end = (int(field.ravel().view("<u4")[0]) for field in fields)
        trial = Span(start, end - start + 1)
        if end >= WORD:
            spans = [trial if span.frames == trial.frames else span for span in spans] + [trial]
    spans.append(Span(first, header["last"] - first + 1))
    return [span for span in spans if span.frames > 0]


def _data_end(path: Path, header: Header, parameters: Parameters) -> int:
    """Any rotations follow the frames. Their block's number wraps round in a large file."""
    size = path.stat().st_size
    rotations = BLOCK_BYTES * ((parameters.number("ROTATION:DATA_START") or 0) - 1)
    is_told = parameters.number("ROTATION:USED") and data_start(header) < rotations < size < WORD * BLOCK_BYTES
    return int(rotations) if is_told else size


def _past_the_count(path: Path, header: Header, span: Span, room: int) -> Span:
    """A count that stopped at its 16 bits gives way to the length. Padding is zeros, as no frame is."""
    held = room // frame_bytes(header)
    if span.first + span.frames != WORD or held == span.frames:
        return span
    beyond = np.memmap(path, np.uint8, "r", data_start(header), (held, frame_bytes(header)))[span.frames :]
    return span._replace(frames=span.frames + int(np.flatnonzero(beyond.any(axis=1)).max(initial=-1)) + 1)


def _short_of_the_count(path: Path, header: Header, parameters: Parameters, span: Span, room: int) -> Span:
    held, rest = divmod(room, frame_bytes(header))
    # Optotrak files give a unit for each marker, and the one we know overstates its length.
    if rest or held < 1 or not 1 < len(parameters.strings("POINT:UNITS")) == header["points"]:
        raise InputError(f"{path} is truncated: it holds {max(held, 0):,} of its {span.frames:,} frames")
    warnings.warn(f"{path} holds {held:,} frames, although its header says {span.frames:,}", stacklevel=2)
    return span._replace(frames=held)
