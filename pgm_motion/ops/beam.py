"""The steps of a beam search that gives items distinct options, one item at a time.

A search offers each hypothesis's children, with ranks of its own. It may `recombine` them, and then it `advance`s.
"""

from typing import NamedTuple

import numpy as np

from pgm_motion.ops.compiled import inlined, kernel, step
from pgm_motion.ops.indices import MISSING

RESOLUTION = 1e-3  # ranks that are nearer than this may count as tied
MOST_HALVINGS = 64
COMPARED = 4  # children for each place in the beam, among which like ones are recombined


class Children(NamedTuple):
    """The ways to extend a beam by one item."""

    parent: np.ndarray  # a row of the beam
    option: np.ndarray  # or MISSING
    rank: np.ndarray
    tag: np.ndarray  # the search's own


@kernel
def allocate_children(rows: int, options: int) -> Children:
    most = rows * (options + 1)
    return Children(np.empty(most, np.int32), np.empty(most, np.int32), np.empty(most), np.empty(most, np.int32))


@inlined
def offer(children: Children, count: int, parent: int, option: int, rank: float, tag: int) -> int:
    """Add a child to the first `count`, and return their new number."""
    children.parent[count] = parent
    children.option[count] = option
    children.rank[count] = rank
    children.tag[count] = tag
    return count + 1


@step
def advance(
    children: Children, count: int, labels: np.ndarray, item: int, width: int, margin: float, out: np.ndarray
) -> int:
    """Keep the best children, and write their (row, item) labels into `out`. Returns their number."""
    count = _narrow(children, count, width, margin)
    for child in range(count):
        for other in range(labels.shape[1]):
            out[child, other] = labels[children.parent[child], other]
        out[child, item] = children.option[child]
    return count


@kernel
def recombine(
    children: Children,
    count: int,
    labels: np.ndarray,
    item: int,
    is_needed: np.ndarray,
    width: int,
    margin: float,
    spared: int,
) -> int:
    """Of children that agree on every item that is still needed, keep the best, as dynamic programming would.

    Otherwise the beam fills with rearrangements of what it has left behind. The best `spared` of all stay regardless.
    Returns how many children are left.
    """
    count = _narrow(children, count, COMPARED * width, margin)
    safe = _cut(children.rank[:count], spared, margin)[0] if spared else np.inf
    parent_keys = np.zeros(len(labels), np.int64)
    for row in range(len(labels)):
        for other in range(labels.shape[1]):
            parent_keys[row] += _hash(other, labels[row, other]) * is_needed[other]
    keys = np.empty(count, np.int64)
    mask = (2 << int(np.log2(2 * count + 1))) - 1
    best_in = np.full(mask + 1, MISSING, np.int32)  # a hash table of children
    for child in range(count):
        keys[child] = parent_keys[children.parent[child]] + _hash(item, children.option[child]) * is_needed[item]
        cell = (keys[child] >> 20) & mask
        while best_in[cell] != MISSING and keys[best_in[cell]] != keys[child]:
            cell = (cell + 1) & mask
        rival = best_in[cell]
        wins = rival == MISSING or children.rank[child] > children.rank[rival]
        loser = rival if wins else child
        best_in[cell] = child if wins else rival
        if loser != MISSING and children.rank[loser] < safe:
            children.rank[loser] = -np.inf
    return count


@inlined
def _hash(item: int, option: int) -> int:
    mixed = (item * 65536 + option + 2) * 6364136223846793005
    return (mixed ^ (mixed >> 29)) * 6364136223846793005


@step
def _narrow(children: Children, count: int, width: int, margin: float) -> int:
    """Move the best `width` children to the front, but none that is over `margin` behind. Returns their number."""
    sure, tied, room = _cut(children.rank[:count], width, margin)
    kept = 0
    for child in range(count):
        rank = children.rank[child]
        if rank >= sure or (rank >= tied and room > 0):
            room -= rank < sure
            kept = offer(children, kept, children.parent[child], children.option[child], rank, children.tag[child])
    return kept


@step
def _cut(ranks: np.ndarray, width: int, margin: float) -> tuple[float, float, int]:
    """The rank from which all are among the best, that from which they tie for the rest, and the places left for those.

    Bisection counts without branching, and so beats a partial sort.
    """
    best = -np.inf
    worst = np.inf
    for rank in ranks:
        best = rank if rank > best else best
        worst = rank if -np.inf < rank < worst else worst
    tied = max(best - margin, worst)
    sure = np.inf
    room = width
    middle = tied
    for _ in range(MOST_HALVINGS):
        above = 0
        for index in range(len(ranks)):
            above += ranks[index] >= middle
        if above > width:
            tied = middle
        elif middle == tied or above == width:
            return middle, middle, 0
        else:
            sure = middle
            room = width - above
        if min(sure, best) - tied < RESOLUTION:
            break
        middle = (tied + min(sure, best)) / 2
    return sure, tied, room
