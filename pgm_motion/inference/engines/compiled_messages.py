"""Loopy propagation's messages on the CPU: each round of updates is one compiled loop."""

from collections.abc import Mapping
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pgm_motion.inference.engines.clusters import ClusterGraph
from pgm_motion.inference.engines.factors import Factor, FactorGraph, check_possible
from pgm_motion.inference.engines.flat import Shape, StrideTable, add, end_to_end, log_sums, starts_of, subtract_peaks
from pgm_motion.inference.engines.variables import Scope, Variable
from pgm_motion.ops.compiled import inlined, kernel
from pgm_motion.ops.elementary import exp

FLOOR = -1e9  # stands for minus infinity in messages, so that one can be taken out of a belief again


class MessageRoutes(NamedTuple):
    """All but the first three have a row for each directed edge."""

    belief: np.ndarray  # (cluster + 1,): where each starts
    walks: np.ndarray
    problem: np.ndarray  # for each index of each message's plates, that of the plates which all sites share
    message: np.ndarray  # (edge + 1,)
    plate: np.ndarray  # (edge + 1,), in `problem`
    source: np.ndarray
    target: np.ndarray
    reverse: np.ndarray
    rows: np.ndarray  # of the source's belief, with the separator's variables first
    gathering: np.ndarray  # the walk that lays it out so
    spreading: np.ndarray  # from its rows' totals to the message
    putting: np.ndarray  # from the message to the target's belief
    weight: np.ndarray


class CompiledMessages:
    """One start's messages, with the beliefs that they give. A message has the plates of both its ends."""

    def __init__(self, graph: FactorGraph, structure: ClusterGraph, maximise: bool) -> None:
        self.structure = structure
        self.maximise = maximise
        self.batch = graph.shared_batch
        factors = [factor for factor in graph.factors if factor.scope]
        shapes = tuple((factor.scope, factor.table.shape, factor.scale) for factor in factors)
        self.shapes, self.routes, inputs = _routes(structure, tuple(graph.variables.values()), shapes, self.batch)
        tables = end_to_end([factor.table for factor in factors] or [graph.factors[0].table]).detach().numpy()
        self.flat = _potentials(self.routes, tables, inputs)
        self.messages = np.zeros(self.routes.message[-1])

    def perturb(self, rng: np.random.Generator) -> None:
        _put_all(self.routes, self.flat, self.messages, rng.normal(size=len(self.messages)), 0.0)

    def update(self, order: np.ndarray, damping: float, at_once: bool) -> Tensor:
        residuals = np.zeros(prod(self.batch))
        failed = _update(self.routes, self.flat, self.messages, order, damping, at_once, self.maximise, residuals)
        if failed >= 0:
            self._refuse(self.routes.source[failed])
        return torch.from_numpy(residuals.reshape(self.batch))

    def beliefs(self) -> list[Factor]:
        plates = np.array([prod(cluster.batch) for cluster in self.structure.clusters])
        if (failed := _first_impossible(self.routes, self.flat, plates)) >= 0:
            self._refuse(failed)
        pieces = torch.from_numpy(self.flat).split([prod(shape) for shape in self.shapes])
        layouts = zip(self.structure.clusters, self.shapes, pieces, strict=True)
        return [Factor(cluster.scope, piece.view(shape)) for cluster, shape, piece in layouts]

    def _refuse(self, cluster: int) -> None:
        belief = self.flat[self.routes.belief[cluster] : self.routes.belief[cluster + 1]]
        worst = np.array(-np.inf if belief.max() < np.inf else np.nan)
        check_possible(torch.from_numpy(worst), f"the sites tied to {self.structure.clusters[cluster].scope[0]!r}")


@lru_cache(maxsize=64)
def _routes(
    structure: ClusterGraph, listed: tuple[Variable, ...], factors: tuple[tuple[Scope, Shape, float], ...], batch: Shape
) -> tuple[list[Shape], MessageRoutes, np.ndarray]:
    """The clusters' shapes, the routes, and rows of each factor's cluster, start, walk and weight."""
    sizes: Mapping[str, int] = {variable.name: variable.size for variable in listed}

    def shape(plates: Shape, scope: Scope) -> Shape:
        return (*plates, *(sizes[name] for name in scope))

    clusters = structure.clusters
    shapes = [shape(cluster.batch, cluster.scope) for cluster in clusters]
    walks = StrideTable(len(batch))
    inputs = []
    for (scope, its_shape, scale), start in zip(factors, starts_of(prod(f[1]) for f in factors), strict=False):
        home = structure.home[scope]
        walk = walks.between(shapes[home], clusters[home].scope, its_shape, scope)
        inputs.append((home, start, walk, scale / clusters[home].scale))
    numbers = {edge: number for number, edge in enumerate(structure.separators)}
    edges = []
    messages = []
    problems = []
    weights = []
    for (one, two), separator in structure.separators.items():
        source = clusters[one]
        target = clusters[two]
        plates = tuple(map(max, source.batch, target.batch))
        message = shape(plates, separator)
        totals = shape(source.batch, separator)
        gathered = (*separator, *(name for name in source.scope if name not in separator))
        gathering = walks.between(shape(source.batch, gathered), gathered, shapes[one], source.scope)
        spreading = walks.between(message, separator, totals, separator)
        putting = walks.between(shapes[two], target.scope, message, separator)
        edges.append((one, two, numbers[two, one], prod(totals), gathering, spreading, putting))
        messages.append(prod(message))
        problems.append(np.broadcast_to(np.arange(prod(batch)).reshape(batch), plates).ravel())
        weights.append(max(source.scale, target.scale) / target.scale)
    routes = MessageRoutes._make(
        (
            starts_of(map(prod, shapes)),
            walks.array(),
            np.concatenate([np.empty(0, np.int64), *problems]),
            starts_of(messages),
            starts_of(map(len, problems)),
            *np.array(edges, np.int64).reshape(-1, 7).T.copy(),
            np.array(weights),
        )
    )
    return shapes, routes, np.array(inputs, float).reshape(-1, 4)


