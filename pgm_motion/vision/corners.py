"""Point features: where the picture varies in both directions (Fanti 2.1)."""

import cv2
import numpy as np

WINDOW = 3
SPACING = 2  # pixels on each side within which a point is the best
QUALITY = 0.03  # of the best point's measure
LEAST_CONTRAST = 1.5 * 2 / 255  # 1.5 grey levels a pixel, as OpenCV scales gradients


def saliency(grey: np.ndarray, measure: str) -> np.ndarray:
    """A measure of the structure tensor (2.1), scaled to be a squared gradient: "ltk", "harris" or "forstner"."""
    if measure == "ltk":
        return cv2.cornerMinEigenVal(grey, WINDOW)
    if measure == "harris":
        return np.sqrt(cv2.cornerHarris(grey, WINDOW, 3, 0.04).clip(0))
    larger, smaller = cv2.split(cv2.cornerEigenValsAndVecs(grey, WINDOW, 3))[:2]
    return larger * smaller / (larger + smaller + 1e-12)


def peaks(score: np.ndarray, spacing: int, least: float, most: int) -> np.ndarray:
    """The (point, xy) of the highest local maxima above `least`, the best first."""
    highest = cv2.dilate(score, np.ones((2 * spacing + 1,) * 2, np.uint8))
    flat = np.flatnonzero((score >= highest) & (score > least))
    flat = flat[np.argsort(-score.ravel()[flat], kind="stable")[:most]]
    return np.stack(np.divmod(flat, score.shape[1])[::-1], 1)


def find_corners(grey: np.ndarray, mask: np.ndarray, measure: str, most: int) -> np.ndarray:
    score = cv2.copyTo(saliency(grey, measure), mask)
    return peaks(score, SPACING, max(QUALITY * score.max(), LEAST_CONTRAST**2), most)
