"""What a taught behaviour is told by: a body's shape, motion and place, and how they vary around each step."""

import numpy as np
from scipy.ndimage import uniform_filter1d

from pgm_motion.models.movemes.encoder import Encoder, Steps

WINDOWS = (0.3, 1.2)  # seconds
LEAST_SPEED = 0.1  # radii a second, under which all is noise


def descriptors(encoder: Encoder, steps: Steps) -> np.ndarray:
    """(step, descriptor)."""
    axes = encoder.template.shape[1]
    places = encoder.places(steps.posture)
    velocity = np.diff(places, axis=0, prepend=places[:1]) * encoder.rate
    columns = [encoder.features(steps), np.abs(steps.movement), steps.edge]
    if axes > 1:
        columns.append(encoder.log_distances(steps.posture))
        velocity += steps.movement[:, None, :axes]
    columns.append(np.log(np.linalg.norm(velocity, axis=2) + LEAST_SPEED))
    values = np.hstack(columns)
    summaries = []
    for seconds in WINDOWS:
        size = max(2, round(seconds * encoder.rate))
        mean = uniform_filter1d(values, size, axis=0, mode="nearest")
        summaries += [mean, np.sqrt((uniform_filter1d(values**2, size, axis=0, mode="nearest") - mean**2).clip(0))]
    return np.hstack(summaries).astype(np.float32)
