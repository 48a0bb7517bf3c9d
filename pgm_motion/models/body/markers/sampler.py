"""The one Markov chain over the tracks' names, and the climb that finds the moves which it needs.

Its moves are Metropolis steps. A *dart* exchanges two values at each of some sites, and so undoes itself. The search
proposes darts between the best state and its rivals, and the chain then spends time in each by its mass.
"""

from typing import NamedTuple

import numpy as np

from pgm_motion.models.body.markers.density import LEVEL, RANGES, SHAPE, State, assign, own_fit, state_of
from pgm_motion.models.body.markers.target import Target
from pgm_motion.ops.compiled import inlined, kernel, step, view
from pgm_motion.ops.indices import MISSING

BETTER = 1e-6
BLIND_MOVES = 6  # in a sweep, which reach the states that no dart does
RESHAPING = 3  # sweeps between moves of a body's level, on which its names depend most, and of any of its values


class Darts(NamedTuple):
    start: np.ndarray  # (dart + 1,)
    entries: np.ndarray  # rows of a site and its two values

    @classmethod
    def between(cls, best: np.ndarray, rivals: np.ndarray) -> "Darts":
        """Each dart starts with a track whose name it changes."""
        rival, site = np.nonzero(rivals != best)
        order = np.lexsort((site, rivals[rival, site] // 2 == best[site] // 2, rival))
        rival = rival[order]
        site = site[order]
        start = np.searchsorted(rival, np.arange(len(rivals) + 1))
        return cls(start, np.column_stack([site, best[site], rivals[rival, site]]))


@view
def _throw(target: Target, state: State, entries: np.ndarray) -> float:
    """A body's values shift by as much as the dart's two differ, one way or the other as its first track does."""
    first = state.values[entries[0, 0]]
    is_forward = first // 2 == entries[0, 1] // 2
    change = 0.0
    for row in range(len(entries)):
        site = entries[row, 0]
        value = state.values[site]
        if site < len(target.distance):
            value = _exchanged(value, entries[row, 1], entries[row, 2])
        elif _exchanged(first, entries[0, 1], entries[0, 2]) != first:
            value += (entries[row, 2] - entries[row, 1]) * (1 if is_forward else -1)
            value %= RANGES[(site - len(target.distance)) % SHAPE]
        if value != state.values[site]:
            change += assign(target, state, site, value)
    return change


@inlined
def _exchanged(code: int, one: int, other: int) -> int:
    """Between two names, a track that is not placed as the one is will not be as the other is."""
    if min(one, other) != MISSING and code // 2 in (one // 2, other // 2):
        return code ^ one ^ other
    return one + other - code if code in (one, other) else code


@step
def _try(target: Target, state: State, entries: np.ndarray, least: float) -> float:
    """Keep a dart if it gains more than `least`, and return the gain that is kept."""
    change = _throw(target, state, entries)
    if change > least:
        return change
    _throw(target, state, entries)
    return 0.0


@step
def _try_value(target: Target, state: State, site: int, value: int, least: float) -> float:
    before = state.values[site]
    change = assign(target, state, site, value)
    if change > least:
        return change
    assign(target, state, site, before)
    return 0.0


@view
def _try_shape(target: Target, state: State, site: int, shift: int, least: float) -> float:
    value = state.values[site] + shift
    if 0 <= value < RANGES[(site - len(target.distance)) % SHAPE]:
        return _try_value(target, state, site, value, least)
    return 0.0


@inlined
def _threshold() -> float:
    return np.log(np.random.random())  # noqa: NPY002


@inlined
def _pick(count: int) -> int:
    return int(np.random.random() * count)  # noqa: NPY002


@kernel
def run(target: Target, start: np.ndarray, darts: Darts, sweeps: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The state and its log density after each sweep."""
    np.random.seed(seed)  # noqa: NPY002
    state, score = state_of(target, start)
    tracks = len(target.distance)
    is_contested = np.zeros(len(start), np.bool_)
    for site in darts.entries[:, 0]:
        is_contested[site] = True
    states = np.empty((sweeps, len(start)), np.int64)
    scores = np.empty(sweeps)
    for sweep in range(sweeps):
        for dart in range(len(darts.start) - 1):
            if _pick(3):  # or two equal modes would alternate
                score += _try(target, state, darts.entries[darts.start[dart] : darts.start[dart + 1]], _threshold())
        for track in range(tracks):
            if state.values[track] != MISSING and not _pick(2 if is_contested[track] else 8):
                score += _try_value(target, state, track, state.values[track] ^ 1, _threshold())
        for _ in range(BLIND_MOVES):
            score += _move_blindly(target, state)
        for site in range(tracks, len(start), SHAPE):
            for which in (LEVEL, _pick(SHAPE)):
                if not _pick(RESHAPING):
                    score += _try_shape(target, state, site + which, 2 * _pick(2) - 1, _threshold())
        for site in range(len(start)):
            states[sweep, site] = state.values[site]
        scores[sweep] = score
    return states, scores


@step
def _move_blindly(target: Target, state: State) -> float:
    """Give a track any code, or exchange its code with any other's."""
    track = _pick(len(target.distance))
    if _pick(2):
        return _try_value(target, state, track, _pick(2 * len(state.first) + 1) - 1, _threshold())
    return _try_exchange(target, state, track, _pick(len(target.distance)), _threshold())


@view
def _try_exchange(target: Target, state: State, track: int, other: int, least: float) -> float:
    own = state.values[track]
    theirs = state.values[other]
    if own // 2 == theirs // 2:
        return 0.0
    change = assign(target, state, track, MISSING) + assign(target, state, other, own)
    change += assign(target, state, track, theirs)
    if change > least:
        return change
    assign(target, state, track, MISSING)
    assign(target, state, other, theirs)
    assign(target, state, track, own)
    return 0.0


@step
def _settle(target: Target, state: State, sites: np.ndarray) -> float:
    """Climb in all but the names: whether these tracks are displaced, and these levels and sizes."""
    gain = 0.0
    for site in sites:
        if site >= len(target.distance):
            for shift in (-1, 1):
                change = 1.0
                while change > 0:
                    change = _try_shape(target, state, site, shift, BETTER)
                    gain += change
        elif state.values[site] != MISSING:
            gain += _try_value(target, state, site, state.values[site] ^ 1, BETTER)
    return gain


@kernel
def settled(target: Target, base: np.ndarray, states: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """Settle these states in place, where they differ from `base` and at the sites `shape`, and return their scores."""
    state, score = state_of(target, base)
    scores = np.empty(len(states))
    for row in range(len(states)):
        for site in range(len(base)):
            if state.values[site] != states[row, site]:
                score += assign(target, state, site, states[row, site])
        changed = np.flatnonzero(states[row, : len(target.distance)] != base[: len(target.distance)])
        gain = 1.0
        while gain > 0:
            score += _settle(target, state, changed)
            gain = _settle(target, state, shape)
            score += gain
        for site in range(len(base)):
            states[row, site] = state.values[site]
        scores[row] = score
    return scores


@kernel
def neighbourhood(target: Target, values: np.ndarray, body: int, margin: float) -> tuple[np.ndarray, np.ndarray]:
    """The changes within `margin` of a state in which one track takes a name of this body, or loses its own.

    Whoever had the name takes that track's, or none. Returns rows of two tracks with their new codes, and the gains.
    """
    state = state_of(target, values)[0]
    parts = len(target.kind)
    pair: np.ndarray = np.empty(2, np.int64)
    changes = [(0, 0, 0, 0)]  # an example, from which Numba learns the type
    gains = [0.0]
    for track in range(len(target.distance)):
        own = values[track]
        if own != MISSING and own // (2 * parts) != body:
            continue
        least = (target.alone[track, -1] if own == MISSING else own_fit(target, state, track, own)) - 0.6 * margin
        for name in range(body * parts - 1, (body + 1) * parts):
            code = 2 * name if name >= body * parts else MISSING
            if code // 2 == own // 2 or (code != MISSING and own_fit(target, state, track, code + 1) < least):
                continue
            holder = MISSING if code == MISSING else state.first[name]
            while holder != MISSING and not target.clashes[track, holder]:
                holder = state.following[holder]
            pair[0] = track
            pair[1] = track if holder == MISSING else holder
            for option in range(1 + (holder != MISSING and own != MISSING)):
                gain = assign(target, state, holder, MISSING if option else own) if holder != MISSING else 0.0
                gain += assign(target, state, track, code)
                if gain > -2.5 * margin:
                    gain += _settle(target, state, pair[: 1 + (holder != MISSING)])
                if gain > -margin:
                    changes.append((track, state.values[track], pair[1], state.values[pair[1]]))
                    gains.append(gain)
                for site in pair:
                    if state.values[site] != values[site]:
                        assign(target, state, site, values[site])
    return np.array(changes)[1:], np.array(gains)[1:]
