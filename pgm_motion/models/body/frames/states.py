"""Each body's state in every frame of a labeled recording."""

from typing import NamedTuple

import numpy as np

from pgm_motion.models.body.displays import rows_of
from pgm_motion.models.body.frames.frame_by_frame import LabeledFrames
from pgm_motion.models.body.frames.phase_chain import PhaseChain
from pgm_motion.ops.indices import MISSING


class BodyStates(NamedTuple):
    """Arrays of (identity, frame, ...), in the model's unit. All but the log odds are given that the body is there."""

    log_odds: np.ndarray
    phase: np.ndarray
    mean: np.ndarray  # of the globals, with the centroid from the recording's origin
    deviation: np.ndarray
    best: np.ndarray  # rows of the recording, or MISSING
    converged: np.ndarray


def states_of(labeling: LabeledFrames) -> tuple[BodyStates, list[PhaseChain | None]]:
    """With the chain by which each body's phases were smoothed."""
    fitted = labeling.fitted
    frames = labeling.tracklets.frames
    first = labeling.runs[0]
    identities = labeling.scene.bodies
    every = np.arange(len(frames))
    shape = first.summary.log_odds.shape
    states = BodyStates(
        log_odds=np.full((identities, *shape), labeling.scene.empty_frame_log_odds(fitted.parts)),
        phase=np.tile(fitted.weights, (identities, *shape, 1)),
        mean=np.full((identities, *first.summary.mean.shape), np.nan),
        deviation=np.full((identities, *first.summary.deviation.shape), np.nan),
        best=np.full((identities, *first.summary.best.shape), MISSING, np.int32),
        converged=np.ones((identities, *shape), bool),
    )
    for run, identity in zip(labeling.runs, labeling.identity, strict=True):
        summary = run.summary
        cells = identity, every
        states.log_odds[cells] = summary.log_odds
        states.phase[cells] = summary.phase
        states.mean[cells] = np.hstack([run.centroid, summary.mean[:, fitted.dimensions :]])
        states.deviation[cells] = summary.deviation
        states.best[cells] = rows_of(frames.rows[run.frames.rows], run.frames.start, summary.best)
        states.converged[cells] = summary.converged
    chains = [PhaseChain.of(labeling, *each) for each in zip(states.phase, states.log_odds, strict=True)]
    for phase, chain in zip(states.phase, chains, strict=True):
        if chain:
            phase[:] = chain.smoothed()
    return states, chains
