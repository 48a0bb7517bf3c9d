"""Searching for a rigid body: a narrow beam along each order, and then single changes to the best labeling.

Along a recording, the last frame's labels, carried by tracklets, stand in for the beams. A full search returns whenever
they explain the frame poorly, and at the start of each block of frames, so that an error cannot drift on (Fanti 2.4).
"""

from typing import NamedTuple

import numpy as np

from pgm_motion.models.body.displays import Displays, is_taken
from pgm_motion.models.body.frames.rigid.rigid_beam import best_of_each_order
from pgm_motion.models.body.frames.rigid.rigid_families import (
    RigidFamilies,
    family_score,
    score_labeling,
)
from pgm_motion.models.body.hypotheses import Hypotheses
from pgm_motion.ops.compiled import inlined, kernel
from pgm_motion.ops.crossover import differing_stretches
from pgm_motion.ops.indices import MISSING
from pgm_motion.ops.local_frames import dot, minus, vector

WIDENING = 4
AGREEMENT = 0.8
MOST_KEPT = 96
ADJOINING = 3  # of a part's rivals, those that are grafted along with it
SURE = 0.9  # of the last full search's score for each point, below which carried labels are not trusted


class Shortlist(NamedTuple):
    """Distinct labelings of one frame."""

    labels: np.ndarray
    score: np.ndarray
    used: np.ndarray  # (1,), how many rows


def search_rigid(
    families: RigidFamilies, displays: Displays, tracklet: np.ndarray | None, width: int, margin: float
) -> Hypotheses:
    """Return each frame's best labelings. `tracklet` numbers each point's, if the frames follow one another."""
    parts = len(families.log_seen)
    dimensions = displays.origin.shape[1]
    kept = Shortlist(np.empty((MOST_KEPT, parts), np.int16), np.empty(MOST_KEPT), np.zeros(1, np.int64))
    results = []
    carried = None
    quality = 0.0
    for frame in range(len(displays.origin)):
        rows = slice(*displays.start[frame : frame + 2])
        points = displays.points[rows]
        log_clutter = displays.log_clutter[rows.start] if len(points) else 0.0
        arguments = (families, points, log_clutter)
        most = min(parts, len(points))
        kept.used[0] = 0
        _keep(kept, np.full(parts, MISSING, np.int16), families.log_missing.sum())
        trusted = False
        if tracklet is not None and carried is not None and most:
            same = carried[:, None] == tracklet[rows]
            guess = np.where(same.any(1), same.argmax(1), MISSING).astype(np.int16)
            if 2 * (guess != MISSING).sum() > most:
                trusted = _polish(*arguments, guess, float(margin), kept) > SURE * quality * most
        if most and not trusted:
            _full_search(*arguments, width, float(margin), kept)
        labels = kept.labels[: kept.used[0]].copy()
        scores = kept.score[: kept.used[0]].copy()
        best = labels[scores.argmax()]
        quality = quality if trusted else max(scores.max(), 0) / max(most, 1)
        if tracklet is not None:
            carried = np.append(tracklet[rows], MISSING)[best]
        results.append((np.full(len(scores), frame), labels, scores))
    frames, labels, scores = map(np.concatenate, zip(*results, strict=True))
    seen = labels != MISSING
    places = np.vstack([displays.points, np.zeros(dimensions)])[
        np.where(seen, displays.start[frames, None] + labels, -1)
    ]
    middle = places.sum(1) / np.maximum(seen.sum(1), 1)[:, None]
    return Hypotheses(frames, np.full_like(frames, MISSING), labels, scores, middle, np.empty((len(frames), 0, 0)))


def _full_search(
    families: RigidFamilies, points: np.ndarray, log_clutter: float, width: int, margin: float, kept: Shortlist
) -> None:
    """Beams that start far apart seldom agree by chance. If none does with the best labeling, widen them once."""
    for wider in (width, WIDENING * width):
        proposals = best_of_each_order(families, points, log_clutter, wider, 4 * margin / 3)
        scores = [score_labeling(families, points, log_clutter, labels) for labels in proposals]
        for labels, score in zip(proposals, scores, strict=True):
            _keep(kept, labels, score)
        best = kept.labels[kept.score[: kept.used[0]].argmax()].copy()
        for donor in proposals[np.argsort(scores)[::-1]]:
            _graft(families, points, log_clutter, best, donor, kept)
        score = _polish(families, points, log_clutter, best, margin, kept)
        if ((proposals == best).mean(1) > AGREEMENT).sum() >= min(2, len(proposals)) or score < 0:
            return


@kernel
def _keep(kept: Shortlist, labels: np.ndarray, score: float) -> None:
    """Add a labeling unless it is there already. When full, it replaces the worst."""
    count = kept.used[0]
    worst = 0
    for row in range(count):
        if abs(kept.score[row] - score) < 1e-6 and (kept.labels[row] == labels).all():
            return
        worst = row if kept.score[row] < kept.score[worst] else worst
    if count < len(kept.score) or score > kept.score[worst]:
        row = count if count < len(kept.score) else worst
        kept.score[row] = score
        kept.used[0] = min(count + 1, len(kept.score))
        for part in range(len(labels)):
            kept.labels[row, part] = labels[part]


