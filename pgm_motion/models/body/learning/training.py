"""Gathering labeled recordings into one clean array of poses."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from pgm_motion.data.recording import Recording, feature_names
from pgm_motion.errors import InputError, suggest
from pgm_motion.models.body.body_declaration import MAX_PARTS, Body
from pgm_motion.models.body.frames.zooms import nearest_unit
from pgm_motion.models.body.learning.sieve import Sieve
from pgm_motion.models.body.markers.sets import MarkerSet
from pgm_motion.models.body.tracklets.linking import with_velocities
from pgm_motion.models.labeled.labels import NO_PART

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


class Training(NamedTuple):
    """In the first recording's unit."""

    parts: list[str]
    poses: np.ndarray  # (pose, part, feature)
    follows: list[np.ndarray]  # for each recording, which of its poses follow the one before
    markers: MarkerSet  # what is known of the parts


def training_poses(body: Body, recordings: Sequence[Recording]) -> Training:
    """A label that is not declared is no part if it is hardly ever seen, or is no physical marker of the body."""
    features = features_of(body, recordings)
    dimensions = recordings[0].dimensions
    labels = {str(name) for recording in recordings for name in _own_labels(recording)} - {NO_PART}
    has_markers = body.invariance == "rigid" and dimensions == 3
    sieve = Sieve.of(body, sorted(labels)) if has_markers else None
    if unknown := [name for name in body.leave_out if name not in {*labels, *(sieve.known.names if sieve else ())}]:
        raise InputError(f"{names_of(recordings)}: no {unknown[0]!r} to leave out; {suggest(unknown[0], labels)}")
    parts = body.named_parts or sorted(labels - set(body.leave_out))
    _check_count(len(parts), MOST_LABELS, recordings)
    sets = []
    follows = []
    sizes = []
    for recording in recordings:
        moving = with_velocities(recording, None) if len(features) > dimensions and recording.parts else recording
        poses = moving.poses(parts, features)
        frames = moving.pose_frames(parts, features)
        usable = (~np.isnan(poses[..., :dimensions]).any(-1)).sum(1) >= 2
        follows.append(np.diff(frames[usable], prepend=np.nan) == 1)
        if usable.any():
            sets.append(poses[usable])
            sizes.append(_drop_wild_values(sets[-1], dimensions, recording.name))
            if sieve and not body.named_parts:
                sieve.sift(sets[-1], parts, recording.parts, sizes[-1])
            sets[-1] /= nearest_unit(sizes[-1] / sizes[0]) if not 0.25 < sizes[-1] / sizes[0] < 4 else 1
    if not sets:
        raise InputError(f"{names_of(recordings)}: too few frames: none has two of the parts labeled")
    poses = np.concatenate(sets)
    rare = (~np.isnan(poses)).sum(0).min(1) < min(1 if has_markers else 2, len(poses))  # one frame places a marker
    if body.named_parts and rare.any():
        raise InputError(f"{names_of(recordings)}: the part {parts[rare.argmax()]!r} is seen in fewer than two frames")
    _report(list(compress(parts, rare)), sieve.reasons if sieve else {})
    parts = list(compress(parts, ~rare))
    poses = poses[:, ~rare]
    if body.invariance == "rigid" and len(parts) < 3:
        raise InputError(
            f"{names_of(recordings)}: a rigid body needs three or more parts, or they cannot be told apart"
        )
    if sieve and not body.named_parts:
        parts, poses = sieve.with_hidden(parts, poses, body.leave_out)
    _check_count(len(parts), MAX_PARTS, recordings)
    usable = (~np.isnan(poses[..., 0])).sum(1) >= 2
    if not usable.any():
        raise InputError(f"{names_of(recordings)}: too few frames: no two labels are seen together twice")
    follows = [
        continued[kept]
        for continued, kept in zip(follows, np.split(usable, np.cumsum(list(map(len, follows)))), strict=False)
    ]
    return Training(parts, poses[usable], follows, sieve.known_of(parts) if sieve else MarkerSet())


def _report(left_out: list[str], reasons: dict[str, str]) -> None:
    by_reason = defaultdict(list)
    for name in left_out:
        by_reason[reasons.get(name, "seen in fewer than two frames")].append(name)
    for reason, names in by_reason.items():
        warnings.warn(f"left out, as {reason}: {', '.join(names)}", stacklevel=3)


def _check_count(labels: int, most: int, recordings: Sequence[Recording]) -> None:
    if labels > most:
        raise InputError(f"{names_of(recordings)}: there are {labels} labels; the limit is {MAX_PARTS} parts")


def _own_labels(recording: Recording) -> list[str]:
    """Without those of a prop: a subject most of whose labels the largest subject lacks."""
    if "individual" not in recording.table or not recording.parts:
        return recording.parts
    subjects = recording.table.groupby("individual", observed=True, dropna=False)["label"].unique()
    sets = {subject: set(labels) - {""} for subject, labels in subjects.items()}
    largest = max(sets.values(), key=len)
    others = {subject: labels for subject, labels in sets.items() if 2 * len(labels & largest) < len(labels)}
    for subject, labels in others.items():
        warnings.warn(f"left out, as of another subject, {subject}: {', '.join(sorted(labels))}", stacklevel=4)
    return [name for subject, labels in sets.items() if subject not in others for name in labels]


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
