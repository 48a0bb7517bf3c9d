"""One sequence, as a switching system sees it."""

from typing import NamedTuple

import numpy as np

from pgm_motion.errors import InputError
from pgm_motion.models.switching.backward_draws import run_states
from pgm_motion.ops.gpb2 import Belief, System, run_filter


class Split(NamedTuple):
    """A sequence's columns, by their use."""

    observed: np.ndarray  # (step, channel)
    covariates: np.ndarray  # (step, covariate), from their means in training
    source: str


class Bound(NamedTuple):
    """The chain of one sequence, as the filter takes it."""

    system: System
    values: np.ndarray  # (step, channel), of the linear system
    evidence: np.ndarray | None = None  # (step, regime), of a distribution that stands in for it

    def filtered(self) -> tuple[Belief, np.ndarray]:
        belief, log_likelihood = run_filter(*self)
        if not np.isfinite(log_likelihood).all():
            step = np.isfinite(log_likelihood).argmin()
            cause = "the dynamics grow too large across the gap before" if self.values.size else "no regime can give"
            raise InputError(f"{cause} step {step}; split the sequence there")
        return belief, log_likelihood

    def run_forwards(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The regimes and observations of a new run of as many steps."""
        system = self.system
        steps = len(self.values)

        def normal(covariance: np.ndarray, count: int) -> np.ndarray:
            return rng.normal(size=(count, covariance.shape[1])) @ np.linalg.cholesky(covariance).mT

        first = system.initial_mean[:, None] + normal(system.initial_covariance, 1)
        states = np.hstack([first, system.drift[:, None] + normal(system.state_noise, steps - 1)])
        regimes = run_states(system.in_time(), states, rng.random(steps))
        seen = states @ system.emission.mT + normal(system.observation_noise, steps)
        return regimes, seen[regimes, np.arange(steps)]
