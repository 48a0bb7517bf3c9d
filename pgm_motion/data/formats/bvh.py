"""BVH: a tree of joints, and a row of their channels for each frame. It has no unit of length."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from pgm_motion.data.formats.format import Format
from pgm_motion.data.recording import Capture, Recording
from pgm_motion.data.sheet import Sheet, as_number, starts_a_line
from pgm_motion.data.tables import from_array
from pgm_motion.errors import InputError

_FRAMES = starts_a_line(r"Frames\s*:")
_FRAME_TIME = starts_a_line(r"Frame Time\s*:")
_STATEMENT = re.compile(r"(?:ROOT|JOINT)\s+([^{\n]*)|(End Site)|OFFSET([^{}\n]*)|CHANNELS([^{}\n]*)|(})", re.IGNORECASE)


@dataclass
class _SkeletonNode:
    """An end site has no name. `channels` gives the column of each, such as "xposition", in the order of the file."""

    name: str | None
    parent: int | None
    offset: list[float] = field(default_factory=list)
    channels: dict[str, int] = field(default_factory=dict)


def read_bvh(path: Path, fps: float | None) -> Recording:
    """The joints' positions in the world, by forward kinematics."""
    sheet = Sheet.read(path)
    frames_row = sheet.find(_FRAMES)
    time_row = sheet.find(_FRAME_TIME)
    if frames_row is None or time_row is None:
        raise InputError(f"{path} is not a BVH file, or it is truncated: it needs Frames and Frame Time")
    joints = _hierarchy("\n".join(sheet.lines[:frames_row]), path)
    channels = sum(len(joint.channels) for joint in joints)
    rows = sheet.rows_from(time_row + 1)
    sheet.check_count(rows, len(rows), as_number(sheet.lines[frames_row].partition(":")[2].strip()))
    if not rows or not channels:
        raise InputError(f"{path} holds no motion")
    values = sheet.values(rows, " ", range(channels))
    if sheet.width(rows, " ") != channels or not np.isfinite(values).all():
        raise InputError(f"{path} is truncated, or its rows do not each have a number for its {channels} channels")
    named = [number for number, joint in enumerate(joints) if joint.name is not None]
    recording = from_array(_positions(joints, values)[:, named], str(path), [str(joints[n].name) for n in named])
    frame_time = as_number(sheet.lines[time_row].partition(":")[2].strip())
    rate = float(f"{1 / frame_time:.5g}") if frame_time > 0 else None
    return replace(recording, fps=rate, capture=Capture(0.0, names=tuple(("", part) for part in recording.parts)))


def _hierarchy(text: str, path: Path) -> list[_SkeletonNode]:
    joints: list[_SkeletonNode] = []
    opened: list[int] = []
    columns = 0
    for statement in _STATEMENT.finditer(text):
        name, end_site, offset, channels, _ = statement.groups()
        if name is not None or end_site:
            joints.append(_SkeletonNode(name and name.strip(), opened[-1] if opened else None))
            opened.append(len(joints) - 1)
        elif not opened:
            raise InputError(f"{path}: {statement[0]!r} stands outside any joint")
        elif offset is not None:
            joints[opened[-1]].offset = [as_number(word) for word in offset.split()]
        elif channels is not None:
            words = channels.lower().split()[1:]
            joints[opened[-1]].channels = {word: columns + place for place, word in enumerate(words)}
            columns += len(words)
        else:
            opened.pop()
    for joint in joints:
        if len(joint.offset) != 3 or np.isnan(joint.offset).any():
            raise InputError(f"{path}: the joint {joint.name or 'End Site'} has no OFFSET of three numbers")
        if unknown := [word for word in joint.channels if not re.fullmatch("[xyz](position|rotation)", word)]:
            raise InputError(f"{path}: the joint {joint.name} has the channel {unknown[0]!r}, which is not read")
    return joints


def _positions(joints: list[_SkeletonNode], values: np.ndarray) -> np.ndarray:
    """(frame, joint, xyz). A position channel takes the place of the offset along its axis."""
    places: list[np.ndarray] = []
    turns: list[Rotation] = []
    for joint in joints:
        place = np.tile(joint.offset, (len(values), 1))
        turn = Rotation.identity(len(values))
        for channel, column in joint.channels.items():
            axis = "xyz".index(channel[0])
            if channel.endswith("position"):
                place[:, axis] = values[:, column]
            else:
                turn = turn * Rotation.from_rotvec(values[:, [column]] * np.eye(3)[axis], degrees=True)
        if joint.parent is not None:
            place = places[joint.parent] + turns[joint.parent].apply(place)
            turn = turns[joint.parent] * turn
        places.append(place)
        turns.append(turn)
    return np.stack(places, 1)


FORMAT = Format((".bvh",), read_bvh)
