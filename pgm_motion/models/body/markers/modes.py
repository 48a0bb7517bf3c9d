"""Finding the likely states of a trial's program. Beams propose them, and the program's own score judges."""

from collections.abc import Iterable
from itertools import cycle
from typing import NamedTuple

import numpy as np
from scipy.constants import golden
from scipy.sparse.csgraph import connected_components

from pgm_motion.models.body.markers import beam, chain
from pgm_motion.models.body.markers.chain import State, Target
from pgm_motion.models.body.markers.spacing import growth_order
from pgm_motion.models.body.markers.template import BUILD, ELSEWHERE, MOVED, SIZES, SNUG, SPARE
from pgm_motion.ops.indices import MISSING
from pgm_motion.workers import in_parallel

Start = tuple[int, int, float]  # the session (0 for the training one), whether the trial is mirrored, and the size
Hints = Iterable[np.ndarray]  # each track's part, or MISSING, as some other search has them
Mode = tuple[float, State]
SAME_SESSION: tuple[Start, ...] = ((0, 0, 1.0), (1, 0, 1.0), (0, 0, 1.0), (1, 0, 1.0))
ANYONE = (*SAME_SESSION, (1, 1, 1.0), (0, 1, 1.0), (1, 0, 0.88), (1, 0, 1.12), (1, 0, 0.75), (1, 0, 0.62))
GLANCE = SAME_SESSION[:2]  # where a body is hardly expected: nothing follows these beams
BEAM = 120
WIDE_BEAM = 700
WIDE_BEAMS = 6
REGION = (6, 16)  # tracks, as on a limb
AGREEING = 3
LASTING = 0.5  # the coverage of a track that is more than a ghost
SNUG_SHARE = 0.9
RESCORED = 20
COOLING = np.geomspace(1.5, 0.1, 8)
PATIENCE = 6  # rounds of regrowth that find nothing better
BETTER = 3.0  # nats
NAMING_COST = (3.0, 8.0)  # nats for a track to take a name. Each beam draws its own, so that they err differently
LOOSEST = 10.0  # radii: how loosely two tracks with no tie count as tied


class _Task(NamedTuple):
    first: np.ndarray  # the tracks from which a beam grows
    start: Start
    fixed: dict[int, int]  # the parts of some of them
    width: int
    seed: int


def find_modes(target: Target, starts: tuple[Start, ...], hints: Hints, rng: np.random.Generator) -> list[Mode]:
    """Beams grow from tracks all over the body. Then parts of the best state are kept, and the rest grown again.

    Beams that start far apart seldom agree by chance. Where they and any `hints` do not, wider ones follow.
    """
    looseness = _looseness(target)
    firsts = _far_apart(looseness, len(starts) + WIDE_BEAMS)[:, None]

    def climb(task: _Task) -> Mode:
        return _cooled(target, _proposal(target, growth_order(looseness, task.first), task), task.seed)

    tasks = [_Task(first, start, {}, BEAM, _seed(rng)) for first, start in zip(firsts, starts, strict=False)]
    modes = list(in_parallel(climb, tasks[: len(SAME_SESSION)]))
    if starts == GLANCE or _is_training_session(target, modes):
        return modes
    modes += in_parallel(climb, tasks[len(SAME_SESSION) :])
    hinted = [(_hinted(target, place), _seed(rng)) for place in hints]
    modes += in_parallel(lambda pair: _cooled(target, *pair), hinted)
    score, best = _best(modes)
    agreed = sum(mode[0] > score - BETTER for mode in modes) >= AGREEING
    if not agreed:
        likely = cycle([*starts[:2], _start_of(best)])
        tasks = [_Task(first, next(likely), {}, WIDE_BEAM, _seed(rng)) for first in firsts[len(starts) :]]
        modes += in_parallel(climb, tasks)

    def regrown(own: list[Mode]) -> list[Mode]:
        failures = 0
        while own and failures < (1 if agreed else PATIENCE):
            own.append(_crossed(target, own, looseness < LOOSEST, rng))
            score, best = _best(own)
            tasks = [
                _Task(core, _start_of(best), _parts_of(best, core), WIDE_BEAM, _seed(rng))
                for core in _cores(target, best, looseness, rng)
            ]
            own += in_parallel(climb, tasks)
            failures = 0 if _best(own)[0] > score + BETTER else failures + 1
        return own

    def finished(own: list[Mode]) -> list[Mode]:
        own = regrown(own)
        if not own or not _best(own)[1].shared[chain.SESSION]:
            return own
        snug = _cooled(target, _as_in_training(_best(own)[1]), _seed(rng))
        return regrown([*own, snug]) if snug[0] > _best(own)[0] + BETTER else [*own, snug]

    # A symmetric set fits its mirror image as well, which must not win merely by having had more of the search.
    upright, mirrored = ([mode for mode in modes if mode[1].shared[chain.MIRRORED] == hand] for hand in (0, 1))
    is_mirror_ahead = _best(modes)[1].shared[chain.MIRRORED]
    return finished(upright) + (finished(mirrored) if is_mirror_ahead else mirrored)


