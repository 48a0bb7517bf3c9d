"""A trial's tracks, each of one physical marker, and the doubt about which tracklets they hold.

No name plays a part, so how this person's markers were placed does not matter.
"""

from typing import NamedTuple

import numpy as np

from pgm_motion.models.body.markers.density import IMPOSSIBLE
from pgm_motion.models.body.markers.evidence import LASTING, LEAST_COVERAGE
from pgm_motion.models.body.markers.gathering.merging import LONGEST_GHOST, merge
from pgm_motion.models.body.markers.gathering.sweeps import KEY_FRAMES, Gatherer
from pgm_motion.models.body.markers.joining.field import Field, JoinCosts
from pgm_motion.models.body.markers.joining.kempe import sample_joins
from pgm_motion.models.body.markers.joining.neighbourhoods import Layout
from pgm_motion.models.body.markers.spacing import nearest
from pgm_motion.models.body.markers.trial_priors import JoinPriors
from pgm_motion.models.body.tracklets.kept import Kept
from pgm_motion.models.body.tracklets.linking import Tracklets
from pgm_motion.ops.indices import MISSING

ROUNDS = 8  # of starting further tracks
CLIMBS = 3  # after each of which the tracks' distances are measured again
COOLING = np.repeat([1.0, 0.5, 0.01], [30, 5, 5])
DEFINING = 2 / 3  # of a track: a tracklet that holds more is that track


class MarkerTracks(NamedTuple):
    """Lengths are in body radii."""

    tracklets: Tracklets
    track_of: np.ndarray  # (tracklet,): its likeliest, or MISSING
    joins: Field
    poses: np.ndarray  # (key frame, track, axis)
    coverage: np.ndarray  # (track,): the share that it is seen of the frames that show its surroundings
    travel: np.ndarray  # (track,): the furthest that one of its tracklets goes
    clashes: np.ndarray  # (track, track): whether any frame shows both


def find_tracks(
    tracklets: Tracklets, radius: float, fps: float, priors: JoinPriors, kept: Kept | None = None
) -> MarkerTracks:
    """`radius` is in the recording's unit. The tracklets that have one kept name are one track."""
    gatherer = propose_tracks(tracklets, radius, fps, kept)
    layout = Layout.of(gatherer.board, gatherer.tracklets.of_point, fps)
    for climb in range(CLIMBS + 1):
        gatherer.drop_empty_tracks()
        factors = factors_of(gatherer, layout, priors)
        movable = movable_tracklets(gatherer, factors.coverage)
        may_leave = ~_are_defining(gatherer)[movable]  # a track of its own is as good as none, and may yet be named
        is_proposed = np.column_stack([gatherer.reachable(movable, factors.spacing), may_leave])
        field = factors.field(gatherer.track_of, movable, gatherer.tracklets.spans, is_proposed)
        if climb == CLIMBS or not _cool(gatherer, field, climb):
            break
    poses = gatherer.board.poses(gatherer.key_frames())
    travel = np.zeros(gatherer.tracks + 1)
    np.maximum.at(travel, gatherer.track_of, gatherer.board.extents())
    coverage = factors.coverage
    return MarkerTracks(
        gatherer.tracklets, gatherer.track_of, field, poses, coverage, travel[:-1], gatherer.overlaps() > 0
    )


def bearing(tracks: MarkerTracks, kept: Kept) -> MarkerTracks | None:
    """The same tracks, in which each named point stays where it is. None if they cannot have those names."""
    points = np.flatnonzero(kept.of_point != MISSING)
    tracklet = tracks.tracklets.of_point[points]
    track = tracks.track_of[tracklet]
    if (track == MISSING).any():
        return None
    part = kept.part[kept.of_point[points]]
    name = np.where(part == MISSING, MISSING, kept.of_point[points])
    is_one_name = name == name[:, None]
    is_one_track = track == track[:, None]
    are_two_markers = tracks.clashes[np.ix_(track, track)] & ~is_one_track
    if (is_one_track & ~is_one_name).any() or (are_two_markers & is_one_name & (name != MISSING)).any():
        return None
    unary = tracks.joins.unary.copy()
    unary[np.isin(tracks.joins.tracklets, tracklet), 1:] = IMPOSSIBLE
    return tracks._replace(joins=tracks.joins._replace(unary=unary))


