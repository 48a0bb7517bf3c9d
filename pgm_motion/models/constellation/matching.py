"""A constellation's posterior in each frame: exact in the relaxed program, and importance sampling for the full one."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from pgm_motion.data.recording import Recording
from pgm_motion.models.constellation.fitted_constellation import FittedConstellation
from pgm_motion.models.constellation.messages import Cloud, best_of_each, descend, pass_up
from pgm_motion.models.engine_recipes import EngineRecipe
from pgm_motion.ops.indices import MISSING
from pgm_motion.plumbing.progress import steps
from pgm_motion.plumbing.workers import spread
from pgm_motion.posterior.groups import CHAINS

PARTICLES = 1000  # labelings that weigh the full program in each frame


class Matching(NamedTuple):
    """All but the log odds are given that the constellation is there. Labels are rows of the recording."""

    log_odds: np.ndarray  # (frame,)
    best: np.ndarray  # (frame, part)
    sure: np.ndarray  # (frame, part), the probability of that label
    seen: np.ndarray  # (frame, part)
    draws: np.ndarray  # (frame, draw, part)
    taken: np.ndarray  # (row,), the probability that some part has it
    clouds: Sequence[Cloud]


def match_recording(
    fitted: FittedConstellation, recording: Recording, engine: EngineRecipe | None, draws: int, seed: int
) -> Matching:
    (points, rows) = fitted.declaration.points([recording])
    frames = len(recording.frames)
    clouds, orders = zip(*fitted.clouds(points, frames), strict=True)
    rows = [space_rows[order] for space_rows, order in zip(rows, orders, strict=True)]
    jobs = (
        (
            [cloud.instances(n, n + 1) for cloud in clouds],
            [space_rows[cloud.start[n] : cloud.start[n + 1]] for space_rows, cloud in zip(rows, clouds, strict=True)],
            np.random.default_rng([seed, n]),
        )
        for n in range(frames)
    )
    frame_results = []
    taken = np.zeros(len(recording.table))
    matches = (map if engine else spread)(partial(_match, fitted, engine, draws), jobs)  # Pyro runs in one thread
    for *results, used, chance in steps(matches, "Matching", frames):
        frame_results.append(results)
        taken[used] = chance
    return Matching._make((*map(np.array, zip(*frame_results, strict=True)), taken, clouds))


def _match(
    fitted: FittedConstellation,
    engine: EngineRecipe | None,
    draws: int,
    job: tuple[list[Cloud], list[np.ndarray], np.random.Generator],
) -> tuple:
    """An `engine` draws the labelings from the full program, in place of those that are weighed here."""
    (clouds, rows, rng) = job
    parts = fitted.parts
    none = np.full(len(parts), MISSING)
    if not len(rows[0]):
        return -np.inf, none, np.ones(len(parts)), np.zeros(len(parts)), np.tile(none, (draws, 1)), [], []

    def as_rows(labels: np.ndarray) -> np.ndarray:
        return np.stack(
            [np.append(rows[part.space], MISSING)[chosen] for part, chosen in zip(parts, labels.T, strict=True)], 1
        )

    sums = pass_up(parts, clouds, best=False)
    roots = rng.choice(len(rows[0]), PARTICLES, p=softmax(sums.below[0]))
    labels, scores, log_weight = descend(parts, clouds, sums, roots, rng)
    maxima = pass_up(parts, clouds, best=True)
    greedy, score, _ = descend(parts, clouds, maxima, best_of_each(maxima.below[0], 0 * rows[0]))
    best = as_rows(np.vstack([greedy, labels])[[np.vstack([score, scores]).sum(1).argmax()]])[0]
    weight = softmax(log_weight)
    if engine:
        drawn = engine.solve(
            partial(fitted.program(), clouds, 1.0), PARTICLES // CHAINS, int(rng.integers(2**31))
        ).draws
        labels = np.stack([drawn[f"label_{name}"].ravel().astype(int) - 1 for name in fitted.names], 1)
        weight = np.full(PARTICLES, 1 / PARTICLES)
    labels = as_rows(labels)
    used, which = np.unique(labels[labels != MISSING], return_inverse=True)
    return (
        logsumexp(sums.below[0]) + logsumexp(log_weight) - np.log(PARTICLES),
        best,
        weight @ (labels == best),
        weight @ (labels != MISSING),
        labels[rng.choice(PARTICLES, draws, p=weight)],
        used,
        np.bincount(which, weight[np.nonzero(labels != MISSING)[0]]),
    )
