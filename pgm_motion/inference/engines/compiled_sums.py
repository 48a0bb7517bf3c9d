"""The junction tree's sums on the CPU, for tables that are tensors."""

from copy import copy
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pgm_motion.compiling.hooks import as_one_step
from pgm_motion.inference.engines.elimination import Plan
from pgm_motion.inference.engines.factors import Factor, FactorGraph, check_possible
from pgm_motion.inference.engines.flat import end_to_end
from pgm_motion.inference.engines.summing import Summing, schedule_of
from pgm_motion.inference.engines.torch_sums import TorchSums


class CompiledSums:
    """`constants` are the factors that are left with no variable."""

    def __init__(self, graph: FactorGraph, plan: Plan) -> None:
        self.graph = graph
        self.plan = plan
        self.factors = [factor for factor in graph.factors if factor.scope]
        self.schedule = schedule_of(plan, tuple((f.scope, f.table.shape, f.scale) for f in self.factors))
        tables = [factor.table for factor in self.factors]
        with as_one_step(partial(Summing, self.schedule), tables) as results:
            results.append(self._evidence(tables))
            roots = [plan.variables[name] for name in plan.roots]
            pieces = zip(results[0].split([prod(root.batch) for root in roots]), roots, strict=True)
            self.constants = [factor for factor in graph.factors if not factor.scope]
            self.constants += [Factor((), piece.view(root.batch), root.scale, root.name) for piece, root in pieces]
            if not end_to_end([constant.table.detach() for constant in self.constants]).isfinite().all():
                for constant in self.constants:
                    check_possible(constant.table, f"the sites tied to {constant.name!r}")

    def _evidence(self, tables: list[Tensor]) -> Tensor:
        # One allocation for all spares the page faults that would cost more than the arithmetic.
        space = np.empty(self.schedule.clique[-1] + self.schedule.entries)
        weights, flat = np.split(space, self.schedule.clique[-1:])
        if tables:
            with torch.no_grad():
                torch.cat([table.reshape(-1) for table in tables], out=torch.from_numpy(flat))
        self.summing = Summing(self.schedule, weights)
        return _EvidenceFunction.apply(self, torch.from_numpy(self.summing.forward(flat)), *tables)

    def conditional(self, name: str) -> Factor:
        turn = self.plan.turns[name]
        weights = self.summing.weights[self.schedule.clique[turn] : self.schedule.clique[turn + 1]]
        table = torch.from_numpy(weights.reshape(self.plan.shape(name))).to(self.graph.factors[0].table.dtype)
        return Factor((*self.plan.separators[name], name), table)

    def marginals(self) -> dict[str, Tensor]:
        flat = torch.from_numpy(self.summing.marginals()).to(self.graph.factors[0].table.dtype)
        pieces = flat.split(np.diff(self.schedule.marginal).tolist())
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
        flat = torch.from_numpy(self.summing.backward(seeds))
        pieces = flat.to(tables[0].dtype, copy=True).split([table.numel() for table in tables])
        return [piece.view(table.shape) for piece, table in zip(pieces, tables, strict=True)]


class _EvidenceFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, sums: CompiledSums, evidence: Tensor, *_: Tensor) -> Tensor:
        context.sums = copy(sums)  # without its constants, which would hold this graph in a circle
        return evidence.clone()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *context.sums.gradients(*gradients)
