"""Matching a tree of parts to points in several spaces (Filipovych and Ribeiro 2 and 3.3).

A factor here has a cell for each pair of points, which for a clip is millions, and nearly all of them are too far apart
in time to matter. So messages run along points that are sorted by their last axis, and no table is built.
"""

from typing import NamedTuple

import numpy as np

from pgm_motion.ops.compiled import inlined, kernel
from pgm_motion.ops.gaussian import LOG_TWO_PI
from pgm_motion.ops.indices import MISSING
from pgm_motion.ops.looks import log_normal

NEGLIGIBLE = 15.0  # nats below a part's being missing


class Part(NamedTuple):
    """The first part of a tree is its root. A part whose parent is missing is missing too."""

    space: int
    model: int  # the partial model that it belongs to
    parent: int
    offset: np.ndarray  # (axis,), from its parent
    variance: np.ndarray  # (axis,): zero where it shares its parent's slice, and infinite where the axis is unknown
    look: np.ndarray
    look_variance: np.ndarray
    detection: float


class Cloud(NamedTuple):
    """One space's points in several instances, each sorted by the last axis."""

    start: np.ndarray  # (instance + 1,)
    places: np.ndarray  # (point, axis)
    looks: np.ndarray  # (point, look)
    log_rival: np.ndarray  # (2, point): the intensity of clutter with such looks, in the whole space and in its slice

    @property
    def instance_of_point(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.start) - 1), np.diff(self.start))

    def instances(self, first: int, stop: int) -> "Cloud":
        rows = slice(self.start[first], self.start[stop])
        return Cloud(
            self.start[first : stop + 1] - rows.start, self.places[rows], self.looks[rows], self.log_rival[:, rows]
        )


class Messages(NamedTuple):
    """For each part, log ratios against clutter."""

    own: list[np.ndarray]  # at each point of its space: its look, detection rate and peak density
    below: list[np.ndarray]  # that, with the messages from its children
    sent: list[np.ndarray]  # at each point of its parent's space


def own_score(part: Part, cloud: Cloud) -> np.ndarray:
    free = part.variance[(part.variance > 0) & np.isfinite(part.variance)]
    peak = np.log(part.detection) - 0.5 * (np.log(free) + LOG_TWO_PI).sum()
    looks = log_normal(cloud.looks, part.look[None], part.look_variance[None])[:, 0]
    return looks + peak - cloud.log_rival[int((part.variance == 0).any())]


def pass_up(parts: list[Part], clouds: list[Cloud], *, best: bool) -> Messages:
    """Sum, or take the `best`, over each part's subtree in the relaxed program, in which parts may share a point."""
    scores = [own_score(part, clouds[part.space]) for part in parts]
    below = [score.copy() for score in scores]
    sent = [np.empty(0)] * len(parts)
    for number in range(len(parts) - 1, 0, -1):
        part = parts[number]
        above = clouds[parts[part.parent].space]
        cloud = clouds[part.space]
        missing = np.log1p(-part.detection)
        useful = np.flatnonzero(below[number] > missing - NEGLIGIBLE * (not best))
        children = np.searchsorted(useful, cloud.start), cloud.places[useful], below[number][useful]
        sent[number] = _send(above.start, above.places, *children, part.offset, part.variance, missing, best)
        below[part.parent] += sent[number]
    return Messages(scores, below, sent)


