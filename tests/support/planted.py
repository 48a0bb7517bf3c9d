"""Constellations that are planted among clutter."""

from itertools import product

import numpy as np

from pgm_motion.models import Constellation, FittedConstellation, Space
from pgm_motion.models.constellation.messages import Part
from pgm_motion.ops.looks import Looks

COLUMNS = ("appearance_a", "appearance_b", "appearance_c")


def planted(seed, *, poses=1, size=3, blur=0.02, extent=40.0, parents=None):
    """A tree in a volume, and `poses` stars in its slices."""
    rng = np.random.default_rng(seed)
    spaces = {
        "volume": Space(parts=size, parents=parents, measurements=COLUMNS),
        "slices": Space(parts=size, augmented=1, measurements=COLUMNS),
    }
    parts = []
    for model, number in product(range(1 + poses), range(size)):
        variance = np.array([1.0, 1.0, 0.0 if model and number else 1.0])
        parent = size * model + (parents[number - 1] if parents and not model else 0) if number else 0
        offset, look = rng.normal(0, extent / 10, 3) * variance, rng.normal(size=3)
        parts.append(Part(min(model, 1), model, parent, offset, variance, look, np.full(3, blur), 0.9))
    parts[0] = parts[0]._replace(parent=-1, variance=np.full(3, extent**2 / (2 * np.pi)), detection=1.0)
    looks = Looks(np.zeros(3), np.eye(3), np.ones(1), np.zeros((1, 3)), np.ones((1, 3)))
    return FittedConstellation(Constellation(spaces=spaces), [looks] * 2, parts, np.ones(3))


def examples(fitted, seed, frames=60):
    table = fitted.simulate(frames, clutter=8, seed=seed).table
    return table[(table["label"] != "").groupby(table["frame"]).transform("any")].drop(columns="label")