def factors_of(gatherer: Gatherer, layout: Layout, priors: JoinPriors) -> JoinCosts:
    spacing = gatherer.spacing()
    coverage = _coverage(gatherer, spacing.median)
    points = gatherer.tracklets.spans[2][~gatherer.is_scenery].sum()
    clutter = 1 - gatherer.sizes()[coverage > LASTING].sum() / max(points, 1)
    return JoinCosts(layout, spacing, coverage, max(float(clutter), 0), priors)


def _cool(gatherer: Gatherer, field: Field, seed: int) -> bool:
    """Take up a likelier state of the field, and say whether it differs."""
    chosen = sample_joins(field, COOLING, seed)[-1]
    moved = np.flatnonzero(chosen)
    for tracklet in field.tracklets[moved]:
        gatherer.join(tracklet, MISSING)
    for tracklet, track in zip(field.tracklets[moved], field.options[moved, chosen[moved]], strict=True):
        gatherer.join(tracklet, track)
    put_out = field.tracklets[moved][field.options[moved, chosen[moved]] == MISSING]
    is_lasting = gatherer.tracklets.spans[2][put_out] > LONGEST_GHOST * gatherer.fps
    gatherer.start_apart(put_out[is_lasting])  # so that it may yet be named
    return bool(len(moved))


def propose_tracks(tracklets: Tracklets, radius: float, fps: float, kept: Kept | None) -> Gatherer:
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
    gatherer.sweep_up()
    return gatherer


def movable_tracklets(gatherer: Gatherer, coverage: np.ndarray) -> np.ndarray:
    """Those whose track is a site. The others have a kept name, stand far from all that moves, or define a track.

    So do those of one rich frame, or two whole tracks could exchange their numbers.
    """
    is_lasting = np.append(coverage > LASTING, False)[gatherer.track_of]
    is_anchor = _are_defining(gatherer)
    is_anchor[gatherer.alive(gatherer.richest_frame(is_lasting))] = True
    return np.flatnonzero(~gatherer.is_scenery & ~gatherer.is_given & ~(is_anchor & is_lasting))


def _are_defining(gatherer: Gatherer) -> np.ndarray:
    sizes = np.append(gatherer.sizes(), np.inf)[gatherer.track_of]
    return gatherer.tracklets.spans[2] > DEFINING * sizes


def _coverage(gatherer: Gatherer, distances: np.ndarray) -> np.ndarray:
    """A gap from which a track returns counts half, since a ghost does not return.

    It is not missed where its neighbours are unseen too, nor where its marker is seen to have come off.
    """
    frames = np.linspace(0, len(gatherer.board.owner) - 1, min(len(gatherer.board.owner), 10 * KEY_FRAMES)).astype(int)
    shown = gatherer.board.owner[frames] != MISSING
    near = nearest(distances / np.sqrt(shown.mean(0) + 1e-6), 4)
    could_show = np.pad(shown, ((0, 0), (0, 1)), constant_values=True)[:, near].sum(2) >= min(3, near.shape[1])
    first, last = gatherer.tracklets.spans[:2]
    for tracklet in np.flatnonzero(gatherer.left != MISSING):
        could_show[(first[tracklet] <= frames) & (frames <= last[tracklet]), gatherer.left[tracklet]] = False
    spanned = np.maximum.accumulate(shown) & np.maximum.accumulate(shown[::-1])[::-1] & could_show
    coverage = (shown.sum(0) + (shown | spanned).sum(0)) / 2 / (shown | could_show).sum(0).clip(1)
    return coverage.clip(LEAST_COVERAGE)
