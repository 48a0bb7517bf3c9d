"""Stock SVI on a compiled potential that has been standardised."""

from typing import NamedTuple

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import SVI, Trace_ELBO

from pgm_motion.compiling.calls import StepFunction
from pgm_motion.inference.summed.marginal import Standardised
from pgm_motion.plumbing.progress import steps

FIRST_RATE = 0.1
LAST_RATE = 0.002
FIRST_SCALE = 0.5


class Gaussian(NamedTuple):
    """Independent in the standardised coordinates, and so as correlated in the model's own as its mode is."""

    mean: np.ndarray
    deviation: np.ndarray


class _Potential:
    def __init__(self, around: Standardised) -> None:
        self.around = around
        self.inputs = np.empty(0)

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        if not np.array_equal(inputs, self.inputs):
            self.inputs = inputs.copy()
            self.value, self.gradient = self.around.bounded(inputs)
        return np.array([self.value])

    def backward(self, of_results: np.ndarray) -> np.ndarray:
        return of_results[0] * self.gradient


def fit_gaussian(around: Standardised, iterations: int) -> Gaussian:
    potential = _Potential(around)
    zeros = torch.zeros(len(around.centre), dtype=torch.float64)

    def model() -> None:
        standard = pyro.sample("standard", dist.Normal(zeros, 1.0).to_event(1).mask(False))
        pyro.factor("density", -StepFunction.apply(potential, standard)[0])

    def guide() -> None:
        """Its own density gives no gradient but through the draw, so a Gaussian posterior is reached without noise."""
        mean = pyro.param("mean", zeros.clone())
        deviation = pyro.param("deviation", zeros + FIRST_SCALE, dist.constraints.positive)
        standard = mean + deviation * torch.randn_like(zeros)
        log_density = dist.Normal(mean.detach(), deviation.detach()).log_prob(standard).sum()
        pyro.sample("standard", dist.Delta(standard, log_density, event_dim=1))

    with pyro.get_param_store().scope(), torch.enable_grad():
        optimiser = pyro.optim.ClippedAdam({"lr": FIRST_RATE, "lrd": (LAST_RATE / FIRST_RATE) ** (1 / iterations)})
        svi = SVI(model, guide, optimiser, Trace_ELBO())
        for _ in steps(range(iterations), "Fitting the posterior", iterations):
            svi.step()
        return Gaussian(*(pyro.param(name).detach().numpy() for name in Gaussian._fields))
