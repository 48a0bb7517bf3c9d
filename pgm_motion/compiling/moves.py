"""The operations that only pick and arrange. Torch does them once, on the nodes' numbers, and none is replayed."""

from collections.abc import Callable, Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from pgm_motion.compiling import tape
from pgm_motion.compiling.nodes import Nodes

MOST_CHOICES = 256  # of an index that varies into a table that varies, each of which is tried on the tape
_FIRST = (0,)
_MOVED = {  # the positions of the arguments that hold values; the others hold indices and sizes
    **dict.fromkeys(("clone", "cat", "stack", "flip", "roll", "repeat", "tril", "triu", "diag_embed"), _FIRST),
    **dict.fromkeys(("index", "gather", "index_select", "take", "masked_select", "_unsafe_view"), _FIRST),
    "constant_pad_nd": (0, 2),
    "index_put": (0, 2),
    "index_fill": (0, 3),
    "index_copy": (0, 3),
    "scatter": (0, 3),
    "slice_scatter": (0, 1),
    "select_scatter": (0, 1),
}
_PICKING = ("index", "gather", "index_select")


class NodeSource(Protocol):
    def nodes(self, value: Any) -> Nodes: ...

    def varies(self, value: Any) -> bool: ...

    def guard(self, nodes: Nodes, values: np.ndarray, cause: str) -> None: ...


def is_move(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    accumulates = "reduce" in kwargs or (name == "index_put" and any(args[3:]))
    return name in _MOVED and not accumulates


def moved(source: NodeSource, function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Nodes | None:
    """None if its indices vary over too much."""
    draft = source.nodes(0).draft

    def numbered(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [numbered(member) for member in value]
        ids = source.nodes(value).ids
        return torch.from_numpy(ids.copy()) if isinstance(value, Tensor) else int(ids)

    do_indices_vary = any(source.varies(value) for position, value in enumerate(args) if position not in _MOVED[name])
    if do_indices_vary and name in _PICKING and not source.varies(args[0]):
        return _looked_up(source, _Pick.of(source, function, name, args))
    arguments = [numbered(value) if position in _MOVED[name] else value for position, value in enumerate(args)]
    if not do_indices_vary:
        return Nodes(draft, function(*arguments, **kwargs).numpy())
    return _picked(source, _Pick.of(source, function, name, arguments)) if name in _PICKING else None


class _Pick(NamedTuple):
    """Indexing by indices of which some vary."""

    table: Tensor
    varying: dict[int, Nodes]  # by the table's dimension, in a shape that broadcasts to the result's
    at: Callable[[Tensor, Sequence[int]], np.ndarray]  # what it picks from a like table, were those these numbers

    @classmethod
    def of(cls, source: NodeSource, function: Any, name: str, arguments: Sequence[Any]) -> "_Pick | None":
        """None for a mask."""
        table = arguments[0]
        indices = dict(enumerate(arguments[1])) if name == "index" else {arguments[1] % table.dim(): arguments[2]}
        given = {dim: index for dim, index in indices.items() if index is not None}
        if any(index.dtype == torch.bool for index in given.values()):
            return None
        are_adjacent = max(given) - min(given) < len(given)
        trailing = 0 if name == "gather" else table.dim() - len(given) - min(given) * are_adjacent
        varying = {
            dim: source.nodes(index)[(..., *[None] * trailing)] for dim, index in given.items() if source.varies(index)
        }

        def at(like: Tensor, values: Sequence[int]) -> np.ndarray:
            fixed = {dim: torch.full_like(given[dim], value) for dim, value in zip(varying, values, strict=True)}
            chosen = [list((indices | fixed).values())] if name == "index" else [arguments[1], *fixed.values()]
            return function(like, *chosen).numpy()

        return cls(table, varying, at)

    def guard_range(self, source: NodeSource) -> None:
        for dim, index in self.varying.items():
            is_inside = (index > -1).where(index < self.table.shape[dim])
            source.guard(is_inside, np.ones(is_inside.shape), "an index is negative or out of range")


def _looked_up(source: NodeSource, pick: _Pick | None) -> Nodes | None:
    """From a table of constants."""
    if pick is None:
        return None
    pick.guard_range(source)
    draft = source.nodes(0).draft
    numbers = torch.arange(pick.table.numel()).reshape(pick.table.shape)
    first = draft.table(pick.table.detach().double().numpy()) + pick.at(numbers, [0] * len(pick.varying))
    further = sum((index * prod(numbers.shape[dim + 1 :]) for dim, index in pick.varying.items()), source.nodes(0))
    return (draft.constant(first) + further).map(tape.LOOK_UP)


def _picked(source: NodeSource, pick: _Pick | None) -> Nodes | None:
    """From a table of nodes: the sum, over all values of the indices, of what each would pick where they have it."""
    if pick is None or prod(pick.table.shape[dim] for dim in pick.varying) > MOST_CHOICES:
        return None
    pick.guard_range(source)
    total = source.nodes(0)
    for values in product(*(range(pick.table.shape[dim]) for dim in pick.varying)):
        is_so = source.nodes(1)
        for nodes, value in zip(pick.varying.values(), values, strict=True):
            is_so = is_so.where(nodes.equals(value))
        total = total + Nodes(total.draft, pick.at(pick.table, values)).where(is_so)
    return total
