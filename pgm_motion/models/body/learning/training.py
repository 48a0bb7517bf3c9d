"""Gathering labeled recordings into one clean array of poses."""

import warnings
from collections.abc import Sequence

import numpy as np

from pgm_motion.data.recording import Recording, feature_names
from pgm_motion.errors import InputError, suggest
from pgm_motion.models.body.declaration import MAX_PARTS, Body
from pgm_motion.models.body.learning.computed import computed_points
from pgm_motion.models.body.tracklets.linking import with_velocities
from pgm_motion.models.scene import nearest_unit
from pgm_motion.posterior.labels import NO_PART

MOST_LABELS = 4 * MAX_PARTS  # with the computed points that will be left out
WILD = 8.0  # times as far out as most values, beyond which one is a glitch or a code for "missing"


def names_of(recordings: Sequence[Recording]) -> str:
    return recordings[0].name + (f" and {len(recordings) - 1} more" if len(recordings) > 1 else "")


def features_of(body: Body, recordings: Sequence[Recording]) -> list[str]:
    first = recordings[0]
    dimensions = recordings[0].dimensions
    for recording in recordings:
        if recording.dimensions != dimensions:
            raise InputError(f"{recording.name} is {recording.dimensions}D, but {first.name} is {dimensions}D")
    given = body.invariance != "rigid" and any(recording.has_velocity for recording in recordings)
    has_velocities = given if body.velocity is None else body.velocity
    body.check_applies(has_velocities=has_velocities)
    return feature_names(dimensions, has_velocities)


def training_poses(body: Body, recordings: Sequence[Recording]) -> tuple[list[str], np.ndarray, list[np.ndarray]]:
    """Return the parts, the (pose, part, feature) poses, and for each recording which poses follow the one before.

    All are in the first recording's unit. A label that is hardly ever seen is not a part, unless it is declared.
    """
    features = features_of(body, recordings)
    dimensions = recordings[0].dimensions
    labels = {str(name) for recording in recordings for name in _own_labels(recording)} - {NO_PART}
    if unknown := [name for name in body.leave_out if name not in labels]:
        raise InputError(f"{names_of(recordings)}: no {unknown[0]!r} to leave out; {suggest(unknown[0], labels)}")
    parts = body.named_parts or sorted(labels - set(body.leave_out))
    _check_count(len(parts), MOST_LABELS, recordings)
    sets = []
    follows = []
    sizes = []
    computed: set[str] = set()
    for recording in recordings:
        moving = with_velocities(recording, None) if len(features) > dimensions and recording.parts else recording
        poses = moving.poses(parts, features)
        frames = moving.pose_frames(parts, features)
        usable = (~np.isnan(poses[..., :dimensions]).any(-1)).sum(1) >= 2
        follows.append(np.diff(frames[usable], prepend=np.nan) == 1)
        if usable.any():
            sets.append(poses[usable])
            sizes.append(_drop_wild_values(sets[-1], dimensions, recording.name))
            if body.invariance == "rigid" and not body.named_parts:
                _drop_computed(sets[-1], parts, recording, computed)
            sets[-1] /= nearest_unit(sizes[-1] / sizes[0]) if not 0.25 < sizes[-1] / sizes[0] < 4 else 1
    if not sets:
        raise InputError(f"{names_of(recordings)}: too few frames: none has two of the parts labeled")
    poses = np.concatenate(sets)
    rare = (~np.isnan(poses)).sum(0).min(1) < min(2, len(poses))
    _check_count(int((~rare).sum()), MAX_PARTS, recordings)
    if body.named_parts and rare.any():
        raise InputError(f"{names_of(recordings)}: the part {parts[rare.argmax()]!r} is seen in fewer than two frames")
    if body.invariance == "rigid" and (~rare).sum() < 3:
        raise InputError(
            f"{names_of(recordings)}: a rigid body needs three or more parts, or they cannot be told apart"
        )
    gone = np.array(parts)[rare]
    for reason, is_computed in ("seen in fewer than two frames", False), ("computed from other points", True):
        if names := [name for name in gone if (name in computed) == is_computed]:
            warnings.warn(f"left out, as {reason}: {', '.join(names)}", stacklevel=2)
    usable = (~np.isnan(poses[:, ~rare, 0])).sum(1) >= 2
    if not usable.any():
        raise InputError(f"{names_of(recordings)}: too few frames: no two labels are seen together twice")
    follows = [
        continued[kept]
        for continued, kept in zip(follows, np.split(usable, np.cumsum(list(map(len, follows)))), strict=False)
    ]
    return [name for name in parts if name not in gone], poses[usable][:, ~rare], follows


def _check_count(labels: int, most: int, recordings: Sequence[Recording]) -> None:
    if labels > most:
        raise InputError(f"{names_of(recordings)}: there are {labels} labels; the limit is {MAX_PARTS} parts")


def _drop_computed(poses: np.ndarray, parts: list[str], recording: Recording, computed: set[str]) -> None:
    """Make them missing, in place, and add their names to `computed`."""
    columns = np.array([parts.index(name) for name in recording.parts if name in parts])
    dropped = columns[computed_points(poses[:, columns])]
    poses[:, dropped] = np.nan
    computed.update(parts[part] for part in dropped)


def _own_labels(recording: Recording) -> list[str]:
    """Without those of a prop: a subject most of whose labels the largest subject lacks."""
    if "individual" not in recording.table or not recording.parts:
        return recording.parts
    sets = [
        set(labels) - {""}
        for _, labels in recording.table.groupby("individual", observed=True, dropna=False)["label"].unique().items()
    ]
    largest = max(sets, key=len)
    return [name for labels in sets if 2 * len(labels & largest) >= len(labels) for name in labels]


def _drop_wild_values(poses: np.ndarray, dimensions: int, name: str) -> float:
    """Make glitches missing, in place. Returns the body's size."""
    positions = poses[..., :dimensions]
    distance = np.linalg.norm(positions - np.nanmedian(positions, axis=1, keepdims=True), axis=-1)
    if not (size := np.nanquantile(distance, 0.8)) > 0:
        raise InputError(f"{name}: in nearly every frame, all the parts are at one place")
    poses[(distance > WILD * size) | np.isnan(distance)] = np.nan
    speed = np.linalg.norm(poses[..., dimensions:], axis=-1)
    if (speed > 0).any():
        poses[speed > WILD * np.quantile(speed[speed > 0], 0.98), dimensions:] = np.nan
    return float(size)
