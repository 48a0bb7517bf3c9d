"""The box detector (Fanti 2.2): limbs are pairs of parallel boundaries."""

from functools import cache
from itertools import product

import cv2
import numpy as np

from pgm_motion.vision.corners import peaks

HYSTERESIS = (20, 45)  # of the boundary map, which is eight times the gradient
WIDTHS = (0.025, 0.04, 0.065, 0.1)  # of the picture's height
ELONGATION = 2.5  # of a box, as a limb's segments have
ANGLES = np.radians(np.arange(-75, 91, 15))
FARTHEST = 3.0  # pixels, beyond which a boundary gives no support
LEAST_SUPPORT = 0.6


def boundaries(image: np.ndarray) -> np.ndarray:
    """The thinned gradient of brightness and colour in Lab space, thresholded with hysteresis. It stands in for Pb."""
    return cv2.Canny(cv2.cvtColor(cv2.GaussianBlur(image, (0, 0), 1), cv2.COLOR_RGB2Lab), *HYSTERESIS, L2gradient=True)


def find_boxes(image: np.ndarray, mask: np.ndarray, height: int, most: int) -> np.ndarray:
    """Rows of x, y, width, height, angle and support, for a part of a picture that is `height` pixels high.

    The angle is the long side's, in radians from straight down towards the right.
    """
    distance = cv2.distanceTransform(255 - boundaries(image), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    nearness = 1 - np.minimum(distance / FARTHEST, 1)
    shapes = list(product([max(4.0, share * height) for share in WIDTHS], ANGLES))
    best = np.zeros_like(nearness)
    which = np.zeros(nearness.shape, int)
    for number, (width, angle) in enumerate(shapes):
        left, right, middle = (cv2.filter2D(nearness, -1, _line(width, angle, side)) for side in (-1, 1, 0))
        # Both sides must be there, and no boundary between them, or any texture would be a box.
        support = np.minimum(left, right) - 0.5 * (middle - (1 - min(width / 2 / FARTHEST, 1))).clip(0)
        which[support > best] = number
        best = np.maximum(best, support)
    x, y = peaks(best * (mask > 0), max(2, round(WIDTHS[1] * height)), LEAST_SUPPORT, most).T
    width, angle = np.array(shapes)[which[y, x]].T
    return np.stack([x, y, width, ELONGATION * width, angle, best[y, x]], 1)


@cache
def _line(width: float, angle: float, side: int) -> np.ndarray:
    """A filter that averages along one long side of a box, or along its middle."""
    reach = int(np.hypot(width, ELONGATION * width) / 2) + 1
    along = np.linspace(-0.5, 0.5, 9) * ELONGATION * width
    x = along * np.sin(angle) + side * width / 2 * np.cos(angle)
    y = along * np.cos(angle) - side * width / 2 * np.sin(angle)
    weights = np.zeros((2 * reach + 1,) * 2, np.float32)
    np.add.at(weights, (np.rint(y).astype(int) + reach, np.rint(x).astype(int) + reach), 1 / len(along))
    return weights
