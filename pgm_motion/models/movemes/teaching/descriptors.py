"""What a taught behaviour is told by: a body's shape and motion, and how they vary around each step."""

import numpy as np
from scipy.ndimage import uniform_filter1d

from pgm_motion.models.movemes.encoder import Encoder, Steps

WINDOWS = (0.3, 1.2)  # seconds
MOST_PAIRS = 60
LEAST_SPEED = 0.1  # radii a second, under which all is noise


def descriptors(encoder: Encoder, steps: Steps) -> np.ndarray:
    """(step, descriptor)."""
    parts, axes = encoder.template.shape
    places = steps.posture.reshape(-1, parts, axes) + encoder.template / encoder.size
    velocity = np.diff(places, axis=0, prepend=places[:1]) * encoder.rate
    columns = [encoder.features(steps), np.abs(steps.movement)]
    if axes > 1:
        one, other = (ends[:: 1 + len(ends) // MOST_PAIRS] for ends in np.triu_indices(parts, 1))
        columns.append(np.linalg.norm(places[:, one] - places[:, other], axis=2))
        velocity += steps.movement[:, None, :axes]
    columns.append(np.log(np.linalg.norm(velocity, axis=2) + LEAST_SPEED))
    values = np.hstack(columns)
    summaries = []
    for seconds in WINDOWS:
        size = max(2, round(seconds * encoder.rate))
        mean = uniform_filter1d(values, size, axis=0, mode="nearest")
        summaries += [mean, np.sqrt((uniform_filter1d(values**2, size, axis=0, mode="nearest") - mean**2).clip(0))]
    return np.hstack(summaries).astype(np.float32)
