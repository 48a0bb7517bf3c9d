"""The junction tree's sums on the CPU: planned once for a structure, and replayed in one compiled loop.

The way back gives every clique's probabilities, and so both the marginals and the gradient of the evidence.
"""

from copy import copy
from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pgm_motion.inference.engines.elimination import Plan
from pgm_motion.inference.engines.factors import Factor, FactorGraph, check_possible
from pgm_motion.inference.engines.flat import Shape, Walks, add, end_to_end, log_sums, starts_of
from pgm_motion.inference.engines.torch_sums import TorchSums
from pgm_motion.inference.engines.variables import Scope
from pgm_motion.ops.compiled import kernel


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


class CompiledSums:
    """`constants` are the factors that are left with no variable."""

    def __init__(self, graph: FactorGraph, plan: Plan) -> None:
        self.graph = graph
        self.plan = plan
        self.factors = [factor for factor in graph.factors if factor.scope]
        self.schedule = _schedule(plan, tuple((f.scope, f.table.shape, f.scale) for f in self.factors))
        tables = [factor.table for factor in self.factors]
        # One allocation for all spares the page faults that would cost more than the arithmetic.
        space = np.empty(self.schedule.clique[-1] + self.schedule.entries)
        self.weights, flat = np.split(space, self.schedule.clique[-1:])
        if tables:
            with torch.no_grad():
                torch.cat([table.reshape(-1) for table in tables], out=torch.from_numpy(flat))
        self.totals, messages = _collect(self.schedule, flat, self.weights)
        evidence = _Evidence.apply(self, torch.from_numpy(messages[self.schedule.roots]), *tables)
        roots = [plan.variables[name] for name in plan.roots]
        pieces = evidence.split([prod(root.batch) for root in roots])
        self.constants = [factor for factor in graph.factors if not factor.scope]
        self.constants += [Factor((), p.reshape(r.batch), r.scale, r.name) for p, r in zip(pieces, roots, strict=True)]
        if not end_to_end([constant.table.detach() for constant in self.constants]).isfinite().all():
            for constant in self.constants:
                check_possible(constant.table, f"the sites tied to {constant.name!r}")

    def conditional(self, name: str) -> Factor:
        turn = self.plan.turns[name]
        weights = self.weights[self.schedule.clique[turn] : self.schedule.clique[turn + 1]]
        table = torch.from_numpy(weights.reshape(self.plan.shape(name))).to(self.graph.factors[0].table.dtype)
        return Factor((*self.plan.separators[name], name), table)

    def marginals(self) -> dict[str, Tensor]:
        schedule = self.schedule._replace(weight=np.ones_like(self.schedule.weight))
        flat = _distribute(schedule, self.weights, self.totals, np.ones(len(schedule.roots)), False)[0]
        pieces = torch.from_numpy(flat).to(self.graph.factors[0].table.dtype).split(np.diff(schedule.marginal).tolist())
        variables = self.graph.variables.items()
        return {name: pieces[self.plan.turns[name]].view(*v.batch, v.size) for name, v in variables}

    def gradients(self, of_evidence: Tensor) -> list[Tensor | None]:
        """Of each factor's table that needs one."""
        tables = [factor.table for factor in self.factors]
        if torch.is_grad_enabled():  # they are to be differentiated in turn
            factors = [replace(factor, table=factor.table.clone()) for factor in self.factors]
            constants = TorchSums(FactorGraph(self.graph.variables, factors), self.plan).constants
            evidence = end_to_end([constant.table for constant in constants if not self.plan.separators[constant.name]])
            needed = [factor.table for factor in factors if factor.table.requires_grad]
            gradients = iter(torch.autograd.grad(evidence, needed, of_evidence, create_graph=True))
            return [next(gradients) if table.requires_grad else None for table in tables]
        seeds = of_evidence.contiguous().numpy()
        flat = torch.from_numpy(_distribute(self.schedule, self.weights, self.totals, seeds, True)[1])
        pieces = flat.to(tables[0].dtype).split([table.numel() for table in tables])
        return [piece.view(table.shape) for piece, table in zip(pieces, tables, strict=True)]


class _Evidence(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, sums: CompiledSums, evidence: Tensor, *_: Tensor) -> Tensor:
        context.sums = copy(sums)  # without its constants, which would hold this graph in a circle
        return evidence.clone()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *context.sums.gradients(*gradients)


@lru_cache(maxsize=256)
def _schedule(plan: Plan, factors: tuple[tuple[Scope, Shape, float], ...]) -> Schedule:
    variables = [plan.variables[name] for name in plan.separators]
    shapes = [plan.shape(name) for name in plan.separators]
    walks = Walks(len(variables[0].batch))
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
def _collect(schedule: Schedule, tables: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Write each clique's `weights`. Returns their totals over its own variable, and its message."""
    totals = np.empty(schedule.message[-1])
    messages = np.empty(len(totals))
    for turn in range(len(schedule.clique) - 1):
        table = weights[schedule.clique[turn] : schedule.clique[turn + 1]]
        table[:] = 0
        for number in range(schedule.first_input[turn], schedule.first_input[turn + 1]):
            source = messages if schedule.is_message[number] else tables
            walk = schedule.walks[schedule.walk[number]]
            add(table, source[schedule.start[number] :], walk, schedule.weight[number], False)
        first = schedule.message[turn]
        last = schedule.message[turn + 1]
        log_sums(table, len(table) // (last - first), totals[first:last], messages[first:last])
    return totals, messages


@kernel
def _distribute(
    schedule: Schedule, weights: np.ndarray, totals: np.ndarray, seeds: np.ndarray, for_gradient: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The marginals or the factors' gradient. `seeds` is the gradient of the roots."""
    marginals = np.zeros(schedule.marginal[-1])
    of_tables = np.zeros(schedule.entries * for_gradient)
    of_messages = np.zeros(len(totals))
    for number in range(len(seeds)):
        of_messages[schedule.roots[number]] = seeds[number]
    joint = np.empty(np.diff(schedule.clique).max())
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
            add(marginals[schedule.marginal[turn] :], joint, schedule.walks[schedule.marginal_walk[turn]], 1.0, True)
        for number in range(schedule.first_input[turn], schedule.first_input[turn + 1]):
            if for_gradient or schedule.is_message[number]:
                target = of_messages if schedule.is_message[number] else of_tables
                walk = schedule.walks[schedule.walk[number]]
                add(target[schedule.start[number] :], joint, walk, schedule.weight[number], True)
    return marginals, of_tables
