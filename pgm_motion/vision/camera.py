"""Removing a camera's tremor, drift and slow pan."""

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
DRIFTED = 0.1  # of the picture's size: beyond it the camera pans, and pictures are compared with a later one
MOSAIC_SAMPLES = 21  # pictures, whose median fills what the camera does not see at the time
WIDEST = 4  # pictures' sizes that a pan may cover at once
LEAST_RESPONSE = 0.1  # of a phase correlation, under which a corner is too plain to tell


def steadied(pictures: Sequence[Picture], reference: np.ndarray) -> list[Picture]:
    """Shift each picture onto a reference image. The rim that not all of them show is the reference's.

    If the camera pans, the pictures come back larger: each in its place in a mosaic of all.
    """
    if min(_corners(reference)[0].shape) < 8:
        return list(pictures)
    shifts = _path(pictures, reference)
    if np.abs(shifts).max() > DRIFTED * min(reference.shape[:2]):
        return _in_mosaic(pictures, shifts)
    rim = min(2 * int(np.ceil(np.abs(shifts).max())), min(reference.shape[:2]) // 8)
    if not rim:
        return list(pictures)
    results = []
    for picture, shift in zip(pictures, shifts, strict=True):
        image = reference.copy()
        image[rim:-rim, rim:-rim] = _moved_back(picture.image, shift)[rim:-rim, rim:-rim]
        results.append(picture._replace(image=image, shift=(float(shift[0]), float(shift[1]))))
    return results


def _path(pictures: Sequence[Picture], key: np.ndarray) -> np.ndarray:
    """How far each picture has moved from the `key` image."""
    window = cv2.createHanningWindow(_corners(key)[0].shape[::-1], cv2.CV_32F)
    windowed = [corner * window for corner in _corners(key)]
    of_key = np.zeros(2)
    shifts = []
    for picture in pictures:
        shift = _best(_proposed(windowed, picture.image, window), picture.image, key)
        shifts.append(of_key + shift)
        if np.abs(shift).max() > DRIFTED * min(key.shape[:2]):
            key = picture.image
            windowed = [corner * window for corner in _corners(key)]
            of_key = shifts[-1]
    return np.array(shifts)


def _in_mosaic(pictures: Sequence[Picture], shifts: np.ndarray) -> list[Picture]:
    size = np.array(pictures[0].image.shape[1::-1])
    if (np.ptp(shifts, axis=0) > (WIDEST - 1) * size).any():
        return list(pictures)
    shifts = shifts - np.ceil(shifts.max(0))
    whole = tuple((size - np.floor(shifts.min(0))).astype(int).tolist())

    def placed(number: int) -> tuple[np.ndarray, np.ndarray]:
        left, top = np.ceil(-shifts[number]).astype(int)
        is_seen = np.zeros((*whole[::-1], 1), bool)
        is_seen[top : top + size[1] - 1, left : left + size[0] - 1] = True
        return _moved_back(pictures[number].image, shifts[number], whole), is_seen

    ends = {*shifts.argmin(0), *shifts.argmax(0), *np.linspace(0, len(pictures) - 1, MOSAIC_SAMPLES).astype(int)}
    images, are_seen = map(np.array, zip(*map(placed, ends), strict=True))
    ordered = np.sort(np.where(are_seen, images, 255), axis=0)
    mosaic = np.take_along_axis(ordered, are_seen.sum(0, keepdims=True) // 2, 0)[0]
    results = []
    for number, (picture, shift) in enumerate(zip(pictures, shifts, strict=True)):
        image, is_seen = placed(number)
        results.append(
            picture._replace(image=np.where(is_seen, image, mosaic), shift=(float(shift[0]), float(shift[1])))
        )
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


def _moved_back(image: np.ndarray, shift: np.ndarray, size: tuple[int, ...] | None = None) -> np.ndarray:
    matrix = np.column_stack([np.eye(2), -shift])
    return cv2.warpAffine(image, matrix, size or image.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
