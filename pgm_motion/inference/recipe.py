"""What a recipe for the body model is, and the default one."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from pgm_motion.inference.summary import Summary, summarise
from pgm_motion.models.fitted import FittedBody
from pgm_motion.models.schema import Declaration
from pgm_motion.ops.beliefs import Hypotheses
from pgm_motion.ops.families import Displays, Families
from pgm_motion.ops.search import search

CHAINS = 4


class Recipe(Declaration):
    """A way to do inference in the body model."""

    name: ClassVar[str]

    def check(self, fitted: FittedBody) -> None:
        """Raise an `InputError` that names another recipe, if this one cannot serve the model."""

    def block_size(self, fitted: FittedBody) -> int:
        """How many frames to take at once."""
        return 128

    def run(
        self, fitted: FittedBody, families: Families, displays: Displays, draws: int, rng: np.random.Generator
    ) -> Summary:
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
    beam: int = Field(64, ge=1, le=100_000)
    margin: float = Field(12.0, gt=0)
    gate: float = Field(6.0, gt=0)

    def block_size(self, fitted: FittedBody) -> int:
        return int(np.clip(2**16 // self.beam, 1, 128))

    def find(self, fitted: FittedBody, families: Families, displays: Displays) -> Hypotheses:
        return search(families, fitted.pairs, displays, self.beam, self.margin, self.gate)

    def run(
        self, fitted: FittedBody, families: Families, displays: Displays, draws: int, rng: np.random.Generator
    ) -> Summary:
        found = self.find(fitted, families, displays)
        return summarise(found, displays, len(families.log_weight), (CHAINS, draws), rng)