@kernel
def _graft(
    families: RigidFamilies,
    points: np.ndarray,
    log_clutter: float,
    labels: np.ndarray,
    donor: np.ndarray,
    kept: Shortlist,
) -> None:
    """Take from another labeling each stretch in which it differs, if that scores better."""
    score = score_labeling(families, points, log_clutter, labels)
    trial = np.empty_like(labels)
    for stretch in differing_stretches(labels, donor, np.arange(len(labels)), families.rivals[:, :ADJOINING]):
        for part in range(len(labels)):
            trial[part] = donor[part] if stretch[part] else labels[part]
        grafted = score_labeling(families, points, log_clutter, trial)
        _keep(kept, trial, grafted)
        if grafted > score:
            score = grafted
            for part in range(len(labels)):
                labels[part] = trial[part]


@kernel
def _polish(
    families: RigidFamilies, points: np.ndarray, log_clutter: float, labels: np.ndarray, margin: float, kept: Shortlist
) -> float:
    """Climb by dropping a part, swapping two rivals or using a free point. Keeps the near misses; returns the score."""
    parts = len(labels)
    orders = len(families.order)
    current = np.empty((orders, parts))
    stamps = np.zeros((orders, parts), np.int64)
    moves = np.empty((parts * (families.rivals.shape[1] + len(points) + 1), 3), np.int64)
    stamp = 0
    total = 0.0
    for _ in range(4 * parts):
        for order in range(orders):
            for part in range(parts):
                current[order, part] = family_score(families, points, log_clutter, labels, order, part)
        total = current.sum() / orders
        improved = False
        _keep(kept, labels, total)
        for part, other, point in moves[: _list_moves(families, points, labels, moves)]:
            before = labels[part]
            others = labels[other]
            if other == part and point != MISSING and is_taken(labels, point):
                continue
            labels[other] = before
            labels[part] = point if other == part else others
            stamp += 1
            gain = _gain(families, points, log_clutter, labels, part, other, current, stamps, stamp, False)
            if gain > -margin:
                _keep(kept, labels, total + gain)
            if gain > 1e-9:
                stamp += 1
                _gain(families, points, log_clutter, labels, part, other, current, stamps, stamp, True)
                total = total + gain
                improved = True
            else:
                labels[other] = others
                labels[part] = before
        if not improved:
            break
    return total


@inlined
def _list_moves(families: RigidFamilies, points: np.ndarray, labels: np.ndarray, moves: np.ndarray) -> int:
    """Rows of (part, other part, point): a swap if the parts differ, and otherwise a new label for the part."""
    count = 0
    for part in range(len(labels)):
        reach = 0.0
        for rival in families.rivals[part]:
            if part < rival or not is_taken(families.rivals[rival], part):
                moves[count, 0] = part
                moves[count, 1] = rival
                moves[count, 2] = MISSING
                count += 1
            if labels[part] != MISSING and labels[rival] != MISSING:
                gap = minus(vector(points, labels[part]), vector(points, labels[rival]))
                reach = max(reach, dot(gap, gap))
        for point in range(MISSING, len(points)):
            wanted = labels[part] != MISSING if point == MISSING else not is_taken(labels, point)
            if wanted and point != MISSING and reach > 0:
                gap = minus(vector(points, labels[part]), vector(points, point))
                wanted = dot(gap, gap) < reach
            if wanted:
                moves[count, 0] = part
                moves[count, 1] = part
                moves[count, 2] = point
                count += 1
    return count


@kernel
def _gain(
    families: RigidFamilies,
    points: np.ndarray,
    log_clutter: float,
    labels: np.ndarray,
    one: int,
    two: int,
    current: np.ndarray,
    stamps: np.ndarray,
    stamp: int,
    commit: bool,
) -> float:
    """The change in score now that these two parts have other labels. `stamps` stops a family from counting twice."""
    gain = 0.0
    for order in range(len(current)):
        for changed in (one, two):
            for slot in range(families.affected.shape[2]):
                part = families.affected[changed, order, slot]
                if part == MISSING:
                    break
                if stamps[order, part] != stamp and _is_parent(families, labels, points.shape[1], order, part, changed):
                    stamps[order, part] = stamp
                    score = family_score(families, points, log_clutter, labels, order, part)
                    gain += score - current[order, part]
                    current[order, part] = score if commit else current[order, part]
    return gain / len(current)


@inlined
def _is_parent(
    families: RigidFamilies, labels: np.ndarray, dimensions: int, order: int, part: int, changed: int
) -> bool:
    """Whether a changed part is this one, or comes before its parents are all found."""
    count = slot = 0
    while part != changed and count < dimensions and families.neighbours[order, part, slot] != changed:
        count += labels[families.neighbours[order, part, slot]] != MISSING
        slot += 1
    return count < dimensions
