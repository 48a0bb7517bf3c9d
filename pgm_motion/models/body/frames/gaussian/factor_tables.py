"""The relaxed program's factor tables, straight from the families, given a phase and the globals."""

from typing import NamedTuple

import numpy as np

from pgm_motion.models.body.displays import Displays, is_taken
from pgm_motion.models.body.frames.gaussian.gaussian_families import Families, family_mean
from pgm_motion.ops.compiled import inlined, kernel
from pgm_motion.ops.gaussian import half_mahalanobis
from pgm_motion.ops.indices import MISSING


class Starts(NamedTuple):
    """Settings of the global variables, any number to a frame."""

    frame: np.ndarray  # (start,)
    phase: np.ndarray  # (start,)
    shared: np.ndarray  # (start, global)


def candidates(families: Families, displays: Displays, starts: Starts, gate: float) -> list[np.ndarray]:
    """For each part, the (start, slot) points within `gate` deviations of it. Slot 0, and padding, is MISSING."""
    gated = np.full((len(families.order), len(starts.frame), np.diff(displays.start).max() + 1), MISSING)
    _gate(families, displays, starts, float(gate), gated)
    return [np.ascontiguousarray(part[:, : 1 + (part != MISSING).sum(1).max()]) for part in gated]


def family_table(
    families: Families, displays: Displays, starts: Starts, slots: list[np.ndarray], part: int
) -> np.ndarray:
    """A part's log factor as (start, *its parents' slots, its own slots). No two of them may share a point."""
    members = [*(parent for parent in families.parents[part] if parent != MISSING), part]
    sizes = np.array([slots[member].shape[1] for member in members])
    padded = np.full((len(members), len(starts.frame), sizes.max()), MISSING)
    for row, member in enumerate(members):
        padded[row, :, : sizes[row]] = slots[member]
    table = np.empty((len(starts.frame), sizes[:-1].prod(), sizes[-1]))
    _fill(families, displays, starts, np.array(members), sizes, padded, table)
    return table.reshape(-1, *sizes)


@inlined
def _centre(
    families: Families, points: np.ndarray, labels: np.ndarray, starts: Starts, row: int, part: int, mean: np.ndarray
) -> int:
    pattern = family_mean(families, points, labels, starts.phase[row], part, mean)
    for a in range(len(families.feature_axes)):
        for g in range(len(families.global_axes)):
            mean[a] += families.loading[starts.phase[row], part, pattern, a, g] * starts.shared[row, g]
    return pattern


@kernel
def _gate(families: Families, displays: Displays, starts: Starts, gate: float, gated: np.ndarray) -> None:
    features = len(families.feature_axes)
    mean = np.empty(features)
    nobody = np.full(len(families.order), MISSING)
    for row in range(len(starts.frame)):
        points = displays.points[displays.start[starts.frame[row]] : displays.start[starts.frame[row] + 1]]
        for part in range(len(families.order)):
            _centre(families, points, nobody, starts, row, part, mean)
            count = 1
            whitener = families.whitener[starts.phase[row], part, 0]
            for point in range(len(points)):
                if half_mahalanobis(whitener, points[point], mean, features) < 0.5 * gate * gate:
                    gated[part, row, count] = point
                    count += 1


@kernel
def _fill(
    families: Families,
    displays: Displays,
    starts: Starts,
    members: np.ndarray,
    sizes: np.ndarray,
    slots: np.ndarray,
    table: np.ndarray,
) -> None:
    features = len(families.feature_axes)
    part = members[-1]
    mean = np.empty(features)
    labels = np.full(len(families.order), MISSING)
    for row in range(len(starts.frame)):
        first = displays.start[starts.frame[row]]
        phase = starts.phase[row]
        points = displays.points[first:]
        for cell in range(table.shape[1]):
            rest = cell
            for member in range(len(members) - 2, -1, -1):
                labels[members[member]] = slots[member, row, rest % sizes[member]]
                rest //= sizes[member]
            pattern = _centre(families, points, labels, starts, row, part, mean)
            peak = families.log_seen[part] + families.log_norm[phase, part, pattern]
            whitener = families.whitener[phase, part, pattern]
            table[row, cell, 0] = families.log_missing[part]
            for slot in range(1, sizes[-1]):
                point = slots[-1, row, slot]
                table[row, cell, slot] = -np.inf
                if point != MISSING and not is_taken(labels, point):
                    misfit = half_mahalanobis(whitener, points[point], mean, features)
                    table[row, cell, slot] = peak - misfit - displays.log_rival[first + point, part]
            for member in members[:-1]:
                point = labels[member]
                labels[member] = MISSING
                if point != MISSING and is_taken(labels, point):
                    for slot in range(sizes[-1]):
                        table[row, cell, slot] = -np.inf
