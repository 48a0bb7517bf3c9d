"""The tables that the compiled density reads: a template and a trial's evidence, under some priors."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaln, log_softmax

from pgm_motion.models.body.markers.evidence import Evidence, insisted_parts, names_open_to
from pgm_motion.models.body.markers.spacing import listed
from pgm_motion.models.body.markers.template import Template
from pgm_motion.models.body.markers.trial_priors import NamePriors

LEVELS = 6  # of how closely the markers are placed as in training
SAME_SESSION = 3  # the levels below it
SIZES = np.exp(0.02 * np.arange(-35, 36))
USUAL_SIZE = 35
POSTURES = 3  # from the most like the training one to the least
TURNS = 0.125 * np.arange(-28, 29)  # of each part of the rotation vector from the model's axes to the trial's
NO_TURN = 28
USUAL_ROOM = 0.2
MIRRORED_ODDS = 1e-20  # no training trial is a mirror image, and one that is shows it by far more than this


class Target(NamedTuple):
    priors: NamePriors
    # Of the tracks. Those without a comment are as in `Evidence`.
    distance: np.ndarray
    direction: np.ndarray
    together: np.ndarray
    clashes: np.ndarray
    poses: np.ndarray
    shown: np.ndarray
    subject: np.ndarray
    spread: np.ndarray  # with that of the poses which two tracks were not seen in
    constancy: np.ndarray  # (track, track): the length of that mean direction
    crowding: np.ndarray  # (track,): its share in a tie's log ratio
    alone: np.ndarray  # (track, part + 1): the log odds of each part, or none, but for its ties
    spareness: np.ndarray  # (track,): how much of a spare it is, if it has no name
    # Of the parts.
    neighbours: np.ndarray
    length: np.ndarray
    trained: np.ndarray  # (part, part): its spread in training
    bearing: np.ndarray  # (axis, part, other): the unit vector from one to the other
    turning: np.ndarray  # (posture, part, other): the variance of its angle
    kind: np.ndarray
    twin: np.ndarray
    corners: np.ndarray
    corners_of: np.ndarray
    gain: np.ndarray  # (part, part)
    tolerance: np.ndarray  # (part, part), of a tie's spread
    affinity: np.ndarray  # (whether the other is displaced, part, other)
    variance: np.ndarray  # (level, posture, part, part)
    offset: np.ndarray  # (level, whether it is displaced, part): the variance that it adds to a tie
    sharpness: np.ndarray  # (level, corner)
    log_displaced: np.ndarray  # (whether it is, part)
    # Of the bodies.
    freedoms: np.ndarray  # (level,)
    sizes: np.ndarray
    log_shape: np.ndarray  # (level, size)
    log_mirrored: np.ndarray
    log_posture: np.ndarray
    log_used: np.ndarray  # (kind, names in use), over that of none
    log_body: np.ndarray  # of the first body, and of each further one
    log_spares: np.ndarray  # (spares,)
    log_lopsided: float
    log_returning: np.ndarray  # (track, track): of their having one name


def target_of(evidence: Evidence, template: Template, priors: NamePriors) -> Target:
    level = np.linspace(0, 1, LEVELS)
    offset = _offsets(template, priors, level)
    offset[:, 1] += insisted_parts(evidence) * template.room**2
    as_marker = priors.brevity * np.log(evidence.coverage) + evidence.stillness * np.log(priors.still_odds)
    as_marker += evidence.lags * np.log(priors.lagging_odds)
    is_part = np.arange(evidence.called.shape[1]) < len(template.kind)
    displaced = priors.displaced_odds * np.where(template.is_unanchored, priors.unanchored_odds, 1)
    size = _between(priors.least_size, priors.most_size)[:, None]
    log_size = log_softmax(-2 * np.log1p((np.log(SIZES) / size) ** 2 / 3), axis=1)
    log_used, log_none_used = _names_in_use(template, priors)
    apart = 1 - np.minimum(evidence.together, evidence.together.T)
    parts = np.arange(len(template.kind))
    spares = np.arange(len(evidence.room) + 1)
    further_spare = priors.spare_odds * (priors.first_spare + spares) / (priors.many_spares + spares)
    twist_variance = (priors.corner_offset / template.corner_size) ** 2 * offset[:, 0, template.corners].mean(2)
    twist_variance += template.twist_spread**2 + priors.corner_bending**2
    return Target(
        priors,
        distance=evidence.distance,
        direction=evidence.direction,
        together=evidence.together,
        clashes=evidence.clashes,
        poses=evidence.poses,
        shown=evidence.shown,
        subject=evidence.subject,
        spread=np.hypot(evidence.spread, priors.unseen * evidence.distance * apart),
        constancy=np.linalg.norm(evidence.direction, axis=0),
        crowding=0.5 * priors.crowding * np.log(evidence.room),
        alone=evidence.called + as_marker[:, None] * is_part,
        spareness=evidence.coverage**2 * (1 - evidence.stillness),
        neighbours=listed(template.is_tied),
        length=template.distance,
        trained=template.spread,
        kind=template.kind,
        twin=template.twin,
        corners=template.corners,
        corners_of=listed((template.corners == parts[:, None, None]).any(2)),
        **_ties(template, priors),
        offset=offset,
        sharpness=template.twist / twist_variance,
        log_displaced=np.log([1 / (1 + displaced), displaced / (1 + displaced)]),
        freedoms=_between(priors.tightest_freedoms, priors.loosest_freedoms),
        sizes=SIZES,
        log_shape=log_size + log_softmax(level * np.log(priors.loosest_odds))[:, None],
        log_mirrored=np.log([1, MIRRORED_ODDS]),
        log_posture=log_softmax(np.log(_between(1, priors.unlike_odds, POSTURES))),
        log_used=log_used,
        log_body=np.log([priors.body_odds, priors.further_body_odds]) + log_none_used,
        log_spares=np.append(0, np.log(further_spare).cumsum()),
        log_lopsided=float(np.log(priors.lopsided_odds)),
        log_returning=np.log(priors.returning_odds / names_open_to(evidence)),
    )


def _between(first: float, last: float, count: int = LEVELS) -> np.ndarray:
    return first * (last / first) ** (np.arange(count) / (count - 1))


def _offsets(template: Template, priors: NamePriors, level: np.ndarray) -> np.ndarray:
    scale = _between(priors.least_offset, priors.most_offset)[:, None]
    usual = scale * (template.room / USUAL_ROOM) ** priors.sparseness
    displaced = (priors.displaced_offset * usual) ** 2 + (level[:, None] * priors.displaced_room * template.room) ** 2
    return np.stack([usual**2, displaced], 1) + template.is_inferred * priors.inferred_offset**2


def _ties(template: Template, priors: NamePriors) -> dict[str, Any]:
    length = template.distance
    build = _between(priors.least_build, priors.most_build)[:, None, None, None]
    bending = _between(priors.least_bending, priors.most_bending, POSTURES)[:, None, None] * ~template.shares_segment
    share = np.where(template.shares_segment, priors.rigid_spread, priors.jointed_spread)
    affinity = (1 + length / template.room[:, None]) ** -priors.nearness * 2**priors.nearness
    affinity *= priors.shadowed**template.shadow
    affinity /= 1 + (template.spread / (priors.steady * length)) ** 2
    constancy = np.linalg.norm(template.direction, axis=0) + 1e-6
    wandering = priors.wandering * (1 / constancy - 1).clip(0)
    return {
        "bearing": template.direction / constancy,
        "turning": _between(priors.least_turn, priors.most_turn, POSTURES)[:, None, None] ** 2 + wandering,
        "gain": np.log(priors.gain) + (1 - priors.crowding) * np.log(length),
        "tolerance": priors.least_spread + share * length + priors.trained_spread * template.spread,
        "affinity": np.stack([affinity, priors.displaced_weight * affinity]),
        "variance": (build**2 + bending**2) * length**2 + (priors.trained * template.spread) ** 2,
    }


def _names_in_use(template: Template, priors: NamePriors) -> tuple[np.ndarray, float]:
    """Each kind's names are in use at a rate with a Beta prior, so that they leave in groups."""
    used = np.array([[priors.usual_used], [priors.optional_used], [priors.calibration_used]])
    unused = np.array([[priors.usual_unused], [priors.optional_unused], [priors.calibration_unused]])
    names = np.bincount(template.kind, minlength=3)[:, None]
    count = np.arange(len(template.kind) + 1).clip(max=names)
    log_chance = betaln(used + count, unused + names - count) - betaln(used, unused)
    return log_chance - log_chance[:, :1], float(log_chance[:, 0].sum())
