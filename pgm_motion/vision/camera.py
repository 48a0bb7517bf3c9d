"""Removing a camera's tremor and drift."""

from collections.abc import Sequence

import cv2
import numpy as np

from pgm_motion.vision.video import Picture

PATCH = 128  # pixels, in each corner, where the background most likely shows
AGREEING = 2  # corners
AGREEMENT = 1.0  # pixels
BETTER = 0.9  # the share of its mismatch that a further shift must not pass, since each blurs the picture
WIDE = 0.5  # of the picture's width: what a shift mends in a narrower band is a person, not the background
LEAST_SHIFT = 0.4  # pixels
UNLIKE = 20  # of 255: a pixel that differs by more, as a person's does, counts no more
LEAST_RESPONSE = 0.1  # of a phase correlation, under which a corner is too plain to tell


def steadied(pictures: Sequence[Picture], reference: np.ndarray) -> list[Picture]:
    """Shift each picture onto a reference image. The rim that not all of them show is the reference's."""
    corners = _corners(reference)
    if min(corners[0].shape) < 8:
        return list(pictures)
    window = cv2.createHanningWindow(corners[0].shape[::-1], cv2.CV_32F)
    windowed = [corner * window for corner in corners]
    shifts = [_best(_proposed(windowed, picture.image, window), picture.image, reference) for picture in pictures]
    rim = min(2 * int(np.ceil(np.abs(shifts).max())), min(reference.shape[:2]) // 8)
    if not rim:
        return list(pictures)
    results = []
    for picture, shift in zip(pictures, shifts, strict=True):
        image = reference.copy()
        image[rim:-rim, rim:-rim] = _moved_back(picture.image, shift)[rim:-rim, rim:-rim]
        results.append(picture._replace(image=image, shift=(float(shift[0]), float(shift[1]))))
    return results


def _corners(image: np.ndarray) -> list[np.ndarray]:
    height, width = (min(PATCH, size // 2) for size in image.shape[:2])
    rows = slice(height), slice(-height, None)
    columns = slice(width), slice(-width, None)
    greys = [cv2.cvtColor(image[row, column], cv2.COLOR_RGB2GRAY) for row in rows for column in columns]
    return [grey.astype(np.float32) - np.float32(grey.mean()) for grey in greys]


def _proposed(reference: list[np.ndarray], image: np.ndarray, window: np.ndarray) -> np.ndarray:
    """The shifts on which some corners agree, if they are worth making."""
    found = [cv2.phaseCorrelate(one, other * window) for one, other in zip(reference, _corners(image), strict=True)]
    shifts = np.array([shift for shift, response in found if response > LEAST_RESPONSE]).reshape(-1, 2)
    agreeing = (np.abs(shifts[:, None] - shifts).max(2, initial=0) < AGREEMENT).sum(1)
    return shifts[(agreeing >= AGREEING) & (np.abs(shifts).max(1, initial=0) > LEAST_SHIFT)]


def _best(proposed: np.ndarray, image: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """No shift, a whole one or a fraction, whichever leaves most of the picture as the reference is."""

    def mismatch(shift: np.ndarray) -> np.ndarray:
        return np.minimum(cv2.absdiff(_moved_back(image, shift), reference)[::2, ::2], UNLIKE).mean(2)

    best = np.zeros(2)
    if not len(proposed):
        return best
    unshifted = least = mismatch(best)
    for shift in (*np.unique(proposed.round(), axis=0), *proposed):
        if (left := mismatch(shift)).mean() < BETTER * least.mean():
            best = shift
            least = left
    mended = (unshifted - least).sum(0).clip(0).cumsum()
    first, last = np.searchsorted(mended, mended[-1] * np.array([0.1, 0.9]))
    return best * (last - first > WIDE * len(mended))


def _moved_back(image: np.ndarray, shift: np.ndarray) -> np.ndarray:
    matrix = np.column_stack([np.eye(2), -shift])
    return cv2.warpAffine(image, matrix, image.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
