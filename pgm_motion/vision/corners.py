"""Point features: where the picture varies in both directions (Fanti 2.1)."""

import cv2
import numpy as np

WINDOW = 3
SPACING = 2  # pixels on each side within which a point is the best
QUALITY = 0.03  # of the best point's measure
LEAST_CONTRAST = 1.5  # grey levels a pixel


def saliency(grey: np.ndarray, measure: str) -> np.ndarray:
    """A measure of the structure tensor (2.1), scaled to be a squared gradient: "ltk", "harris" or "forstner"."""
    across, down = (cv2.Sobel(grey, cv2.CV_32F, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
    xx, xy, yy = (cv2.blur(each, (WINDOW, WINDOW)) for each in (across * across, across * down, down * down))
    trace = xx + yy
    if measure == "ltk":
        return (trace - cv2.magnitude(xx - yy, 2 * xy)) / 2
    determinant = xx * yy - xy * xy
    return np.sqrt((determinant - 0.04 * trace**2).clip(0)) if measure == "harris" else determinant / (trace + 1e-9)


def peaks(score: np.ndarray, spacing: int, least: float, most: int) -> np.ndarray:
    """The (point, xy) of the highest local maxima above `least`, the best first."""
    highest = cv2.dilate(score, np.ones((2 * spacing + 1,) * 2, np.uint8))
    flat = np.flatnonzero((score >= highest) & (score > least))
    flat = flat[np.argsort(-score.ravel()[flat], kind="stable")[:most]]
    return np.stack(np.divmod(flat, score.shape[1])[::-1], 1)


def find_corners(grey: np.ndarray, mask: np.ndarray, measure: str, most: int) -> np.ndarray:
    score = saliency(grey, measure) * (mask > 0)
    return peaks(score, SPACING, max(QUALITY * score.max(), LEAST_CONTRAST**2), most)
