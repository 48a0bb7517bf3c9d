"""Reading C3D. The c3d package parses the parameters; the frames are decoded here, a block at a time, for speed."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Any, BinaryIO

import c3d
import numpy as np
from c3d.c3d import DEC_to_IEEE_BYTES

from pgm_motion.data.markers import BLOCK, Capture, from_columns
from pgm_motion.data.recording import Recording
from pgm_motion.errors import InputError

# The lists of points that are not markers, and the names that Plug-in Gait gives its own.
COMPUTED_LISTS = ("ANGLES", "FORCES", "MOMENTS", "POWERS", "SCALARS", "REACTIONS", "MODELED_MARKERS")
_GAIT_OUTPUT = re.compile(
    r"CentreOfMass(Floor)?|[LR](Hip|Knee|Ankle|Shoulder|Elbow|Wrist|Neck|Waist|Spine|Head|Thorax|Pelvis|GroundReaction)"
    r"(Angles|Force|Moment|Power)"
)
_JOINT_CENTRE = re.compile(r"[LR][HKASEW]JC")  # a lab may put a real marker there, unless the file has been modelled
MODELLED_FLAG = "PGM_MOTION:MODELLED"  # other writers give every point a residual of zero, so only ours means it
_BONE_AXES = "OALP"


@dataclass(frozen=True, eq=False)
class Extras:
    """The rest of a C3D file. `analog` and `computed` have a row a frame, and `computed` has xyz and residual."""

    parameters: Any
    analog: np.ndarray
    computed: np.ndarray
    computed_names: list[str]


class _Parameters(c3d.Reader):
    def _check_metadata(self) -> None:
        """The package insists that rates divide exactly, which 59.94 Hz does not. The header decides the layout."""


def strings(parameters: Any, key: str) -> list[str]:
    """A list of text, with its continuations: LABELS, LABELS2, ... hold 255 each."""
    found = takewhile(bool, (parameters.get(f"{key}{number if number > 1 else ''}") for number in count(1)))
    return [str(text).strip(" \0") for each in found if each.bytes for text in np.ravel(each.string_array)]


def read_c3d(path: Path, fps: float | None) -> Recording:
    """Read the markers. Angles, forces, virtual points, analog channels and events are kept for writing back."""
    with path.open("rb") as file:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                parameters = _Parameters(file)
            header, (first, frames) = parameters.header, _extent(parameters)
            labels = (strings(parameters, "POINT:LABELS") + [""] * header.point_count)[: header.point_count]
            computed, units = _computed(parameters, labels), strings(parameters, "POINT:UNITS")
        except Exception as error:  # the package fails on a damaged file in many ways
            raise InputError(f"{path} is not a C3D file, or it is truncated or damaged") from error
        width, offset = 4 * header.point_count + header.analog_count, 512 * (header.data_block - 1)
        if not header.point_count or frames < 1 or offset < 512:
            raise InputError(f"{path} has no markers")
        held, rest = divmod(path.stat().st_size - offset, width * (4 if header.scale_factor < 0 else 2))
        if held < frames:
            # Optotrak files give a unit for each marker, and the one we know overstates its length.
            if rest or held < 1 or not 1 < len(units) == len(labels):
                raise InputError(f"{path} is truncated: it holds {max(held, 0):,} of its {frames:,} frames")
            warnings.warn(f"{path} holds {held:,} frames, although its header says {frames:,}", stacklevel=2)
            frames = held
        analog, others = (
            np.empty((frames, header.analog_count), np.float32),
            np.empty((frames, computed.sum(), 4), np.float32),
        )
        extras = Extras(parameters, analog, others, [name for name, own in zip(labels, computed, strict=True) if own])
        file.seek(offset)
        markers = [name for name, own in zip(labels, computed, strict=True) if not own]
        rate = float(f"{header.frame_rate:.7g}") or fps
        capture = Capture(units[0] if units else "", c3d=extras)
        return from_columns(_blocks(file, extras, computed), markers, first, frames, str(path), rate, capture)


def _extent(parameters: Any) -> tuple[int, int]:
    """The first frame and the number of frames. The header's 16 bits stop at 65,535; parameters may say more."""
    first, last = int(parameters.header.first_frame), int(parameters.header.last_frame)
    fields = [parameters.get(f"TRIAL:ACTUAL_{end}_FIELD") for end in ("START", "END")]
    if all(field and len(field.bytes) == 4 for field in fields):
        start, end = (
            int(low) + 65536 * int(high)
            for low, high in (np.frombuffer(f.bytes, _type(parameters, "u2")) for f in fields)
        )
        if end > 65535:
            return start, end - start + 1
    for key in ("POINT:LONG_FRAMES", "POINT:FRAMES"):
        if (long := parameters.get(key)) and long.bytes_per_element == 4 and first + long.float_value > 65536:
            return first, int(long.float_value)
    return first, last - first + 1


def _computed(parameters: Any, labels: list[str]) -> np.ndarray:
    """Which points were worked out by a model, and not measured."""
    lists = {*COMPUTED_LISTS, *strings(parameters, "POINT:TYPE_GROUPS")[::2]}
    listed = {name for key in lists for name in strings(parameters, f"POINT:{key}")} - {""}
    present = set(labels)

    def is_computed(name: str) -> bool:
        bare = name.rpartition(":")[2]
        is_bone_axis = len(bare) == 4 and bare[-1] in _BONE_AXES and all(name[:-1] + a in present for a in _BONE_AXES)
        return name in listed or is_bone_axis or bool(_GAIT_OUTPUT.fullmatch(bare))

    found = np.array([is_computed(name) for name in labels], bool)
    return found | found.any() & np.array(
        [bool(_JOINT_CENTRE.fullmatch(name.rpartition(":")[2])) for name in labels], bool
    )


def _type(parameters: Any, code: str) -> str:
    return (">" if parameters.proc_type == "MIPS" else "<") + code


def floats(parameters: Any, raw: bytes) -> np.ndarray:
    """Decode floats as the file's processor wrote them."""
    return DEC_to_IEEE_BYTES(raw) if parameters.proc_type == "DEC" else np.frombuffer(raw, _type(parameters, "f4"))


def integers(parameters: Any, raw: bytes) -> np.ndarray:
    return np.frombuffer(raw, _type(parameters, "i2"))


def _blocks(file: BinaryIO, extras: Extras, computed: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the markers' positions, and fill in the extras."""
    parameters, frames = extras.parameters, len(extras.analog)
    scale, size = parameters.header.scale_factor, 4 * len(computed)
    unsigned = scale > 0 and strings(parameters, "ANALOG:FORMAT")[:1] == ["UNSIGNED"]
    for start in range(0, frames, BLOCK):
        rows = slice(start, min(start + BLOCK, frames))
        raw = file.read((rows.stop - start) * (size + extras.analog.shape[1]) * (4 if scale < 0 else 2))
        values = (floats if scale < 0 else integers)(parameters, raw).astype(np.float32).reshape(rows.stop - start, -1)
        extras.analog[rows] = values[:, size:] % 65536 if unsigned else values[:, size:]
        points = values[:, :size].reshape(len(values), -1, 4)
        points[..., :3] *= np.float32(scale if scale > 0 else 1)
        extras.computed[rows] = points[:, computed]
        markers = np.where(points[:, ~computed, 3:] < 0, np.float32(np.nan), points[:, ~computed])
        markers[..., 3] = markers[..., 3] == 0
        yield markers if parameters.get(MODELLED_FLAG) else markers[..., :3]
