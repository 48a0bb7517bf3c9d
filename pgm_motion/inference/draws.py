"""One draw of a chain."""

from collections.abc import Iterator, Mapping, Sequence

from torch import Tensor


class Draw(Mapping[str, Tensor]):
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


def places_in(groups: Sequence[Sequence[str]]) -> dict[str, tuple[int, int]]:
    """Of the sites of some stacks."""
    return {name: (stack, row) for stack, names in enumerate(groups) for row, name in enumerate(names)}
