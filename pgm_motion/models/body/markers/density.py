"""The log density of the tracks' names in the trial's program, compiled, and kept up to date as one value changes.

A state is one vector of whole numbers. It has a code for each track: twice its name, plus one if it is displaced, or
MISSING. A name is a body's number times the number of parts, plus the part. Then come each body's `SHAPE` values.
"""

from typing import NamedTuple

import numpy as np

from pgm_motion.models.body.markers.spacing import mean_twist
from pgm_motion.models.body.markers.target import LEVELS, POSTURES, SIZES, TURNS, Target
from pgm_motion.ops.compiled import inlined, kernel, step
from pgm_motion.ops.indices import MISSING

LEVEL, SIZE, POSTURE, MIRRORED, TURN = range(5)  # a body's values. The turn has three
SHAPE = TURN + 3
RANGES = np.array([LEVELS, len(SIZES), POSTURES, 2, *[len(TURNS)] * 3])
IMPOSSIBLE = -1e4  # finite, so that a move can pass through such a state


class State(NamedTuple):
    values: np.ndarray
    first: np.ndarray  # (name,): the earliest track that has it, or MISSING
    following: np.ndarray  # (track,): the next with its name
    total: np.ndarray  # (track,): the weighted sum of its ties' log ratios
    weight: np.ndarray  # (track,)
    corners: np.ndarray  # (body, corner): their log ratios
    axes: np.ndarray  # (body, axis, axis): from the model's to the trial's
    used: np.ndarray  # (body, kind): the names in use
    counts: np.ndarray  # the bodies that are there, and the spares


@kernel
def state_of(target: Target, values: np.ndarray) -> tuple[State, float]:
    """Also returns its log density."""
    tracks = len(target.distance)
    bodies = (len(values) - tracks) // SHAPE
    state = State(
        values.copy(),
        np.full(bodies * len(target.kind), MISSING),
        np.full(tracks, MISSING),
        np.zeros(tracks),
        np.zeros(tracks),
        np.zeros((bodies, len(target.corners))),
        np.zeros((bodies, 3, 3)),
        np.zeros((bodies, len(target.log_used)), np.int64),
        np.array([0.0, target.spareness.sum()]),
    )
    score = _spares(target, state.counts[1])
    for body in range(bodies):
        score += _body_prior(target, state, body)
        _set_axes(target, state, body)
    for track in range(tracks):
        score += target.alone[track, -1]
        if values[track] != MISSING:
            score += _toggle(target, state, track, 1)
    return state, score


@step
def assign(target: Target, state: State, site: int, value: int) -> float:
    """Change one value, and return the change in the log density."""
    tracks = len(target.distance)
    if site < tracks:
        change = _toggle(target, state, site, -1) if state.values[site] != MISSING else 0.0
        state.values[site] = value
        return change + (_toggle(target, state, site, 1) if value != MISSING else 0.0)
    body = (site - tracks) // SHAPE
    change = 0.0
    for sign in (-1, 1):
        change += sign * _body_prior(target, state, body)
        for track in range(tracks):
            if state.values[track] != MISSING and state.values[track] // (2 * len(target.kind)) == body:
                change += _toggle(target, state, track, sign)
        state.values[site] = value
        _set_axes(target, state, body)
    return change


@inlined
def value_of(target: Target, state: State, body: int, which: int) -> int:
    return state.values[len(target.distance) + SHAPE * body + which]


@inlined
def _body_prior(target: Target, state: State, body: int) -> float:
    shape = target.log_shape[value_of(target, state, body, LEVEL), value_of(target, state, body, SIZE)]
    posture = target.log_posture[value_of(target, state, body, POSTURE)]
    return shape + posture + target.log_mirrored[value_of(target, state, body, MIRRORED)]


@step
def _set_axes(target: Target, state: State, body: int) -> None:
    """By Rodrigues' formula. A mirror image has every axis reversed."""
    x = TURNS[value_of(target, state, body, TURN)]
    y = TURNS[value_of(target, state, body, TURN + 1)]
    z = TURNS[value_of(target, state, body, TURN + 2)]
    angle = np.sqrt(x**2 + y**2 + z**2) + 1e-12
    axis = x / angle, y / angle, z / angle
    hand = 1 - 2 * value_of(target, state, body, MIRRORED)
    for row in range(3):
        for column in range(3):
            across = np.cos(angle) if row == column else np.sin(angle) * axis[(3 - row - column) % 3]
            across *= -1 if column == (row + 1) % 3 else 1
            state.axes[body, row, column] = hand * (across + (1 - np.cos(angle)) * axis[row] * axis[column])


