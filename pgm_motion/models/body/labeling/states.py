"""Each body's state in every frame of a labeled recording."""

from typing import NamedTuple

import numpy as np

from pgm_motion.models.body.displays import rows_of
from pgm_motion.models.body.gaussian.fitted import GaussianBody
from pgm_motion.models.body.labeling.labeling import Labeling
from pgm_motion.ops.hmm import forward_backward
from pgm_motion.ops.indices import MISSING


class States(NamedTuple):
    """Arrays of (identity, frame, ...), in the model's unit. All but the log odds are given that the body is there."""

    log_odds: np.ndarray
    phase: np.ndarray
    mean: np.ndarray  # of the globals, with the centroid from the recording's origin
    deviation: np.ndarray
    best: np.ndarray  # rows of the recording, or MISSING
    converged: np.ndarray


def states_of(labeling: Labeling) -> States:
    fitted = labeling.fitted
    frames = labeling.tracklets.frames
    first = labeling.runs[0]
    identities = labeling.scene.bodies or 1
    every = np.arange(len(frames))
    blank = fitted.families(labeling.scene).log_missing.sum(), fitted.weights, np.nan, np.nan, MISSING, True
    shapes = first.summary.log_odds, *first.summary[2:5], first.summary.best.astype(np.int32), first.summary.converged
    states = States(*(np.full((identities, *a.shape), value, a.dtype) for a, value in zip(shapes, blank, strict=True)))
    for run, identity in zip(labeling.runs, labeling.identity, strict=True):
        summary = run.summary
        mean = summary.mean + np.pad(run.origin, ((0, 0), (0, 2)))
        best = rows_of(frames.rows[run.frames.rows], run.frames.start, summary.best)
        values = summary.log_odds, summary.phase, mean, summary.deviation, best, summary.converged
        for array, value in zip(states, values, strict=True):
            array[identity, every] = value
    if isinstance(fitted, GaussianBody) and (continued := labeling.tracklets.continued()).any():
        transition = fitted.transition_at(labeling.recording.rate())
        follows = continued & (np.diff(labeling.recording.frames, prepend=0) == 1)
        for phase, log_odds in zip(states.phase, states.log_odds, strict=True):
            likelihood = np.where(log_odds[:, None] > 0, phase / fitted.weights + 1e-9, 1.0)
            phase[:] = forward_backward(likelihood, fitted.weights, transition, follows).posterior
    return states
