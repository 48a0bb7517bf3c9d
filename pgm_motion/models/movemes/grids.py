"""A movie for each moveme: several of its bouts side by side, cropped on the animal and turned alike."""

from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from pgm_motion.data.measurements import reach_of
from pgm_motion.data.series import Series
from pgm_motion.errors import InputError
from pgm_motion.models.movemes.encoder import Encoder
from pgm_motion.models.movemes.posture import bridged
from pgm_motion.models.movemes.size_and_vertical import zoom_of
from pgm_motion.vision.extent import Extent, check_fit
from pgm_motion.vision.video import Picture, read_video, write_video

ROWS = 2
COLUMNS = 3
TILE = 160  # pixels
VIEW = 3.0  # radii from the animal's middle to a tile's edge
LEAD = 0.3  # seconds shown before a bout
SECONDS = 1.3
MOST_RATE = 15  # pictures a second, which bounds the memory
DURING = (255, 255, 255)  # the keypoints' colour within the bout
AROUND = (0, 114, 178)


def write_grids(encoder: Encoder, series: Series, bouts: pd.DataFrame, video: Path, paths: Mapping[str, Path]) -> None:
    """Write the movie of each moveme in `paths`, of its surest bouts. The video's frames count from zero."""
    if series.values.shape[2] != 2:
        raise InputError(f"{series.source}: movies need 2D keypoints, in the video's pixels")
    check_fit(video, Extent(series.source, series.first + len(series.frame_rows) - 1, reach_of(series.values)))
    poses = bridged(series.select(encoder.names, 2, encoder.least_confidence))[series.frame_rows] @ [1, 1j]
    pixels = TILE / (2 * VIEW * encoder.size[0, 0] * zoom_of(series.select(encoder.names, 2), encoder.template))
    offsets = np.arange(
        -round(LEAD * series.fps), round((SECONDS - LEAD) * series.fps), max(1, round(series.fps / MOST_RATE))
    )
    movies = {moveme: np.zeros((len(offsets), ROWS, TILE, COLUMNS, TILE, 3), np.uint8) for moveme in paths}
    wanted: dict[int, list] = {}
    for moveme, movie in movies.items():
        surest = bouts[bouts["moveme"] == moveme].nlargest(ROWS * COLUMNS, "probability")
        for slot, (start, stop) in enumerate(zip(surest["start"], surest["stop"], strict=True)):
            view = _view(poses[start - series.first], encoder.template @ [1, 1j], pixels)
            for moment, frame in enumerate((start + offsets).clip(series.first, series.first + len(poses) - 1)):
                tile = movie[moment, slot // COLUMNS, :, slot % COLUMNS]
                wanted.setdefault(frame, []).append((tile, view, DURING if start <= frame < stop else AROUND))
    for frame, picture in enumerate(read_video(video, description="Cutting out bouts")):
        for tile, view, colour in wanted.pop(frame, ()):
            tile[:] = _cut(picture.image, poses[frame - series.first], view, colour)
    if wanted:
        raise InputError(f"{video} has no frame {min(wanted)}; is it the video of {series.source}?")
    for moveme, movie in movies.items():
        images = movie.reshape(len(offsets), ROWS * TILE, COLUMNS * TILE, 3)
        write_video(map(Picture, (offsets - offsets[0]) / series.fps, images), paths[moveme], as_result=True)


def _view(pose: np.ndarray, template: np.ndarray, pixels: float) -> tuple[complex, complex]:
    """The factor and the shift that take the video's pixels, as complex numbers, to a tile's."""
    middle = np.nanmean(pose)
    factor = pixels * np.exp(-1j * np.angle(np.nansum((pose - middle) * template.conj())))
    return factor, TILE / 2 * (1 + 1j) - factor * middle


def _cut(
    image: np.ndarray, pose: np.ndarray, view: tuple[complex, complex], colour: tuple[int, int, int]
) -> np.ndarray:
    factor, shift = view
    matrix = np.array([[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag]])
    tile = cv2.warpAffine(image, matrix, (TILE, TILE))
    for place in (factor * pose + shift)[np.isfinite(pose)]:
        cv2.circle(tile, (round(place.real), round(place.imag)), 2, colour, -1, cv2.LINE_AA)
    return tile