def descend(
    parts: list[Part],
    clouds: list[Cloud],
    messages: Messages,
    roots: np.ndarray,
    rng: np.random.Generator | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From each root, give every part in turn its best free point or, with `rng`, a random one.

    Returns (root, part) points, each part's log ratio in the full program, and each labeling's log importance weight.
    """
    labels = np.full((len(roots), len(parts)), MISSING)
    scores = np.zeros((len(roots), len(parts)))
    labels[:, 0] = roots
    scores[:, 0] = messages.own[0][roots]
    log_weight = np.zeros(len(roots))
    instance = np.searchsorted(clouds[parts[0].space].start, roots, "right") - 1
    for number, part in enumerate(parts[1:], 1):
        rows = np.flatnonzero(labels[:, part.parent] != MISSING)
        cloud = clouds[part.space]
        parent = labels[rows, part.parent]
        missing = np.log1p(-part.detection)
        taken = np.ascontiguousarray(labels[rows][:, [other.space == part.space for other in parts]])
        anchors = clouds[parts[part.parent].space].places[parent]
        chance = rng.random(len(rows)) if rng else np.empty(0)
        spans = cloud.start[instance[rows]], cloud.start[instance[rows] + 1]
        point, tie, total = _choose(
            anchors, *spans, cloud.places, messages.below[number], part.offset, part.variance, missing, taken, chance
        )
        labels[rows, number] = point
        scores[rows, number] = missing
        scores[rows[point >= 0], number] = tie[point >= 0] + messages.own[number][point[point >= 0]]
        log_weight[rows] += total - messages.sent[number][parent]
    return labels, scores, log_weight


@inlined
def _log_tie(anchor: np.ndarray, place: np.ndarray, offset: np.ndarray, variance: np.ndarray) -> float:
    total = 0.0
    for axis in range(len(offset)):
        gap = place[axis] - anchor[axis] - offset[axis]
        if gap != 0:
            total -= 0.5 * gap * gap / variance[axis]
    return total


@kernel
def _send(
    start: np.ndarray,
    anchors: np.ndarray,
    child_start: np.ndarray,
    places: np.ndarray,
    score: np.ndarray,
    offset: np.ndarray,
    variance: np.ndarray,
    missing: float,
    best: bool,
) -> np.ndarray:
    message = np.full(len(anchors), missing)
    least = missing - NEGLIGIBLE * (not best)
    for instance in range(len(start) - 1):
        low = child_start[instance]
        end = child_start[instance + 1]
        if low == end:
            continue
        reach = np.sqrt(2 * variance[-1] * (score[low:end].max() - least))
        for anchor in range(start[instance], start[instance + 1]):
            middle = anchors[anchor, -1] + offset[-1]
            total = missing
            while low < end and places[low, -1] < middle - reach:
                low += 1
            for point in range(low, end):
                if places[point, -1] > middle + reach:
                    break
                if not best or score[point] > total:
                    value = score[point] + _log_tie(anchors[anchor], places[point], offset, variance)
                    if value > least:
                        total = max(total, value) if best else np.logaddexp(total, value)
            message[anchor] = total
    return message


@kernel
def _choose(
    anchors: np.ndarray,
    first: np.ndarray,
    last: np.ndarray,
    places: np.ndarray,
    score: np.ndarray,
    offset: np.ndarray,
    variance: np.ndarray,
    missing: float,
    taken: np.ndarray,
    chance: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each anchor's point and tie, and the log sum over its free points. With no `chance`, the best is chosen."""
    chosen = np.full(len(anchors), MISSING)
    ties = np.zeros(len(anchors))
    totals = np.full(len(anchors), missing)
    reach = 10 * np.sqrt(variance[-1])
    for row in range(len(anchors)):
        times = places[first[row] : last[row], -1]
        middle = anchors[row, -1] + offset[-1]
        low = np.searchsorted(times, middle - reach)
        high = np.searchsorted(times, middle + reach, "right")
        values = np.full(high - low + 1, missing)
        for rank, point in enumerate(range(first[row] + low, first[row] + high)):
            values[rank] = score[point] + _log_tie(anchors[row], places[point], offset, variance)
        for point in taken[row] - first[row]:
            if low <= point < high:
                values[point - low] = -np.inf
        weights = np.exp(values - values.max()).cumsum()
        slot = np.searchsorted(weights, chance[row] * weights[-1], "right") if len(chance) else values.argmax()
        totals[row] = values.max() + np.log(weights[-1])
        if slot < high - low:
            chosen[row] = first[row] + low + slot
            ties[row] = values[slot] - score[chosen[row]]
    return chosen, ties, totals


def best_of_each(score: np.ndarray, group: np.ndarray) -> np.ndarray:
    """The index of the highest score in each group, by ascending group."""
    order = np.lexsort((-score, group))
    return order[np.unique(group[order], return_index=True)[1]]
