"""A beam search that gives items distinct options, so that their distances match. It only proposes."""

from typing import NamedTuple

import numpy as np

from pgm_motion.models.body.markers.density import corner_ratio
from pgm_motion.models.body.markers.spacing import mean_twist
from pgm_motion.ops.beam import advance, allocate_children, offer, recombine
from pgm_motion.ops.compiled import inlined, kernel
from pgm_motion.ops.indices import MISSING

MARGIN = 25.0  # nats behind the best
USED_TIES = 5  # to earlier items that have an option
FREEDOMS = 3.0  # which those ties share
ODD_TIE = 0.08  # the chance that a tie does not hold
SHARPNESS = 4.0  # of a tie's direction
ODD_CORNER = 0.1


class Items(NamedTuple):
    """In the order of the search. Each is tied to some earlier ones, the best first."""

    alone: np.ndarray  # (item, option): the log ratio of having it against having none
    given: np.ndarray  # the options of the first few, or MISSING
    earlier: np.ndarray  # (item, tie), padded with MISSING
    length: np.ndarray  # (item, tie)
    variance: np.ndarray  # (item, tie)
    rival: np.ndarray  # (item, tie): the width of the density against which a tie's own is weighed
    direction: np.ndarray  # (item, tie, axis): from that earlier one, or with no axes if the turn is unknown
    corners: np.ndarray  # (corner, 4) items, sorted by their latest
    sharpness: np.ndarray  # (corner,), negative for a left-handed one
    size: float  # of the options' distances over the items', as first guessed
    size_variance: float


class Options(NamedTuple):
    distance: np.ndarray  # (option, option)
    variance: np.ndarray  # large for two that are never seen together
    direction: np.ndarray  # (axis, option, other)
    poses: np.ndarray  # (pose, option, axis), for the corners
    shown: np.ndarray  # (option,): a bit for each of those


