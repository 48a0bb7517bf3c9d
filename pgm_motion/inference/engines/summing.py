"""The junction tree's sums on flat arrays: planned once for a structure, and run in one compiled loop.

The way back gives every clique's probabilities, and so both the marginals and the gradient of the evidence.
"""

from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from pgm_motion.inference.engines.elimination import Plan
from pgm_motion.inference.engines.flat import Shape, StrideTable, add, log_sums, starts_of
from pgm_motion.inference.engines.variables import Scope
from pgm_motion.ops.compiled import inlined, kernel


class Schedule(NamedTuple):
    """Cliques are in the order of elimination. An input is a factor, or an earlier clique's message."""

    clique: np.ndarray  # (clique + 1,): where each one's table starts
    message: np.ndarray  # (clique + 1,): and its message
    marginal: np.ndarray  # (clique + 1,): and its variable's marginal
    marginal_walk: np.ndarray
    first_input: np.ndarray  # (clique + 1,)
    is_message: np.ndarray  # (input,)
    start: np.ndarray  # (input,), among the factors or the messages
    walk: np.ndarray  # (input,)
    weight: np.ndarray  # (input,): its scale, over the clique's
    walks: np.ndarray
    roots: np.ndarray  # the entries of the messages that have no variable left
    entries: int  # of all the factors


class Summing:
    """A step of a replay too: from the tables, end to end, to the log evidence of each root."""

    def __init__(self, schedule: Schedule, space: np.ndarray | None = None) -> None:
        self.schedule = schedule
        self.weights = np.empty(schedule.clique[-1]) if space is None else space
        self._totals = np.empty(schedule.message[-1])
        self._of_tables = np.empty(schedule.entries)
        self._fields = tuple(schedule)  # Numba takes far longer to see the type of a named tuple

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        return _collect(self._fields, inputs, self.weights, self._totals)

    def backward(self, of_results: np.ndarray) -> np.ndarray:
        """It lasts until the next call: new memory would cost more than the arithmetic."""
        _distribute(self._fields, self.weights, self._totals, of_results, True, self._of_tables)
        return self._of_tables

    def marginals(self) -> np.ndarray:
        """End to end, in the order of elimination."""
        marginals = np.empty(self.schedule.marginal[-1])
        _distribute(self._fields, self.weights, self._totals, np.ones(len(self.schedule.roots)), False, marginals)
        return marginals


@lru_cache(maxsize=256)
def schedule_of(plan: Plan, factors: tuple[tuple[Scope, Shape, float], ...]) -> Schedule:
    variables = [plan.variables[name] for name in plan.separators]
    shapes = [plan.shape(name) for name in plan.separators]
    walks = StrideTable(len(variables[0].batch))
    message = starts_of(prod(shape[:-1]) for shape in shapes)
    buckets: list[list[tuple[bool, int, Scope, Shape, float]]] = [[] for _ in variables]
    starts = starts_of(prod(shape) for _, shape, _ in factors)
    for (scope, shape, scale), start in zip(factors, starts.tolist(), strict=False):
        buckets[min(map(plan.turns.__getitem__, scope))].append((False, start, scope, shape, scale))
    inputs = []
    marginal_walks = []
    roots = []
    for turn, (variable, shape, bucket) in enumerate(zip(variables, shapes, buckets, strict=True)):
        separator = plan.separators[variable.name]
        clique = (*separator, variable.name)
        for is_message, start, scope, its_shape, scale in bucket:
            inputs.append((is_message, start, walks.between(shape, clique, its_shape, scope), scale / variable.scale))
        marginal_walks.append(walks.between(shape, clique, (*variable.batch, variable.size), (variable.name,)))
        if separator:
            buckets[plan.turns[separator[-1]]].append((True, message[turn], separator, shape[:-1], variable.scale))
        else:
            roots.append(np.arange(message[turn], message[turn + 1]))
    columns = np.array(inputs, float).reshape(-1, 4).T.copy()
    return Schedule(
        clique=starts_of(map(prod, shapes)),
        message=message,
        marginal=starts_of(prod(variable.batch) * variable.size for variable in variables),
        marginal_walk=np.array(marginal_walks),
        first_input=starts_of(map(len, buckets)),
        is_message=columns[0].astype(bool),
        start=columns[1].astype(np.int64),
        walk=columns[2].astype(np.int64),
        weight=columns[3],
        walks=walks.array(),
        roots=np.concatenate(roots),
        entries=int(starts[-1]),
    )


@kernel
def _collect(fields: tuple, tables: np.ndarray, weights: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Write each clique's `weights`, and their `totals` over its own variable. Returns the roots' messages."""
    schedule = Schedule(*fields)
    messages = np.empty(len(totals))
    _pass_up(schedule, tables, weights, totals, messages)
    return messages[schedule.roots]


@inlined
def _pass_up(
    schedule: Schedule, tables: np.ndarray, weights: np.ndarray, totals: np.ndarray, messages: np.ndarray
) -> None:
    for turn in range(len(schedule.clique) - 1):
        table = weights[schedule.clique[turn] : schedule.clique[turn + 1]]
        for index in range(len(table)):
            table[index] = 0
        for number in range(schedule.first_input[turn], schedule.first_input[turn + 1]):
            source = messages if schedule.is_message[number] else tables
            walk = schedule.walks[schedule.walk[number]]
            add(table, source[schedule.start[number] :], walk, schedule.weight[number], False)
        first = schedule.message[turn]
        last = schedule.message[turn + 1]
        log_sums(table, len(table) // (last - first), totals[first:last], messages[first:last])


@kernel
def _distribute(
    fields: tuple, weights: np.ndarray, totals: np.ndarray, seeds: np.ndarray, for_gradient: bool, results: np.ndarray
) -> None:
    """Write the marginals or the factors' gradient. `seeds` is the gradient of the roots."""
    schedule = Schedule(*fields)
    results[:] = 0
    of_messages = np.zeros(len(totals))
    for number in range(len(seeds)):
        of_messages[schedule.roots[number]] = seeds[number]
    joint = np.empty(np.diff(schedule.clique).max())
    _pass_down(schedule, weights, totals, of_messages, joint, for_gradient, results)


@inlined
def _pass_down(
    schedule: Schedule,
    weights: np.ndarray,
    totals: np.ndarray,
    of_messages: np.ndarray,
    joint: np.ndarray,
    for_gradient: bool,
    results: np.ndarray,
) -> None:
    for turn in range(len(schedule.clique) - 2, -1, -1):
        table = weights[schedule.clique[turn] : schedule.clique[turn + 1]]
        first = schedule.message[turn]
        rows = schedule.message[turn + 1] - first
        width = len(table) // rows
        for row in range(rows):
            share = of_messages[first + row] / totals[first + row] if totals[first + row] > 0 else 0.0
            given = table[row * width :]
            result = joint[row * width :]
            for index in range(width):
                result[index] = share * given[index]
        if not for_gradient:
            add(results[schedule.marginal[turn] :], joint, schedule.walks[schedule.marginal_walk[turn]], 1.0, True)
        for number in range(schedule.first_input[turn], schedule.first_input[turn + 1]):
            if for_gradient or schedule.is_message[number]:
                target = of_messages if schedule.is_message[number] else results
                weight = schedule.weight[number] if for_gradient else 1.0
                add(target[schedule.start[number] :], joint, schedule.walks[schedule.walk[number]], weight, True)