def _is_training_session(target: Target, modes: list[Mode]) -> bool:
    """Whether all beams agree on a state with nearly all markers where training had them."""
    best = _best(modes)[1]
    is_lasting = target.evidence.coverage > LASTING
    snug = (best.placement[is_lasting] == SNUG).sum()
    agreeing = sum((state.place == best.place)[is_lasting].all() for _, state in modes)
    return bool(agreeing == len(modes) and snug > SNUG_SHARE * len(target.template.distance))


def _as_in_training(state: State) -> State:
    """The same names in the training session. No chain gets there, as every placement must change at once."""
    state = state.copy()
    state.placement[state.placement == MOVED] = SNUG
    state.shared[[chain.SESSION, chain.SIZE]] = 0, np.abs(SIZES - 1).argmin()
    return state


def _hinted(target: Target, place: np.ndarray) -> State:
    place = np.where(target.log_named[np.arange(len(place)), place] > -np.inf, place, MISSING)
    return State(place, np.where(place == MISSING, ELSEWHERE, MOVED), np.array([1, np.abs(SIZES - 1).argmin(), 0]))


def _best(modes: list[Mode]) -> Mode:
    return max(modes, key=lambda mode: mode[0])


def _start_of(state: State) -> Start:
    session, size, mirrored = state.shared
    return session, mirrored, float(SIZES[size])


def _parts_of(state: State, tracks: np.ndarray) -> dict[int, int]:
    return {track: state.place[track] for track in tracks if state.placement[track] <= MOVED}


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))


def _cooled(target: Target, state: State, seed: int) -> Mode:
    return float(chain.run(target, state, COOLING, seed)[1][-1]), state


