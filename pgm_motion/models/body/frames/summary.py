"""What every recipe returns for a block of frames, and how a set of scored hypotheses becomes that."""

from typing import NamedTuple

import numpy as np

from pgm_motion.models.body.displays import Displays
from pgm_motion.models.body.hypotheses import Hypotheses
from pgm_motion.ops.indices import MISSING


class FrameDraws(NamedTuple):
    """Samples, as (frame, chain, draw, ...)."""

    phase: np.ndarray
    labels: np.ndarray
    shared: np.ndarray  # the globals
    score: np.ndarray


class Summary(NamedTuple):
    """A posterior for each frame. All but `log_odds` is given that a body is there."""

    log_odds: np.ndarray  # (frame,)
    marginal: np.ndarray  # (point, part)
    phase: np.ndarray  # (frame, phase)
    mean: np.ndarray  # (frame, global)
    deviation: np.ndarray  # (frame, global)
    best: np.ndarray  # (frame, part), the best labeling met
    converged: np.ndarray  # (frame,)
    draws: FrameDraws


def summarise(
    hypotheses: Hypotheses, displays: Displays, phases: int, shape: tuple[int, int], rng: np.random.Generator
) -> Summary:
    """Treat distinct hypotheses, at least one a frame, as the whole posterior. `shape` is (chain, draw)."""
    frames = len(displays.origin)
    parts = hypotheses.labels.shape[1]
    first = np.searchsorted(hypotheses.frame, np.arange(frames))
    peak = np.maximum.reduceat(hypotheses.score, first)
    weight = np.exp(hypotheses.score - peak[hypotheses.frame])
    total = np.add.reduceat(weight, first)
    weight /= total[hypotheses.frame]
    row, part = np.nonzero(hypotheses.labels != MISSING)
    cell = (displays.start[hypotheses.frame[row]] + hypotheses.labels[row, part]) * parts + part
    marginal = np.bincount(cell, weight[row], len(displays.points) * parts).reshape(-1, parts)
    mean = np.add.reduceat(weight[:, None] * hypotheses.mean, first)
    spread = (hypotheses.mean - mean[hypotheses.frame]) ** 2
    spread[:, : hypotheses.covariance.shape[1]] += hypotheses.covariance.diagonal(0, 1, 2)
    tops = np.flatnonzero(hypotheses.score == peak[hypotheses.frame])
    rows = np.searchsorted(weight.cumsum(), np.arange(frames)[:, None, None] + rng.random((frames, *shape)))
    last = np.append(first[1:], len(weight)) - 1
    return Summary(
        log_odds=peak + np.log(total),
        marginal=marginal.astype(np.float32),
        phase=_phase_chances(hypotheses, weight, frames, phases),
        mean=mean,
        deviation=np.sqrt(np.add.reduceat(weight[:, None] * spread, first)),
        best=hypotheses.labels[tops[np.searchsorted(tops, first)]],
        converged=np.ones(frames, bool),
        draws=draw(hypotheses, rows.clip(first[:, None, None], last[:, None, None]), rng),
    )


def _phase_chances(hypotheses: Hypotheses, weight: np.ndarray, frames: int, phases: int) -> np.ndarray:
    if not phases:
        return np.empty((frames, 0))
    cell = hypotheses.frame * phases + hypotheses.phase
    return np.bincount(cell, weight, frames * phases).reshape(frames, phases)


def draw(hypotheses: Hypotheses, rows: np.ndarray, rng: np.random.Generator) -> FrameDraws:
    """Take these hypotheses as samples, each with a draw of the globals from its belief."""
    used, index = np.unique(rows, return_inverse=True)
    root = np.linalg.cholesky(hypotheses.covariance[used]).astype(np.float32)[index.reshape(rows.shape)]
    noise = np.einsum("...ab,...b->...a", root, rng.standard_normal(root.shape[:-1], np.float32))
    shared = hypotheses.mean.astype(np.float32)[rows]
    shared[..., : noise.shape[-1]] += noise
    return FrameDraws(
        hypotheses.phase[rows].astype(np.int16),
        hypotheses.labels[rows],
        shared,
        hypotheses.score[rows].astype(np.float32),
    )