@step
def _toggle(target: Target, state: State, track: int, sign: int) -> float:
    """Add the terms of a track's name, or take them away."""
    name, displaced = divmod(state.values[track], 2)
    body, part = divmod(name, len(target.kind))
    principal = state.first[name]
    if sign < 0:
        _unlist(state, name, track)
    change = sign * _alone(target, state, track, name, displaced)
    if state.first[name] == MISSING:
        change += _use(target, state, body, part, sign)
    change += _tie_up(target, state, track, state.values[track], sign)
    if sign > 0:
        _enlist(state, name, track)
    if state.first[name] != principal:
        change += _turn_corners(target, state, body, part)
    spares = state.counts[1]
    state.counts[1] -= sign * target.spareness[track]
    return change + (_spares(target, state.counts[1]) - _spares(target, spares) if target.spareness[track] else 0.0)


@inlined
def _spares(target: Target, count: float) -> float:
    below = int(count + 1e-9)
    return target.log_spares[below] + (count - below) * (target.log_spares[below + 1] - target.log_spares[below])


@inlined
def _alone(target: Target, state: State, track: int, name: int, displaced: int) -> float:
    body, part = divmod(name, len(target.kind))
    score = target.alone[track, part] - target.alone[track, -1] + target.log_displaced[displaced, part]
    if target.subject[track] != MISSING and target.subject[track] != body:
        score += IMPOSSIBLE
    other = state.first[name]
    while other != MISSING:
        score += IMPOSSIBLE if target.clashes[track, other] else target.log_returning[track, other]
        other = state.following[other]
    return score


@inlined
def _use(target: Target, state: State, body: int, part: int, sign: int) -> float:
    """Of a name's coming into use, or leaving it, and its body's with the first or last."""
    kind = target.kind[part]
    before = state.used[body, kind]
    state.used[body, kind] += sign
    change = target.log_used[kind, before + sign] - target.log_used[kind, before]
    if target.twin[part] != part:
        has_twin = state.first[body * len(target.kind) + target.twin[part]] != MISSING
        change += sign * target.log_lopsided * (-1 if has_twin else 1)
    if state.used[body, 0] + state.used[body, 1] + state.used[body, 2] == max(sign, 0):
        others = int(state.counts[0]) + min(sign, 0)
        change += sign * target.log_body[min(others, 1)]
        state.counts[0] += sign
    return change


@inlined
def _tie_up(target: Target, state: State, track: int, code: int, sign: int) -> float:
    """A track's score is a weighted mean over its ties, so each neighbour's changes too. A sign of zero only asks."""
    name, displaced = divmod(code, 2)
    body, part = divmod(name, len(target.kind))
    level = value_of(target, state, body, LEVEL)
    size = target.sizes[value_of(target, state, body, SIZE)]
    posture = value_of(target, state, body, POSTURE)
    priors = target.priors
    change = total = weight = 0.0
    for neighbour in target.neighbours[part]:
        other = MISSING if neighbour == MISSING else state.first[name - part + neighbour]
        while other != MISSING:
            if target.together[track, other] > 0 and other != track:
                theirs = state.values[other] % 2
                length = target.length[part, neighbour]
                spread = target.spread[track, other]
                offset = target.offset[level, displaced, part] + target.offset[level, theirs, neighbour]
                variance = offset + target.variance[level, posture, part, neighbour] + (priors.moving * spread) ** 2
                miss = target.distance[track, other] - size * length
                miss += priors.flexing * (spread - target.trained[part, neighbour])
                ratio = target.gain[part, neighbour] + target.crowding[track] + target.crowding[other]
                ratio -= 0.5 * np.log(variance) + priors.tail * np.log(1 + miss**2 / (priors.freedom * variance))
                ratio -= priors.slackness * np.log(1 + (spread / target.tolerance[part, neighbour]) ** 2)
                turning = target.turning[posture, part, neighbour] + offset * (priors.turning_offset / length) ** 2
                ratio += _direction(target, state, body, (track, other), (part, neighbour), turning)
                steadiness = 1 / (1 + (spread / (priors.steady * length)) ** 2)
                steadiness *= 1 + priors.rigid_weight / (1 + (spread / priors.rigid) ** 2)
                own = steadiness * target.affinity[theirs, part, neighbour] * target.together[track, other]
                total += own * ratio
                weight += own
                share = sign * steadiness * target.affinity[displaced, neighbour, part] * target.together[other, track]
                change -= state.total[other] / (priors.least_weight + state.weight[other])
                state.total[other] += share * ratio
                state.weight[other] += share
                change += state.total[other] / (priors.least_weight + state.weight[other])
            other = state.following[other]
    if sign > 0:
        state.total[track] = total
        state.weight[track] = weight
    return target.freedoms[level] * (change + (sign or 1) * total / (priors.least_weight + weight))


