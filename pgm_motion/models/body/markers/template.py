"""What the trial's program knows of a body: its markers' distances in training, and what their set says of them."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from pgm_motion.models.body.markers.directions import mean_directions
from pgm_motion.models.body.markers.sets import MarkerSet, twins_of
from pgm_motion.models.body.markers.spacing import nearest, spacing_of, twists
from pgm_motion.ops.indices import MISSING

USUAL, OPTIONAL, CALIBRATION = range(3)  # the kinds of name
TIES = 10  # of each marker, to its nearest in all directions
CORNERS = 3  # of each marker
CORNER_CHOICES = 6  # of its ties, among which they are sought
ROOM_NEIGHBOURS = 3
LOOKS = 12  # poses in which a corner is measured


class Template(NamedTuple):
    """Lengths are in body radii."""

    distance: np.ndarray  # (part, part), the median
    spread: np.ndarray  # (part, part)
    direction: np.ndarray  # (axis, part, other)
    is_tied: np.ndarray  # (part, part), symmetric
    shadow: np.ndarray  # (part, other): how squarely that one lies behind a nearer one, from 0 to 1
    shares_segment: np.ndarray  # (part, part)
    room: np.ndarray  # (part,): the distance to its neighbours
    kind: np.ndarray  # (part,)
    twin: np.ndarray  # (part,): that on the other side, or itself
    is_unanchored: np.ndarray
    is_inferred: np.ndarray
    corners: np.ndarray  # (corner, 4) parts
    twist: np.ndarray  # (corner,): its signed volume, as a share of that of a cube of its size
    twist_spread: np.ndarray
    corner_size: np.ndarray

    @classmethod
    def of(cls, poses: np.ndarray, parts: Sequence[str], markers: MarkerSet) -> "Template":
        """From (pose, part, axis) positions, with NaN for missing ones."""
        spacing = spacing_of(poses)
        is_known = spacing.frames > 0
        distance = np.where(is_known, spacing.median, np.nanmax(spacing.median)).clip(1e-3)
        spread = np.where(is_known, spacing.deviation, distance)
        kind = np.select(
            [np.isin(parts, markers.calibration), np.isin(parts, markers.optional)], [CALIBRATION, OPTIONAL]
        )
        segment = np.array([markers.segment_of.get(name, "") for name in parts])
        stays = (kind == USUAL) | ((kind == USUAL).sum() <= ROOM_NEIGHBOURS)
        shadow = _shadows(distance, stays)
        looseness = np.where(is_known, (distance + 2 * spread) * (1 + shadow) * (2 - stays), np.inf)
        neighbours = nearest(looseness, TIES)
        is_tied = np.zeros((len(parts), len(parts) + 1), bool)
        np.put_along_axis(is_tied, neighbours, True, 1)
        others = np.where(stays & ~np.eye(len(parts), dtype=bool), distance, np.inf)
        return cls(
            distance,
            spread,
            mean_directions(poses, spacing),
            is_tied[:, :-1] | is_tied[:, :-1].T,
            shadow,
            (segment[:, None] == segment) & (segment != ""),
            np.sort(others)[:, : min(ROOM_NEIGHBOURS, len(parts) - 1)].mean(1),
            kind,
            np.array(twins_of(parts)),
            np.isin(parts, markers.unanchored),
            np.isin(parts, markers.inferred),
            *_corners(np.array(poses[:: 1 + len(poses) // LOOKS], float), neighbours, distance, stays),
        )


def _shadows(distance: np.ndarray, casts: np.ndarray) -> np.ndarray:
    near = distance[:, :, None]
    far = distance[:, None, :]
    cosine = (near**2 + far**2 - distance**2) / (2 * near * far)
    hides = (near < far) & casts[:, None] & ~np.eye(len(distance), dtype=bool)[..., None]
    return np.where(hides, cosine.clip(0, 1), 0).max(1) ** 4


def _corners(poses: np.ndarray, neighbours: np.ndarray, distance: np.ndarray, stays: np.ndarray) -> list[np.ndarray]:
    """For each marker, the small ones with its neighbours that are most plainly one way round."""
    options = [
        (part, *others)
        for part, near in enumerate(neighbours[:, :CORNER_CHOICES])
        for others in combinations(near[near != MISSING], 3)
    ]
    corners = np.array(options, np.int64).reshape(-1, 4)
    values = np.ma.masked_invalid(twists(poses, corners))
    twist = values.mean(1).filled(0)
    spread = values.std(1).filled(1)
    size = distance[corners[:, :, None], corners[:, None]].sum((1, 2)) / 12
    plainness = (np.abs(twist) - 2 * spread) / np.sqrt(size) * 0.3 ** (~stays[corners[:, 1:]]).sum(1)
    chosen: dict[frozenset[int], int] = {}
    counts = np.zeros(len(distance), int)
    for row in np.argsort(-plainness)[: (plainness > 0).sum()]:
        if counts[options[row][0]] < CORNERS and frozenset(options[row]) not in chosen:
            chosen[frozenset(options[row])] = row
            counts[options[row][0]] += 1
    return [values[list(chosen.values())] for values in (corners, twist, spread, size)]
