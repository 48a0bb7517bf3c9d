"""Telling what moves from a still background (Fanti 4.2.1)."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice

import cv2
import numpy as np

from pgm_motion.vision.camera import steadied
from pgm_motion.vision.video import Picture

CHUNK = 132  # pictures that share a background, and are in memory together
SAMPLES = 11  # pictures, whose median is the background
LEAST_CHANGE = 22  # of 255, in some colour
_SPECK = np.ones((2, 2), np.uint8)


def with_foreground(pictures: Iterable[Picture]) -> Iterator[tuple[Picture, np.ndarray]]:
    """Yield each picture, steadied, with a mask: 255 where it differs from the median of the pictures around it."""
    stream = iter(pictures)
    recent = deque[np.ndarray](maxlen=SAMPLES)
    reference = None
    while chunk := deque(islice(stream, CHUNK)):
        if reference is None:
            reference = chunk[0].image
            recent.clear()
        chunk = deque(steadied(chunk, reference))
        if chunk[0].image.shape != reference.shape:  # it panned, so this chunk has a view of its own
            reference = None
            recent.clear()
        spacing = CHUNK // SAMPLES if recent else max(1, len(chunk) // SAMPLES)  # a last chunk borrows from the former
        recent.extend(
            chunk[int(n)].image for n in np.linspace(0, len(chunk) - 1, max(1, len(chunk) // spacing))[-SAMPLES:]
        )
        background = _median(list(recent))
        while chunk:
            picture = chunk.popleft()
            red, green, blue = cv2.split(cv2.absdiff(picture.image, background))
            changed = cv2.threshold(cv2.max(cv2.max(red, green), blue), LEAST_CHANGE, 255, cv2.THRESH_BINARY)[1]
            yield picture, cv2.dilate(cv2.erode(changed, _SPECK, anchor=(0, 0)), _SPECK, anchor=(1, 1))


def _median(images: list[np.ndarray]) -> np.ndarray:
    """By half a bubble sort of whole images, which is thirty times as fast as NumPy's sort of each pixel."""
    for done in range(len(images) // 2 + 1):
        for n in range(len(images) - 1 - done):
            images[n], images[n + 1] = cv2.min(images[n], images[n + 1]), cv2.max(images[n], images[n + 1])
    return images[(len(images) - 1) // 2]


def surroundings(mask: np.ndarray, margin: int) -> tuple[slice, slice] | None:
    """The rows and columns around a mask, if it has anything."""
    x, y, width, height = cv2.boundingRect(mask)
    near = slice(max(0, y - margin), y + height + margin), slice(max(0, x - margin), x + width + margin)
    return near if width else None
