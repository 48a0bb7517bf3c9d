"""Pictures by their numbers. Trackers count what decodes, and no time or index in a file says that: so we count too."""

import threading
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from itertools import dropwhile, islice
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer

from pgm_motion.plumbing.files import PathLike
from pgm_motion.vision.video import Shower, opened

_NOWHERE = -1
_LEAST_APART = 16  # pictures between landmarks, for videos in which each is a key frame


class _Landmark(NamedTuple):
    """A picture from which decoding can start."""

    number: int
    position: int  # of its packet, in bytes
    stamp: int | None  # by which the container may find it


class Video:
    """Counts only as far as it is asked to, and from then on seeks."""

    def __init__(self, path: PathLike) -> None:
        self.path = path
        self._landmarks: list[_Landmark] = []
        self._counted = 0
        self._counting = self._count()
        self._one_at_a_time = threading.Lock()

    def images(self, first: int, count: int, size: int | None = None) -> list[np.ndarray]:
        """Up to `count` images from the number `first` on, as `read_video` gives them."""
        with self._one_at_a_time:
            for _ in islice(self._counting, max(0, first + 1 - self._counted)):
                self._counted += 1
            passed = bisect_right(self._landmarks, first, key=lambda landmark: landmark.number)
        landmark = self._landmarks[passed - 1] if passed else None
        # A container may seek past the landmark, or not at all; its packets are then passed over from the start.
        return self._read(landmark, first, count, size, seek=True) or self._read(
            landmark, first, count, size, seek=False
        )

    def _count(self) -> Iterator[None]:
        stamps: dict[int | None, int | None] = {}
        with opened(self.path) as container:
            packets = container.demux(container.streams.video[0])
            for number, frame in enumerate(_decoded(packets, stamps)):
                is_due = number >= _LEAST_APART + (self._landmarks[-1].number if self._landmarks else 0)
                if is_due and frame.key_frame and frame.pts in stamps:
                    self._landmarks.append(_Landmark(number, int(frame.pts or 0), stamps[frame.pts]))
                yield

    def _read(
        self, landmark: _Landmark | None, first: int, count: int, size: int | None, seek: bool
    ) -> list[np.ndarray]:
        with opened(self.path) as container:
            shower = Shower(container, self.path, size)
            frames = _frames_from(container, landmark, seek)
            skipped = first - (landmark.number if landmark else 0)
            return [shower.image(frame) for frame in islice(frames, skipped, skipped + count)]


def _frames_from(container: InputContainer, landmark: _Landmark | None, seek: bool) -> Iterator[av.VideoFrame]:
    stream = container.streams.video[0]
    if landmark is None:
        return container.decode(stream)
    if seek and landmark.stamp is not None:
        with suppress(av.FFmpegError):
            container.seek(landmark.stamp, stream=stream)
    packets = dropwhile(lambda packet: packet.pos != landmark.position, container.demux(stream))
    return dropwhile(lambda frame: frame.pts != landmark.position, _decoded(packets, {}))


def _decoded(packets: Iterator[av.Packet], stamps: dict[int | None, int | None]) -> Iterator[av.VideoFrame]:
    """Each frame's time is its packet's position, which the decoder carries along. `stamps` gains the key frames'."""
    previous = None
    for packet in packets:
        is_first = packet.pos not in (None, previous)  # several may share one, as in WMV
        if is_first and packet.is_keyframe:
            stamps[packet.pos] = packet.dts
        previous = packet.pos
        packet.pts = packet.pos if is_first else _NOWHERE
        yield from packet.decode()
