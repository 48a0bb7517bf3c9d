"""Whether some tracks are this body at all: its probability against that of other things which they could be."""

import numpy as np

from pgm_motion.models.body.markers import chain
from pgm_motion.models.body.markers.chain import State, Target
from pgm_motion.models.body.markers.densities import STILL_SPREAD, UNRELATED_SPREAD, students
from pgm_motion.models.body.markers.evidence import Evidence
from pgm_motion.models.body.markers.template import ELSEWHERE, SPARE, SPARE_CHANCE, kind_log_densities
from pgm_motion.ops.indices import MISSING

WEIGHING = 5  # sweeps over which the probability around a state is measured
WARM_UP = np.ones(2)
SPREADS = np.geomspace(STILL_SPREAD, UNRELATED_SPREAD, 8)  # the scales that a jointed thing's ties may have
SCALE_OF_DEVIATION = 0.8  # that of the Student's t which fits a normal best


def body_log_odds(target: Target, best: State, seed: int) -> float:
    """Against the likeliest rival: another marker set on a like body, a rigid thing, or a jointed one of any shape."""
    is_named = best.placement < SPARE
    nameless = _without_names(target, is_named)
    as_spares = State(best.place.copy(), np.maximum(best.placement, SPARE), best.shared.copy())
    chain.run(nameless, as_spares, WARM_UP, seed)
    like_body = chain.log_mass(nameless, as_spares, WEIGHING, seed)
    apart = State(np.full_like(best.place, MISSING), np.full_like(best.placement, ELSEWHERE), best.shared)
    thing = max(_as_rigid(target.evidence, is_named), _as_jointed(target, best), 0)
    return chain.log_mass(target, best.copy(), WEIGHING, seed) - max(
        like_body, chain.log_joint(nameless, apart) + thing
    )


def _without_names(target: Target, is_named: np.ndarray) -> Target:
    """The tracks on and around the body may still be markers, though of no part."""
    evidence = target.evidence
    is_near = np.isin(np.arange(len(is_named)), evidence.ties[is_named[evidence.ties].any(1)])
    kind = kind_log_densities(evidence)
    log_placement = target.log_placement.copy()
    log_placement[:, SPARE] = -np.log(len(target.template.distance))
    log_placement[:, ELSEWHERE] = np.log(1 - SPARE_CHANCE)
    return target._replace(
        log_named=np.full_like(target.log_named, -np.inf),
        log_unnamed=target.log_unnamed + (kind[:, :1] - kind[:, 1:]).clip(0) * is_near[:, None],
        log_placement=log_placement,
    )


def _as_rigid(evidence: Evidence, is_named: np.ndarray) -> float:
    """The log ratio, against unrelated points, of the named tracks keeping all their distances."""
    within = is_named[evidence.ties].all(1)
    steadiness = _log_students(evidence.spread, STILL_SPREAD) - _log_students(evidence.spread, evidence.chance_spread)
    bending = evidence.bending[np.ix_(is_named, is_named)].ravel()
    bends = (_log_students(bending, STILL_SPREAD) - _log_students(bending, UNRELATED_SPREAD)).clip(max=0)
    return float(steadiness[within].sum() + bends.sum() / 2)


def _as_jointed(target: Target, best: State) -> float:
    """Likewise, of each tie being as long and as steady as they are on average. Near points always look like a body."""
    within = (best.placement < SPARE)[target.evidence.ties].all(1)
    if within.sum() < 2:
        return 0.0
    distance = target.evidence.distance[within]
    length = _log_students(distance - np.median(distance), max(SCALE_OF_DEVIATION * distance.std(), STILL_SPREAD))
    one, other = best.place[target.evidence.ties[within]].T
    least = np.nan_to_num(target.template.spread[one, other]).mean()  # or a body that stands still would lose to it
    steadiness = max(_log_students(target.evidence.spread[within], scale).sum() for scale in SPREADS.clip(least))
    cost_of_fitting = 1.5 * np.log(within.sum())  # three numbers, by the BIC
    return float(length.sum() + steadiness - np.log(target.rival[within]).sum() - cost_of_fitting)


def _log_students(offsets: np.ndarray, scale: np.ndarray | float) -> np.ndarray:
    return np.log(students(offsets, np.square(scale) * np.ones(len(offsets))))
