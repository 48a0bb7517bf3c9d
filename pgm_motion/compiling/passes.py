"""From a draft to a short tape: equal nodes are merged, constants folded, dead nodes dropped, and the rest levelled."""

from typing import Any, NamedTuple

import numpy as np

from pgm_motion.compiling.nodes import ONE, ZERO
from pgm_motion.compiling.tape import (
    ADD,
    CONSTANT,
    DETACH,
    DIVIDE,
    INPUT,
    KEEP,
    LESS,
    LOOK_UP,
    MULTIPLY,
    RESULT,
    SUBTRACT,
    apply,
)
from pgm_motion.ops.compiled import inlined, kernel

_NONE = -1
_MIXER = 0x2545F4914F6CDD1D


class Graph(NamedTuple):
    """A draft's arrays, and its calls. A result's first operand is its call; an input's, whether it moves."""

    operations: np.ndarray
    operands: np.ndarray
    values: np.ndarray
    call_inputs: np.ndarray
    call_starts: np.ndarray  # (call + 1,), in `call_inputs`
    is_random: np.ndarray


@kernel
def simplify(graph: Graph) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rewrite the graph in place. Returns the node that stands for each, whether it has a gradient, and its level."""
    operations, operands, values = graph.operations, graph.operands, graph.values
    count = len(operations)
    standing = np.arange(count, dtype=np.int32)
    moves = np.zeros(count, np.bool_)
    levels = np.zeros(count, np.int32)
    known = np.full(2 ** int(np.log2(count) + 2), _NONE, np.int32)
    random_level = 0
    for node in range(count):
        if operations[node] == INPUT:
            moves[node] = operands[node, 0] != 0
        elif operations[node] == RESULT:
            call = operands[node, 0]
            if operations[node - 1] == RESULT and operands[node - 1, 0] == call:
                moves[node], levels[node] = moves[node - 1], levels[node - 1]
                continue
            levels[node] = max(1, random_level * graph.is_random[call])
            for place in range(graph.call_starts[call], graph.call_starts[call + 1]):
                operand = graph.call_inputs[place] = standing[graph.call_inputs[place]]
                moves[node] |= moves[operand]
                levels[node] = max(levels[node], levels[operand] + 1)
            random_level = levels[node] if graph.is_random[call] else random_level
        elif operations[node] == CONSTANT:
            standing[node] = _twin(graph, known, node)
        else:
            first, second = standing[operands[node, 0]], standing[operands[node, 1]]
            operation = operations[node]
            operands[node, 0], operands[node, 1] = first, second
            if operations[first] == CONSTANT and operations[second] == CONSTANT and operation != LOOK_UP:
                values[node] = apply(operation, values[first], values[second])
                operations[node] = CONSTANT
            else:
                moves[node] = not LESS <= operation <= DETACH and (
                    moves[first] or (moves[second] and operation != KEEP)
                )
                levels[node] = max(levels[first], levels[second]) + 1
            same = _same_as(graph, moves, node)
            standing[node] = _twin(graph, known, node) if same == _NONE else same
    return standing, moves, levels


@inlined
def _same_as(graph: Graph, moves: np.ndarray, node: int) -> int:
    """An earlier node that it equals by the rules of arithmetic, which overlook that infinity may give NaN."""
    operation = graph.operations[node]
    first, second = graph.operands[node, 0], graph.operands[node, 1]
    if (operation == ADD and first == ZERO) or (operation == MULTIPLY and first == ONE):
        return second
    if (ADD <= operation <= SUBTRACT and second == ZERO) or (MULTIPLY <= operation <= DIVIDE and second == ONE):
        return first
    if (operation == MULTIPLY and min(first, second) == ZERO) or (operation == SUBTRACT and first == second):
        return ZERO
    if operation == KEEP and (first == ZERO or graph.operations[second] == CONSTANT):
        return ZERO if second == ZERO else first
    return first if operation == DETACH and not moves[first] else _NONE


@inlined
def _twin(graph: Graph, known: np.ndarray, node: int) -> int:
    """The first node that is as this one, by a table with open addressing."""
    key = _key(graph, node)
    mixed = (key ^ (key >> 29)) * _MIXER + graph.operations[node]
    place = ((mixed ^ (mixed >> 32)) * _MIXER >> 24) & (len(known) - 1)
    while known[place] != _NONE:
        if graph.operations[known[place]] == graph.operations[node] and _key(graph, known[place]) == key:
            return known[place]
        place = (place + 1) & (len(known) - 1)
    known[place] = node
    return node


@inlined
def _key(graph: Graph, node: int) -> Any:
    if graph.operations[node] == CONSTANT:
        return np.float64(graph.values[node]).view(np.int64) if graph.values[node] != 0 else 0
    return np.int64(graph.operands[node, 0]) << 32 | graph.operands[node, 1]


@kernel
def mark_used(graph: Graph, is_used: np.ndarray) -> np.ndarray:
    """Mark all that the marked nodes need. Returns which calls are needed."""
    is_called = graph.is_random.copy()
    for node in range(len(is_used) - 1, -1, -1):
        if graph.operations[node] == RESULT:
            call = graph.operands[node, 0]
            is_called[call] |= is_used[node]
            is_first = graph.operations[node - 1] != RESULT or graph.operands[node - 1, 0] != call
            if is_first and is_called[call]:
                is_used[graph.call_inputs[graph.call_starts[call] : graph.call_starts[call + 1]]] = True
        elif is_used[node] and graph.operations[node] > RESULT:
            is_used[graph.operands[node, 0]] = True
            is_used[graph.operands[node, 1]] = True
    return is_called
