"""A Markov chain over the tracks' states in the trial's program: Gibbs for each track, and swaps between two."""

from typing import NamedTuple

import numpy as np

from pgm_motion.models.body.markers import template as priors
from pgm_motion.models.body.markers.densities import student, twist_chance, unrelated
from pgm_motion.models.body.markers.evidence import Evidence
from pgm_motion.models.body.markers.spacing import mean_twist
from pgm_motion.models.body.markers.template import BUILD, ELSEWHERE, FAR, MOVED, SIZES, SPARE, Template
from pgm_motion.ops.compiled import inlined, kernel
from pgm_motion.ops.indices import MISSING

SESSION, SIZE, MIRRORED = range(3)  # the entries of `State.shared`
LOG_MIRRORED = np.log([1 - priors.MIRRORED_CHANCE, priors.MIRRORED_CHANCE])
NEGLIGIBLE = 1e-7  # beside the likeliest place: the corners of such a one are not worked out


class Target(NamedTuple):
    """The posterior's terms. Densities are ratios against every track being elsewhere."""

    evidence: Evidence
    template: Template
    ties_of: np.ndarray  # (track, slot), padded with MISSING
    corners_of: np.ndarray
    rival: np.ndarray  # (tie,): its density between unrelated points
    log_named: np.ndarray  # (track, part): of its coverage, its stillness and any label that it was given
    log_unnamed: np.ndarray  # (track, spare or elsewhere)
    log_placement: np.ndarray  # (session, placement), with the choice of a spare's place
    log_naming: np.ndarray  # (number of named tracks,)
    log_size: np.ndarray  # (session, size)

    @classmethod
    def of(cls, evidence: Evidence, template: Template, labels: np.ndarray | None = None) -> "Target":
        """`labels` is (track, part + 1): the log likelihood of what each was called, if it is that part or none."""
        tracks = len(evidence.coverage)
        parts = len(template.distance)
        labels = np.zeros((tracks, parts + 1)) if labels is None else labels
        kind = priors.kind_log_densities(evidence)
        kind -= kind[:, [2]]
        nameless = [priors.SPARE_CHANCE / parts, 1 - priors.SPARE_CHANCE]
        return cls(
            evidence,
            template,
            _members(evidence.ties, tracks),
            _members(evidence.corners, tracks),
            _rivals(evidence.distance, evidence.spread, evidence.chance_spread),
            kind[:, [0]] + labels[:, :-1],
            kind[:, 1:] + labels[:, [-1]],
            np.log(np.hstack([priors.PLACEMENT_CHANCES, [nameless] * 2])),
            priors.naming_log_chances(tracks, parts),
            priors.size_log_chances(),
        )


class State(NamedTuple):
    place: np.ndarray  # (track,): a part, or MISSING for one that is elsewhere
    placement: np.ndarray  # (track,)
    shared: np.ndarray  # the session, the size's index and the mirror

    def copy(self) -> "State":
        return State(self.place.copy(), self.placement.copy(), self.shared.copy())


def _members(groups: np.ndarray, tracks: int) -> np.ndarray:
    rows: list[list[int]] = [[] for _ in range(tracks)]
    for number, group in enumerate(groups.tolist()):
        for track in set(group):
            rows[track].append(number)
    width = max([1, *map(len, rows)])
    return np.array([row + [MISSING] * (width - len(row)) for row in rows], np.int64).reshape(tracks, width)


@kernel
def _rivals(distance: np.ndarray, spread: np.ndarray, scale: np.ndarray) -> np.ndarray:
    densities = np.empty(len(spread))
    for tie in range(len(spread)):
        densities[tie] = unrelated(distance[tie]) * student(spread[tie], scale[tie] ** 2)
    return densities


@inlined
def _offset(target: Target, state: State, track: int) -> float:
    return target.template.offset[state.place[track], state.placement[track]]


@inlined
def _tie(target: Target, state: State, tie: int) -> float:
    one = target.evidence.ties[tie, 0]
    other = target.evidence.ties[tie, 1]
    if state.place[one] == MISSING or state.place[other] == MISSING:
        return 1.0
    offsets = _offset(target, state, one) + _offset(target, state, other)
    miss, variance, steadiness = _tie_terms(target, state, tie, state.place[one], state.place[other])
    unlinked = 1 - target.template.linked[state.place[one], state.place[other]]
    return 1.0 if np.isnan(miss) else student(miss, variance + offsets) * steadiness + unlinked


