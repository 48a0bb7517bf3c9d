"""Spatio-temporal interest points by Dollár's detector, each described by the optical flow around it."""

import cv2
import numpy as np
from scipy.ndimage import convolve1d

from pgm_motion.vision.corners import peaks

# pixels and frames
SIGMA = 2.0  # pixels of blur
TAU = 2.0  # frames over which the temporal filter reaches
A_FRAME = 8  # the most points
# squared grey levels, and a share of the clip's best
LEAST_RESPONSE = 4.0  # below it is a codec's noise
QUALITY = 0.01  # of the strongest response, below which a peak is dropped
GRID = np.arange(-2, 3)
GRID_STEP = (4, 2)  # pixels and frames


def find_cuboids(grey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From (frame, row, column) pictures: (point, xyt) places, and (view, point, 250) flow as seen and as mirrored."""
    smooth = np.array([cv2.GaussianBlur(image, (0, 0), SIGMA) for image in grey.astype(np.float32)])
    lag = np.arange(-2 * TAU - 1, 2 * TAU + 2)
    envelope = np.exp(-((lag / TAU) ** 2)) / TAU
    even, odd = (envelope * wave(np.pi / TAU * lag) for wave in (np.cos, np.sin))
    even -= envelope * even.sum() / envelope.sum()  # so that a still picture gives nothing
    response = sum(convolve1d(smooth, taps, axis=0, mode="nearest") ** 2 for taps in (even, odd))
    least = max(LEAST_RESPONSE, QUALITY * float(np.median(np.max(response, axis=(1, 2)))))
    peaks_by_frame = [peaks(strength, 2, least, A_FRAME) for strength in np.asarray(response)]
    places = np.column_stack([np.vstack(peaks_by_frame), np.arange(len(grey)).repeat(list(map(len, peaks_by_frame)))])
    x, y, t = (
        (places[:, axis, None] + GRID * GRID_STEP[axis // 2]).clip(0, size - 1)
        for axis, size in enumerate(grey.shape[::-1])
    )
    cells = _flow(grey)[t[:, :, None, None], y[:, None, :, None], x[:, None, None]]
    cells /= np.sqrt(np.linalg.norm(cells, axis=-1, keepdims=True) + 0.1)  # or the fastest cells would be all
    return places, np.stack([cells, cells[..., ::-1, :] * (-1, 1)]).reshape(2, len(places), 2 * len(GRID) ** 3)


def _flow(grey: np.ndarray) -> np.ndarray:
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    solver.setFinestScale(0)
    flows = [cv2.blur(solver.calc(grey[n], grey[n + 1], None), (3, 3)) for n in range(len(grey) - 1)]  # type: ignore[call-overload]
    return np.array([*flows, flows[-1]])
