"""Drawing results over a video."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from pgm_motion.errors import InputError
from pgm_motion.plumbing.files import PathLike
from pgm_motion.vision.extent import Extent, check_fit
from pgm_motion.vision.video import Picture, read_video, write_video

LEAST_HEIGHT = 480  # smaller pictures are enlarged, so that the text can be read
_GREY = (170, 170, 170)


class Drawing(NamedTuple):
    """Places are in the video's pixels. `shade` is from 0 to 1 along a rainbow, or NaN for a small grey dot."""

    caption: str
    places: np.ndarray  # (mark, xy)
    shade: np.ndarray  # (mark,)
    lines: np.ndarray  # (line, end, xy)


class Film(NamedTuple):
    """A drawing for each frame number and time. The video must reach the last frame of any `tracks`."""

    drawing_at: Callable[[int, float], Drawing]
    tracks: Extent | None = None


def draw(image: np.ndarray, drawing: Drawing) -> np.ndarray:
    zoom = -(-LEAST_HEIGHT // len(image))
    size = zoom * len(image) / LEAST_HEIGHT
    image = cv2.resize(image, None, fx=zoom, fy=zoom)

    def pixel(place: np.ndarray) -> list[int]:
        return [int(coordinate) for coordinate in ((place + 0.5) * zoom).clip(-1e5, 1e5)]

    for one, two in drawing.lines:
        cv2.line(image, pixel(one), pixel(two), (255, 255, 255), 1, cv2.LINE_AA)
    rainbow = cv2.applyColorMap(np.arange(256, dtype=np.uint8)[:, None], cv2.COLORMAP_TURBO)[:, 0, ::-1]
    for place, shade in zip(drawing.places, drawing.shade, strict=True):
        colour, radius = (_GREY, 2) if np.isnan(shade) else (rainbow[int(25 + 215 * shade)].tolist(), 5)
        cv2.circle(image, pixel(place), round(radius * size), colour, -1, cv2.LINE_AA)
    image[: int(30 * size)] = image[: int(30 * size)] // 3
    corner = int(8 * size), int(21 * size)
    return cv2.putText(image, drawing.caption, corner, cv2.FONT_HERSHEY_SIMPLEX, 0.6 * size, (255,) * 3, 1, cv2.LINE_AA)


def write_drawings(video: PathLike, path: PathLike, film: Film) -> None:
    def pictures() -> Iterator[Picture]:
        for frame, (time, image, *_) in enumerate(read_video(video, description="Drawing")):
            yield Picture(time, draw(image, film.drawing_at(frame, time)))
        if film.tracks and frame < film.tracks.last:
            raise InputError(f"{video} ends at frame {frame}, but the results go on to frame {film.tracks.last}")
        if film.tracks:
            check_fit(video, film.tracks)

    write_video(pictures(), path, as_result=True)
