"""A beam search along each order of a rigid body's parts."""

import numpy as np

from pgm_motion.models.body.displays import is_taken
from pgm_motion.models.body.frames.rigid.rigid_families import (
    RigidFamilies,
    log_density,
    visible_parents,
)
from pgm_motion.models.body.frames.rigid.shape import FREEDOM, SUBSET_SIZE
from pgm_motion.ops.beam import Children, advance, allocate_children, offer, recombine
from pgm_motion.ops.compiled import inlined, kernel
from pgm_motion.ops.indices import MISSING
from pgm_motion.ops.local_frames import Frame, frame_of, local_coordinates, ring_size, vector

# The first parts fit nearly anywhere, so the beam opens this many times wider, and then narrows at each step.
OPENING = 8
NARROWING = 0.75
FRONTIER = 3  # of a part's neighbours, those that are usually its parents
WORSE_THAN_MISSING = 7.0  # nats by which a point may fit worse than none, and still be tried


@kernel
def best_of_each_order(
    families: RigidFamilies, points: np.ndarray, log_clutter: float, width: int, margin: float
) -> np.ndarray:
    """Return (order, part) labels."""
    parts = len(families.log_seen)
    widest = OPENING * width * max(1, (len(points) + 1) // parts)
    best_labels = np.empty((len(families.order), parts), np.int16)
    labels = np.empty((widest, parts), np.int16)
    spare = np.empty((widest, parts), np.int16)
    score = np.empty(widest)
    children = allocate_children(widest, len(points))
    columns = np.zeros((4, -(-len(points) // 16) * 16))  # x, y, z and scratch, padded to whole vectors
    for point in range(len(points)):
        columns[0, point], columns[1, point], columns[2, point] = vector(points, point)
    last_needed = np.empty(parts, np.int64)
    for order in range(len(best_labels)):
        for step, part in enumerate(families.order[order]):
            last_needed[part] = step
            for neighbour in families.neighbours[order, part, : min(step, FRONTIER)]:
                last_needed[neighbour] = step
        labels[0] = MISSING
        score[0] = 0.0
        rows = 1
        for step, part in enumerate(families.order[order]):
            count = _extend(families, points, columns, log_clutter, labels[:rows], score, order, part, margin, children)
            most = max(width, int(widest * NARROWING ** max(step - 2, 0)))
            count = recombine(children, count, labels[:rows], part, last_needed > step, most, margin, 0)
            rows = advance(children, count, labels, part, most, margin, spare)
            for row in range(rows):
                score[row] = children.rank[row]
            labels, spare = spare, labels
        best = score[:rows].argmax()
        for part in range(parts):
            best_labels[order, part] = labels[best, part]
    return best_labels


@inlined
def _spreads(
    frame: Frame, mean: np.ndarray, whitener: np.ndarray, parents: int, dimensions: int, columns: np.ndarray
) -> None:
    """Write each point's spread into the last row. With constant `parents` and `dimensions`, this vectorises."""
    u = mean[0]
    v = mean[1]
    w = mean[2]
    a = whitener[0, 0]
    b = whitener[1, 0]
    c = whitener[1, 1]
    d = whitener[2, 0]
    e = whitener[2, 1]
    f = whitener[2, 2]
    for point in range(columns.shape[1]):
        x, y, z = local_coordinates(
            frame, parents, dimensions, (columns[0, point], columns[1, point], columns[2, point])
        )
        x = x - u
        y = y - v
        z = z - w
        columns[3, point] = 1 + ((a * x) ** 2 + (b * x + c * y) ** 2 + (d * x + e * y + f * z) ** 2) * (1 / FREEDOM)


@inlined
def _extend(
    families: RigidFamilies,
    points: np.ndarray,
    columns: np.ndarray,
    log_clutter: float,
    labels: np.ndarray,
    score: np.ndarray,
    order: int,
    part: int,
    margin: float,
    children: Children,
) -> int:
    """Offer each hypothesis with this part missing, and at each free point that fits at least nearly as well."""
    count = 0
    best = -np.inf
    dimensions = points.shape[1]
    for row in range(len(labels)):
        missing = score[row] + families.log_missing[part]
        base = score[row] + families.log_seen[part] - log_clutter
        count = offer(children, count, row, MISSING, missing, 0)
        best = max(best, missing)
        subset, first, second, third = visible_parents(families, labels[row], dimensions, order, part)
        frame = frame_of(points, first, second, third)
        size = SUBSET_SIZE[subset]
        mean = families.mean[order, part, subset]
        whitener = families.whitener[order, part, subset]
        if size == dimensions:
            _spreads(frame, mean, whitener, 3, 3, columns)
        elif size == 2:
            _spreads(frame, mean, whitener, 2, 3, columns)
        else:
            _spreads(frame, mean, whitener, 1, 3, columns)
        # The ring at the mean stands in for each point's own: the final labelings are scored exactly.
        ring = ring_size((mean[0], mean[1], mean[2]), size, dimensions, families.least_radius)
        least = max(best - margin, missing - WORSE_THAN_MISSING)
        room = base + log_density(families, 1.0, ring, order, part, subset) - least
        widest = np.exp(2 * room / (FREEDOM + size)) if subset else np.inf
        for point in range(len(points)):
            if columns[3, point] < widest and not is_taken(labels[row], point):
                value = base + log_density(families, columns[3, point], ring, order, part, subset)
                count = offer(children, count, row, point, value, 0)
                best = max(best, value)
    return count
