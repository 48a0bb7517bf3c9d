"""Likelihoods for cross-validation, with each observation's local discrete sites summed out.

An observation with a discrete site of its own, such as its mixture component, always fits well given that site. So
leave-one-out needs the site summed out of that observation's likelihood.
"""

from collections import defaultdict
from contextlib import suppress
from math import prod

import numpy as np

from pgm_motion.errors import Intractable
from pgm_motion.inference.engines.blocks import Block
from pgm_motion.inference.engines.factors import FactorGraph
from pgm_motion.inference.engines.flat import starts_of
from pgm_motion.inference.tracer.tracing import Tracing

FLOOR = 300.0  # below a row's peak, to which its entries are raised so that it can be divided out again
NEGLIGIBLE = 1e-9


class LeftOut:
    """For some observed sites, each observation's likelihood given all the others, over the `private` sites.

    One pass gives the probabilities of every factor's entries. Without the factor itself, they weigh its entries.
    """

    def __init__(self, graph: FactorGraph, private: frozenset[str], names: list[str]) -> None:
        self.block = Block(graph, private)
        slices = self.block.slices
        starts = dict(zip(slices.names, starts_of(prod(shape) for _, shape, _ in slices.factors), strict=False))
        factors = dict(zip(slices.names, slices.factors, strict=True))
        self.entries = {name: starts[name] + np.arange(prod(factors[name][1])) for name in names}
        self.all_entries = np.concatenate(list(self.entries.values()))
        self.weights = np.empty(len(slices.scales))
        self.counts: dict[str, int] = {}  # of each site's observations
        widths = []
        for name in names:
            scope, shape, scale = factors[name]
            width = prod(shape[len(shape) - len(scope) :])
            self.counts[name] = prod(shape) // width
            widths += [width] * self.counts[name]
            self.weights[self.entries[name]] = scale / graph.variables[scope[0]].scale
        self.widths = np.array(widths)
        self.rows = starts_of(widths)[:-1]

    @np.errstate(divide="ignore", invalid="ignore")
    def __call__(self, tables: np.ndarray, state: np.ndarray) -> np.ndarray:
        """The sites' log likelihoods, end to end."""
        sliced = tables.take(self.block.slices.at(state))
        own = sliced[self.all_entries]
        floored = np.maximum(own, self._spread(np.maximum.reduceat(own, self.rows)) - FLOOR)
        roots = self._evidence(sliced, self.all_entries, floored)
        chances = self.block.summing.backward(np.ones_like(roots))[self.all_entries]
        if chances[floored > own].sum() > NEGLIGIBLE:  # the other evidence outweighs the floor
            return np.concatenate([self._by_leaving_out(sliced, name) for name in self.entries])
        without = np.log(chances) - self.weights[self.all_entries] * floored
        return self._log_sums(without + own) - self._log_sums(without)

    def _by_leaving_out(self, sliced: np.ndarray, name: str) -> np.ndarray:
        """In two passes of its own."""
        entries = self.entries[name]
        once = self._evidence(sliced, entries, sliced[entries] / self.weights[entries])
        return (once - self._evidence(sliced, entries, 0.0)).reshape(-1, self.counts[name]).sum(0)

    def _evidence(self, sliced: np.ndarray, entries: np.ndarray, values: np.ndarray | float) -> np.ndarray:
        """Of each root, with other values in some entries."""
        changed = sliced.copy()
        changed[entries] = values
        return self.block.summing.forward(changed)

    def _spread(self, of_rows: np.ndarray) -> np.ndarray:
        return of_rows.repeat(self.widths)

    def _log_sums(self, values: np.ndarray) -> np.ndarray:
        peaks = np.nan_to_num(np.maximum.reduceat(values, self.rows))
        return peaks + np.log(np.add.reduceat(np.exp(values - self._spread(peaks)), self.rows))


def left_out_of(tracing: Tracing) -> list[LeftOut]:
    """A likelihood whose sites are too wide to sum out stays conditional."""
    observed = defaultdict(list)
    for name, private in (_private_in_plates(tracing) | _private_in_loops(tracing)).items():
        observed[private].append(name)
    found = []
    for private, names in observed.items() if observed and tracing.has_tables else ():
        with suppress(Intractable):
            found.append(LeftOut(tracing.graph, private, names))
    return found


def _private_in_plates(tracing: Tracing) -> dict[str, frozenset[str]]:
    """For each observed site in plates: the discrete sites of those same plates, if it depends on any."""
    by_batch = defaultdict(list)
    for name, variable in tracing.variables.items():
        by_batch[variable.batch].append(name)
    private = {batch: frozenset(names) for batch, names in by_batch.items()}
    return {
        name: private[tracing.batch(name)]
        for name, term in tracing.record.terms.items()
        if term.observed is not None and term.observed.numel() and term.shape.numel() > 1
        if name not in tracing.structure.owners
        if not private.get(tracing.batch(name), frozenset()).isdisjoint(tracing.scopes[name])
    }


def _private_in_loops(tracing: Tracing) -> dict[str, frozenset[str]]:
    """For each lone observation with sites that nothing else depends on: all such sites, which never meet."""
    users = defaultdict(set)
    for name, scope in tracing.scopes.items():
        for site in set(scope) - {name}:
            users[site].add(name)
    terms = tracing.record.terms
    lone = {
        name
        for name, term in terms.items()
        if term.observed is not None and term.observed.numel() and term.shape.numel() == 1
    }
    private = frozenset(site for site, names in users.items() if len(names) == 1 and names <= lone)
    return {name: private for name in terms if name in lone and not private.isdisjoint(tracing.scopes[name])}
