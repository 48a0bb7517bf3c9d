"""Sample propagation on the body model (Fanti 3.3.4.2), as a recipe."""

import numpy as np
from pydantic import Field
from scipy.special import logsumexp, softmax

from pgm_motion.models.body.fitted_body import FittedBody
from pgm_motion.models.body.frames.gaussian.beliefs import distinct, rescore
from pgm_motion.models.body.frames.gaussian.label_tours import FrameTarget, build_route, run_chain
from pgm_motion.models.body.frames.gaussian.potentials import whiten_families
from pgm_motion.models.body.frames.recipe import Problem, Recipe, Search
from pgm_motion.models.body.frames.summary import Summary, draw, summarise
from pgm_motion.models.body.hypotheses import Hypotheses
from pgm_motion.posterior.groups import CHAINS


class LabelSampler:
    """Markov chains over each frame's labels. A beam search supplies the modes and the pools' chances."""

    def __init__(self, problem: Problem, beam: int) -> None:
        self.problem = problem
        self.whitened = whiten_families(problem.families)
        self.route = build_route(problem.families)
        hypotheses = problem.of_one_body(Search(beam=beam).find(problem))
        frame, labels, _ = distinct(hypotheses.frame, hypotheses.labels)
        scores = logsumexp(self.score(frame, labels)[1], axis=1)
        bounds = np.searchsorted(frame, np.arange(len(problem.displays.origin) + 1))
        self.mode_scores = np.split(scores, bounds[1:-1])
        self.targets = [self._target(*numbered) for numbered in enumerate(np.split(labels, bounds[1:-1]))]

    def score(self, frame: np.ndarray, labels: np.ndarray) -> tuple[Hypotheses, np.ndarray]:
        """Labelings in each phase (3.42), and their (labeling, phase) scores."""
        hypotheses = self.problem.placed(rescore(self.problem.families, self.problem.displays, frame, labels))
        return hypotheses, hypotheses.score.reshape(len(frame), -1)

    def start(self, rng: np.random.Generator) -> np.ndarray:
        """(frame, part) labels, drawn evenly from each frame's modes, good and poor alike."""
        return np.array([rng.choice(target.modes) for target in self.targets])

    def advance(self, labels: np.ndarray, tours: int, rng: np.random.Generator) -> tuple[np.ndarray, list[np.ndarray]]:
        """Move (frame, part) labels in place. Returns (frame, tour, part) draws and each frame's marginals."""
        runs = [
            run_chain(self.problem.families, self.whitened, self.route, target, state, tours, int(rng.integers(2**32)))
            for target, state in zip(self.targets, labels, strict=True)
        ]
        return np.array([draws for draws, _ in runs]), [marginal for _, marginal in runs]

    def _target(self, frame: int, modes: np.ndarray) -> FrameTarget:
        displays = self.problem.displays
        scores = self.mode_scores[frame]
        rows = slice(*displays.start[frame : frame + 2])
        share = softmax(scores)
        marginal = np.array([np.bincount(column + 1, share, rows.stop - rows.start + 1) for column in modes.T])
        # Likely labels are nearly always in the pool, and every label sometimes is.
        chance = np.minimum(1, 1.5 * np.sqrt(marginal) + 0.2 / marginal.shape[1])
        cumulative = np.append(share.cumsum()[:-1], 1)
        arrays = displays.points[rows], displays.log_rival[rows], displays.variance[frame]
        return FrameTarget(*arrays, chance, modes, cumulative)


class SamplePropagationRecipe(Recipe):
    """Four Markov chains in the full program, with Rao-Blackwellised marginals.

    Attributes:
        warmup: Tours of the junction tree to discard from each chain.
        tours: Tours to keep from each. One tour is one draw.
        beam: Of the search that lists the modes between which the chains jump.
    """

    name = "sample-propagation"
    markov_chains = True
    warmup: int = Field(default=10, ge=0)
    tours: int = Field(default=50, ge=1, le=1_000_000)
    beam: int = Field(default=64, ge=1, le=100_000)

    def block_size(self, fitted: FittedBody) -> int:
        return 16

    def run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Summary:
        sampler = LabelSampler(problem, self.beam)
        chains = []
        marginal = 0.0
        for _ in range(CHAINS):
            state = sampler.start(rng)
            sampler.advance(state, self.warmup, rng)
            drawn, marginals = sampler.advance(state, self.tours, rng)
            chains.append(drawn)
            marginal = marginal + np.hstack([chain_marginal[:, 1:] for chain_marginal in marginals]).T / CHAINS
        labels = np.stack(chains, 1)
        frames = len(labels)
        samples = CHAINS * self.tours
        frame, met, index = distinct(np.arange(frames).repeat(samples), labels.reshape(frames * samples, -1))
        hypotheses, scores = sampler.score(frame, met)
        totals = logsumexp(scores, axis=1)
        counts = np.bincount(index)
        weighted = hypotheses._replace(score=(scores + (np.log(counts) - totals)[:, None]).ravel())
        summary = summarise(weighted, problem.displays, scores.shape[1], (CHAINS, 0), rng)
        log_odds = np.empty(frames)
        best = np.empty_like(summary.best)
        for number, (target, mode_scores) in enumerate(zip(sampler.targets, sampler.mode_scores, strict=True)):
            in_frame = frame == number
            # The modes' weight is known exactly, and the chains show what share of the whole that is.
            among_modes = counts[in_frame] @ (met[in_frame, None] == target.modes).all(2).any(1)
            log_odds[number] = logsumexp(mode_scores) - np.log((among_modes + 1) / (samples + 1))
            best[number] = np.vstack([met[in_frame], target.modes])[np.append(totals[in_frame], mode_scores).argmax()]
        kept = index.reshape(labels.shape[:3])[..., np.linspace(0, self.tours - 1, min(draws, self.tours)).astype(int)]
        phase = (scores[kept] + rng.gumbel(size=(*kept.shape, scores.shape[1]))).argmax(-1)
        return summary._replace(
            log_odds=log_odds,
            marginal=np.asarray(marginal, np.float32),
            best=best,
            draws=draw(hypotheses, kept * scores.shape[1] + phase, rng),
        )
