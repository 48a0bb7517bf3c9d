"""Whether a video can be the one that some points were tracked in."""

import warnings
from typing import NamedTuple

import numpy as np

from pgm_motion.plumbing.files import PathLike
from pgm_motion.vision.video import opened, read_video

SLACK = 0.02  # of a video's length or size, by which the tracks may differ
LEAST_SLACK = 3  # frames


class Extent(NamedTuple):
    """Of the tracks of `source`: their last frame, and how far right and down they `reach`, if they are in pixels."""

    source: str
    last: int
    reach: np.ndarray


def check_fit(video: PathLike, tracks: Extent) -> None:
    """Warn, and go on: tracks may rightly be of a part of the video."""
    with opened(video) as container:
        stream = container.streams.video[0]
        length = stream.frames  # which may be unknown, or count the gaps of an uneven rate
        if length != tracks.last + 1:
            length = sum(packet.size > 0 for packet in container.demux(stream))
    size = np.array(next(read_video(video)).image.shape[1::-1])
    misfits = []
    if abs(length - tracks.last - 1) > max(LEAST_SLACK, SLACK * length):
        misfits.append(f"it has {length:,} frames, and the tracks end at frame {tracks.last:,}")
    if len(tracks.reach) == len(size) and (tracks.reach > (1 + SLACK) * size).any():
        right, down = tracks.reach
        misfits.append(f"it is {size[0]} by {size[1]} pixels, and the tracks reach {right:.0f} by {down:.0f}")
    if misfits:
        warnings.warn(f"{video} may not be the video of {tracks.source}: {'; '.join(misfits)}", stacklevel=2)