def _cores(target: Target, state: State, looseness: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Tracks to keep: those that fit best, those around one that fits well, and all but those around a poor one."""
    ratios = np.append(chain.tie_log_ratios(target, state), 0)[target.ties_of]
    is_named = state.placement < SPARE
    fit = ratios.sum(1) / (target.ties_of != MISSING).sum(1).clip(1) * is_named
    centre = (fit * np.sqrt(target.evidence.coverage) + rng.normal(size=len(fit))).argmax(keepdims=True)
    orders = np.argsort(-fit + 0.3 * rng.normal(size=len(fit))), growth_order(looseness, centre)
    cores = [order[: 1 + int(rng.uniform(0.2, 0.7) * is_named.sum())] for order in orders]
    misfit = np.where(target.evidence.coverage > LASTING, 0.5 * rng.normal(size=(2, len(fit))) - fit, -np.inf)
    for worst in misfit.argmax(1):
        away = growth_order(looseness, np.array([worst]))[::-1]
        cores.append(away[: max(1, len(away) - rng.integers(*REGION))].copy())
    return cores


def _crossed(target: Target, modes: list[Mode], tied: np.ndarray, rng: np.random.Generator) -> Mode:
    """The best state, with each region that another names better. A beam is most often right near its start."""
    score, best = _best(modes)
    for _, donor in modes[-2 * len(ANYONE) :]:
        differing = np.flatnonzero((donor.place != best.place) & (np.minimum(donor.placement, best.placement) < SPARE))
        regions = connected_components(tied[np.ix_(differing, differing)])[1] if len(differing) else differing
        for region in np.unique(regions):
            tracks = differing[regions == region]
            state = best.copy()
            robbed = np.isin(state.place, donor.place[tracks][donor.placement[tracks] < SPARE])
            state.placement[robbed] = np.maximum(state.placement[robbed], SPARE)
            state.place[tracks] = donor.place[tracks]
            state.placement[tracks] = donor.placement[tracks]
            if (crossed := chain.log_joint(target, state)) > score:
                score = crossed
                best = state
    return _cooled(target, best.copy(), _seed(rng))


def _looseness(target: Target) -> np.ndarray:
    evidence = target.evidence
    looseness = np.full((len(evidence.coverage),) * 2, LOOSEST)
    one, other = evidence.ties.T
    looseness[one, other] = looseness[other, one] = evidence.distance + 3 * evidence.spread
    return looseness / np.sqrt(np.outer(evidence.coverage, evidence.coverage))


def _far_apart(looseness: np.ndarray, count: int) -> np.ndarray:
    """Tracks from all over the body, among those that are well tied."""
    tightness = np.sort(looseness, axis=1)[:, :3].sum(1)
    order = growth_order(looseness, tightness.argmin(keepdims=True))
    good = order[tightness[order] <= np.quantile(tightness, 0.7)]
    golden_steps = np.arange(count) * golden % 1
    return good[(len(good) * golden_steps).astype(int)]


def _proposal(target: Target, order: np.ndarray, task: _Task) -> State:
    """The best of a beam along this order of the tracks, each with the placement that is usual in that session."""
    session, mirrored, size = task.start
    cost = np.random.default_rng(task.seed).uniform(*NAMING_COST)
    template = target.template
    placement = (SNUG, MOVED)[session]
    alone = (target.log_named - target.log_unnamed[:, 1:] - cost).clip(max=beam.MARGIN)
    for track, part in task.fixed.items():
        alone[track] = np.where(np.arange(alone.shape[1]) == part, beam.MARGIN, -np.inf)
    offset = template.offset[:, placement]
    variance = template.variance + (BUILD[session] * template.distance) ** 2 + offset + offset[:, None]
    labels = beam.Labels(size * template.distance, variance, template.spread, template.linked, template.poses)
    hypotheses, scores = beam.search(_in_order(target, order, alone, mirrored), labels, task.width)
    shared = np.array([session, np.abs(SIZES - size).argmin(), mirrored])
    places = hypotheses[np.argsort(-scores)[:RESCORED]][:, order.argsort()].astype(np.int64, order="C")
    states = [State(place, np.where(place == MISSING, ELSEWHERE, placement), shared) for place in places]
    return max(states, key=lambda state: chain.log_joint(target, state))


def _in_order(target: Target, order: np.ndarray, alone: np.ndarray, mirrored: int) -> beam.Points:
    evidence = target.evidence
    step = order.argsort()
    ties = target.ties_of[order]
    others = np.where(ties == MISSING, order[:, None], np.append(evidence.ties.sum(1), 0)[ties] - order[:, None])
    earlier = np.where(step[others] < np.arange(len(order))[:, None], step[others], MISSING)
    distance, spread = (np.append(values, 0)[ties] for values in (evidence.distance, evidence.spread))
    corners = step[evidence.corners]
    by_latest = corners.max(1).argsort(kind="stable")
    hand = evidence.hand[by_latest] * (1 - 2 * mirrored)
    return beam.Points(alone[order], earlier, distance, spread, corners[by_latest], hand)