@inlined
def _tie_terms(target: Target, state: State, tie: int, one: int, other: int) -> tuple[float, float, float]:
    """Between two places: the distance's miss, its variance but for their placement, and the rest of the ratio."""
    template = target.template
    spread = target.evidence.spread[tie]
    expected = SIZES[state.shared[SIZE]] * template.distance[one, other]
    variance = (BUILD[state.shared[SESSION]] * expected) ** 2 + spread**2 + template.variance[one, other]
    steadiness = template.linked[one, other] * student(spread, template.spread[one, other] ** 2) / target.rival[tie]
    return target.evidence.distance[tie] - expected, variance, steadiness


@inlined
def _corner(target: Target, state: State, corner: int) -> float:
    one = state.place[target.evidence.corners[corner, 0]]
    two = state.place[target.evidence.corners[corner, 1]]
    three = state.place[target.evidence.corners[corner, 2]]
    four = state.place[target.evidence.corners[corner, 3]]
    for track in target.evidence.corners[corner]:
        if state.placement[track] >= FAR:  # it may be on either side
            return 1.0
    hand = target.evidence.hand[corner] * (1 - 2 * state.shared[MIRRORED])
    return 2 * twist_chance(hand * mean_twist(target.template.poses, one, two, three, four))


@inlined
def _alone(target: Target, state: State, track: int) -> float:
    placement = state.placement[track]
    if placement < SPARE:
        called = target.log_named[track, state.place[track]]
    else:
        called = target.log_unnamed[track, placement - SPARE]
    return called + target.log_placement[state.shared[SESSION], placement]


@kernel
def tie_log_ratios(target: Target, state: State) -> np.ndarray:
    ratios = np.empty(len(target.rival))
    for tie in range(len(ratios)):
        ratios[tie] = _tie(target, state, tie)
    return np.log(ratios)


@kernel
def log_joint(target: Target, state: State) -> float:
    total = _shared_terms(target, state) + target.log_naming[(state.placement < SPARE).sum()]
    for corner in range(len(target.evidence.hand)):
        total += np.log(_corner(target, state, corner))
    return total + LOG_MIRRORED[state.shared[MIRRORED]]


@inlined
def _shared_terms(target: Target, state: State) -> float:
    """Those that the session and the size change."""
    total = target.log_size[state.shared[SESSION], state.shared[SIZE]] - np.log(2)
    for track in range(len(state.place)):
        total += _alone(target, state, track)
    for tie in range(len(target.rival)):
        total += np.log(_tie(target, state, tie))
    return total


@inlined
def _pair_terms(target: Target, state: State, one: int, other: int) -> float:
    """Those of two tracks, each once."""
    total = _alone(target, state, one) + _alone(target, state, other)
    for track in (one, other):
        ratio = 1.0
        for tie in target.ties_of[track]:
            if tie != MISSING and (track == one or one not in target.evidence.ties[tie]):
                ratio *= _tie(target, state, tie)
        for corner in target.corners_of[track]:
            if corner != MISSING and (track == one or one not in target.evidence.corners[corner]):
                ratio *= _corner(target, state, corner)
        total += np.log(ratio)
    return total


@inlined
def _weigh_ties(target: Target, state: State, track: int, weights: np.ndarray) -> None:
    """Write the product of a track's ties, for each (place, placement) of it."""
    for place in range(len(weights)):
        for placement in range(ELSEWHERE):
            weights[place, placement] = 1.0
    for tie in target.ties_of[track]:
        other = target.evidence.ties[tie, 0] + target.evidence.ties[tie, 1] - track
        if tie == MISSING or state.place[other] == MISSING:
            continue
        for place in range(len(weights)):
            miss, variance, steadiness = _tie_terms(target, state, tie, state.place[other], place)
            if not np.isnan(miss):
                variance += _offset(target, state, other)
                unlinked = 1 - target.template.linked[state.place[other], place]
                for placement in range(ELSEWHERE):
                    density = student(miss, variance + target.template.offset[place, placement])
                    weights[place, placement] *= density * steadiness + unlinked


