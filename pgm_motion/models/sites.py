"""What the Pyro programs of several models share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations

import pyro
import pyro.distributions as dist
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


def sample_variant(count: int, log_evidence: Callable[[], Sequence[float]] | None) -> Tensor:
    """One of some draws of the parameters. A recording does not change their odds, so its evidence is taken out."""
    if count == 1:
        return torch.tensor(0)
    variant = pyro.sample("variant", dist.Categorical(torch.ones(count, dtype=torch.float64)), infer=ENUMERATE)
    if log_evidence:
        pyro.factor("as_likely_as_before", -torch.tensor(log_evidence(), dtype=torch.float64)[variant])
    return variant


def all_different(labels: list[Tensor]) -> Tensor:
    """Zero if no two labels name one point, and otherwise minus infinity."""
    clash = torch.zeros_like(labels[0], dtype=torch.bool)
    for one, two in combinations(labels, 2):
        clash = clash | ((one == two) & (one > 0))
    return torch.where(clash, -torch.inf, 0.0).double()
