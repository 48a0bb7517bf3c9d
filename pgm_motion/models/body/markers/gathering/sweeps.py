"""Growing tracks: each sweep places the tracklets that keep some track's distances."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.special import softmax

from pgm_motion.models.body.markers import distance_beam
from pgm_motion.models.body.markers.gathering.board import Board
from pgm_motion.models.body.markers.gathering.continuation import LAGGING, Ties, continuation_scores
from pgm_motion.models.body.markers.gathering.falling import strays
from pgm_motion.models.body.markers.proposal_laws import MOVES, STILL
from pgm_motion.models.body.markers.spacing import TrackSpacing, growth_order, nearest, spacing_of
from pgm_motion.models.body.tracklets.linking import Tracklets
from pgm_motion.ops.indices import MISSING

KEY_FRAMES = 120  # on which distances are measured
NEIGHBOURS = 10
LEAST_LENGTH = 3  # frames
NOISE = 0.008  # radii by which the steadiest distance may still differ
UNSEEN = 0.15  # of a distance: what poses that two tracks have not shown together may change it by
POSES_SHOWN = 0.25  # seconds together, after which half of that remains
RETURNING = 1.5  # the log odds that a marker which is nearly always there has come back, before any distance is seen
SURE = (0.998, 0.9)  # the surest are accepted first, lest a ghost take a track that its own marker will come back to
UNTIED = 0.2  # radii: the deviation of a track's second steadiest distance, above which it is on no body
APART = 0.025  # radii by which skin may move between two stretches of a trial
UNREACHABLE = -10.0  # log odds
BEAM = 200
BEAM_A_FRAME = 12  # less is spent on tracklets that are brief, of which there can be new ones in every frame
BEAM_TIES = 4
MOST_RETRIED = 40  # with more unplaced tracklets in a frame, each is tried only once in a sweep
OUT_OF_REACH = 2.5  # radii from all that moves, for most of the time: such a still point is no part of a body


@dataclass(eq=False)
class Gatherer:
    tracklets: Tracklets
    board: Board
    fps: float
    radius: float
    track_of: np.ndarray  # (tracklet,)
    is_open: np.ndarray  # (tracklet,): whether it is gathered. The briefest wait until the end
    is_scenery: np.ndarray  # (tracklet,)
    is_given: np.ndarray  # (tracklet,): whether it has a kept name
    left: np.ndarray  # (tracklet,): the track from which it has strayed, or MISSING
    pinned: range = range(0)  # the tracks that were given

    @classmethod
    def of(cls, tracklets: Tracklets, radius: float, fps: float) -> "Gatherer":
        board = Board.of(tracklets, radius)
        count = len(tracklets)
        is_scenery = _scenery(tracklets, board)
        is_open = ~is_scenery & (tracklets.spans[2] >= min(LEAST_LENGTH, len(tracklets.frames)))
        is_given = np.zeros(count, bool)
        track_of, left = np.full((2, count), MISSING, np.int16)
        return cls(tracklets, board, fps, radius, track_of, is_open, is_scenery, is_given, left)

    @property
    def tracks(self) -> int:
        return self.board.owner.shape[1]

    def start_given(self, given: np.ndarray) -> None:
        for number in np.unique(given[given != MISSING]):
            self._start([np.flatnonzero(given == number)])
        self.is_given = given != MISSING
        self.pinned = range(self.tracks)

    def grow(self, rounds: int) -> None:
        """Continue the tracks as far as they go, and start more at the frame where most is left over."""
        for number in range(rounds):
            if number or 2 * self.tracks > np.median(self.tracklets.frames.counts):  # a few have no neighbours to go by
                self._continue_all()
            left = self.is_open & (self.track_of == MISSING)
            if not left.any():
                return
            frame = self.richest_frame(left)
            alive = self.alive(frame)
            self.start_apart(alive[left[alive]])
        self._continue_all()

    def drop_empty_tracks(self) -> None:
        kept = np.isin(np.arange(self.tracks), self.track_of)
        numbers = np.append(np.where(kept, kept.cumsum() - 1, MISSING), MISSING).astype(np.int16)
        self.board = self.board._replace(owner=np.ascontiguousarray(self.board.owner[:, kept]))
        self.track_of = numbers[self.track_of]
        self.left = numbers[self.left]

    def sweep_up(self) -> None:
        """Place the briefest tracklets too. They start no track."""
        self.is_open = ~self.is_scenery
        self.sweep(self.ties(), 0.5)

    def reachable(self, tracklets: np.ndarray, spacing: TrackSpacing) -> np.ndarray:
        """(one of these, track): whether it is anywhere near where that track's own neighbours put it."""
        return continuation_scores(self.board, self.ties(spacing), tracklets, APART, True) > UNREACHABLE

    def start_apart(self, tracklets: np.ndarray) -> None:
        """Give each a track of its own."""
        self._start([[tracklet] for tracklet in tracklets])

    def sizes(self) -> np.ndarray:
        """Each track's number of points."""
        return np.bincount(self.track_of + 1, self.tracklets.spans[2], self.tracks + 1)[1:]

    def overlaps(self) -> np.ndarray:
        """(track, track): the number of frames that show both."""
        shown = (self.board.owner != MISSING).astype(np.float32)
        return shown.T @ shown

    def without(self, astray: np.ndarray) -> "Gatherer":
        """Cut the tracklets where they leave their tracks, and free those stretches."""
        tracklets, parents = self.tracklets.cut(astray)
        cut = Gatherer.of(tracklets, self.radius, self.fps)
        stays = np.ones(len(tracklets), bool)
        stays[tracklets.of_point[astray]] = False
        cut.board = cut.board.with_tracks(self.tracks)._replace(is_astray=astray)
        for tracklet in np.flatnonzero(stays & (self.track_of[parents] != MISSING)):
            cut.join(tracklet, self.track_of[parents[tracklet]])
        cut.left[~stays] = self.track_of[parents[~stays]]
        cut.is_given = self.is_given[parents] & stays
        cut.pinned = self.pinned
        return cut

    def spacing(self) -> TrackSpacing:
        spacing = spacing_of(self.board.poses(self.key_frames()))
        lengths = self.sizes() / self.fps
        shown = spacing.frames.diagonal().clip(1)
        seconds = np.minimum.outer(lengths, lengths) * spacing.frames / np.minimum.outer(shown, shown)
        return TrackSpacing(spacing.median, spacing.deviation, seconds)

    def ties(self, spacing: TrackSpacing | None = None) -> Ties:
        spacing = spacing or self.spacing()
        unseen = UNSEEN * spacing.median * POSES_SHOWN / (POSES_SHOWN + spacing.seconds)
        variance = NOISE**2 + unseen**2 + spacing.deviation**2
        brevity = 1 - self.sizes() / self.sizes().max(initial=1)
        looseness = np.sqrt(variance) * (1 + brevity) + 0.03 * spacing.median
        log_prior = RETURNING + 2 * np.log(1 - brevity + 1e-3)
        neighbours = nearest(looseness, NEIGHBOURS)
        log_prior += LAGGING * (np.take_along_axis(spacing.deviation, neighbours[:, :2], 1) > UNTIED).any(1)
        log_prior[self.pinned] = RETURNING  # what a person has named is no ghost
        return Ties(spacing.median, variance, log_prior, neighbours)

    def strays(self) -> np.ndarray:
        spacing = spacing_of(self.board.poses(self.key_frames()))
        shown = spacing.frames.diagonal()
        neighbours = nearest(spacing.early * np.sqrt(shown.max(initial=1) / shown.clip(1)), NEIGHBOURS)
        return strays(self.board, spacing, neighbours, self.track_of)

    def key_frames(self) -> np.ndarray:
        """Spread through the trial, with a few more for each track that those would miss."""
        shown = self.board.owner != MISSING
        filled = np.flatnonzero(shown.any(1))
        keys = filled[:: 1 + len(filled) // KEY_FRAMES]
        rare = [np.flatnonzero(shown[:, track]) for track in np.flatnonzero(shown[keys].sum(0) < 5)]
        return np.unique(np.concatenate([keys, *(frames[:: 1 + len(frames) // 5] for frames in rare)]))

    def _continue_all(self) -> None:
        """Each sweep measures the distances again, over more of the trial."""
        lengths = self.tracklets.spans[2]
        for enough in SURE:
            while self.tracks and (self.is_open & (self.track_of == MISSING)).any():
                before = lengths[self.track_of != MISSING].sum()
                self.sweep(self.ties(), enough)
                if lengths[self.track_of != MISSING].sum() <= 1.02 * before:
                    break

    def sweep(self, ties: Ties, enough: float) -> None:
        """Outwards from the frame where most tracks are, so that each tracklet meets those that were joined before."""
        if not self.tracks:
            return
        waiting = self.is_open & (self.track_of == MISSING)
        first, last = self.tracklets.spans[:2]
        centre = (self.board.owner != MISSING).sum(1).argmax()
        left = np.flatnonzero(waiting)
        for tracklet in left[np.maximum(first[left] - centre, centre - last[left]).argsort(kind="stable")]:
            if waiting[tracklet]:
                frame = self.board.best_frame(tracklet)
                alive = self.alive(frame)
                is_waiting = self.is_open[alive] & (self.track_of[alive] == MISSING)
                if is_waiting.sum() > MOST_RETRIED:
                    is_waiting &= waiting[alive]
                places = self.board.places[self.board.start[frame] : self.board.start[frame + 1]][is_waiting]
                self._place(alive[is_waiting].astype(int), places, ties, enough)
                waiting[alive] = False

    def _place(self, group: np.ndarray, places: np.ndarray, ties: Ties, enough: float) -> None:
        """Find tracks for some tracklets that share a frame, jointly."""
        alone = continuation_scores(self.board, ties, group, 0.0, False)
        possible = alone.max(1) > -distance_beam.MARGIN / 2
        if not possible.any():
            return
        group = group[possible]
        width = min(BEAM, BEAM_A_FRAME * int(self.tracklets.spans[2][group].max()))
        chances = _joint_chances(alone[possible], places[possible], ties, width)
        for tracklet, row in zip(group, chances, strict=True):
            if row.max() >= enough:
                self.join(tracklet, row.argmax())
        if (joined := self.track_of[group] != MISSING).sum() > 1:  # each must also fit now that the others are there
            scores = continuation_scores(self.board, ties, group[joined], 0.0, False)
            fits = softmax(np.column_stack([scores, np.zeros(len(scores))]), axis=1)[:, :-1]
            chances[joined] = np.minimum(chances[joined], fits)
            for tracklet in group[joined & (chances.max(1) < enough)]:
                self.join(tracklet, MISSING)

    def _start(self, groups: list) -> None:
        first = self.tracks
        self.board = self.board.with_tracks(first + len(groups))
        for track, group in enumerate(groups, first):
            for tracklet in group:
                self.join(tracklet, track)

    def join(self, tracklet: Any, track: Any) -> None:
        self.board.move(tracklet, self.track_of[tracklet], track)
        self.track_of[tracklet] = track

    def alive(self, frame: int) -> np.ndarray:
        return self.tracklets.of_point[self.board.start[frame] : self.board.start[frame + 1]]

    def richest_frame(self, left: np.ndarray) -> int:
        worth = np.where(left, np.sqrt(self.tracklets.spans[2]), 0)[self.tracklets.of_point]
        return int(np.bincount(self.board.frame, worth).argmax())


def _joint_chances(alone: np.ndarray, places: np.ndarray, ties: Ties, width: int) -> np.ndarray:
    """(tracklet, track), from a beam over tracklets that are at these places in one frame."""
    if len(alone) == 1:
        return softmax(np.append(alone, 0))[None, :-1]
    distances = cdist(places, places)
    order = growth_order(distances, np.argmax(alone.max(1) - np.sort(distances)[:, :4].mean(1), keepdims=True))
    distances = distances[np.ix_(order, order)]
    earlier = nearest(np.where(np.tri(len(order), dtype=bool), distances, np.inf), BEAM_TIES)
    apart = np.take_along_axis(distances, earlier, 1)
    hypotheses, scores = distance_beam.by_distances(alone[order], earlier, apart, ties.distance, ties.variance, width)
    chances = np.zeros((len(order), alone.shape[1] + 1))
    np.add.at(chances, (order, hypotheses), softmax(scores)[:, None])
    return chances[:, :-1]


def _scenery(tracklets: Tracklets, board: Board) -> np.ndarray:
    """The still tracklets at places that mostly show a point, and that whatever moves is seldom near."""
    extent = board.extents()
    moves = extent > 2 * MOVES
    still = np.flatnonzero(extent < STILL)
    places = board.places[board.by_tracklet[board.first[still]]]
    is_shown = []
    is_near = []
    for frame in np.linspace(0, len(board.start) - 2, 12).astype(int):
        rows = slice(board.start[frame], board.start[frame + 1])
        points = board.places[rows]
        moving = points[moves[tracklets.of_point[rows]]]
        is_shown.append(KDTree(points).query(places)[0] < STILL)
        if len(moving) > 3:
            is_near.append(KDTree(moving).query(places)[0] < OUT_OF_REACH)
    scenery = np.zeros(len(tracklets), bool)
    if is_near:
        scenery[still] = (np.mean(is_shown, axis=0) > 0.5) & (np.mean(is_near, axis=0) < 0.5)
    return scenery
