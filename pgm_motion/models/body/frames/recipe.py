"""What a recipe for the body model is, and the default one."""

from dataclasses import dataclass
from typing import ClassVar, Generic, Self, TypeVar

import numpy as np
from pydantic import Field

from pgm_motion.errors import InputError
from pgm_motion.models.body.displays import Displays
from pgm_motion.models.body.fitted_body import FittedBody
from pgm_motion.models.body.frames.summary import Summary, summarise
from pgm_motion.models.body.hypotheses import Effort, Hypotheses
from pgm_motion.models.schema import Declaration
from pgm_motion.ops.indices import MISSING
from pgm_motion.plumbing.workers import check_cpu
from pgm_motion.posterior.groups import CHAINS

AnyBody = TypeVar("AnyBody", bound=FittedBody)
ItsFamilies = TypeVar("ItsFamilies")


@dataclass(frozen=True)
class Problem(Generic[AnyBody, ItsFamilies]):
    """A block of frames to label. `placing` has the global invariance that `families` may lack."""

    fitted: AnyBody
    families: ItsFamilies
    placing: ItsFamilies
    displays: Displays
    tracklet: np.ndarray | None = None  # of each point, if the frames follow one another
    several: bool = False  # whether a frame may hold other bodies too
    count_weights: np.ndarray | None = None  # the scene's, which no family can hold since they couple all parts

    def of_one_body(self, hypotheses: Hypotheses) -> Hypotheses:
        """Among several bodies, keep each frame's hypotheses about the best one, so that they share no probability."""
        if not self.several:
            return hypotheses
        first = np.searchsorted(hypotheses.frame, np.arange(len(self.displays.origin)))
        best = hypotheses.labels[np.lexsort((-hypotheses.score, hypotheses.frame))[first]][hypotheses.frame]
        seen = hypotheses.labels != MISSING
        shared = ((hypotheses.labels[:, :, None] == best[:, None]).any(2) & seen).sum(1)
        return Hypotheses(*(array[2 * shared >= seen.sum(1)] for array in hypotheses))

    def placed(self, hypotheses: Hypotheses) -> Hypotheses:
        """With beliefs about the globals, which a local model's own families do not give."""
        if self.placing is self.families:
            return hypotheses
        return self.fitted.with_beliefs(self.placing, self.displays, hypotheses)

    def summarise(self, hypotheses: Hypotheses, draws: int, rng: np.random.Generator) -> Summary:
        if self.count_weights is not None:
            seen = (hypotheses.labels != MISSING).sum(1)
            hypotheses = hypotheses._replace(score=hypotheses.score + np.log(self.count_weights)[seen])
        return summarise(
            self.placed(self.of_one_body(hypotheses)), self.displays, len(self.fitted.weights), (CHAINS, draws), rng
        )


class Recipe(Declaration):
    """A way to do inference in the body model."""

    name: ClassVar[str]
    markov_chains: ClassVar[bool] = False

    def check(self, fitted: FittedBody) -> None:
        """Raise an `InputError` that names another recipe, if this one cannot serve the model."""
        if not fitted.passes_messages:
            raise InputError(
                f"the recipe {self.name!r} passes messages between families, and a rigid body's are too wide for "
                "that; use the recipe 'search'"
            )

    def on(self, device: str) -> Self:
        """The same recipe, to be run on this device."""
        check_cpu(device, f"the recipe {self.name!r}")
        return self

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

    def check(self, fitted: FittedBody) -> None:
        """It serves every body."""

    def block_size(self, fitted: FittedBody) -> int:
        return fitted.search_block(self.beam)

    def find(self, problem: Problem) -> Hypotheses:
        effort = Effort(self.beam, self.margin, self.gate)
        return problem.fitted.search(problem.families, problem.displays, problem.tracklet, effort)

    def run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Summary:
        return problem.summarise(self.find(problem), draws, rng)
