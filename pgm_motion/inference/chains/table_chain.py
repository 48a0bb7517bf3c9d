"""The chain behind `SamplePropagation` on any model's traced tables."""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor

from pgm_motion.compiling.calls import flattened
from pgm_motion.distributions.choice import index_in
from pgm_motion.errors import Intractable
from pgm_motion.inference.chains.base import ReplayedChain, Request, Values
from pgm_motion.inference.engines.blocks import Block, Slices, covering_blocks
from pgm_motion.inference.engines.elimination import narrow_plan
from pgm_motion.inference.engines.factors import FactorGraph, check_possible, with_zeros
from pgm_motion.inference.engines.junction import JunctionTree
from pgm_motion.inference.engines.propagation import Walk, possible_start
from pgm_motion.inference.tracer.tracing import Tracing

CHEAP = 2**27  # bytes of a junction tree


class TableChain(ReplayedChain):
    """A tour of the discrete sites. Any continuous sites take a step of NUTS first.

    That step has the discrete sites summed out, if that is cheap, and they are then drawn exactly.
    """

    def __init__(self, tracing: Tracing, request: Request) -> None:
        super().__init__(tracing, tracing.free, request, {})
        self.graph = tracing.graph
        self.state = self.discrete.state_of(starting_indices(tracing, self.graph, request.start))
        self.chosen = Slices(self.graph, ())
        self.is_summed_out = is_cheap(self.graph, None if tracing.free else request.block_states)
        self.tours: Tours | PaskinTour
        if self.is_summed_out or not (request.summed or with_zeros(self.graph)):
            self.tours = Tours(self.graph, None if self.is_summed_out else request.block_states)
        else:
            self.tours = PaskinTour(self.graph, self, request.summed, request.block_states)
        self.tables = flattened([factor.table.detach() for factor in self.graph.factors]).cpu().numpy()
        # Each entry's weight in the log joint, at the state.
        self.counts = self.continuous.vector.new_zeros(0 if self.is_summed_out else len(self.tables))
        self.prepare([self.counts])
        self.begin()

    def advance(self) -> None:
        if self.nuts:
            self.tables = self.move(has_changed=not self.is_summed_out).output(2)
        self.tours.advance(self.tables, self.state, self.rng)
        self.note(float((self.tables.take(self.chosen.at(self.state)) * self.chosen.scales).sum()))

    def forget(self) -> None:
        super().forget()
        self.tours.forget()

    def marginals(self) -> dict[str, np.ndarray]:
        return self.tours.marginals()

    def others(self) -> np.ndarray:
        counts = np.zeros(len(self.counts))
        if not self.is_summed_out:
            counts[self.chosen.at(self.state)] = self.chosen.scales
        return counts

    def density(self, values: Values) -> list[Tensor]:
        graph = self.tracing.graph_at(values)
        tables = flattened([factor.table for factor in graph.factors])
        if self.is_summed_out:
            return [summed_out(graph), tables]
        return [(tables.where(self.counts != 0, 0) * self.counts).sum(), tables]


class Tours:
    """Each of some blocks is drawn exactly in turn, given the rest. With no `block_states`, all are one block."""

    def __init__(self, graph: FactorGraph, block_states: int | None) -> None:
        scopes = [factor.scope for factor in graph.factors]
        blocks = covering_blocks(graph.variables, scopes, block_states) if block_states else [set(graph.variables)]
        self.blocks = [Block(graph, names) for names in blocks if names]
        self._loaded: np.ndarray | None = None
        self.forget()

    def advance(self, tables: np.ndarray, state: np.ndarray, rng: np.random.Generator) -> None:
        for block, total in zip(self.blocks, self.totals, strict=True):
            if tables is not self._loaded or len(self.blocks) > 1:
                block.load(tables, state)
                self._marginals = block.summing.marginals()
            block.draw(state, rng)
            total += self._marginals
        self._loaded = tables
        self.count += 1

    def forget(self) -> None:
        self.totals = [np.zeros(block.summing.schedule.marginal[-1]) for block in self.blocks]
        self.count = 0

    def marginals(self) -> dict[str, np.ndarray]:
        named = (block.named(total / max(self.count, 1)) for block, total in zip(self.blocks, self.totals, strict=True))
        return {name: marginal for marginals in named for name, marginal in marginals.items()}


class PaskinTour:
    """Paskin's walk, whose messages sum some sites out, and whose leaps cross walls of zeros."""

    def __init__(self, graph: FactorGraph, chain: TableChain, summed: Collection[str], block_states: int) -> None:
        self.graph = graph
        self.discrete = chain.discrete
        device = graph.factors[0].table.device
        start = {name: torch.tensor(chain.state[own], device=device) for name, own in self.discrete.elements.items()}
        self.walk = Walk(graph, start, summed, block_states)
        self._loaded: np.ndarray | None = None

    def advance(self, tables: np.ndarray, state: np.ndarray, rng: np.random.Generator) -> None:
        if tables is not self._loaded:
            self.walk.load(self.graph.with_tables(torch.from_numpy(tables)))
        self._loaded = tables
        self.walk.advance()
        state[:] = self.discrete.state_of(self.walk.completed())

    def forget(self) -> None:
        self.walk.forget()

    def marginals(self) -> dict[str, np.ndarray]:
        return {name: marginal.cpu().numpy() for name, marginal in self.walk.marginals().items()}


def summed_out(graph: FactorGraph) -> Tensor:
    """The log of its total weight. It need have no variables."""
    return JunctionTree(graph).log_evidence() if graph.variables else graph.score({})


def starting_indices(tracing: Tracing, graph: FactorGraph, start: Values) -> Values:
    indices = possible_start(graph)
    if given := start.keys() & indices.keys():
        for name in given:
            indices[name] = index_in(tracing.supports[name], start[name]).reshape(indices[name].shape)
        check_possible(graph.score(indices), "the discrete sites at the start")
    return indices


def is_cheap(graph: FactorGraph, most_states: int | None = None) -> bool:
    try:
        order = narrow_plan(graph.variables.values(), (factor.scope for factor in graph.factors), most_states or CHEAP)
    except Intractable:
        return False
    return order.memory(graph.factors[0].table.element_size()) <= CHEAP
