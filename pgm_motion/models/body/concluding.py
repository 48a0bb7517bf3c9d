"""From the draws of a trial's program to its individuals, verdicts and rates."""

from typing import NamedTuple

import numpy as np

from pgm_motion.data.frames import Frames
from pgm_motion.models.body.frames.pooling import decide
from pgm_motion.models.body.frames.verdicts import Verdicts
from pgm_motion.models.body.markers.evidence import Evidence
from pgm_motion.models.body.markers.marker_body import MarkerBody
from pgm_motion.models.body.markers.marker_tracks import MarkerTracks
from pgm_motion.models.body.markers.naming import NameDraws
from pgm_motion.models.scene import CompleteScene
from pgm_motion.ops.indices import MISSING

STANDING = 0.2  # the least probability at which a name that was shown stays the verdict


class Unanswered(NamedTuple):
    """What a person was shown before they answered."""

    names: np.ndarray  # (chain, draw, track)
    answers: np.ndarray  # (track, part + 1): the log likelihood that they then added


def individual_names(naming: NameDraws, individual: np.ndarray) -> np.ndarray:
    """(chain, draw, track): an individual times the number of parts, plus a part; or MISSING."""
    parts = len(naming.target.kind)
    body, part = np.divmod(naming.names, parts)
    return np.where(body < 0, MISSING, individual[body] * parts + part).astype(np.int16)


def individuals_of(naming: NameDraws, evidence: Evidence) -> np.ndarray:
    """Each body is the first individual with whom it is never seen. One that the best state lacks is the first."""
    body_of = naming.best[: len(evidence.room)] // (2 * len(naming.target.kind))
    individual = np.zeros(naming.shapes.shape[2], int)
    for body in range(1, len(individual)):
        met = body_of[evidence.clashes[body_of == body].any(0)]
        taken = individual[met[(met >= 0) & (met < body)]]
        is_given = (evidence.subject == body).any()
        individual[body] = body if is_given else np.setdiff1d(np.arange(body + 1), taken)[0]
    return individual


def shares_of(names: np.ndarray, count: int) -> np.ndarray:
    """(site, name + 1): the share of (chain, draw, site) draws with each name, and last with none."""
    sites = names.shape[-1]
    cells = np.arange(sites) * (count + 1) + names % (count + 1)
    counts = np.bincount(cells.ravel(), minlength=sites * (count + 1)).reshape(sites, count + 1)
    return (counts / (names.shape[0] * names.shape[1])).astype(np.float32)


def verdicts_of_draws(
    tracks: MarkerTracks, names: np.ndarray, joined: np.ndarray, individuals: int, parts: int, shown: Unanswered | None
) -> Verdicts:
    """The surest tracklets get their likeliest names first, and no frame has a name twice.

    Answers that only confirm what was `shown` change no verdict. After any other, a verdict stands unless it has become
    unlikely, since a near tie elsewhere would otherwise fall the other way at every answer.
    """
    count = individuals * parts
    probability = preference = _by_tracklet(tracks, names, joined, count)
    if shown:
        before = _decided(
            tracks, _by_tracklet(tracks, np.where(shown.names < count, shown.names, MISSING), joined, count)
        )
        cells = np.arange(len(before)), before
        preference = probability.copy()
        preference[cells] += 2 * ((probability[cells] >= STANDING) | _are_confirmed(tracks, before, shown.answers))
    return Verdicts.of(tracks.tracklets, probability, _decided(tracks, preference), individuals)


def _are_confirmed(tracks: MarkerTracks, verdicts: np.ndarray, answers: np.ndarray) -> bool:
    """Whether the answers allow the verdict of each track's longest tracklet."""
    longest_first = np.argsort(-tracks.tracklets.spans[2], kind="stable")
    track, place = np.unique(tracks.track_of[longest_first], return_index=True)
    verdict = verdicts[longest_first[place]]
    part = np.where(verdict == MISSING, MISSING, verdict % (answers.shape[1] - 1))
    return bool((answers[track, part] == answers[track].max(1))[track != MISSING].all())


def _by_tracklet(tracks: MarkerTracks, names: np.ndarray, joined: np.ndarray, count: int) -> np.ndarray:
    names = np.pad(names, ((0, 0), (0, 0), (0, 1)), constant_values=MISSING)
    probability = shares_of(names, count)[tracks.track_of]
    probability[tracks.joins.tracklets] = shares_of(np.take_along_axis(names, joined, 2), count)
    return probability


def _decided(tracks: MarkerTracks, preference: np.ndarray) -> np.ndarray:
    first, last, length = tracks.tracklets.spans
    order = np.lexsort((-length, -preference[:, :-1].max(1)))
    return decide(preference, order, first, last, len(tracks.tracklets.frames))


def scene_of(fitted: MarkerBody, frames: Frames, verdicts: Verdicts) -> CompleteScene:
    """The rates that the verdicts show."""
    seen = (verdicts.labels != MISSING).sum(2)
    return CompleteScene(
        window=fitted.usual_scene().window,
        presence=((seen > 0).sum() + 1) / (seen.size + 2),
        detection=(seen.sum() + 1) / ((seen > 0).sum() * len(fitted.parts) + 2),
        clutter=(len(frames.points) - seen.sum()) / len(frames),
        bodies=seen.shape[1],
    )
