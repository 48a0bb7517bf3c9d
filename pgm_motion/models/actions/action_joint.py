"""How well each action matches its own clips, and the training clips' matches, as one Pyro program."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyro.distributions as dist
import torch
from pyro import poutine

from pgm_motion.models.actions.fitted_actions import FittedActions
from pgm_motion.models.actions.weighing import MEASURES
from pgm_motion.models.estimation.joint import AveragedJoint, Priors, Values

SPAN_WIDTH = 0.5  # of the prior, in its logarithm, around the mean of all actions
VARIANTS = 16  # draws that the model keeps


class ActionJoint(AveragedJoint):
    """It is given the constellations. Each clip was matched without its own part in them."""

    fitted: FittedActions

    def __init__(self, fitted: FittedActions) -> None:
        assert fitted.held_out
        self.fitted = fitted
        self.matches, shown = map(torch.as_tensor, fitted.held_out)
        self.known = {"shown": shown[:, None]}
        self.start = torch.tensor(fitted.scale.span)
        usual = dist.LogNormal(self.start.mean(0).log().expand_as(self.start), SPAN_WIDTH)
        self.priors = Priors(fitted.declaration.priors, {"span": usual})
        self.dims = {"span": ("action", "measure")}
        self.coords = {"action": fitted.names, "measure": MEASURES}

    def __call__(self) -> None:
        program = self.fitted.program(span=self.priors.sample()["span"])
        poutine.condition(program, self.known)(self.matches)

    def starts(self) -> Iterator[list[Values]]:
        yield [{"span": self.start}]

    def averaged(self, draws: Mapping[str, np.ndarray]) -> FittedActions:
        spans = draws["span"]
        variants = spans[:: max(1, len(spans) // VARIANTS)][:VARIANTS] if len(spans) > 1 else None
        return replace(self.fitted, scale=replace(self.fitted.scale, span=spans.mean(0), variants=variants))