@kernel
def _resample(target: Target, state: State, track: int, heat: float, weights: np.ndarray, chances: np.ndarray) -> float:
    """Draw a track's state given all others, and return its log chance. Each name's chance is added to `chances`."""
    state.placement[track] = ELSEWHERE
    is_free = np.ones(len(weights), np.bool_)
    is_free[state.place[state.placement < SPARE]] = False
    state.placement[track] = MOVED
    named = len(is_free) - is_free.sum()
    prior = target.log_placement[state.shared[SESSION]]
    _weigh_ties(target, state, track, weights)
    least = NEGLIGIBLE * weights.max()
    for place in range(len(weights)):
        state.place[track] = place
        corners = 1.0
        if is_free[place] and max(weights[place, 0], weights[place, MOVED]) > least:
            for corner in target.corners_of[track]:
                corners *= 1.0 if corner == MISSING else _corner(target, state, corner)
        naming = target.log_naming[named + 1] + target.log_named[track, place] if is_free[place] else -np.inf
        for placement in range(ELSEWHERE):
            called = naming if placement < SPARE else target.log_naming[named] + target.log_unnamed[track, 0]
            ratio = weights[place, placement] * (corners if placement < FAR else 1.0)
            weights[place, placement] = np.log(ratio) + called + prior[placement]
    elsewhere = target.log_naming[named] + target.log_unnamed[track, 1] + prior[ELSEWHERE]
    peak = max(weights.max(), elsewhere)
    shares = np.exp((weights.ravel() - peak) / heat)
    cumulative = shares.cumsum()
    total = cumulative[-1] + np.exp((elsewhere - peak) / heat)
    for cell in range(len(shares)):
        chances[cell // ELSEWHERE] += shares[cell] / total * (cell % ELSEWHERE < SPARE)
    cell = np.searchsorted(cumulative, np.random.random() * total, side="right")  # noqa: NPY002
    state.place[track] = cell // ELSEWHERE if cell < len(shares) else MISSING
    state.placement[track] = cell % ELSEWHERE if cell < len(shares) else ELSEWHERE
    return ((weights.ravel()[cell] if cell < len(shares) else elsewhere) - peak) / heat - np.log(total)


@inlined
def _accepts(gain: float, heat: float) -> bool:
    return np.log(np.random.random()) * heat < gain  # noqa: NPY002


@inlined
def _exchange(state: State, one: int, other: int, whole: bool) -> None:
    state.place[one], state.place[other] = state.place[other], state.place[one]
    if whole:
        state.placement[one], state.placement[other] = state.placement[other], state.placement[one]


@inlined
def _swap(target: Target, state: State, one: int, other: int, heat: float) -> None:
    """Propose that two tracks exchange places and placements. If both are named, they may keep the latter."""
    both_named = max(state.placement[one], state.placement[other]) < SPARE
    whole = not both_named or np.random.random() < 0.5  # noqa: NPY002
    before = _pair_terms(target, state, one, other)
    _exchange(state, one, other, whole)
    if not _accepts(_pair_terms(target, state, one, other) - before, heat):
        _exchange(state, one, other, whole)


@kernel
def _move_shared(target: Target, state: State, heat: float) -> None:
    score = _shared_terms(target, state)
    for entry, step in ((SIZE, 1), (SIZE, 3), (SESSION, 0)):
        before = state.shared[entry]
        after = before + step * (2 * np.random.randint(2) - 1) if step else 1 - before  # noqa: NPY002
        if 0 <= after < len(SIZES):
            state.shared[entry] = after
            proposed = _shared_terms(target, state)
            if _accepts(proposed - score, heat):
                score = proposed
            else:
                state.shared[entry] = before


@kernel
def run(target: Target, state: State, heats: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Make a sweep at each of these temperatures, changing `state`.

    Returns a row for each with its places, placements and shared values; its log joint; and each track's mean chance of
    each name.
    """
    np.random.seed(seed)  # noqa: NPY002
    tracks = len(state.place)
    weights = np.empty((len(target.template.distance), ELSEWHERE))
    chances = np.zeros((tracks, len(weights)))
    draws = np.empty((len(heats), 2 * tracks + len(state.shared)), np.int16)
    scores = np.empty(len(heats))
    for sweep in range(len(heats)):
        for track in range(tracks):
            _resample(target, state, track, heats[sweep], weights, chances[track])
        for tie in range(len(target.rival)):
            _swap(target, state, target.evidence.ties[tie, 0], target.evidence.ties[tie, 1], heats[sweep])
        for track in range(tracks):
            other = np.random.randint(tracks)  # noqa: NPY002
            if other != track:
                _swap(target, state, track, other, heats[sweep])
        _move_shared(target, state, heats[sweep])
        draws[sweep] = np.concatenate((state.place, state.placement, state.shared))
        scores[sweep] = log_joint(target, state)
    return draws, scores, chances / len(heats)


@kernel
def log_mass(target: Target, state: State, sweeps: int, seed: int) -> float:
    """The log of all the probability around a mode: the mean log joint, and each track's entropy given the others."""
    np.random.seed(seed)  # noqa: NPY002
    weights = np.empty((len(target.template.distance), ELSEWHERE))
    chances = np.zeros(len(weights))
    total = 0.0
    for _ in range(sweeps):
        for track in range(len(state.place)):
            total -= _resample(target, state, track, 1.0, weights, chances)
        total += log_joint(target, state)
    return total / sweeps
