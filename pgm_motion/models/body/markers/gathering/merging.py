"""Second thoughts in gathering: joining tracks of one marker."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.special import softmax

from pgm_motion.models.body.markers.gathering.continuation import Ties, continuation_scores
from pgm_motion.models.body.markers.gathering.sweeps import APART, Gatherer
from pgm_motion.ops.indices import MISSING

SURE_OF_MERGING = (0.99, 0.85, 0.0)
MUTUAL = -15.0  # the least log odds that the longer of two tracks continues the shorter, for them to be joined
GHOST_SECONDS = 0.5  # a track that lasts much longer is seldom a ghost
LONGEST_GHOST = 1.5  # seconds: a tracklet that lasts longer is never put out of its track
OVERLAP = 0.5  # of the lesser of two tracks: what ghosts in either may hold of it, for the two still to be joined


def merge(gatherer: Gatherer) -> None:
    """Join tracks that were started apart, where one now proves to continue the other. The surest go first."""
    if not _may_join(gatherer.overlaps()).any():
        return
    ties = gatherer.ties()
    for enough in SURE_OF_MERGING:
        sizes = gatherer.sizes()
        may_join = _may_join(gatherer.overlaps())
        for track in np.argsort(sizes, kind="stable"):
            is_free = may_join[track].any() and track not in gatherer.pinned
            if is_free and _merge(gatherer, track, sizes, may_join[track], ties, enough):
                may_join = _may_join(gatherer.overlaps())
    gatherer.drop_empty_tracks()


def _merge(gatherer: Gatherer, track: Any, sizes: np.ndarray, may_join: np.ndarray, ties: Ties, enough: float) -> bool:
    lasting = 2 * np.log(max(sizes[track] / gatherer.fps / GHOST_SECONDS, 1))
    scores = _scores_as_others(gatherer, track, ties, lasting)
    scores[~may_join] = -np.inf
    scores[(sizes < sizes[track]) & (np.arange(gatherer.tracks) >= len(gatherer.pinned))] = -np.inf
    chances = softmax(np.append(scores, 0))
    best = np.argsort(-np.append(chances[:-1], 0))[:2]
    if chances[-1] >= 0.5 or chances[best[0]] < enough:
        return False
    members = np.flatnonzero(gatherer.track_of == track)
    losers = np.concatenate([_losers(gatherer, tracklet, best[0]) for tracklet in members])
    if not _may_be_ghosts(gatherer, losers) or _scores_as_others(gatherer, best[0], ties, lasting)[track] <= MUTUAL:
        return False
    _evict(gatherer, losers)
    members = np.setdiff1d(members, losers)
    for tracklet in members:
        gatherer.join(tracklet, best[0])
    return True


def _losers(gatherer: Gatherer, tracklet: Any, track: Any) -> np.ndarray:
    """Those of a track that are in a tracklet's way, or the tracklet itself if it is the briefer."""
    rivals = _in_the_way(gatherer, tracklet, track)
    lengths = gatherer.tracklets.spans[2]
    return rivals if lengths[tracklet] > lengths[rivals].sum() else np.array([tracklet])


def _in_the_way(gatherer: Gatherer, tracklet: Any, track: Any) -> np.ndarray:
    return np.unique(gatherer.tracklets.of_point[gatherer.board.in_the_way(tracklet, track)])


def _may_be_ghosts(gatherer: Gatherer, tracklets: np.ndarray) -> bool:
    is_brief = gatherer.tracklets.spans[2][tracklets] < LONGEST_GHOST * gatherer.fps
    return bool((is_brief & ~gatherer.is_given[tracklets]).all())


def _evict(gatherer: Gatherer, tracklets: Iterable[Any]) -> None:
    for tracklet in tracklets:
        gatherer.join(tracklet, MISSING)


def _may_join(overlaps: np.ndarray) -> np.ndarray:
    """(track, track): whether the two are seldom seen at once."""
    return overlaps < OVERLAP * np.minimum.outer(overlaps.diagonal(), overlaps.diagonal())


def _scores_as_others(gatherer: Gatherer, track: Any, ties: Ties, lasting: float) -> np.ndarray:
    """The log odds that a track continues each other one."""
    members = np.flatnonzero(gatherer.track_of == track)
    lengths = gatherer.tracklets.spans[2][members]
    slacks = (0.0, APART) if lasting else (0.0,)
    scores = [continuation_scores(gatherer.board, ties, members, slack, True) for slack in slacks]
    return np.logaddexp.reduce(np.average(scores, 1, lengths)) + lasting
