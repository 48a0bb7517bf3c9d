"""Gathering tracklets into tracks, each of one physical marker, by the trial's own distances alone.

The tracklets of one frame start the tracks. Another tracklet continues a track if it keeps that one's distances from
its steadiest neighbours; its rivals are a point that is merely near there, and one that is anywhere. What continues no
track starts further ones. No name plays a part, so how this person's markers were placed does not matter.
"""

from typing import NamedTuple

import numpy as np

from pgm_motion.models.body.markers.gatherer import KEY_FRAMES, Gatherer
from pgm_motion.models.body.markers.merging import contest, merge
from pgm_motion.models.body.markers.spacing import nearest, spacing_of
from pgm_motion.models.body.tracklets.kept import Kept
from pgm_motion.models.body.tracklets.linking import Tracklets
from pgm_motion.ops.indices import MISSING

ROUNDS = 8  # of starting further tracks


class Tracks(NamedTuple):
    """Lengths are in body radii."""

    tracklets: Tracklets  # cut wherever one left its track
    chances: np.ndarray  # (tracklet, 2): of its likeliest tracks
    candidates: np.ndarray  # (tracklet, 2): those, or MISSING
    track_of: np.ndarray  # (tracklet,): the one that it is in, or MISSING
    poses: np.ndarray  # (key frame, track, axis)
    coverage: np.ndarray  # (track,): the share that it is seen of the frames that show its surroundings
    travel: np.ndarray  # (track,): the furthest that one of its tracklets goes


def gather(tracklets: Tracklets, radius: float, fps: float, kept: Kept | None = None) -> Tracks:
    """`radius` is in the recording's unit. The tracklets that have one kept name are one track from the start."""
    gatherer = Gatherer.of(tracklets, radius, fps)
    if kept:
        gatherer.start_given(kept.of_tracklet)
    gatherer.grow(ROUNDS)
    merge(gatherer)
    astray = gatherer.strays()
    if kept:
        astray &= kept.of_point == MISSING
    if astray.any():
        gatherer = gatherer.without(astray)
        gatherer.grow(1)
        merge(gatherer)
    contest(gatherer)
    return _finish(gatherer)


def _finish(gatherer: Gatherer) -> Tracks:
    _free_scraps(gatherer)
    gatherer.sweep(gatherer.ties(), 0.5)
    poses = gatherer.board.poses(gatherer.key_frames())
    travel = np.zeros(gatherer.tracks + 1)
    np.maximum.at(travel, gatherer.track_of, gatherer.board.extents())
    coverage = _coverage(gatherer, poses)
    return Tracks(
        gatherer.tracklets, gatherer.chances, gatherer.candidates, gatherer.track_of, poses, coverage, travel[:-1]
    )


def _free_scraps(gatherer: Gatherer) -> None:
    """Undo the brief tracks that were made of lone points, as where two markers pass too close to be linked."""
    longest = np.zeros(gatherer.tracks + 1, int)
    np.maximum.at(longest, gatherer.track_of, gatherer.tracklets.spans[2])
    is_scrap = (longest[:-1] == 1) & ((gatherer.board.owner != MISSING).mean(0) < 0.5)
    is_scrap[gatherer.pinned] = False
    for tracklet in np.flatnonzero(np.append(is_scrap, False)[gatherer.track_of]):
        gatherer.join(tracklet, MISSING)
    gatherer.drop_empty_tracks()


def _coverage(gatherer: Gatherer, poses: np.ndarray) -> np.ndarray:
    """A gap from which a track returns counts half, since a ghost does not return.

    It is not missed where its neighbours are unseen too, nor where its marker is seen to have come off.
    """
    frames = np.linspace(0, len(gatherer.board.owner) - 1, min(len(gatherer.board.owner), 10 * KEY_FRAMES)).astype(int)
    shown = gatherer.board.owner[frames] != MISSING
    near = nearest(spacing_of(poses).median / np.sqrt(shown.mean(0) + 1e-6), 4)
    could_show = np.pad(shown, ((0, 0), (0, 1)), constant_values=True)[:, near].sum(2) >= min(3, near.shape[1])
    first, last = gatherer.tracklets.spans[:2]
    for tracklet in np.flatnonzero(gatherer.left != MISSING):
        could_show[(first[tracklet] <= frames) & (frames <= last[tracklet]), gatherer.left[tracklet]] = False
    spanned = np.maximum.accumulate(shown) & np.maximum.accumulate(shown[::-1])[::-1] & could_show
    return (shown.sum(0) + (shown | spanned).sum(0)) / 2 / (shown | could_show).sum(0).clip(1)
