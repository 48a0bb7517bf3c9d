"""Removing a camera's tremor and drift."""

from collections.abc import Sequence

import cv2
import numpy as np

from pgm_motion.vision.video import Picture

PATCH = 128  # pixels, in each corner, where the background most likely shows
AGREEING = 3  # corners: a person cannot move so many alike
AGREEMENT = 1.0  # pixels
WHOLE = 0.25  # pixels from a whole number, within which a shift is taken for that, lest the picture be blurred
LEAST_RESPONSE = 0.1  # of a phase correlation, under which a corner is too plain to tell


def steadied(pictures: Sequence[Picture], reference: np.ndarray) -> list[Picture]:
    """Shift each picture onto a reference image."""
    corners = _corners(reference)
    if min(corners[0].shape) < 8:
        return list(pictures)
    window = cv2.createHanningWindow(corners[0].shape[::-1], cv2.CV_32F)
    windowed = [corner * window for corner in corners]
    return [_moved_back(picture, _shift(windowed, picture.image, window)) for picture in pictures]


def _corners(image: np.ndarray) -> list[np.ndarray]:
    height, width = (min(PATCH, size // 2) for size in image.shape[:2])
    rows = slice(height), slice(-height, None)
    columns = slice(width), slice(-width, None)
    greys = [cv2.cvtColor(image[row, column], cv2.COLOR_RGB2GRAY) for row in rows for column in columns]
    return [grey.astype(np.float32) - np.float32(grey.mean()) for grey in greys]


def _shift(reference: list[np.ndarray], image: np.ndarray, window: np.ndarray) -> np.ndarray:
    found = [cv2.phaseCorrelate(one, other * window) for one, other in zip(reference, _corners(image), strict=True)]
    shifts = np.array([shift for shift, response in found if response > LEAST_RESPONSE]).reshape(-1, 2)
    if len(shifts) < AGREEING:
        return np.zeros(2)
    shift = np.median(shifts, axis=0)
    if (np.abs(shifts - shift).max(1) < AGREEMENT).sum() < AGREEING:
        return np.zeros(2)
    return np.where(np.abs(shift - shift.round()) < WHOLE, shift.round(), shift)


def _moved_back(picture: Picture, shift: np.ndarray) -> Picture:
    if not shift.any():
        return picture
    matrix = np.column_stack([np.eye(2), -shift])
    image = cv2.warpAffine(picture.image, matrix, picture.image.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
    return picture._replace(image=image, shift=(float(shift[0]), float(shift[1])))