@kernel
def _potentials(routes: MessageRoutes, tables: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    beliefs = np.zeros(routes.belief[-1])
    for home, start, walk, weight in inputs:
        add(beliefs[routes.belief[int(home)] :], tables[int(start) :], routes.walks[int(walk)], weight, False)
    return beliefs


@kernel
def _first_impossible(routes: MessageRoutes, beliefs: np.ndarray, plates: np.ndarray) -> int:
    for cluster in range(len(plates)):
        for belief in beliefs[routes.belief[cluster] : routes.belief[cluster + 1]].reshape(plates[cluster], -1):
            if not FLOOR / 10 < belief.max() < np.inf:
                return cluster
    return -1


@kernel
def _update(
    routes: MessageRoutes,
    beliefs: np.ndarray,
    messages: np.ndarray,
    order: np.ndarray,
    damping: float,
    at_once: bool,
    maximise: bool,
    residuals: np.ndarray,
) -> int:
    """Update each edge, and raise the `residuals` to the changes. Returns an edge that is impossible, or -1."""
    scratch = np.empty((3, max(np.diff(routes.belief).max(), len(routes.problem))))
    fresh = np.empty(len(messages))
    for edge in order:
        new = fresh[routes.message[edge] : routes.message[edge + 1]]
        _compute(routes, beliefs, messages, edge, maximise, scratch, new)
        problems = routes.problem[routes.plate[edge] : routes.plate[edge + 1]]
        peaks = scratch[0, : len(problems)]
        width = len(new) // len(problems)
        subtract_peaks(new, width, peaks)
        old = messages[routes.message[edge] :]
        for row in range(len(problems)):
            if not FLOOR / 10 < peaks[row] < np.inf:
                return edge
            for index in range(row * width, (row + 1) * width):
                new[index] = max(new[index], FLOOR)
                residuals[problems[row]] = max(residuals[problems[row]], abs(exp(new[index]) - exp(old[index])))
        if not at_once:
            _put(routes, beliefs, messages, edge, new, damping)
    if at_once:
        _put_all(routes, beliefs, messages, fresh, damping)
    return -1


@inlined
def _compute(
    routes: MessageRoutes,
    beliefs: np.ndarray,
    messages: np.ndarray,
    edge: int,
    maximise: bool,
    scratch: np.ndarray,
    new: np.ndarray,
) -> None:
    """The source's belief about the separator, without what the target told it."""
    belief = beliefs[routes.belief[routes.source[edge]] : routes.belief[routes.source[edge] + 1]]
    gathered = scratch[0, : len(belief)]
    totals = scratch[1, : routes.rows[edge]]
    for index in range(len(gathered)):
        gathered[index] = 0.0
    add(gathered, belief, routes.walks[routes.gathering[edge]], 1.0, False)
    if maximise:
        subtract_peaks(gathered, len(belief) // len(totals), totals)
    else:
        log_sums(gathered, len(belief) // len(totals), scratch[2], totals)
    told = messages[routes.message[routes.reverse[edge]] :]
    for index in range(len(new)):
        new[index] = -told[index]
    add(new, totals, routes.walks[routes.spreading[edge]], 1.0, False)


@inlined
def _put(
    routes: MessageRoutes, beliefs: np.ndarray, messages: np.ndarray, edge: int, new: np.ndarray, damping: float
) -> None:
    """It leaves the change in `new`."""
    old = messages[routes.message[edge] :]
    for index in range(len(new)):
        new[index] = (1 - damping) * (new[index] - old[index])
        old[index] += new[index]
    belief = beliefs[routes.belief[routes.target[edge]] :]
    add(belief, new, routes.walks[routes.putting[edge]], routes.weight[edge], False)


@kernel
def _put_all(
    routes: MessageRoutes, beliefs: np.ndarray, messages: np.ndarray, fresh: np.ndarray, damping: float
) -> None:
    for edge in range(len(routes.source)):
        _put(routes, beliefs, messages, edge, fresh[routes.message[edge] : routes.message[edge + 1]], damping)
