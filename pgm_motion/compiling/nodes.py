"""A tape as it is being written, and arrays of its nodes that compute as NumPy's arrays do."""

from collections.abc import Callable, Sequence
from functools import partialmethod
from typing import Any, TypeAlias

import numpy as np

from pgm_motion.compiling import tape

MOST_NODES = 30_000_000
ZERO, ONE = range(2)  # the first nodes: so what torch fills with zeros, in an array of nodes, is right
Operand: TypeAlias = "Nodes | float"


class NotCompiled(Exception):
    """The message says why a function stays on the plain path."""


class Draft:
    """Each node's operation, operands and, for a constant, value. Operands come before what uses them."""

    def __init__(self) -> None:
        self.count = 0
        self.operations = np.empty(0, np.int8)
        self.operands = np.empty((0, 2), np.int32)
        self.values = np.empty(0)
        self._numbers: dict[float, Nodes] = {}
        self.tables: dict[bytes, int] = {}  # of constants to look up, each with its start when they lie end to end
        self._tabled = 0
        self.number(0)
        self.number(1)

    def new(self, operation: int, shape: Sequence[int], first: Any = ZERO, second: Any = ZERO) -> "Nodes":
        start = self.count
        self.count += int(np.prod(shape)) if len(shape) > 1 else shape[0] if shape else 1
        if self.count > len(self.operations):
            self._grow()
        self.operations[start : self.count] = operation
        operands = self.operands[start : self.count].reshape(*shape, 2)
        operands[..., 0] = first
        operands[..., 1] = second
        return Nodes(self, np.arange(start, self.count, dtype=np.int32).reshape(shape))

    def constant(self, values: np.ndarray) -> "Nodes":
        nodes = self.new(tape.CONSTANT, values.shape)
        self.values[self.count - values.size : self.count] = values.ravel()
        return nodes

    def number(self, value: float) -> "Nodes":
        if value not in self._numbers:
            self._numbers[value] = self.constant(np.array(value, float))
        return self._numbers[value]

    def table(self, values: np.ndarray) -> int:
        """Where these constants start, among those that can be looked up."""
        start = self.tables.setdefault(values.tobytes(), self._tabled)
        self._tabled = max(self._tabled, start + values.size)
        return start

    def _grow(self) -> None:
        if self.count > MOST_NODES:
            raise NotCompiled(f"it has over {MOST_NODES:,} scalar operations, for which torch's own are as fast")
        size = max(2 * self.count, 1024)
        for name in ("operations", "operands", "values"):
            old = getattr(self, name)
            new = np.zeros((size, *old.shape[1:]), old.dtype)
            new[: len(old)] = old
            setattr(self, name, new)


class Nodes:
    """`ids` are their numbers. A truth is a zero or a one."""

    __slots__ = "draft", "ids"

    def __init__(self, draft: Draft, ids: np.ndarray) -> None:
        self.draft = draft
        self.ids = ids

    @property
    def shape(self) -> tuple[int, ...]:
        return self.ids.shape

    def moved(self, move: Callable[..., np.ndarray], *arguments: Any) -> "Nodes":
        """By a NumPy function that only picks and arranges."""
        return Nodes(self.draft, move(self.ids, *arguments))

    def __getitem__(self, index: Any) -> "Nodes":
        return Nodes(self.draft, np.asarray(self.ids[index]))

    def like(self, operand: Operand) -> "Nodes":
        return operand if isinstance(operand, Nodes) else self.draft.number(operand)

    def map(self, operation: int) -> "Nodes":
        return self.draft.new(operation, self.shape, self.ids)

    def combine(self, operation: int, other: Operand) -> "Nodes":
        ids = self.like(other).ids
        shape = self.shape if ids.shape in (self.shape, ()) else np.broadcast(self.ids, ids).shape
        return self.draft.new(operation, shape, self.ids, ids)

    def _reflected(self, operation: int, other: Operand) -> "Nodes":
        return self.like(other).combine(operation, self)

    __add__ = __radd__ = partialmethod(combine, tape.ADD)
    __mul__ = __rmul__ = partialmethod(combine, tape.MULTIPLY)
    __sub__ = partialmethod(combine, tape.SUBTRACT)
    __rsub__ = partialmethod(_reflected, tape.SUBTRACT)
    __truediv__ = partialmethod(combine, tape.DIVIDE)
    __rtruediv__ = partialmethod(_reflected, tape.DIVIDE)
    __lt__ = partialmethod(combine, tape.LESS)
    __gt__ = partialmethod(_reflected, tape.LESS)
    equals = partialmethod(combine, tape.EQUAL)
    maximum = partialmethod(combine, tape.MAXIMUM)
    minimum = partialmethod(combine, tape.MINIMUM)
    where = partialmethod(combine, tape.KEEP)  # and elsewhere zero
    exp = partialmethod(map, tape.EXP)
    log = partialmethod(map, tape.LOG)
    detach = partialmethod(map, tape.DETACH)

    def __neg__(self) -> "Nodes":
        return 0 - self

    def __invert__(self) -> "Nodes":
        return self.equals(0)

    def choose(self, if_so: Operand, otherwise: Operand) -> "Nodes":
        return self.like(if_so).where(self) + self.like(otherwise).where(~self)

    def reduce(self, operation: int, axes: Sequence[int]) -> "Nodes":
        """In pairs, so that the runs are long and few. The axes are kept."""
        axes = sorted(axis % self.ids.ndim for axis in axes) if self.ids.ndim else []
        shape = [1 if axis in axes else size for axis, size in enumerate(self.shape)]
        if not self.ids.size:
            return Nodes(self.draft, np.full(shape, ONE if operation == tape.MULTIPLY else ZERO, np.int32))
        ids = np.moveaxis(self.ids, axes, range(len(axes))).reshape(-1, int(np.prod(shape)))
        while len(ids) > 1:
            half = len(ids) // 2
            joined = self.draft.new(operation, ids[:half].shape, ids[:half], ids[half : 2 * half])
            ids = np.concatenate([joined.ids, ids[2 * half :]])
        return Nodes(self.draft, ids.reshape(shape))


def stack(nodes: Sequence[Nodes], axis: int) -> Nodes:
    return Nodes(nodes[0].draft, np.stack(np.broadcast_arrays(*(each.ids for each in nodes)), axis))
