"""Placing the markers that a set has and a static trial lacks."""

import numpy as np
from scipy.spatial.transform import Rotation

from pgm_motion.models.body.markers.sets import MarkerSet

LEAST_WIDTH = 0.1  # of a segment's markers, beside their length: along a line, they cannot say how it is turned


def hidden_markers(marker_set: MarkerSet, seen: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """(pose, axis) positions of each marker that can be worked out from those seen, with NaN for missing ones."""
    middle = np.nanmean(list(seen.values()), axis=0)
    placed = {}
    for name in marker_set.names:
        if name in seen or name in marker_set.calibration:
            continue
        if name in marker_set.under and set(marker_set.under[name]) <= set(seen):
            first, second, third = (seen[arm] for arm in marker_set.under[name])
            placed[name] = _where_arms_meet(first, second, third, middle)
        elif name in marker_set.places and name not in marker_set.optional:
            placed[name] = _on_its_segment(name, marker_set, seen)
    return {name: path for name, path in placed.items() if np.isfinite(path).any()}


def _where_arms_meet(first: np.ndarray, second: np.ndarray, third: np.ndarray, body: np.ndarray) -> np.ndarray:
    """The corner of a cube, from the three next to it. Of the two that fit, it is the one towards the body."""
    centre = (first + second + third) / 3
    normal = np.cross(second - first, third - first)
    twice_area = np.linalg.norm(normal, axis=1, keepdims=True)
    height = np.sqrt(twice_area / np.sqrt(27))
    side = np.sign(np.nansum(normal * (body - centre)))
    return centre + side * height * normal / twice_area


def _on_its_segment(name: str, marker_set: MarkerSet, seen: dict[str, np.ndarray]) -> np.ndarray:
    """By the turn, shift and size that bring the set's places nearest to the segment's markers."""
    fellows = marker_set.segments.get(marker_set.segment_of.get(name, ""), ())
    others = [other for other in fellows if other in seen and other in marker_set.places]
    path = np.full(next(iter(seen.values())).shape, np.nan)
    if len(others) < 3:
        return path
    local = np.array([marker_set.places[other] for other in others])
    origin = local.mean(0)
    length, width = np.linalg.svd(local - origin)[1][:2]
    if width <= LEAST_WIDTH * length:
        return path
    poses = np.stack([seen[other] for other in others], 1)
    for row in np.flatnonzero(np.isfinite(poses).all((1, 2))):
        centre = poses[row].mean(0)
        turn = Rotation.align_vectors(poses[row] - centre, local - origin)[0]
        size = np.linalg.norm(poses[row] - centre) / np.linalg.norm(local - origin)
        path[row] = centre + size * turn.apply(marker_set.places[name] - origin)
    return path
