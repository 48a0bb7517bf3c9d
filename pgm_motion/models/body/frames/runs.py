"""Running a recipe over a recording, in blocks of frames, on every core or on a cluster."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from pgm_motion.data.frames import Frames
from pgm_motion.models.body.fitted_body import FittedBody
from pgm_motion.models.body.frames.occlusion import RecipeInScene
from pgm_motion.models.body.frames.recipe import Recipe
from pgm_motion.models.body.frames.summary import FrameDraws, Summary
from pgm_motion.models.scene import CompleteScene
from pgm_motion.ops.indices import MISSING
from pgm_motion.plumbing.progress import steps
from pgm_motion.plumbing.workers import spread

LEAST_BLOCKS = 8  # so that a few frames still use several cores
LEAST_BLOCK = 3  # frames, below which a block's overhead outweighs its work


@dataclass(frozen=True)
class Run:
    """A recipe's result for some frames, in the model's unit."""

    frames: Frames
    summary: Summary
    origin: np.ndarray  # (frame, axis), from which the centroid is measured
    variance: np.ndarray  # (frame, global), of the prior
    without_body: np.ndarray  # (frame,), the log likelihood as clutter alone
    least_odds: float = 0.0  # the log odds above which a frame counts as holding a body

    @cached_property
    def holds_body(self) -> np.ndarray:
        return (self.summary.log_odds > self.least_odds) & (self.summary.best != MISSING).any(1)

    @property
    def centroid(self) -> np.ndarray:
        """(frame, axis), given a body."""
        return self.summary.mean[:, : self.origin.shape[1]] + self.origin

    def present(self, presence: float) -> np.ndarray:
        """The probability of a body in each frame, if this share of all frames has one."""
        return expit(self.summary.log_odds + logit(presence))

    def log_ratio(self, presence: float | np.ndarray) -> np.ndarray:
        """Each frame's log likelihood against clutter alone, with or without a body."""
        with np.errstate(divide="ignore"):
            return np.logaddexp(np.log1p(-presence), np.log(presence) + self.summary.log_odds)


def blocks_of(recipe: Recipe, fitted: FittedBody, frames: Frames, *, is_linked: bool) -> list[range]:
    size = recipe.block_size(fitted)
    size = size if is_linked else min(size, max(LEAST_BLOCK, -(-len(frames) // LEAST_BLOCKS)))
    return [range(first, min(first + size, len(frames))) for first in range(0, len(frames), size)]


def run_recipe(
    recipe: Recipe,
    fitted: FittedBody,
    frames: Frames,
    scene: CompleteScene,
    *,
    bursts: bool,
    draws: int = 0,
    seed: int = 0,
    tracklet: np.ndarray | None = None,
    description: str | None = None,
) -> Run:
    """Each block has a random stream of its own, so the result does not depend on the number of cores.

    `tracklet` is indexed by the frames' `rows`.
    """
    ranges = blocks_of(recipe, fitted, frames, is_linked=tracklet is not None)
    searcher = RecipeInScene(recipe, fitted, scene)
    marginal = np.empty((len(frames.points), len(fitted.parts)), np.float32)

    def blocks() -> Iterator[tuple[range, Frames, np.ndarray | None]]:
        for numbers in ranges:
            selected = frames.take(np.array(numbers))
            yield numbers, selected, None if tracklet is None else tracklet[selected.rows]

    def solve(block: tuple[range, Frames, np.ndarray | None]) -> tuple[Summary, np.ndarray, np.ndarray, np.ndarray]:
        numbers, selected, linked = block
        displays = fitted.displays(selected, scene, bursts=bursts)
        body = fitted.unaware_of(numbers)
        own = searcher if body is fitted else RecipeInScene(recipe, body, scene)
        summary = own.run(displays, linked, draws, np.random.default_rng([seed, numbers.start]))
        return summary, displays.origin, displays.variance, displays.log_likelihood_without_body()

    solved = []
    for numbers, (summary, *others) in zip(
        ranges, steps(spread(solve, blocks()), description, len(ranges)), strict=True
    ):
        first = numbers.start
        marginal[frames.start[first] :][: len(summary.marginal)] = summary.marginal  # the largest is never held twice
        solved.append((summary._replace(marginal=marginal[:0]), *others))
    summaries, *rest = zip(*solved, strict=True)
    *columns, drawn = zip(*summaries, strict=True)
    joined = Summary._make((*map(np.concatenate, columns), FrameDraws(*map(np.concatenate, zip(*drawn, strict=True)))))
    origin, variance, without_body = map(np.concatenate, rest)
    return Run(frames, joined._replace(marginal=marginal), origin, variance, without_body)


def estimate_presence(run: Run) -> float:
    """The likeliest share of frames with a body, counting one more frame with and one without."""
    frames = len(run.frames)
    return brentq(lambda share: (run.present(share).sum() + 1) / (frames + 2) - share, 1e-12, 1 - 1e-12)


def sample_numbers(frames: Frames, count: int) -> np.ndarray:
    """Of frames that have points, at random so that no rhythm in the recording can bias the sample."""
    filled = np.flatnonzero(frames.counts) if len(frames.points) else np.array([0])
    return np.sort(np.random.default_rng(0).permutation(filled)[:count])


def sample_of(frames: Frames, count: int, crowded: int = 0) -> Frames:
    """With the few frames that have most points, where a further body is likeliest however briefly it shows."""
    numbers = sample_numbers(frames, count)
    if crowded:
        shuffled = np.random.default_rng(0).permutation(len(frames))
        fullest = shuffled[np.argsort(-frames.counts[shuffled], kind="stable")[:crowded]]
        numbers = np.union1d(numbers, fullest)
    return frames.take(numbers)
