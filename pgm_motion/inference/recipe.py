"""What a recipe for the body model is, and the default one."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from pydantic import Field

from pgm_motion.inference.summary import Summary, summarise
from pgm_motion.models.fitted import FittedBody
from pgm_motion.models.schema import Declaration
from pgm_motion.ops.beliefs import Hypotheses, rescore
from pgm_motion.ops.families import Displays, Families
from pgm_motion.ops.search import search

CHAINS = 4


@dataclass(frozen=True)
class Problem:
    """A block of frames to label. `placing` has the global invariance that `families` may lack."""

    fitted: FittedBody
    families: Families
    placing: Families
    displays: Displays

    def placed(self, found: Hypotheses) -> Hypotheses:
        """Give hypotheses of a local model, which has no centroid, the beliefs that a global one would have."""
        if self.placing is self.families:
            return found
        return rescore(self.placing, self.displays, found.frame, found.labels, found.phase)._replace(score=found.score)

    def summarise(self, found: Hypotheses, draws: int, rng: np.random.Generator) -> Summary:
        return summarise(self.placed(found), self.displays, len(self.families.log_weight), (CHAINS, draws), rng)


class Recipe(Declaration):
    """A way to do inference in the body model."""

    name: ClassVar[str]
    markov_chains: ClassVar[bool] = False

    def check(self, fitted: FittedBody) -> None:
        """Raise an `InputError` that names another recipe, if this one cannot serve the model."""

    def block_size(self, fitted: FittedBody) -> int:
        """How many frames to take at once."""
        return 128

    def run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Summary:
        """Infer a block of frames, keeping at most `draws` samples of each chain."""
        raise NotImplementedError


class Search(Recipe):
    """The default: a compiled beam search in the full program, started where other points support a body.

    Attributes:
        beam: The most hypotheses kept at each part.
        margin: How many nats behind the best a hypothesis may fall.
        gate: How many deviations from a part's prior its point may be.
    """

    name = "search"
    beam: int = Field(default=64, ge=1, le=100_000)
    margin: float = Field(default=12.0, gt=0)
    gate: float = Field(default=6.0, gt=0)

    def block_size(self, fitted: FittedBody) -> int:
        return int(np.clip(2**16 // self.beam, 1, 128))

    def find(self, problem: Problem) -> Hypotheses:
        return search(problem.families, problem.fitted.pairs, problem.displays, self.beam, self.margin, self.gate)

    def run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Summary:
        return problem.summarise(self.find(problem), draws, rng)
