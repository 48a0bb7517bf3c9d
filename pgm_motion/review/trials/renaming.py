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
    frames = frames or _own_reach(named, point)
    changes = _along(named, point, name, frames)
    if swaps:
        changes += _along(named, _holder(named, name, named.frame[point]), int(named.name[point]), frames)
    return changes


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
