"""Recordings without labels, gathered for learning, and the tracklets that could start a body."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from pgm_motion.data.frames import Frames
from pgm_motion.data.recording import POSITIONS, Recording
from pgm_motion.errors import InputError
from pgm_motion.models.body.body_declaration import Body
from pgm_motion.models.body.frames.gaussian.appearance import Appearance
from pgm_motion.models.body.frames.pooling import CLUTTER
from pgm_motion.models.body.learning.supervised import runs_of
from pgm_motion.models.body.learning.training import features_of, names_of
from pgm_motion.models.body.tracklets.linking import LEAST_LENGTH, Tracklets, link_frames, with_velocities

MOST_FRAMES = 3000
RUN = 100  # frames that are kept together when there are too many
MOMENTS = 300  # tried as starts
NEAR = 2  # frames on each side of one, in which a hidden part may show
STILL = 0.05  # of how far most tracklets move
ADRIFT = 0.6  # radii by which a tracklet may move among the others, and still be on their body


@dataclass(frozen=True, eq=False)
class Unlabeled:
    """The frames of several recordings, end to end. The first `named` parts have labels in some of them."""

    parts: list[str]
    named: int
    tracklets: Tracklets
    given: np.ndarray  # (point,), a part or CLUTTER
    follows: np.ndarray  # (frame,), whether it comes straight after the one before
    appearance: Appearance | None
    dimensions: int

    @classmethod
    def of(cls, body: Body, recordings: Sequence[Recording], rng: np.random.Generator) -> "Unlabeled":
        assert isinstance(body.parts, int)
        features = features_of(body, recordings)
        dimensions = recordings[0].dimensions
        named = sorted({str(name) for recording in recordings for name in recording.parts})
        if len(named) > body.parts:
            raise InputError(
                f"{names_of(recordings)}: there are {len(named)} labels, so {body.parts} parts are too few"
            )
        unnamed = [name for number in range(2 * body.parts) if (name := f"part_{number + 1}") not in named]
        parts = (named + unnamed)[: body.parts]
        appearance = Appearance.blank(body, recordings, rng)
        pieces = []
        numbers = []
        given = []
        follows = []
        made = 0
        for recording in recordings:
            radius = _radius(Frames.of(recording, list(POSITIONS[:dimensions])), dimensions)
            moving = with_velocities(recording, radius) if len(features) > dimensions else recording
            pieces.append(Frames.of(moving, features, appearance.encode(moving) if appearance else None))
            linked = link_frames(moving, pieces[-1], radius)
            numbers.append(linked.of_point + made)
            given.append(pd.Index(named).get_indexer(moving.labels[pieces[-1].rows]))
            follows.append(np.diff(moving.frames, prepend=np.nan) == 1)
            made += len(linked)
        tracklets = Tracklets(Frames.joined(pieces), np.concatenate(numbers))
        whole = cls(
            parts, len(named), tracklets, np.concatenate(given), np.concatenate(follows), appearance, dimensions
        )
        return whole.excerpt(MOST_FRAMES, rng)

    @property
    def frames(self) -> Frames:
        return self.tracklets.frames

    @cached_property
    def labeled(self) -> np.ndarray:
        """Whether each frame has a label."""
        return np.bincount(self.frames.frame_of_point, self.given != CLUTTER, len(self.frames)) > 0

    @cached_property
    def open(self) -> np.ndarray:
        """(point, part): whether the point has no label, and no other point of its frame has the part's."""
        taken = np.zeros((len(self.frames), len(self.parts) + 1), bool)
        frame = self.frames.frame_of_point
        taken[frame, self.given] = True
        return ~taken[frame, :-1] & (self.given == CLUTTER)[:, None]

    def excerpt(self, most: int, rng: np.random.Generator) -> Self:
        """Runs of the frames with points, about `most` frames in all, and as many again that have labels."""
        filled = np.flatnonzero(self.frames.counts)
        labeled = np.flatnonzero(self.labeled)
        kept = np.union1d(filled[runs_of(len(filled), most, RUN, rng)], rng.permutation(labeled)[:most])
        points = self.frames.indices(kept)
        frames = replace(self.frames.take(kept), rows=np.arange(len(points)))
        tracklets = Tracklets(
            frames, np.unique(self.tracklets.of_point[points], return_inverse=True)[1].astype(np.int32)
        )
        follows = self.follows[kept] & (np.diff(kept, prepend=-2) == 1)
        return replace(self, tracklets=tracklets, given=self.given[points], follows=follows)

    def with_given(self, names: np.ndarray) -> np.ndarray:
        """These names of the points, overruled by the labels."""
        return np.where((names != CLUTTER) & self.open[np.arange(len(names)), names], names, self.given)

    def poses(self, names: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(pose, part, feature) and each one's frame, for the frames in which enough points have a name."""
        poses = np.full((len(self.frames), len(self.parts) + 1, self.frames.points.shape[1]), np.nan)
        poses[self.frames.frame_of_point, names] = self.frames.points
        used = np.flatnonzero((~np.isnan(poses[:, :-1, 0])).sum(1) >= max(2, len(self.parts) / 2))
        return poses[used, :-1], used

    @cached_property
    def plausible(self) -> np.ndarray:
        """Whether each tracklet could be on the body: it lasts, it moves, and it stays among the others that do."""
        number = self.tracklets.of_point
        frame = self.frames.frame_of_point
        places = pd.DataFrame(self.frames.points[:, : self.dimensions])
        lasts = self.tracklets.spans[2] >= LEAST_LENGTH
        if not lasts.any():
            return lasts
        travel = np.sqrt(places.groupby(number).var(ddof=0).sum(axis=1).to_numpy() / self.tracklets.spans[2] ** 2)
        moves = lasts & (travel >= STILL * np.quantile(travel[lasts], 0.8))
        pace = places.groupby(number).diff().div(pd.Series(frame).groupby(number).diff(), axis=0)[moves[number]]
        path = pace.groupby(frame[moves[number]]).median().reindex(range(len(self.frames))).fillna(0).cumsum()
        drift = np.sqrt((places - path.to_numpy()[frame]).groupby(number).var(ddof=0).sum(axis=1).to_numpy())
        return moves & (drift <= ADRIFT * _radius(self.frames.only(moves[number]), self.dimensions))

    def starts(self, count: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Names of the points to begin with: the labels, and long tracklets that are far apart at one moment."""
        if self.named == len(self.parts):
            return [self.given]
        number = self.tracklets.of_point
        wanted = len(self.parts) - self.named
        length = np.where(self.plausible, self.tracklets.spans[2], 0)
        length[number[self.given != CLUTTER]] = 0
        moments = rng.permutation(np.flatnonzero(self.labeled | (self.named == 0)))[:MOMENTS]
        options = [rows[length[number[rows]] > 0] for rows in map(self._around, moments)]
        merit = np.array(
            [np.sort(length[number[rows]])[-wanted] if len(rows) >= wanted else 0 for rows in options], float
        )
        starts: list[np.ndarray] = []
        while len(starts) < count and merit.max(initial=0) > 0:
            rows = options[merit.argmax()]
            moment = moments[merit.argmax()]
            merit[np.abs(moments - moment) <= min(merit.max(), len(self.frames) / (2 * count))] *= 0.1
            names = np.full(len(self.tracklets), CLUTTER)
            given = self.frames.indices(np.array([moment]))
            names[number[given]] = self.given[given]
            weight = np.log1p(length[number[rows]]) / (1 + np.abs(self.frames.frame_of_point[rows] - moment))
            spread = _far_apart(self.frames.points[rows, : self.dimensions], weight, wanted)
            names[number[rows[spread]]] = np.arange(self.named, len(self.parts))
            starts.append(self.with_given(names[number]))
        return starts

    def _around(self, moment: int) -> np.ndarray:
        """Of each tracklet that is seen near a frame, the point that is nearest in time."""
        near = np.clip(moment + np.array(sorted(range(-NEAR, NEAR + 1), key=abs)), 0, len(self.frames) - 1)
        run = (~self.follows).cumsum()
        rows = self.frames.indices(near[run[near] == run[moment]])
        return rows[np.unique(self.tracklets.of_point[rows], return_index=True)[1]]


def _far_apart(places: np.ndarray, weight: np.ndarray, count: int) -> list[int]:
    """Choose points one at a time, each by its weight times its distance from those chosen."""
    chosen = []
    distance = np.full(len(places), np.ptp(places))
    for _ in range(count):
        chosen.append(int((weight * (distance + 1e-9)).argmax()))
        distance = np.minimum(distance, np.linalg.norm(places - places[chosen[-1]], axis=1))
        weight[chosen[-1]] = -1
    return chosen


def _radius(frames: Frames, dimensions: int) -> float:
    """How far a frame's points usually are from their middle."""
    radii = np.linalg.norm(frames.deviation(frames.points[:, :dimensions]), axis=1)
    return float(np.median(radii[radii > 0])) if radii.any() else 1.0
