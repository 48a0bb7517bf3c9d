"""One draw of a chain, whose like sites lie in stacks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor


class StackedDraw(Mapping[str, Tensor]):
    """Each site's value is a row of one of the `stacks`, and is cut out only when it is asked for.

    A long model has thousands, and `MCMC` looks at none of them while it warms up.
    """

    def __init__(self, places: Mapping[str, tuple[int, int]], stacks: Sequence[Tensor]) -> None:
        self._places = places
        self._stacks = stacks
        self._rows: list[Sequence[Tensor] | None] = [None] * len(stacks)

    def __getitem__(self, name: str) -> Tensor:
        stack, row = self._places[name]
        rows = self._rows[stack]
        if rows is None:
            rows = self._rows[stack] = self._stacks[stack].unbind()
        return rows[row]

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


class Stacking:
    """From some sites' values, end to end in one array, to tensors as their `like` ones."""

    def __init__(self, like: Mapping[str, Tensor]) -> None:
        starts = dict(zip(like, np.cumsum([0, *(value.numel() for value in like.values())]), strict=False))
        alike = defaultdict(list)
        for name, value in like.items():
            alike[value.shape, value.dtype, value.device].append(name)
        self.names = list(like)
        self.groups = list(alike.values())
        self._layouts = [
            (np.add.outer([starts[name] for name in names], np.arange(shape.numel()).reshape(shape)), dtype, device)
            for (shape, dtype, device), names in alike.items()
        ]

    def stacks(self, flat: np.ndarray) -> list[Tensor]:
        return [torch.from_numpy(flat[places]).to(device, dtype) for places, dtype, device in self._layouts]

    def named(self, flat: np.ndarray) -> dict[str, Tensor]:
        draw = StackedDraw(places_in(self.groups), self.stacks(flat))
        return {name: draw[name] for name in self.names}


def places_in(groups: Sequence[Sequence[str]]) -> dict[str, tuple[int, int]]:
    """Of the sites of some stacks."""
    return {name: (stack, row) for stack, names in enumerate(groups) for row, name in enumerate(names)}
