"""A model's discrete sites as one array of indices, the `state`, with an element for each index of their plates."""

from collections import defaultdict
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pgm_motion.distributions.choice import index_in
from pgm_motion.inference.engines.blocks import elements_of
from pgm_motion.inference.tracer.tracing import Tracing

Values = dict[str, Tensor]


class _LikeSites(NamedTuple):
    """Sites with the same values and shape."""

    names: list[str]
    support: Tensor
    elements: np.ndarray  # (site, *the site's own batch shape)


class DiscreteSites:
    def __init__(self, tracing: Tracing) -> None:
        self.tracing = tracing
        self.elements = elements_of(tracing.variables)
        self.size = sum(prod(variable.batch) for variable in tracing.variables.values())
        alike = defaultdict(list)
        for name in tracing.variables:
            support = tracing.supports[name]
            values = support.dtype, support.shape, support.cpu().numpy().tobytes()
            alike[values, tracing.record.terms[name].batch_shape].append(name)
        self.groups = [
            _LikeSites(names, tracing.supports[names[0]], np.stack([self.elements[n].reshape(shape) for n in names]))
            for (_, shape), names in alike.items()
        ]
        self._supports = [group.support.double().cpu().numpy() for group in self.groups]

    def stacks(self, state: np.ndarray) -> list[Tensor]:
        """The values of each group."""
        return [group.support[torch.from_numpy(state[group.elements])] for group in self.groups]

    def named(self, stacks: list[Tensor]) -> Values:
        values: Values = {}
        for group, stack in zip(self.groups, stacks, strict=True):
            values.update(zip(group.names, stack.unbind(), strict=True))
        return values

    def end_to_end(self, state: np.ndarray) -> np.ndarray:
        """The stacks, as a replay takes them."""
        stacks = (support[state[group.elements]] for group, support in zip(self.groups, self._supports, strict=True))
        return np.concatenate([np.empty(0), *(stack.ravel() for stack in stacks)])

    @property
    def owners(self) -> np.ndarray:
        """The element behind each entry of `end_to_end`."""
        owners = (group.elements.repeat(group.support[0].numel()) for group in self.groups)
        return np.concatenate([np.empty(0, int), *owners])

    @property
    def sizes(self) -> np.ndarray:
        """How many values each element has."""
        variables = self.tracing.variables.values()
        return np.repeat([v.size for v in variables], [prod(v.batch) for v in variables]).astype(int)

    def shares(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        """Each site's marginal, from (element, value) sums of probabilities."""
        shares = totals / totals.sum(1, keepdims=True).clip(0.5)
        return {name: shares[own, : self.tracing.variables[name].size] for name, own in self.elements.items()}

    def state_of(self, indices: Values) -> np.ndarray:
        state = np.zeros(self.size, np.int64)
        for name, index in indices.items():
            state[self.elements[name].ravel()] = index.cpu().numpy().ravel()
        return state

    def indices_of(self, values: Values) -> Values:
        """Of those that are discrete sites' values."""
        supports = self.tracing.supports
        return {name: index_in(supports[name], value) for name, value in values.items() if name in supports}
