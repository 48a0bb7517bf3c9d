"""What the Pyro programs of several models share."""

from itertools import combinations

import torch
from pyro.poutine.runtime import InferDict
from torch import Tensor

ENUMERATE: InferDict = {"enumerate": "parallel"}


def all_different(labels: list[Tensor]) -> Tensor:
    """Zero if no two labels name one point, and otherwise minus infinity."""
    clash = torch.zeros_like(labels[0], dtype=torch.bool)
    for one, two in combinations(labels, 2):
        clash = clash | ((one == two) & (one > 0))
    return torch.where(clash, -torch.inf, 0.0).double()
