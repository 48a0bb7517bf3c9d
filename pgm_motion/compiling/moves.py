"""The operations that only pick and arrange. Torch does them once, on the nodes' numbers, and none is replayed."""

from itertools import product
from math import prod
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from pgm_motion.compiling.nodes import Nodes

MOST_CHOICES = 64  # of an index that varies, each of which is tried on the tape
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


class Source(Protocol):
    def nodes(self, value: Any) -> Nodes: ...

    def varies(self, value: Any) -> bool: ...

    def guard(self, nodes: Nodes, values: np.ndarray, cause: str) -> None: ...


def is_move(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    accumulates = "reduce" in kwargs or (name == "index_put" and any(args[3:]))
    return name in _MOVED and not accumulates


def moved(source: Source, function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Nodes | None:
    """None if its indices vary over too much."""
    draft = source.nodes(0).draft

    def numbered(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [numbered(member) for member in value]
        ids = source.nodes(value).ids
        return torch.from_numpy(ids.copy()) if isinstance(value, Tensor) else int(ids)

    arguments = [numbered(value) if position in _MOVED[name] else value for position, value in enumerate(args)]
    if not any(source.varies(value) for position, value in enumerate(args) if position not in _MOVED[name]):
        return Nodes(draft, function(*arguments, **kwargs).numpy())
    return _picked(source, function, name, arguments) if name in _PICKING else None


def _picked(source: Source, function: Any, name: str, arguments: list[Any]) -> Nodes | None:
    """The sum, over all values of the indices that vary, of what each would pick where they have it."""
    table = arguments[0]
    indices = dict(enumerate(arguments[1])) if name == "index" else {arguments[1] % table.dim(): arguments[2]}
    given = {dim: index for dim, index in indices.items() if index is not None}
    varying = {dim: source.nodes(index) for dim, index in given.items() if source.varies(index)}
    if any(index.dtype == torch.bool for index in given.values()):
        return None
    if prod(table.shape[dim] for dim in varying) > MOST_CHOICES:
        return None
    are_adjacent = max(given) - min(given) < len(given)
    trailing = 0 if name == "gather" else table.dim() - len(given) - min(given) * are_adjacent
    total = source.nodes(0)
    covered = source.nodes(0)
    for values in product(*(range(table.shape[dim]) for dim in varying)):
        fixed = {dim: torch.full_like(given[dim], value) for dim, value in zip(varying, values, strict=True)}
        chosen = [list((indices | fixed).values())] if name == "index" else [arguments[1], *fixed.values()]
        is_so = source.nodes(1)
        for nodes, value in zip(varying.values(), values, strict=True):
            is_so = is_so.where(nodes.equals(value))
        picked = Nodes(total.draft, function(table, *chosen).numpy())
        total = total + picked.where(is_so[(..., *[None] * trailing)] if is_so.shape else is_so)
        covered = covered + is_so
    source.guard(covered, np.ones(covered.shape), "an index is negative or out of range")
    return total
