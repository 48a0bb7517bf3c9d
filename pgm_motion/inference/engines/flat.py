"""Tables that lie end to end in one array, and the compiled steps on them that both engines are made of."""

from collections.abc import Iterable
from functools import lru_cache
from math import prod

import numpy as np
import torch
from torch import Tensor

from pgm_motion.inference.engines.variables import Scope
from pgm_motion.ops.compiled import inlined
from pgm_motion.ops.elementary import exp, log

Shape = tuple[int, ...]
Walk = tuple[tuple[int, int, int], ...]  # nested loops, outermost first: a count, and the target's and source's strides
SHORT_LOOP = 8  # under which a longer loop is better innermost, whatever its strides


class StrideTable:
    """Numbers the distinct ways in which one table is added to another."""

    def __init__(self, depth: int) -> None:
        self.depth = depth
        self.numbers: dict[Walk, int] = {}

    def between(self, target: Shape, target_scope: Scope, source: Shape, source_scope: Scope) -> int:
        """The source is repeated along what it lacks, and summed over the plates that the target lacks."""
        walk = _walk(target, source, self.depth, tuple(map(target_scope.index, source_scope)))
        return self.numbers.setdefault(walk, len(self.numbers))

    def array(self) -> np.ndarray:
        """(walk, loop, 3), padded in front with loops that run once."""
        loops = max(map(len, self.numbers), default=1)
        padded = [((1, 0, 0),) * (loops - len(walk)) + walk for walk in self.numbers]
        return np.array(padded, np.int64).reshape(-1, loops, 3)


@lru_cache(maxsize=4096)
def _walk(target: Shape, source: Shape, depth: int, positions: tuple[int, ...]) -> Walk:
    counts = list(target)
    source_strides = [0] * len(target)
    for dim, size, stride in zip(
        (*range(depth), *(depth + n for n in positions)), source, _strides(source), strict=True
    ):
        counts[dim] = max(counts[dim], size)
        source_strides[dim] = stride
    loops = [(1, 0, 0)]
    for count, target_stride, source_stride in zip(counts, _strides(target), source_strides, strict=True):
        outer = loops[-1]
        if outer[0] == 1 or outer[1:] == (count * target_stride, count * source_stride):
            loops[-1] = outer[0] * count, target_stride, source_stride
        elif count > 1:
            loops.append((count, target_stride, source_stride))
    if loops[-1][0] < SHORT_LOOP:
        loops.append(loops.pop(loops.index(max(loops))))
    return tuple(loops)


def _strides(shape: Shape) -> list[int]:
    return [prod(shape[dim + 1 :]) if size > 1 else 0 for dim, size in enumerate(shape)]


def starts_of(sizes: Iterable[int]) -> np.ndarray:
    return np.cumsum([0, *sizes], dtype=np.int64)


def end_to_end(tables: list[Tensor]) -> Tensor:
    return torch.cat([table.reshape(-1) for table in tables]).double()


def is_compiled(table: Tensor) -> bool:
    """Elsewhere than on the CPU, and while torch records a trace, the engines use torch's own operations."""
    return table.device.type == "cpu" and not torch.jit.is_tracing()


@inlined
def add(target: np.ndarray, source: np.ndarray, walk: np.ndarray, weight: float, is_reversed: bool) -> None:
    """Add `weight` times the source to the target. Reversed, the two take each other's strides, as a gradient does."""
    to = 2 if is_reversed else 1
    of = 3 - to
    last = len(walk) - 1
    outer = 1
    for loop in range(last - 1):
        outer *= walk[loop, 0]
    for number in range(outer):
        first_to = 0
        first_of = 0
        rest = number
        for loop in range(last - 2, -1, -1):
            if walk[loop, 0] > 1:
                rest, index = divmod(rest, walk[loop, 0])
                first_to += index * walk[loop, to]
                first_of += index * walk[loop, of]
        for index in range(walk[last - 1, 0] if last else 1):
            row_to = target[first_to + index * walk[last - 1, to] :]
            row_of = source[first_of + index * walk[last - 1, of] :]
            _add_row(row_to, row_of, walk[last, 0], walk[last, to], walk[last, of], weight)


@inlined
def _add_row(target: np.ndarray, source: np.ndarray, count: int, to: int, of: int, weight: float) -> None:
    """The usual strides have loops of their own, which vectorise."""
    if to == 1 and of == 1:
        for index in range(count):
            target[index] += weight * source[index]
    elif to == 1 and of == 0:
        value = weight * source[0]
        for index in range(count):
            target[index] += value
    elif to == 0 and of == 1:
        total = 0.0
        for index in range(count):
            total += source[index]
        target[0] += weight * total
    else:
        for index in range(count):
            target[index * to] += weight * source[index * of]


@inlined
def subtract_peaks(table: np.ndarray, width: int, peaks: np.ndarray) -> None:
    """Take each row's largest value out of it, unless that is minus infinity."""
    for number in range(len(peaks)):
        row = table[number * width : (number + 1) * width]
        peak = -np.inf
        for index in range(width):
            peak = row[index] if row[index] > peak else peak
        peaks[number] = peak
        if peak > -np.inf:
            for index in range(width):
                row[index] -= peak


@inlined
def log_sums(table: np.ndarray, width: int, totals: np.ndarray, result: np.ndarray) -> None:
    """Turn rows of logarithms into weights, in place. Write their `totals`, and the logs of the true ones."""
    subtract_peaks(table, width, result)
    for index in range(len(table)):
        table[index] = exp(table[index])
    for number in range(len(result)):
        row = table[number * width : (number + 1) * width]
        total = 0.0
        for index in range(width):
            total += row[index]
        totals[number] = total
    for number in range(len(result)):
        result[number] += log(totals[number])
