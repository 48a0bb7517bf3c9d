"""The bodies among a trial's tracks. Each is sought among the tracks that those before it leave."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from pgm_motion.models.body.frames.rigid.fitted import RigidBody
from pgm_motion.models.body.markers.chain import Target
from pgm_motion.models.body.markers.densities import STILL, STILL_SPREAD
from pgm_motion.models.body.markers.evidence import Evidence
from pgm_motion.models.body.markers.gathering import Tracks
from pgm_motion.models.body.markers.hints import frame_hints, hinted_labels
from pgm_motion.models.body.markers.modes import ANYONE, GLANCE, Start
from pgm_motion.models.body.markers.naming import Naming, name_tracks
from pgm_motion.models.body.markers.sharing import Peer, borrowed_labels
from pgm_motion.models.body.markers.template import Template
from pgm_motion.models.scene import MAX_BODIES

EXPECTED = 3.0  # the log odds of a body before any track is seen: someone chose this model for this file
FROZEN = -20.0  # the log odds that a further body does not stir while the first does. Reflections do not
LEAST_TRACKS = 3  # fewer have no shape


class Found(NamedTuple):
    tracks: np.ndarray  # those among which it was sought
    naming: Naming
    individual: int  # two that are never seen together are one, who left and came back

    def chances(self, count: int) -> np.ndarray:
        """(track, part), over all of the trial's tracks."""
        chances = np.zeros((count, self.naming.chances.shape[1]))
        chances[self.tracks] = self.naming.chances * expit(self.naming.log_odds)
        return chances


def _log_prior(naming: Naming, earlier: Sequence[Found]) -> float:
    """A further body is expected to show as many names as the first, and to move if that does."""
    if not earlier:
        return EXPECTED
    first = earlier[0].naming
    if _stands_still(naming) and not _stands_still(first):
        return FROZEN
    return EXPECTED * (2 * min(naming.chances.sum() / max(first.chances.sum(), 1), 1) - 1)


def _stands_still(naming: Naming) -> bool:
    evidence = naming.target.evidence
    within = (naming.chances.sum(1) > 0.5)[evidence.ties].all(1)
    return bool(2 * (evidence.chance_spread[within] == STILL_SPREAD).sum() > within.sum())


@dataclass(frozen=True, eq=False)
class Finder:
    """`labels` is (subject, track, part + 1): the log likelihood of the names that the input gives each."""

    fitted: RigidBody
    tracks: Tracks
    template: Template
    labels: np.ndarray
    unknown: np.ndarray  # (track, part + 1), for a body that is none of those subjects
    peers: Sequence[Peer]
    seed: int

    def bodies(self, most: int | None) -> list[Found]:
        """Those that are likelier than not; and if there is none, the best attempt."""
        bodies: list[Found] = []
        left = np.arange(len(self.tracks.coverage))
        while len(left) >= LEAST_TRACKS and len(bodies) < MAX_BODIES:
            is_given = len(bodies) < len(self.labels)
            labels = self.labels[len(bodies)] if is_given else self.unknown
            naming = self._named(left, labels, GLANCE if not is_given and self._are_frozen(left, bodies) else ANYONE)
            naming = replace(naming, log_odds=naming.log_odds + _log_prior(naming, () if is_given else bodies))
            candidate = self._identified(
                Found(left, naming, len({body.individual for body in bodies})), bodies, is_given
            )
            if (naming.log_odds <= 0 and not is_given) or candidate.individual >= (most or MAX_BODIES):
                return bodies or [candidate]
            bodies.append(candidate)
            left = left[naming.chances.sum(1) < 0.5]
            if not (self.tracks.coverage[left] > 0.5).sum() >= LEAST_TRACKS and len(bodies) >= len(self.labels):
                break
        return bodies

    def _are_frozen(self, tracks: np.ndarray, bodies: list[Found]) -> bool:
        """Whether all but a few ghosts stand still, beside a body that moves."""
        stirs = (self.tracks.travel[tracks] > STILL) & (self.tracks.coverage[tracks] > 0.5)
        return bool(bodies) and not _stands_still(bodies[0].naming) and stirs.sum() < LEAST_TRACKS

    def _named(self, tracks: np.ndarray, labels: np.ndarray, starts: tuple[Start, ...]) -> Naming:
        evidence = Evidence.of(self.tracks.poses[:, tracks], self.tracks.coverage[tracks], self.tracks.travel[tracks])
        hints = frame_hints(self.fitted, self.tracks.poses[:, tracks])
        labels = labels[tracks] + hinted_labels(hints, self.template)
        naming = name_tracks(Target.of(evidence, self.template, labels), self.seed, starts, hints=hints)
        borrowed = borrowed_labels(naming, self.peers, self.seed) if naming.log_odds > 0 else None
        if borrowed is None:
            return naming
        gained = name_tracks(Target.of(evidence, self.template, labels + borrowed), self.seed, starts, hints=hints)
        return replace(gained, log_odds=naming.log_odds)

    def _identified(self, candidate: Found, bodies: list[Found], is_given: bool) -> Found:
        """It is an earlier individual if no name of the two is ever seen twice at once."""
        for individual in () if is_given else sorted({body.individual for body in bodies}):
            shown = sum(self._shown(body) for body in bodies if body.individual == individual)
            if not (shown * self._shown(candidate)).any():
                return candidate._replace(individual=individual)
        return candidate

    def _shown(self, candidate: Found) -> np.ndarray:
        """(key frame, part)."""
        return np.isfinite(self.tracks.poses[:, candidate.tracks, 0]) @ (candidate.naming.chances > 0.1)
