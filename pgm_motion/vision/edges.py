"""Points on the edges of the foreground of single frames, each described by histograms of gradients."""

import cv2
import numpy as np

from pgm_motion.vision.corners import peaks

A_FRAME = 30  # the most points
LEAST_GRADIENT = 4.0  # grey levels a pixel
DIRECTIONS = 6  # without sign, so that light and dark clothes look alike
CELL = 7  # pixels
GRID = np.array([-1.5, -0.5, 0.5, 1.5])


def find_edges(grey: np.ndarray, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From grey frames: (point, xyt) places, and (view, point, 96) histograms as seen and mirrored."""
    edges = [_in_frame(image, mask) for image, mask in zip(grey, masks, strict=True)]
    places, cells = (np.concatenate(column) for column in zip(*edges, strict=True))
    cells = np.sqrt(cells / (cells.sum((1, 2, 3), keepdims=True) + 1e-6))
    views = np.stack([cells, cells[:, :, ::-1][..., -np.arange(DIRECTIONS)]])
    frames = np.arange(len(grey)).repeat([len(edge) for edge, _ in edges])
    return np.column_stack([places, frames]), views.reshape(2, len(places), DIRECTIONS * len(GRID) ** 2)


def _in_frame(image: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    across, down = (cv2.Sobel(image, cv2.CV_32F, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
    size, angle = cv2.cartToPolar(across, down)
    size = cv2.copyTo(size, cv2.dilate(mask, np.ones((3, 3), np.uint8)))
    places = peaks(size, 2, LEAST_GRADIENT, A_FRAME)
    (row, column) = np.nonzero(size)
    lower, share = np.divmod(angle[row, column] * DIRECTIONS / np.pi, 1)
    votes = np.zeros((*size.shape, DIRECTIONS), np.float32)
    for step, weight in enumerate((1 - share, share)):
        votes[row, column, (lower.astype(int) + step) % DIRECTIONS] = weight * np.sqrt(size[row, column])
    offsets = np.trunc(GRID * (CELL - 1)).astype(int)
    x, y = ((places[:, axis, None] + offsets).clip(0, size.shape[1 - axis] - 1) for axis in range(2))
    return places, cv2.blur(votes, (CELL, CELL))[y[:, :, None], x[:, None]].clip(0)
