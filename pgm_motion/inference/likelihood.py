"""Completing a draw for cross-validation: the discrete sites that it lacks, and likelihoods with local ones summed out.

An observation with a discrete site of its own, such as its mixture component, always fits well given that site. So
leave-one-out needs the site summed out of that observation's likelihood.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import networkx as nx
from torch import Tensor

from pgm_motion.distributions.choice import index_in
from pgm_motion.errors import InputError, Intractable
from pgm_motion.inference.engines.factors import FactorGraph
from pgm_motion.inference.engines.junction import JunctionTree
from pgm_motion.inference.tracing import Memo, Tracing

Values = dict[str, Tensor]


class Completer:
    """Called with one draw, returns it with every latent site, and the observed sites' integrated log likelihoods."""

    def __init__(self, call: Callable[[], Any], *, integrate: bool) -> None:
        self.call = call
        self.memo = Memo()
        self.constant: Values = {}
        self.first = Tracing(call)
        variables = self.first.variables
        self.local = {
            name: frozenset(other for other in variables if variables[other].batch == self.first.batch(name))
            for name, term in self.first.record.terms.items()
            if integrate and term.observed is not None and term.observed.numel() and term.shape.numel() > 1
        }
        self.local = {
            name: private_sites
            for name, private_sites in self.local.items()
            if private_sites & set(self.first.scopes[name])
        }
        self.local |= _private_in_loops(self.first) if integrate else {}

    def __call__(self, draw: Values) -> tuple[Values, Values]:
        if unknown := [name for name in self.first.free if name not in draw]:
            raise InputError(f"the run has no draws of {unknown[0]!r}")
        lacking = self.first.variables.keys() - draw.keys()
        if not lacking and not self.local:
            return draw, {}
        tracing = self.memo.trace(self.call, draw) if self.first.free else self.first
        graph = tracing.graph
        indices = {
            name: index_in(tracing.supports[name], draw[name]).reshape(variable.batch)
            for name, variable in graph.variables.items()
            if name in draw
        }
        if lacking:
            indices |= JunctionTree(graph.given(indices)).sample()
        integrated = {}
        pieces = {}
        for name, private_sites in list(self.local.items()):
            if private_sites not in pieces:
                pieces[private_sites] = _pieces(
                    graph.given({k: v for k, v in indices.items() if k not in private_sites})
                )
            piece = pieces[private_sites][name]
            # What is given nothing of the draw is the same at every draw.
            constant = not self.first.free and all(
                private_sites.issuperset(self.first.scopes.get(f.name, ())) for f in piece.factors
            )
            try:
                likelihood = self.constant[name] if name in self.constant else _integrated(piece, name)
            except Intractable:
                del self.local[name]  # too wide to sum out, so this likelihood stays conditional
            else:
                integrated[name] = likelihood.reshape(tracing.record.terms[name].shape)
                self.constant |= {name: likelihood} if constant else {}
        return draw | {name: tracing.value(name, indices[name]) for name in lacking}, integrated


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
    return {name: private for name in terms if name in lone and private & set(tracing.scopes[name])}


def _pieces(graph: FactorGraph) -> dict[str, FactorGraph]:
    """By a factor's name, the connected part of the graph that holds it."""
    joined = nx.utils.UnionFind()
    factors = defaultdict(list)
    for factor in graph.factors:
        joined.union(*factor.scope)
    for factor in (factor for factor in graph.factors if factor.scope):
        factors[joined[factor.scope[0]]].append(factor)
    pieces = [
        FactorGraph({name: graph.variables[name] for f in connected for name in f.scope}, connected)
        for connected in factors.values()
    ]
    return {factor.name: piece for piece in pieces for factor in piece.factors}


def _integrated(graph: FactorGraph, site: str) -> Tensor:
    """The evidence at each index of a plate, over what it would be without one site."""
    without = FactorGraph(graph.variables, [factor for factor in graph.factors if factor.name != site])
    return JunctionTree(graph).log_evidence(batched=True) - JunctionTree(without).log_evidence(batched=True)
