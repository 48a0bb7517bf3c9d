"""What every recipe returns for a block of frames, and how a set of scored hypotheses becomes that."""

from typing import NamedTuple

import numpy as np

from pgm_motion.models.body.displays import Displays
from pgm_motion.models.body.hypotheses import Hypotheses
from pgm_motion.ops.indices import MISSING


class Draws(NamedTuple):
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
    draws: Draws


def summarise(
    found: Hypotheses, displays: Displays, phases: int, shape: tuple[int, int], rng: np.random.Generator
) -> Summary:
    """Treat distinct hypotheses, at least one a frame, as the whole posterior. `shape` is (chain, draw)."""
    frames, parts = len(displays.origin), found.labels.shape[1]
    first = np.searchsorted(found.frame, np.arange(frames))
    peak = np.maximum.reduceat(found.score, first)
    weight = np.exp(found.score - peak[found.frame])
    total = np.add.reduceat(weight, first)
    weight /= total[found.frame]
    row, part = np.nonzero(found.labels != MISSING)
    cell = (displays.start[found.frame[row]] + found.labels[row, part]) * parts + part
    marginal = np.bincount(cell, weight[row], len(displays.points) * parts).reshape(-1, parts)
    mean = np.add.reduceat(weight[:, None] * found.mean, first)
    spread = found.covariance.diagonal(0, 1, 2) + (found.mean - mean[found.frame]) ** 2
    tops = np.flatnonzero(found.score == peak[found.frame])
    rows = np.searchsorted(weight.cumsum(), np.arange(frames)[:, None, None] + rng.random((frames, *shape)))
    last = np.append(first[1:], len(weight)) - 1
    return Summary(
        log_odds=peak + np.log(total),
        marginal=marginal.astype(np.float32),
        phase=np.bincount(found.frame * phases + found.phase, weight, frames * phases).reshape(frames, phases),
        mean=mean,
        deviation=np.sqrt(np.add.reduceat(weight[:, None] * spread, first)),
        best=found.labels[tops[np.searchsorted(tops, first)]],
        converged=np.ones(frames, bool),
        draws=draw(found, rows.clip(first[:, None, None], last[:, None, None]), rng),
    )


def draw(found: Hypotheses, rows: np.ndarray, rng: np.random.Generator) -> Draws:
    """Take these hypotheses as samples, each with a draw of the globals from its belief."""
    used, index = np.unique(rows, return_inverse=True)
    root = np.linalg.cholesky(found.covariance[used]).astype(np.float32)[index.reshape(rows.shape)]
    noise = np.einsum("...ab,...b->...a", root, rng.standard_normal(root.shape[:-1], np.float32))
    shared = noise + found.mean.astype(np.float32)[rows]
    return Draws(found.phase[rows].astype(np.int16), found.labels[rows], shared, found.score[rows].astype(np.float32))
