"""Latent whole numbers that cannot be listed: counts without a bound, and long vectors of bits."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.distributions import constraints

from pgm_motion.errors import InputError
from pgm_motion.inference.tracer.tracing import Tracing


def counts_in(tracing: Tracing) -> list[str]:
    return [name for name in tracing.free if tracing.record.terms[name].site["fn"].support.is_discrete]


class Counts:
    """Their `values`, end to end, each between its `lowest` and its `highest`."""

    def __init__(self, tracing: Tracing, start: Mapping[str, Tensor]) -> None:
        self.inputs = {
            name: start.get(name, tracing.record.values[name]).to(tracing.record.values[name]).clone()
            for name in counts_in(tracing)
        }
        columns = [_columns(name, tracing.record.terms[name].site, value) for name, value in self.inputs.items()]
        self.values, self.lowest, self.highest = np.concatenate([np.empty((3, 0)), *columns], 1)

    def proposed(self, chosen: np.ndarray, reach: float, rng: np.random.Generator) -> np.ndarray:
        """Symmetric steps, of sizes from one up to about `reach`. One that would leave the range stays."""
        values = self.values[chosen]
        span = np.minimum(self.highest[chosen] - self.lowest[chosen], reach)
        steps = np.ceil((1 + span) ** rng.random(len(chosen)) - 1) * rng.choice([-1, 1], len(chosen))
        is_inside = (self.lowest[chosen] <= values + steps) & (values + steps <= self.highest[chosen])
        return values + steps * is_inside


def _columns(name: str, site: Mapping, value: Tensor) -> np.ndarray:
    support = site["fn"].support
    support = getattr(support, "base_constraint", support)
    if support is not constraints.boolean and not hasattr(support, "lower_bound"):
        raise InputError(
            f"the values of {name!r} can be neither listed nor moved one by one; sample its parts as sites"
        )
    highest = 1 if support is constraints.boolean else getattr(support, "upper_bound", np.inf)
    bounds = (torch.as_tensor(bound).expand(value.shape) for bound in (getattr(support, "lower_bound", 0), highest))
    return np.array([column.detach().double().cpu().numpy().ravel() for column in (value, *bounds)])
