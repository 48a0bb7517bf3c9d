"""Sampling the tracklets' tracks: a Gibbs step for each, and Metropolis steps that exchange two tracks along a chain.

Tracklets that overlap, or whose ends meet, cannot change one at a time. Such a Kempe chain is the same before and
after its exchange, so the proposal is symmetric.
"""

from typing import NamedTuple

import numpy as np

from pgm_motion.models.body.markers.density import IMPOSSIBLE
from pgm_motion.models.body.markers.joining.field import Field
from pgm_motion.ops.compiled import inlined, kernel
from pgm_motion.ops.indices import MISSING

NEGLIGIBLE = 14.0  # nats behind the likeliest choice
COUPLED = 4.0  # nats by which two sites must resist one's changing alone, for a chain to pass between them
PASSING = 0.7  # the chance that it then does, unless they would clash
LONGEST_CHAIN = 40
EXCHANGING = 0.3  # the chance that a site starts a chain in a sweep


class _KempeChain(NamedTuple):
    start: np.ndarray  # (site + 1,), in `ends`
    ends: np.ndarray  # twice a pair, plus the side that the site is on
    state: np.ndarray  # (site,) options
    scores: np.ndarray  # (site, option), given all other sites
    chain: np.ndarray  # rows of a site, its option and that which it is to take
    is_chained: np.ndarray  # (site,)


def sample_joins(field: Field, heats: np.ndarray, seed: int) -> np.ndarray:
    """(sweep, site) options, after a sweep at each of these temperatures."""
    sites = len(field.unary)
    ends = np.argsort(field.pairs.ravel(), kind="stable")
    start = np.searchsorted(field.pairs.ravel()[ends], np.arange(sites + 1))
    chain = np.empty((LONGEST_CHAIN, 3), np.int64)
    walk = _KempeChain(start, ends, np.zeros(sites, np.int64), field.unary.copy(), chain, np.zeros(sites, bool))
    return _sweep(field, walk, heats, seed)


@kernel
def _sweep(field: Field, walk: _KempeChain, heats: np.ndarray, seed: int) -> np.ndarray:
    np.random.seed(seed)  # noqa: NPY002
    sites, options = field.unary.shape
    for site in range(sites):
        _tell(field, walk, site, 0, 1.0)
    states = np.empty((len(heats), sites), np.int8)
    for sweep, heat in enumerate(heats):
        for site in range(sites):
            _move(field, walk, site, _draw(walk.scores[site], heat))
            other = (walk.state[site] + 1 + int(_uniform() * (options - 1))) % options
            if field.unary[site, other] > IMPOSSIBLE and _uniform() < EXCHANGING:
                _exchange(field, walk, _chain_from(field, walk, site, other), heat)
        for site in range(sites):
            states[sweep, site] = walk.state[site]
    return states


@inlined
def _uniform() -> float:
    return np.random.random()  # noqa: NPY002


@inlined
def _chain_from(field: Field, walk: _KempeChain, first: int, option: int) -> int:
    """Write the chain, and return its length; or zero if it is too long."""
    tracks = field.options[first, walk.state[first]], field.options[first, option]
    length = _append(walk, 0, first, option)
    done = 0
    while done < length < LONGEST_CHAIN:
        site = walk.chain[done, 0]
        for end in walk.ends[walk.start[site] : walk.start[site + 1]]:
            other = field.pairs[end // 2, 1 - end % 2]
            after = MISSING if walk.is_chained[other] else _exchanged(field, walk, other, tracks)
            if after != MISSING and length < LONGEST_CHAIN:
                before = walk.state[other]
                coupling = _entry(field, end, walk.chain[done, 1], before) - _entry(
                    field, end, walk.chain[done, 1], after
                )
                coupling += _entry(field, end, walk.chain[done, 2], after) - _entry(
                    field, end, walk.chain[done, 2], before
                )
                if abs(coupling) > -IMPOSSIBLE / 2 or (abs(coupling) > COUPLED and _uniform() < PASSING):
                    length = _append(walk, length, other, after)
        done += 1
    for row in range(length):
        walk.is_chained[walk.chain[row, 0]] = False
    return length % LONGEST_CHAIN


@inlined
def _append(walk: _KempeChain, length: int, site: int, option: int) -> int:
    walk.chain[length, 0] = site
    walk.chain[length, 1] = walk.state[site]
    walk.chain[length, 2] = option
    walk.is_chained[site] = True
    return length + 1


@inlined
def _exchanged(field: Field, walk: _KempeChain, site: int, tracks: tuple[int, int]) -> int:
    """If a site is in one of two tracks, its option of the other; or MISSING."""
    present = field.options[site, walk.state[site]]
    for option in range(field.options.shape[1] if present in tracks else 0):
        if field.options[site, option] == tracks[0] + tracks[1] - present and field.unary[site, option] > IMPOSSIBLE:
            return option
    return MISSING


@inlined
def _exchange(field: Field, walk: _KempeChain, length: int, heat: float) -> None:
    gain = 0.0
    for row in range(length):
        site = walk.chain[row, 0]
        gain += walk.scores[site, walk.chain[row, 2]] - walk.scores[site, walk.chain[row, 1]]
        _move(field, walk, site, walk.chain[row, 2])
    for row in range(length if gain < heat * np.log(_uniform()) else 0):
        _move(field, walk, walk.chain[row, 0], walk.chain[row, 1])


@inlined
def _draw(scores: np.ndarray, heat: float) -> int:
    peak = -np.inf
    for score in scores:
        peak = max(peak, score)
    total = 0.0
    chosen = 0
    for index, score in enumerate(scores):
        if score > peak - NEGLIGIBLE * heat:
            weight = 1.0 if score == peak else np.exp((score - peak) / heat)
            total += weight
            if weight == total or _uniform() * total < weight:
                chosen = index
    return chosen


@inlined
def _move(field: Field, walk: _KempeChain, site: int, option: int) -> None:
    if option != walk.state[site]:
        _tell(field, walk, site, walk.state[site], -1.0)
        _tell(field, walk, site, option, 1.0)
        walk.state[site] = option


@inlined
def _entry(field: Field, end: int, own: int, theirs: int) -> float:
    return field.tables[end // 2, theirs, own] if end % 2 else field.tables[end // 2, own, theirs]


@inlined
def _tell(field: Field, walk: _KempeChain, site: int, option: int, sign: float) -> None:
    """Add a site's option to its neighbours' scores, or take it away."""
    for end in walk.ends[walk.start[site] : walk.start[site + 1]]:
        other = field.pairs[end // 2, 1 - end % 2]
        for theirs in range(walk.scores.shape[1]):
            walk.scores[other, theirs] += sign * _entry(field, end, option, theirs)