def by_distances(
    alone: np.ndarray, earlier: np.ndarray, length: np.ndarray, distance: np.ndarray, variance: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """The search for items whose lengths are exact, at the options' own size, with no directions or corners."""
    none = np.empty(0, np.int64)
    ties = earlier, length, np.zeros_like(length), np.ones_like(length), np.empty((*length.shape, 0))
    items = Items(alone, none, *ties, none.reshape(0, 4), np.empty(0), 1.0, 0.0)
    nowhere = np.empty((0, 0, 0))
    return search(
        items, Options(np.nan_to_num(distance), np.nan_to_num(variance, nan=1), nowhere, nowhere, none), width
    )


def search(items: Items, options: Options, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return (hypothesis, item) options, MISSING for none, and their scores, the best first."""
    beam, scores = _search(items, options, width)
    order = np.argsort(-scores, kind="stable")
    return beam[order], scores[order]


@kernel
def _search(items: Items, options: Options, width: int) -> tuple[np.ndarray, np.ndarray]:
    count, choices = items.alone.shape
    beam = np.full((width, count), MISSING, np.int16)
    spare = np.empty_like(beam)
    for item in range(len(items.given)):
        beam[0, item] = items.given[item]
    scores = np.zeros(1)
    sizes = np.array([[items.size, items.size_variance]])
    children = allocate_children(width, choices)
    ratios = np.empty(choices)
    needed_until = _last_needed(items)
    last_corner = 0
    for item in range(count):
        first_corner = last_corner
        while last_corner < len(items.corners) and items.corners[last_corner].max() == item:
            last_corner += 1
        if item < len(items.given):
            continue
        offered = 0
        floor = scores.max() - MARGIN
        best_alone = items.alone[item].max()
        for row, score in enumerate(scores):
            offered = offer(children, offered, row, MISSING, score, 0)
            power = _tie_ratios(items, options, beam[row], item, sizes[row], ratios)
            least = np.exp((max(floor, score - MARGIN / 5) - score - best_alone) / power)
            for option in range(choices):
                if ratios[option] > least:
                    beam[row, item] = option
                    rank = score + items.alone[item, option] + power * np.log(ratios[option])
                    rank += _corners(items, options, beam[row], first_corner, last_corner)
                    offered = offer(children, offered, row, option, rank, 0)
                    floor = max(floor, rank - MARGIN)
            beam[row, item] = MISSING
        is_needed = needed_until > item
        offered = recombine(children, offered, beam[: len(scores)], item, is_needed, width, MARGIN, width // 4)
        rows = advance(children, offered, beam, item, width, MARGIN, spare)
        beam, spare = spare, beam
        scores = children.rank[:rows].copy()
        sizes = _sizes(items, options, beam[:rows], item, sizes, children.parent)
    return beam[: len(scores)], scores


@inlined
def _tie_ratios(
    items: Items, options: Options, chosen: np.ndarray, item: int, size: np.ndarray, ratios: np.ndarray
) -> float:
    """Write the product of an item's ties for each option, and return the power at which it counts."""
    for option in range(len(ratios)):
        ratios[option] = 1.0
    used = 0
    for tie in range(items.earlier.shape[1]):
        other = items.earlier[item, tie]
        if other != MISSING and chosen[other] != MISSING and used < USED_TIES:
            used += 1
            expected = size[0] * items.length[item, tie]
            own = items.variance[item, tie] + size[1] * items.length[item, tie] ** 2
            rival = items.rival[item, tie]
            distances = options.distance[chosen[other]]
            variances = options.variance[chosen[other]]
            for option in range(len(ratios)):
                variance = own + variances[option]
                tail = 3 * variance / (3 * variance + (distances[option] - expected) ** 2)
                ratios[option] *= ODD_TIE + tail**2 * rival / np.sqrt(variance)
            if items.direction.shape[2]:
                _weigh_directions(items.direction[item, tie], options.direction, chosen[other], ratios)
    for option in chosen[:item]:
        if option != MISSING:
            ratios[option] = 0.0
    return min(1.0, (FREEDOMS + 0.5) / max(used, 1))


@inlined
def _weigh_directions(expected: np.ndarray, directions: np.ndarray, origin: int, ratios: np.ndarray) -> None:
    x = directions[0][origin]
    y = directions[1][origin]
    z = directions[2][origin]
    for option in range(len(ratios)):
        cosine = expected[0] * x[option] + expected[1] * y[option] + expected[2] * z[option]
        ratios[option] *= (1 + SHARPNESS / 2) / (1 + SHARPNESS * (1 - cosine))


@inlined
def _corners(items: Items, options: Options, chosen: np.ndarray, first: int, stop: int) -> float:
    ratio = 1.0
    for corner in range(first, stop):
        one = chosen[items.corners[corner, 0]]
        two = chosen[items.corners[corner, 1]]
        three = chosen[items.corners[corner, 2]]
        four = chosen[items.corners[corner, 3]]
        if min(one, two, three, four) != MISSING:
            twist = mean_twist(options.poses, options.shown, one, two, three, four)
            ratio *= corner_ratio(items.sharpness[corner] * twist, ODD_CORNER)
    return 0.6 * np.log(ratio) if stop > first else 0.0


@kernel
def _sizes(
    items: Items, options: Options, beam: np.ndarray, item: int, before: np.ndarray, parents: np.ndarray
) -> np.ndarray:
    """Each hypothesis's size and its variance, after a Kalman step on the item's best tie."""
    sizes = np.empty((len(beam), 2))
    for row in range(len(beam)):
        size = before[parents[row], 0]
        variance = before[parents[row], 1]
        for tie in range(items.earlier.shape[1] if beam[row, item] != MISSING else 0):
            other = MISSING if items.earlier[item, tie] == MISSING else beam[row, items.earlier[item, tie]]
            if other != MISSING:
                length = items.length[item, tie]
                miss = options.distance[other, beam[row, item]] - size * length
                noise = 2 * (items.variance[item, tie] + options.variance[other, beam[row, item]])
                gain = variance * length / (variance * length**2 + noise + miss**2 / 3)
                size += gain * miss
                variance *= 1 - gain * length
                break
        sizes[row, 0] = size
        sizes[row, 1] = variance
    return sizes


@kernel
def _last_needed(items: Items) -> np.ndarray:
    """For each item, the last one that is closely tied to it."""
    last = np.zeros(len(items.earlier), np.int64)
    for item in range(len(last)):
        for other in items.earlier[item, :USED_TIES]:
            if other != MISSING:
                last[other] = item
    return last
