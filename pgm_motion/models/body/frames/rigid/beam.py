"""A beam search along each order of a rigid body's parts."""

import numpy as np

from pgm_motion.models.body.displays import is_taken
from pgm_motion.models.body.frames.rigid.rigid_families import (
    RigidFamilies,
    log_density,
    visible_parents,
)
from pgm_motion.models.body.frames.rigid.shape import FREEDOM, SUBSET_SIZE
from pgm_motion.models.body.hypotheses import lowest_kept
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
    slots = len(points) + 1
    widest = OPENING * width * max(1, slots // parts)
    best_labels = np.empty((len(families.order), parts), np.int16)
    labels = np.empty((widest, parts), np.int16)
    spare = np.empty((widest, parts), np.int16)
    score = np.empty(widest)
    scores = np.empty(widest * slots)
    origins = np.empty(widest * slots, np.int64)
    columns = np.zeros((4, -(-len(points) // 16) * 16))  # x, y, z and scratch, padded to whole vectors
    for point in range(len(points)):
        columns[0, point], columns[1, point], columns[2, point] = vector(points, point)
    last_needed = np.empty(parts, np.int64)
    keys = np.empty(widest, np.int64)
    table = np.empty(8 * widest, np.int64)
    for order in range(len(best_labels)):
        for step, part in enumerate(families.order[order]):
            last_needed[part] = step
            for neighbour in families.neighbours[order, part, : min(step, FRONTIER)]:
                last_needed[neighbour] = step
        labels[0] = MISSING
        score[0] = 0.0
        rows = 1
        for step, part in enumerate(families.order[order]):
            count = _extend(
                families, points, columns, log_clutter, labels[:rows], score, order, part, margin, scores, origins
            )
            most = max(width, int(widest * NARROWING ** max(step - 2, 0)))
            for row in range(rows):
                keys[row] = 0
                for other in range(parts):
                    keys[row] += _hash(other, labels[row, other]) * (last_needed[other] > step)
            least = lowest_kept(scores[:count], 4 * most, margin)
            count = _recombine(
                keys,
                part if last_needed[part] > step else MISSING,
                slots,
                least,
                scores[:count],
                origins,
                table[: 8 * most],
            )
            least = lowest_kept(scores[:count], most, margin)
            rows = 0
            for child in range(count):
                if scores[child] >= least and rows < most:
                    parent, slot = divmod(origins[child], slots)
                    for other in range(parts):
                        spare[rows, other] = labels[parent, other]
                    spare[rows, part] = slot - 1
                    score[rows] = scores[child]
                    rows += 1
            labels, spare = spare, labels
        best = score[:rows].argmax()
        for part in range(parts):
            best_labels[order, part] = labels[best, part]
    return best_labels


@inlined
def _hash(part: int, point: int) -> int:
    mixed = (part * 4096 + point + 2) * 6364136223846793005
    return (mixed ^ (mixed >> 29)) * 6364136223846793005


@inlined
def _recombine(
    keys: np.ndarray, part: int, slots: int, least: float, scores: np.ndarray, origins: np.ndarray, table: np.ndarray
) -> int:
    """Of children that agree on every part that is still to be a parent, keep the best, as dynamic programming would.

    Otherwise the beam fills with rearrangements of parts that it has left behind. Returns how many are left.
    """
    count = 0
    for cell in range(len(table)):
        table[cell] = MISSING
    for child in range(len(scores)):
        if scores[child] >= least and 2 * count < len(table):
            key = _key(keys, part, slots, origins[child])
            cell = (key >> 20) % len(table)
            while table[cell] != MISSING and _key(keys, part, slots, origins[table[cell]]) != key:
                cell = (cell + 1) % len(table)
            if table[cell] == MISSING or scores[child] > scores[table[cell]]:
                if table[cell] == MISSING:
                    table[cell] = count
                    count = count + 1
                scores[table[cell]] = scores[child]
                origins[table[cell]] = origins[child]
    return count


@inlined
def _key(keys: np.ndarray, part: int, slots: int, origin: int) -> int:
    return keys[origin // slots] + (_hash(part, origin % slots - 1) if part != MISSING else 0)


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
    scores: np.ndarray,
    origins: np.ndarray,
) -> int:
    """List each hypothesis with this part missing, and at each free point that fits at least nearly as well."""
    count = 0
    best = -np.inf
    dimensions = points.shape[1]
    for row in range(len(labels)):
        missing = score[row] + families.log_missing[part]
        base = score[row] + families.log_seen[part] - log_clutter
        scores[count] = missing
        origins[count] = row * (len(points) + 1)
        best = max(best, missing)
        count += 1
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
                scores[count] = value
                origins[count] = row * (len(points) + 1) + point + 1
                best = max(best, value)
                count += 1
    return count
