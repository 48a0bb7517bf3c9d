"""Reading C3D, a block of frames at a time."""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pgm_motion.data.formats.c3d.header import MAGIC, Header
from pgm_motion.data.formats.c3d.layout import WORD, data_start, frame_bytes, settled
from pgm_motion.data.formats.c3d.parameter_section import Parameters
from pgm_motion.data.formats.c3d.point_names import computed_points, names_of
from pgm_motion.data.formats.c3d.processors import BLOCK_BYTES, Processor
from pgm_motion.data.markers import BLOCK, from_columns, named_columns
from pgm_motion.data.recording import Capture, Recording
from pgm_motion.data.sheet import as_number
from pgm_motion.errors import InputError

MODELLED_FLAG = "PGM_MOTION:MODELLED"  # other writers give every point a residual of zero, so only ours means it
START_TIME = "PGM_MOTION:START_TIME"  # where the number of the first frame cannot say it
ROTATION_FLOATS = 17  # a 4 by 4 matrix, and its reliability


@dataclass(frozen=True, eq=False)
class Extras:
    """The rest of a C3D file. Each array has a row for each frame from `first`, in the numbers that the file stored."""

    header: Header
    parameters: Parameters
    first: int
    quality: np.ndarray  # (frame, marker): the word that holds a point's residual and camera mask
    computed: np.ndarray  # (frame, point, xyz and that word)
    computed_labels: list[str]
    analog: np.ndarray
    rotations: np.ndarray


def read_c3d(path: Path, fps: float | None) -> Recording:
    """Read the markers. Angles, forces, virtual points, analog channels and events are kept for writing back."""
    with path.open("rb") as file:
        processor, header, parameters = _preamble(file, path)
        header, (first, frames) = settled(path, header, parameters)
        labels = (parameters.strings("POINT:LABELS") + [""] * header["points"])[: header["points"]]
        names = names_of(parameters, labels)
        computed = computed_points(parameters, labels, names)
        stored = np.float32 if header.scale < 0 else np.int16
        extras = Extras(
            header,
            parameters,
            first,
            quality=np.empty((frames, (~computed).sum()), stored),
            computed=np.empty((frames, computed.sum(), 4), stored),
            computed_labels=[labels[point] for point in np.flatnonzero(computed)],
            analog=np.empty((frames, header["analog_samples"]), stored),
            rotations=_rotations(file, processor, header, parameters, frames),
        )
        markers = [names[point] for point in np.flatnonzero(~computed)]
        blocks = _blocks(file, processor, extras, computed)
        recording = from_columns(blocks, markers, first + np.arange(frames), str(path))
    stated = (header.rate, parameters.number("POINT:RATE") or 0)
    rate = next((float(f"{rate:.7g}") for rate in stated if 0 < rate < np.inf), fps)
    start = as_number("".join(parameters.strings(START_TIME)))
    if np.isnan(start):
        start = max(first - 1, 0) / (rate or np.inf)  # frames count from one, or in some files from zero
    units = [*parameters.strings("POINT:UNITS"), ""][0]
    return replace(recording, fps=rate, capture=Capture(start, extras, named_columns(markers)), units=units)


def _preamble(file: BinaryIO, path: Path) -> tuple[Processor, Header, Parameters]:
    block = file.read(BLOCK_BYTES)
    if len(block) < 2 or block[1] != MAGIC or not block[0]:
        raise InputError(f"{path} is not a C3D file")
    try:
        start = file.seek(BLOCK_BYTES * (block[0] - 1))
        processor = Processor(file.read(4)[3] or Processor.INTEL)
        header = Header.parse(block, processor)
        size = data_start(header) - start
        if size <= 0 or not 0 < abs(header.scale) < np.inf:
            raise ValueError("its header gives no layout")
        file.seek(start)
        return processor, header, Parameters.parse(file.read(size), processor)
    except (ValueError, IndexError, struct.error) as error:
        raise InputError(f"{path} is truncated or damaged within its header or parameters") from error


def _rotations(file: BinaryIO, processor: Processor, header: Header, parameters: Parameters, frames: int) -> np.ndarray:
    """The floats of each frame's segment poses, which Theia3D and Visual3D store after the points."""
    used = parameters.number("ROTATION:USED") or 0
    ratio = parameters.number("ROTATION:RATIO") or (parameters.number("ROTATION:RATE") or 0) / (header.rate or np.inf)
    block = parameters.number("ROTATION:DATA_START") or 0
    if not 0 < used * ratio * block < np.inf:
        return np.empty((frames, 0), np.float32)
    after_points = header["data_block"] + frames * frame_bytes(header) // BLOCK_BYTES
    block += WORD * max(0, math.ceil((after_points - block) / WORD))  # in a large file the number wraps round
    size = 4 * frames * int(used) * round(ratio) * ROTATION_FLOATS
    start = BLOCK_BYTES * (int(block) - 1)
    if not 0 <= size <= file.seek(0, 2) - start:
        raise InputError(f"{file.name} is truncated: it lacks the rotations that its parameters declare")
    file.seek(start)
    return processor.floats(file.read(size)).reshape(frames, -1)


def _blocks(file: BinaryIO, processor: Processor, extras: Extras, computed: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the markers' positions, and fill in the extras."""
    header = extras.header
    decode = processor.floats if header.scale < 0 else processor.integers
    file.seek(data_start(header))
    for start in range(0, len(extras.analog), BLOCK):
        rows = slice(start, min(start + BLOCK, len(extras.analog)))
        values = decode(file.read((rows.stop - start) * frame_bytes(header))).reshape(rows.stop - start, -1)
        points = values[:, : 4 * len(computed)].reshape(len(values), -1, 4)
        extras.analog[rows] = values[:, 4 * len(computed) :]
        extras.computed[rows] = points[:, computed]
        quality = extras.quality[rows] = points[:, ~computed, 3]
        markers = points[:, ~computed].astype(np.float32)
        markers[..., :3] *= np.float32(header.scale if header.scale > 0 else 1)
        markers[..., 3] = quality == 0
        markers[quality < 0] = np.nan
        yield markers if MODELLED_FLAG in extras.parameters else markers[..., :3]
