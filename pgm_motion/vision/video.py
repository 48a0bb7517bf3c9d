"""Reading and writing video as a stream of RGB pictures as a player shows them: upright, with square pixels."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer

from pgm_motion.errors import InputError
from pgm_motion.plumbing.files import PathLike, replacing
from pgm_motion.plumbing.progress import steps

MAX_PIXELS = 8192 * 4352
USUAL_FPS = 25
MOST_ASPECT = 8
_RESULT = "drawn by pgm-motion"
_NOT_VIDEO = ("tty", "image2", "_pipe", "concat", "hls")  # FFmpeg plays text files, stills and playlists too


class Picture(NamedTuple):
    time: float  # seconds from the first
    image: np.ndarray  # (row, column, RGB)
    zoom: float = 1.0  # the file's pixels to one of the image's
    shift: tuple[float, float] = (0.0, 0.0)  # by which the camera had moved it, in the image's pixels

    def in_file(self, places: np.ndarray) -> np.ndarray:
        """Turn places in the image into the file's pixels."""
        places = places + self.shift
        return (places + 0.5) * self.zoom - 0.5


def read_video(path: PathLike, size: int | None = None, description: str | None = None) -> Iterator[Picture]:
    """Yield the pictures, shrunk if need be until their longer side is `size`. A cut file fails at its end."""
    with opened(path) as container:
        yield from steps(_decode(container, path, size), description, container.streams.video[0].frames or None)


def is_result(path: PathLike) -> bool:
    """Whether it is an overlay or a grid of bouts that was written here."""
    with suppress(InputError), opened(path) as container:
        return container.metadata.get("comment", container.metadata.get("COMMENT")) == _RESULT
    return False


@contextmanager
def opened(path: PathLike) -> Iterator[InputContainer]:
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file")
    try:
        with av.open(f"file:{path}", container_options={"protocol_whitelist": "file"}) as container:
            if not container.streams.video or container.format.name.endswith(_NOT_VIDEO):
                raise InputError(f"{path} is not a video")
            codec = container.streams.video[0].codec_context
            if codec is None or codec.width * codec.height > MAX_PIXELS:
                raise InputError(f"{path} has an unknown codec, or pictures beyond the limit of 8K")
            codec.thread_type = "AUTO"
            yield container
    except av.FFmpegError as error:
        raise InputError(f"{path} is not a video, or it is cut short or damaged") from error


class Shower:
    """Makes a video's frames into images of one shape, whose longer side is at most `size`."""

    def __init__(self, container: InputContainer, path: PathLike, size: int | None) -> None:
        stream = container.streams.video[0]
        codec = stream.codec_context
        aspect = float(stream.sample_aspect_ratio or codec.sample_aspect_ratio or 1)
        if not 1 / MOST_ASPECT <= aspect <= MOST_ASPECT:
            raise InputError(f"{path} says that its pixels are {aspect:g} times as wide as high, which cannot be")
        self.zoom = max(1.0, max(codec.width * aspect, codec.height) / (size or np.inf))
        self._width = max(1, round(codec.width * aspect / self.zoom))
        self._height = max(1, round(codec.height / self.zoom))

    def image(self, frame: av.VideoFrame) -> np.ndarray:
        image = frame.to_ndarray(format="rgb24", width=self._width, height=self._height, interpolation="AREA")
        return np.ascontiguousarray(_as_shown(image, frame))


def _decode(container: InputContainer, path: PathLike, size: int | None) -> Iterator[Picture]:
    stream = container.streams.video[0]
    step = 1 / float(stream.average_rate or stream.guessed_rate or USUAL_FPS)
    shower = Shower(container, path, size)
    first = None
    time = -step
    packets = 0
    end = 0.0
    for packet in container.demux():
        if packet.dts is not None or packet.pts is not None:
            end = max(end, float((max(packet.pts or 0, packet.dts or 0) + (packet.duration or 0)) * packet.time_base))
        if packet.stream is not stream:
            continue
        packets += packet.size > 0
        for frame in stream.decode(packet):
            # An AVI file has no times of showing, and those that FFmpeg makes up for it come out of order.
            stamp = None if container.format.name == "avi" and stream.codec_context.has_b_frames else frame.time
            first = stamp if first is None else first
            time = stamp - first if stamp is not None and first is not None and stamp - first > time else time + step
            yield Picture(time, shower.image(frame), shower.zoom)
    promised = stream.frames * step if packets < stream.frames else (container.duration or 0) / av.time_base
    if time < 0 or (not 0 < stream.frames <= packets and end < promised - max(3 * step, 0.01 * promised)):
        raise InputError(f"{path} is cut short: it ends after {end:.1f} of {promised:.1f} seconds")


def _as_shown(image: np.ndarray, frame: av.VideoFrame) -> np.ndarray:
    """Turn and mirror a picture by its display matrix, which takes (x, y) to (a x + c y, b x + d y)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return image
    (a, b), (c, d) = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2].tolist()
    across = a
    down = d
    if abs(b) > abs(a):
        image = image.swapaxes(0, 1)
        across = c
        down = b
    return image[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]


def check_video_name(path: PathLike) -> None:
    if Path(path).suffix.lower() not in (".mp4", ".mkv", ".mov"):
        raise InputError(f"{path}: that kind of video cannot be written; use .mp4, .mkv or .mov")


def write_video(pictures: Iterable[Picture], path: PathLike, *, as_result: bool = False) -> None:
    """Write H.264 atomically, each picture at its own time. The codec wants even sizes, so an odd one gains a line.

    A result is marked, so that no search of its folder takes it for a clip.
    """
    check_video_name(path)
    with replacing(path) as scratch, av.open(f"file:{scratch}", "w") as container:
        container.metadata.update({"comment": _RESULT} if as_result else {})
        stream = container.add_stream("h264", rate=USUAL_FPS, options={"crf": "18", "preset": "veryfast"})
        codec = stream.codec_context
        codec.time_base = Fraction(1, 90_000)
        for number, (time, image, *_) in enumerate(pictures):
            even = np.pad(image, ((0, image.shape[0] % 2), (0, image.shape[1] % 2), (0, 0)), "edge")
            if not number:
                codec.height, codec.width = even.shape[:2]
            frame = av.VideoFrame.from_ndarray(even, format="rgb24")
            frame.pts = round(time * 90_000)
            frame.time_base = codec.time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
