"""From an answer about a point, a range or a swap, to the renamings that say it."""

from typing import NamedTuple

import numpy as np

from pgm_motion.errors import InputError
from pgm_motion.models.body.results.named_points import NamedPoints
from pgm_motion.models.body.results.questions import LEAST_DOUBT
from pgm_motion.ops.indices import MISSING
from pgm_motion.posterior.groups import group


class Renaming(NamedTuple):
    """With a frame `until`, it holds from its point along that tracklet, and nowhere else."""

    point: int
    name: int
    until: int | None = None


def renamings(named: NamedPoints, point: int, name: int, frames: range | None, *, swaps: bool) -> list[Renaming]:
    """In a swap, the point that has this name in the same frame gets the other's."""
    changes = _along(named, point, name, frames)
    if swaps:
        changes += _along(named, _holder(named, name, named.frame[point]), int(named.name[point]), frames)
    return changes


def reach_of(named: NamedPoints, reasoned: NamedPoints, point: int, name: int) -> range | None:
    """The frames to which an answer without a range is confined, since the model cannot reason from it.

    `reasoned` has the names as they are without any edit.
    """
    if named.name[point] != reasoned.name[point]:
        return _edited_frames(named, reasoned, point)
    labels = group(named.posterior, "labels")
    if "kept" in labels:
        rows = named.rows[np.append(named.by_name[name] if name != MISSING else [], point).astype(int)]
        is_input = labels["kept"].values[rows] & ~(
            labels["answered"].values[rows] if "answered" in labels else np.False_
        )
        if is_input.any():
            return range(named.frame[0], named.frame[-1] + 1)
    return _own_reach(named, point)


def contradicts(named: NamedPoints, later: Renaming, earlier: Renaming) -> bool:
    """Whether they are about one marker, or give one name to two that are seen together."""
    marker = _markers(named)
    one, other = (marker == marker[renaming.point] for renaming in (later, earlier))
    is_one_name = later.name == earlier.name != MISSING
    return bool(one[earlier.point] or (is_one_name and np.isin(named.frame[one], named.frame[other]).any()))


def _markers(named: NamedPoints) -> np.ndarray:
    """A number for each point's track, or else its tracklet."""
    if "tracks" not in named.posterior.children:
        return named.tracklet
    track = group(named.posterior, "tracks")["track_of"].values[named.tracklet]
    return np.where(track == MISSING, -1 - named.tracklet, track)


def _edited_frames(named: NamedPoints, reasoned: NamedPoints, point: int) -> range:
    own = np.flatnonzero((named.name == named.name[point]) & (reasoned.name == reasoned.name[point]))
    unedited = named.frame[(named.name == reasoned.name) & (reasoned.name == reasoned.name[point])]
    stretch = unedited.searchsorted(named.frame[own])
    frames = named.frame[own[stretch == stretch[own == point]]]
    return range(frames[0], frames[-1] + 1)


def _holder(named: NamedPoints, name: int, frame: int) -> int:
    holders = named.by_name[name][named.frame[named.by_name[name]] == frame] if name != MISSING else []
    if not len(holders):
        raise InputError(f"no point is {named.titles[name]} in frame {frame}, so name this one instead")
    return int(holders[0])


def _own_reach(named: NamedPoints, point: int) -> range | None:
    """The frames of its tracklet, if the doubt is only about which track that belongs to."""
    if "tracks" not in named.posterior.children or named.doubt[point] <= LEAST_DOUBT:
        return None
    tracks = group(named.posterior, "tracks")
    track = tracks["track_of"].values[named.tracklet[point]]
    if track == MISSING or tracks["chance"].values[track].max() < 1 - LEAST_DOUBT:
        return None
    frames = named.frame[named.tracklet == named.tracklet[point]]
    return range(frames[0], frames[-1] + 1)


def _along(named: NamedPoints, point: int, name: int, frames: range | None) -> list[Renaming]:
    """A range needs one for each of its marker's tracklets."""
    if frames is None:
        return [Renaming(point, name)]
    inside = named.within(frames)
    marker = named.tracklet if named.name[point] == MISSING else named.name
    points = inside.start + np.flatnonzero(marker[inside] == marker[point])
    if not len(points):
        raise InputError(f"that point is not seen in frames {frames[0]} to {frames[-1]}; choose another range")
    pieces = np.split(points, np.flatnonzero(np.diff(named.tracklet[points])) + 1)
    return [Renaming(int(piece[0]), name, int(named.frame[piece[-1]])) for piece in pieces]
