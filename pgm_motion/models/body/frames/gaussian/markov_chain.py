"""The compiled chain that `SamplePropagation` runs on a body's program."""

import numpy as np
import torch
from scipy.special import expit, logit, logsumexp

from pgm_motion.inference.chain import Values
from pgm_motion.models.body.frames.gaussian.sampling import Sampler
from pgm_motion.models.body.frames.program import BodyProgram, Observed
from pgm_motion.models.body.frames.recipe import Problem
from pgm_motion.models.body.frames.summary import draw
from pgm_motion.ops.indices import MISSING


class BodyChain:
    """The compiled chain on a `BodyProgram`. The phase and globals are drawn from their exact conditional."""

    def __init__(self, program: BodyProgram, observed: Observed) -> None:
        self.parts = program.fitted.parts
        self.slots = observed.points.shape[1]
        self.presence = program.scene.presence
        self.rng = np.random.default_rng(int(torch.randint(2**62, ())))
        problem = Problem(program.fitted, program.families, program.families, observed.displays)
        self.sampler = Sampler(problem, beam=64, log_absent=-logit(self.presence))
        self.labels = self.sampler.start(self.rng)
        self.without_body = float(observed.without_body.sum())
        self.forget()
        self._record()

    def advance(self) -> None:
        for frame, marginal in enumerate(self.sampler.advance(self.labels, 1, self.rng)[1]):
            self.totals[frame, :, : marginal.shape[1]] += marginal
        self._record()

    def forget(self) -> None:
        self.totals = np.zeros((*self.labels.shape, self.slots))
        self.best = self.labels.copy()
        self.best_score = np.full(len(self.labels), -np.inf)

    def estimates(self) -> dict[str, Values]:
        marginals = self.totals / self.totals.sum(-1, keepdims=True)
        return {"marginals": self._sites(marginals), "best": self._sites(self.best.astype(int) + 1)}

    def _sites(self, array: np.ndarray) -> Values:
        return {f"label_{name}": torch.as_tensor(array[:, part].copy()) for part, name in enumerate(self.parts)}

    def _record(self) -> None:
        frames = np.arange(len(self.labels))
        hypotheses, scores = self.sampler.score(frames, self.labels)
        phase = (scores + self.rng.gumbel(size=scores.shape)).argmax(1)
        shared = draw(hypotheses, frames * scores.shape[1] + phase, self.rng).shared.astype(float)
        with_body = logsumexp(scores, axis=1)
        absent = np.where((self.labels == MISSING).all(1), self.sampler.log_absent, -np.inf)
        score = np.logaddexp(with_body, absent) + np.log(self.presence)
        better = score > self.best_score
        self.best[better] = self.labels[better]
        self.best_score[better] = score[better]
        arrays = {
            "present": (self.rng.random(len(frames)) < expit(with_body - absent)).astype(float),
            "phase": phase,
            "centroid": shared[:, :-2],
            "scale": 1 + shared[:, -2],
            "speed": 1 + shared[:, -1],
        }
        self.values = self._sites(self.labels.astype(int) + 1) | {k: torch.as_tensor(v) for k, v in arrays.items()}
        self.log_joint = float(score.sum()) + self.without_body
