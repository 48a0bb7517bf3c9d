"""What the Pyro programs of several models share."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import combinations

import torch
from pyro.poutine.runtime import InferDict
from torch import Tensor

ENUMERATE: InferDict = {"enumerate": "parallel"}


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draw from a stream of torch's that leaves the caller's own as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def all_different(labels: list[Tensor]) -> Tensor:
    """Zero if no two labels name one point, and otherwise minus infinity."""
    clash = torch.zeros_like(labels[0], dtype=torch.bool)
    for one, two in combinations(labels, 2):
        clash = clash | ((one == two) & (one > 0))
    return torch.where(clash, -torch.inf, 0.0).double()
