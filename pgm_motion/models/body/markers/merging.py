"""Second thoughts in gathering: joining tracks of one marker, and putting ghosts out of them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from pgm_motion.models.body.markers.continuation import Ties, continuation_scores
from pgm_motion.models.body.markers.gatherer import Gatherer
from pgm_motion.ops.indices import MISSING

SURE_OF_MERGING = (0.99, 0.85, 0.0)
APART = 0.025  # radii by which skin may move between two stretches of a trial
MUTUAL = -15.0  # the least log odds that the longer of two tracks continues the shorter, for them to be joined
GHOST_SECONDS = 0.5  # a track that lasts much longer is seldom a ghost
LONGEST_GHOST = 1.5  # seconds: a tracklet that lasts longer is never put out of its track
OVERLAP = 0.25  # of the lesser of two tracks: what ghosts in either may hold of it, for the two still to be joined
EVICTING = 2.0  # nats by which a tracklet must fit a track better than those in its way


def merge(gatherer: Gatherer) -> None:
    """Join tracks that were started apart, where one now proves to continue the other. The surest go first."""
    ties = gatherer.ties()
    for enough in SURE_OF_MERGING:
        sizes = (gatherer.board.owner != MISSING).sum(0)
        has_partner = _may_join(gatherer, np.arange(gatherer.tracks)).sum(1) > 0
        for track in np.argsort(sizes, kind="stable"):
            if has_partner[track] and track not in gatherer.pinned:
                _merge(gatherer, track, sizes, ties, enough)
    gatherer.drop_empty_tracks()


def _merge(gatherer: Gatherer, track: Any, sizes: np.ndarray, ties: Ties, enough: float) -> None:
    lasting = 2 * np.log(max(sizes[track] / gatherer.fps / GHOST_SECONDS, 1))
    scores = _scores_as_others(gatherer, track, ties, lasting)
    scores[(sizes < sizes[track]) & (np.arange(gatherer.tracks) >= len(gatherer.pinned))] = -np.inf
    chances = softmax(np.append(scores, 0))
    best = np.argsort(-np.append(chances[:-1], 0))[:2]
    if chances[-1] >= 0.5 or chances[best[0]] < enough:
        return
    members = np.flatnonzero(gatherer.track_of == track)
    losers = np.concatenate([_losers(gatherer, tracklet, best[0]) for tracklet in members])
    if not _may_be_ghosts(gatherer, losers) or _scores_as_others(gatherer, best[0], ties, lasting)[track] <= MUTUAL:
        return
    _evict(gatherer, losers)
    members = np.setdiff1d(members, losers)
    for tracklet in members:
        gatherer.join(tracklet, best[0])
    gatherer.candidates[members] = np.where(best < gatherer.tracks, best, MISSING)
    gatherer.chances[members] = gatherer.chances[members, :1] * chances[best]


def _losers(gatherer: Gatherer, tracklet: Any, track: Any) -> np.ndarray:
    """Those of a track that are in a tracklet's way, or the tracklet itself if it is the briefer."""
    rivals = _in_the_way(gatherer, tracklet, track)
    lengths = gatherer.tracklets.spans[2]
    return rivals if lengths[tracklet] > lengths[rivals].sum() else np.array([tracklet])


def contest(gatherer: Gatherer) -> None:
    """A ghost may have taken a track just before its marker came back. The one that fits better gets it."""
    if not gatherer.tracks:
        return
    ties = gatherer.ties()
    is_lasting = (gatherer.board.owner != MISSING).mean(0) > 0.5
    is_lasting[gatherer.pinned] = True
    is_homeless = (
        gatherer.is_open & ~np.append(is_lasting, False)[gatherer.track_of] & (gatherer.tracklets.spans[2] > 1)
    )
    homeless = np.flatnonzero(is_homeless)
    scores = np.where(is_lasting, continuation_scores(gatherer.board, ties, homeless, 0.0, True), -np.inf)
    for tracklet, track, score in zip(homeless, scores.argmax(1), scores.max(1), strict=True):
        if score < EVICTING:
            continue
        rivals = _in_the_way(gatherer, tracklet, track)
        theirs = continuation_scores(gatherer.board, ties, rivals, 0.0, False)[:, track].clip(0).sum()
        if score > theirs + EVICTING and _may_be_ghosts(gatherer, rivals):
            _evict(gatherer, rivals)
            gatherer.join(tracklet, track)
            gatherer.candidates[tracklet] = track, MISSING
            gatherer.chances[tracklet] = expit(score - theirs), 0
    gatherer.drop_empty_tracks()


def _in_the_way(gatherer: Gatherer, tracklet: Any, track: Any) -> np.ndarray:
    return np.unique(gatherer.tracklets.of_point[gatherer.board.in_the_way(tracklet, track)])


def _may_be_ghosts(gatherer: Gatherer, tracklets: np.ndarray) -> bool:
    is_brief = gatherer.tracklets.spans[2][tracklets] < LONGEST_GHOST * gatherer.fps
    return bool((is_brief & ~gatherer.is_given[tracklets]).all())


def _evict(gatherer: Gatherer, tracklets: Iterable[Any]) -> None:
    for tracklet in tracklets:
        gatherer.join(tracklet, MISSING)
        gatherer.chances[tracklet] = 0


def _may_join(gatherer: Gatherer, tracks: np.ndarray) -> np.ndarray:
    """(one of these, any track): whether the two are seldom seen at once."""
    shown = (gatherer.board.owner != MISSING).astype(np.float32)
    sizes = shown.sum(0)
    return shown[:, tracks].T @ shown < OVERLAP * np.minimum.outer(sizes[tracks], sizes)


def _scores_as_others(gatherer: Gatherer, track: Any, ties: Ties, lasting: float) -> np.ndarray:
    """The log odds that a track continues each other one."""
    members = np.flatnonzero(gatherer.track_of == track)
    may_join = _may_join(gatherer, np.array([track]))[0]
    if not may_join.any():
        return np.full(gatherer.tracks, -np.inf)
    lengths = gatherer.tracklets.spans[2][members]
    slacks = (0.0, APART) if lasting else (0.0,)
    scores = [continuation_scores(gatherer.board, ties, members, slack, True) for slack in slacks]
    return np.where(may_join, np.logaddexp.reduce(np.average(scores, 1, lengths)) + lasting, -np.inf)
