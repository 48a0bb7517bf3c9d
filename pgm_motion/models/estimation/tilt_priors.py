"""The priors of `drivers.tilt`, and a new individual's posterior. Switching systems and movemes share them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch

from pgm_motion.inference.summed.marginal import Marginal
from pgm_motion.models.drivers import OWN
from pgm_motion.models.estimation.joint import Joint
from pgm_motion.models.origin import Values
from pgm_motion.models.sites import seeded


def tilt_priors(deviations: np.ndarray, individuals: int, moves: int) -> dict[str, Any]:
    """One of its `deviations` of a covariate is expected to change a move's log odds by about one."""
    zeros = torch.zeros(moves, dtype=torch.float64)
    priors: dict[str, Any] = {}
    if len(deviations):
        priors["effects"] = dist.Normal(zeros, 1 / torch.as_tensor(deviations)[:, None])
    if individuals:
        priors["individual_sd"] = dist.HalfNormal(zeros.new_ones(()))
        priors[OWN] = dist.Normal(zeros.expand(individuals, -1), 1.0)
    return priors


def tilt_dims(move: str) -> dict[str, Sequence[str]]:
    return {"effects": ("covariate", move), "individual_sd": (), OWN: ("individual", move)}


def own_scores(joint: Joint, shared: Values, count: int, rng: np.random.Generator) -> np.ndarray:
    """(draw, individual, move) scores of a joint's individuals, by Laplace's method, given all other parameters."""
    with seeded(int(rng.integers(2**31))):
        joint.priors = joint.priors.given({name: torch.as_tensor(values) for name, values in shared.items()})
        for _ in range(joint.rounds):
            marginal = Marginal(joint, compiled=joint.is_compiled)
            around = marginal.mode_from(np.zeros(len(marginal.sites.vector)))
            joint = joint.again(marginal.values_at(around.centre), rng)
    drawn = [around.position_of(standard) for standard in rng.normal(size=(count, len(around.centre)))]
    return np.reshape(drawn, (count, *marginal.sites.like[OWN].shape))
