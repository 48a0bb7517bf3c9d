"""A recording's tracklets, the frames worth searching, and the velocities that they imply."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from pgm_motion.data.frames import Frames
from pgm_motion.data.recording import POSITIONS, VELOCITIES, Recording
from pgm_motion.errors import InputError
from pgm_motion.ops.tracklets import link, spans

LEAST_LENGTH = 4
SEARCH_RATE = 10.0  # frames a second
ASSUMED_FPS = 100.0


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

    def continued(self) -> np.ndarray:
        """For each frame, whether a tracklet reaches it from an earlier one."""
        first, last, size = self.spans[0], self.spans[1], len(self.frames) + 1
        return (np.bincount(first + 1, minlength=size) - np.bincount(last + 1, minlength=size)).cumsum()[:-1] > 0

    def key_frames(self, fps: float | None) -> np.ndarray:
        """Ten frames a second, and as few more as put one in every tracklet."""
        step = max(1, round((fps or ASSUMED_FPS) / SEARCH_RATE))
        chosen = np.arange(0, len(self.frames), step)
        covered = np.zeros(len(self), bool)
        covered[self.of_point[self.frames.indices(chosen)]] = True
        first, last = self.spans[:2, ~covered]
        extra = [-1]
        for row in last.argsort():
            if first[row] > extra[-1]:
                extra.append(last[row])
        return np.union1d(chosen, extra[1:]).astype(int)


def link_frames(recording: Recording, frames: Frames, radius: float) -> Tracklets:
    """Link a recording's points. `radius` is the body's, in the recording's unit."""
    axes, fps = recording.dimensions, recording.rate()
    moving = frames.points.shape[1] > axes and fps
    steps = np.ascontiguousarray(frames.points[:, axes:] / fps if moving else frames.points[:0, :axes])
    track = np.zeros(0, np.int32)
    if "track" in recording.table:
        given = recording.table["track"]
        numbered = given.to_numpy(np.int32) if given.dtype.kind == "i" else pd.factorize(given.mask(given == ""))[0]
        track = numbered[frames.rows].astype(np.int32, copy=False)
    positions = np.ascontiguousarray(frames.points[:, :axes])
    linked = Tracklets(frames, link(frames.start, recording.frames, positions, steps, track, float(radius)))
    length = linked.spans[2]
    if 2 * length[length >= LEAST_LENGTH].sum() > len(positions):
        return linked
    # Most points come and go, or the frames are unrelated, so that short links may well be chance.
    numbers = np.where(length[linked.of_point] >= LEAST_LENGTH, linked.of_point, -1 - np.arange(len(positions)))
    return Tracklets(frames, pd.factorize(numbers)[0].astype(np.int32))


def with_velocities(recording: Recording, radius: float | None) -> Recording:
    """Fill in missing velocities from each point's step since the frame before, or else to the frame after.

    Points are followed by linking or, without a `radius`, by their labels.
    """
    table, axes = recording.table, recording.dimensions
    names = list(VELOCITIES[:axes])
    if recording.has_velocity and not table[names].isna().any(axis=None):
        return recording
    if not (fps := recording.rate()):
        if recording.has_velocity:
            return recording
        raise InputError(f"{recording.name} has no velocities, and no times to derive them from; give its frame rate")
    frames = Frames.of(recording, list(POSITIONS[:axes]))
    rows = table.iloc[frames.rows]
    by_label = [rows[key] for key in ("individual", "label") if key in rows]
    followed = rows[["frame", *POSITIONS[:axes]]].groupby(
        link_frames(recording, frames, radius).of_point if radius else by_label, observed=True
    )
    step = followed.diff().fillna(-followed.diff(-1))
    derived = (step[list(POSITIONS[:axes])].div(step["frame"].where(step["frame"] > 0), axis=0) * fps).set_axis(
        names, axis=1
    )
    filled = table.reindex(columns=names).fillna(derived)
    return replace(recording, table=table.assign(**{name: filled[name] for name in names}))
