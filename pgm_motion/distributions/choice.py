"""A distribution over any finite list of values."""

from typing import ClassVar

import torch
from pyro.distributions import Categorical, TorchDistribution, constraints
from torch import Tensor


def index_in(values: Tensor, value: Tensor) -> Tensor:
    """The position of each (..., *event) value in a (count, *event) list."""
    event_dim = values.dim() - 1
    equal = value.unsqueeze(-event_dim - 1) == values
    return (equal.flatten(-event_dim).all(-1) if event_dim else equal).long().argmax(-1)


class Choice(TorchDistribution):
    """One of the (count, *event) `values`, in proportion to (..., count) `weights`.

    A guide uses it to give a site values of the model's own type, be they indices, floats or one-hot vectors.
    Weights that are all zero, as they are given an impossible condition, count as equal.
    """

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}
    has_enumerate_support = True

    def __init__(self, values: Tensor, weights: Tensor) -> None:
        self.values = values
        self.weights = weights + (weights.sum(-1, keepdim=True) == 0)
        self._index = Categorical(logits=self.weights.log(), validate_args=False)
        super().__init__(weights.shape[:-1], values.shape[1:], validate_args=False)

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> constraints.Constraint:
        return constraints.dependent(is_discrete=True, event_dim=len(self.event_shape))

    def expand(self, batch_shape: tuple[int, ...], _instance: object = None) -> "Choice":  # type: ignore[override]
        return Choice(self.values, self.weights.expand(*batch_shape, -1))

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:  # type: ignore[override]
        return self.values[self._index.sample(torch.Size(sample_shape))]

    def log_prob(self, value: Tensor) -> Tensor:
        return self._index.log_prob(index_in(self.values, value))

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self.values[self._index.enumerate_support(expand)]
