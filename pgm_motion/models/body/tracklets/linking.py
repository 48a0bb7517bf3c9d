"""A recording's tracklets, and the velocities that they imply."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from pgm_motion.data.frames import Frames
from pgm_motion.data.recording import POSITIONS, VELOCITIES, Recording
from pgm_motion.errors import InputError
from pgm_motion.models.body.tracklets.nearest_links import GATE, link, spans, split
from pgm_motion.models.body.tracklets.rigid_links import link_rigidly

LEAST_LENGTH = 3  # a first link is a guess until the next bears it out
LONG = 10  # frames
MOSTLY = 0.7  # with this share of points in long tracklets, short ones are trusted too
SHUFFLED = 500  # frames that are linked out of order, to see what chance does
CHANCE = 0.01  # the share of kept tracklets that chance may explain
SMOOTHING = 0.035  # seconds on each side over which a velocity is measured, since a single step is mostly noise
ASSUMED_FPS = 100.0  # where no rate is known


@dataclass(frozen=True, eq=False)
class Tracklets:
    """`of_point` numbers the tracklet of each of the frames' points."""

    frames: Frames
    of_point: np.ndarray

    @classmethod
    def alone(cls, frames: Frames) -> "Tracklets":
        return cls(frames, np.arange(len(frames.points), dtype=np.int32))

    @cached_property
    def spans(self) -> np.ndarray:
        """Rows of first frame, last frame and number of points."""
        return spans(self.frames.start, self.of_point)

    def __len__(self) -> int:
        return self.spans.shape[1]

    def without_short(self, least: int) -> "Tracklets":
        """Break up the tracklets with fewer points than this, each point becoming one of its own."""
        long = self.spans[2] >= least
        numbers = (long.cumsum(dtype=np.int32) - 1)[self.of_point]
        alone = ~long[self.of_point]
        numbers[alone] = long.sum() + np.arange(alone.sum())
        return Tracklets(self.frames, numbers)

    def cut(self, kind: np.ndarray) -> "tuple[Tracklets, np.ndarray]":
        """Start a new tracklet wherever a point's `kind` is not its last one's. Also returns what each was part of."""
        numbers, parents = split(self.of_point, kind.astype(np.int32), len(self))
        return Tracklets(self.frames, numbers), parents

    def continued(self) -> np.ndarray:
        """For each frame, whether a tracklet reaches it from an earlier one."""
        first = self.spans[0]
        last = self.spans[1]
        size = len(self.frames) + 1
        return (np.bincount(first + 1, minlength=size) - np.bincount(last + 1, minlength=size)).cumsum()[:-1] > 0


def link_markers(recording: Recording, frames: Frames, radius: float) -> Tracklets:
    """Link the points of a recording in 3D, most of which keep their distances from their neighbours."""
    places = np.divide(frames.points, radius, dtype=np.float32, order="C")
    return Tracklets(frames, link_rigidly(frames.start, recording.ticks, places))


def link_frames(recording: Recording, frames: Frames, radius: float) -> Tracklets:
    """Link a recording's points. `radius` is the body's, in the recording's unit."""
    axes = recording.dimensions
    fps = recording.rate()
    moving = frames.points.shape[1] > axes and fps
    steps = np.ascontiguousarray(frames.points[:, axes:] / fps if moving else frames.points[:0, :axes])
    track = np.zeros(0, np.int32)
    if "track" in recording.table:
        given = recording.table["track"]
        numbered = given.to_numpy(np.int32) if given.dtype.kind == "i" else pd.factorize(given.mask(given == ""))[0]
        track = numbered[frames.rows].astype(np.int32, copy=False)
    positions = np.ascontiguousarray(frames.points[:, :axes])
    linked = Tracklets(frames, link(frames.start, recording.ticks, positions, steps, track, float(radius)))
    length = linked.spans[2]
    least = LEAST_LENGTH
    if length[length >= min(LONG, len(frames))].sum() < MOSTLY * len(positions):
        # Most points come and go, or the frames are unrelated. Keep the lengths that shuffled frames hardly reach.
        order = np.random.default_rng(0).permutation(len(frames))[:SHUFFLED]
        rows = frames.indices(order)
        start = frames.take(order).start
        chance = link(
            start, np.arange(len(order)), positions[rows], steps[rows] if moving else steps, track[:0], float(radius)
        )
        lengths = _moving_lengths(linked.of_point, positions, radius), _moving_lengths(chance, positions[rows], radius)
        real, null = (_share_at_least(sizes, length.max(initial=0) + 2) for sizes in lengths)
        least = max(least, int(np.argmax((null <= CHANCE * real) & (real > CHANCE))) or len(real))
    return linked.without_short(least)


def _moving_lengths(tracklet: np.ndarray, positions: np.ndarray, radius: float) -> np.ndarray:
    """Without the long tracklets that stand still, which shuffling cannot break."""
    length = np.bincount(tracklet)
    strays = pd.DataFrame(positions).groupby(tracklet).var().sum(axis=1).to_numpy()
    return length[(length < LONG) | (strays > (GATE * radius) ** 2)]


def _share_at_least(lengths: np.ndarray, size: int) -> np.ndarray:
    """For each length up to `size`, the share of points in tracklets at least that long."""
    return np.bincount(lengths, lengths, size)[::-1].cumsum()[::-1][:size] / max(lengths.sum(), 1)


def with_velocities(recording: Recording, radius: float | None) -> Recording:
    """Fill in missing velocities from each point's movement over the frames around it.

    Points are followed by linking or, without a `radius`, by their labels.
    """
    table = recording.table
    axes = recording.dimensions
    names = list(VELOCITIES[:axes])
    if recording.has_velocity and not table[names].isna().any(axis=None):
        return recording
    if not (fps := recording.rate()):
        if recording.has_velocity:
            return recording
        raise InputError(f"{recording.name} has no velocities, and no times to derive them from; give its frame rate")
    frames = Frames.of(recording, list(POSITIONS[:axes]))
    rows = table.iloc[frames.rows].assign(frame=recording.ticks[frames.frame_of_point])
    by_label = [rows[key] for key in ("individual", "label") if key in rows]
    followed = rows[["frame", *POSITIONS[:axes]]].groupby(
        link_frames(recording, frames, radius).of_point if radius else by_label, observed=True
    )
    before = after = rows[["frame", *POSITIONS[:axes]]]
    for reach in range(1, max(1, round(SMOOTHING * fps)) + 1):
        before = followed.shift(reach).fillna(before)
        after = followed.shift(-reach).fillna(after)
    step = after - before
    derived = (step[list(POSITIONS[:axes])].div(step["frame"].where(step["frame"] > 0), axis=0) * fps).set_axis(
        names, axis=1
    )
    filled = table.reindex(columns=names).fillna(derived)
    return replace(recording, table=table.assign(**{name: filled[name] for name in names}))