@inlined
def _direction(
    target: Target, state: State, body: int, tracks: tuple[int, int], parts: tuple[int, int], turning: float
) -> float:
    """The log ratio of a tie's mean direction, under a heavy-tailed density on the sphere against an even one."""
    constancy = target.constancy[tracks] + 1e-6
    cosine = 0.0
    for row in range(3):
        expected = 0.0
        for column in range(3):
            expected += state.axes[body, row, column] * target.bearing[column, parts[0], parts[1]]
        cosine += expected * target.direction[row, tracks[0], tracks[1]] / constancy
    sharpness = 1 / (turning + target.priors.wandering * max(1 / constancy - 1, 0.0))
    return target.priors.turn_weight * np.log((1 + 2 * sharpness) / (1 + sharpness * (1 - cosine)) ** 2)


@step
def own_fit(target: Target, state: State, track: int, code: int) -> float:
    """What a track's own ties would say for a name, with all others as they are."""
    return _tie_up(target, state, track, code, 0) + target.alone[track, code // 2 % len(target.kind)]


@inlined
def _turn_corners(target: Target, state: State, body: int, part: int) -> float:
    holders = state.first[body * len(target.kind) :]
    level = value_of(target, state, body, LEVEL)
    hand = 1 - 2 * value_of(target, state, body, MIRRORED)
    change = 0.0
    for corner in target.corners_of[part]:
        if corner == MISSING:
            break
        one, two, three, four = (
            holders[target.corners[corner, 0]],
            holders[target.corners[corner, 1]],
            holders[target.corners[corner, 2]],
            holders[target.corners[corner, 3]],
        )
        ratio = 0.0
        if min(one, two, three, four) != MISSING:
            twist = hand * mean_twist(target.poses, target.shown, one, two, three, four)
            ratio = corner_ratio(target.sharpness[level, corner] * twist, target.priors.odd_corner)
            ratio = target.priors.corner_weight * np.log(ratio)
        change += ratio - state.corners[body, corner]
        state.corners[body, corner] = ratio
    return change


@inlined
def corner_ratio(agreement: float, odd: float) -> float:
    """The chance that a corner is the way round that it is seen to be, over a half."""
    return 1 + agreement / np.sqrt(1 + agreement**2) / (1 + odd)


@inlined
def _enlist(state: State, name: int, track: int) -> None:
    before = MISSING
    after = state.first[name]
    while after != MISSING and after < track:
        before = after
        after = state.following[after]
    state.following[track] = after
    if before == MISSING:
        state.first[name] = track
    else:
        state.following[before] = track


@inlined
def _unlist(state: State, name: int, track: int) -> None:
    if state.first[name] == track:
        state.first[name] = state.following[track]
        return
    before = state.first[name]
    while state.following[before] != track:
        before = state.following[before]
    state.following[before] = state.following[track]


@kernel
def log_densities(target: Target, states: np.ndarray) -> np.ndarray:
    """Of each row. Only what differs from the row before is worked out again."""
    state, score = state_of(target, states[0])
    scores = np.empty(len(states))
    for row in range(len(states)):
        for site in range(states.shape[1]):
            if state.values[site] != states[row, site]:
                score += assign(target, state, site, states[row, site])
        scores[row] = score
    return scores


@kernel
def track_scores(target: Target, states: np.ndarray) -> np.ndarray:
    """(row, track): the log ratio of each track's place, given its neighbours, against its being no marker."""
    state = state_of(target, states[0])[0]
    scores = np.zeros((len(states), len(target.distance)))
    for row in range(len(states)):
        for site in range(states.shape[1]):
            if state.values[site] != states[row, site]:
                assign(target, state, site, states[row, site])
        for track in range(scores.shape[1]):
            if state.values[track] != MISSING:
                mean = state.total[track] / (target.priors.least_weight + state.weight[track])
                body = state.values[track] // (2 * len(target.kind))
                scores[row, track] = target.freedoms[value_of(target, state, body, LEVEL)] * mean
    return scores
