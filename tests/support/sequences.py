"""Simulated chains whose moves depend on a covariate and on the individual. They use none of the code under test."""

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

EFFECTS = np.array([1.5, -1.0])  # of the light, on leaving the regime that is high, and the one that is low
PULLS = np.array([1.0, 0.0, -1.0])  # of the light, on each gesture's being next
GESTURE = 12  # frames
FPS = 30


def regimes(steps, rng, offsets=(0, 0)):
    light = np.sin(np.arange(steps) / 30) + rng.normal(0, 0.3, steps)
    path = [0]
    for now in light[1:]:
        last = path[-1]
        path.append(last ^ (rng.random() < expit(-2.5 + EFFECTS[last] * now + offsets[last])))
    return np.array(path), light


def speeds(steps, seed, offsets=(0, 0)):
    """A table in which the speed settles high or low, and its regimes."""
    rng = np.random.default_rng(seed)
    path, light = regimes(steps, rng, offsets)
    states = [2.0]
    for regime in path[1:]:
        states.append(0.6 * states[-1] + (0.8, -0.8)[regime] + rng.normal(0, 0.3))
    return pd.DataFrame({"speed": rng.normal(states, 0.2), "light": light}), path


def gestures(bouts, seed, offsets=0.0):
    """A table of three channels, each of which rises and falls in one gesture; and each frame's gesture."""
    rng = np.random.default_rng(seed)
    light = np.sin(np.arange(bouts) / 5)
    path = [0, *(rng.choice(3, p=softmax(PULLS * before + offsets)) for before in light[:-1])]
    shapes = (
        np.eye(3)[path][:, None] * (1 + np.sin(np.linspace(0, np.pi, GESTURE)) + np.linspace(0, 1, GESTURE))[:, None]
    )
    table = pd.DataFrame(rng.normal(shapes.reshape(-1, 3), 0.1), columns=list("abc"))
    return table.assign(light=light.repeat(GESTURE), time=np.arange(len(table)) / FPS), np.repeat(path, GESTURE)
