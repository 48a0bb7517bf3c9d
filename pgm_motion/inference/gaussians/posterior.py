"""Exact inference with a model's linear-Gaussian sites integrated out.

Gaussian coordinates that are tied together tie all the discrete sites that touch them, at every index of their plates.
Each such set becomes one factor, so this suits many small sets. `SamplePropagation` takes large ones.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import networkx as nx
import numpy as np
import torch
from torch import Tensor

from pgm_motion.compiling.calls import flattened
from pgm_motion.errors import Intractable
from pgm_motion.inference.engines.elimination import gibibytes
from pgm_motion.inference.engines.factors import Factor, FactorGraph
from pgm_motion.inference.engines.junction import JunctionTree
from pgm_motion.inference.engines.variables import Variable
from pgm_motion.inference.gaussians.model import LinearGaussian
from pgm_motion.inference.guiding.site_posteriors import ExactPosterior
from pgm_motion.inference.tracer.tracing import Tracing

Values = dict[str, Tensor]


class _Quadratic(NamedTuple):
    """A term at one index of its plates: constant + shift x - x precision x / 2, for each value of its nodes."""

    nodes: tuple[str, ...]
    columns: np.ndarray
    constant: Tensor  # (*values,)
    shift: Tensor  # (*values, column)
    precision: Tensor  # (*values, column, column)


class _Component(NamedTuple):
    """Some coordinates, given each joint value of the nodes that touch them."""

    nodes: tuple[str, ...]
    columns: np.ndarray
    log_integral: Tensor  # (*values,)
    mean: Tensor  # (*values, column)
    root: Tensor  # (*values, column, column), the precision's Cholesky factor


class CollapsedPosterior(ExactPosterior):
    """Its samples and `map` have the Gaussian sites too: there, their means given the likeliest discrete values."""

    def __init__(self, tracing: Tracing, model: LinearGaussian, memory_limit: int) -> None:
        self.model = model
        variables = tracing.variables
        unrolled = {
            node: Variable(node, variable.size) for variable in variables.values() for node in _nodes_of(variable)
        }
        pieces = list(_pieces_of(model, list(unrolled)))
        self.components = [_integrate(tied, unrolled, memory_limit) for tied in _tied(pieces)]
        factors = [Factor(piece.nodes, piece.constant) for piece in pieces if not len(piece.columns)]
        factors += [Factor(component.nodes, component.log_integral) for component in self.components]
        super().__init__(tracing, JunctionTree(FactorGraph(unrolled, factors), memory_limit=memory_limit))

    def log_evidence(self, *, batched: bool = False) -> Tensor:
        if batched:
            raise Intractable("with Gaussian sites integrated out, the evidence is not batched; loop over the plate")
        return self.engine.log_evidence().to(self._like.dtype)

    def marginals(self) -> Values:
        tables = self._rolled(self.engine.marginals(), 1)
        return {name: self.tracing.trim(name, table, 1).to(self._like.dtype) for name, table in tables.items()}

    def moments(self) -> tuple[Values, Values]:
        """The Gaussian sites' means and variances."""
        scopes = [component.nodes for component in self.components]
        tables = [component.log_integral.new_zeros(component.log_integral.shape) for component in self.components]
        with torch.enable_grad():  # a factor's marginal is the gradient of the evidence
            probes = [Factor(scope, table.requires_grad_()) for scope, table in zip(scopes, tables, strict=True)]
            graph = FactorGraph(self.engine.graph.variables, [*self.engine.graph.factors, *probes])
            chances = torch.autograd.grad(JunctionTree(graph).log_evidence(), tables)
        means, variances = self._like.new_empty((2, self.model.size), dtype=torch.float64)
        for component, chance in zip(self.components, chances, strict=True):
            within = torch.cholesky_inverse(component.root).diagonal(0, -2, -1)
            mean = means[component.columns] = torch.tensordot(chance, component.mean.detach(), chance.dim())
            spread = (within + (component.mean - mean) ** 2).detach()
            variances[component.columns] = torch.tensordot(chance, spread, chance.dim())
        return self._by_site(means + self._origin), self._by_site(variances)

    def map(self) -> Values:
        chosen = self.engine.map()
        return self._values(self._rolled(chosen)) | self._gaussians(chosen, self._like.new_zeros(self.model.size))[0]

    def sample(self, count: int | None = None, *, generator: torch.Generator | None = None) -> Values:
        return self.scored_sample(count, generator)[0]

    @torch.no_grad()
    def scored_sample(
        self, count: int | None = None, generator: torch.Generator | None = None
    ) -> tuple[Values, Tensor]:
        """Also returns their log density."""
        chosen = self.engine.sample(count, generator)
        shape = () if count is None else (count,)
        noise = torch.randn((*shape, self.model.size), generator=generator, device=self._like.device)
        gaussians, log_density = self._gaussians(chosen, noise)
        log_density += self.engine.graph.score(chosen) - self.engine.log_evidence()
        return self._given(count) | self._values(self._rolled(chosen)) | gaussians, log_density.to(self._like.dtype)

    @property
    def _origin(self) -> Tensor:
        return flattened(list(self.model.origin.values()))

    @property
    def _like(self) -> Tensor:
        return self.tracing.record.values[self.tracing.free[0]]

    @torch.no_grad()
    def _gaussians(self, chosen: Values, noise: Tensor) -> tuple[Values, Tensor]:
        noise = noise.double()
        values = torch.empty_like(noise)
        log_density = -(noise**2 + math.log(2 * math.pi)).sum(-1) / 2
        for component in self.components:
            at = tuple(chosen[name] for name in component.nodes)
            root = component.root[at]
            departure = torch.linalg.solve_triangular(root.mT, noise[..., component.columns, None], upper=True)
            values[..., component.columns] = component.mean[at] + departure[..., 0]
            log_density += root.diagonal(0, -2, -1).log().sum(-1)
        return self._by_site(values + self._origin), log_density

    def _by_site(self, x: Tensor) -> Values:
        origin = self.model.origin
        pieces = zip(origin.items(), x.split([value.numel() for value in origin.values()], -1), strict=True)
        return {name: piece.to(like).reshape((*x.shape[:-1], *like.shape)) for (name, like), piece in pieces}

    def _rolled(self, by_node: Values, trailing: int = 0) -> Values:
        """Put each site's indices back into its plates."""
        rolled = {}
        for name, variable in self.tracing.variables.items():
            stack = torch.stack([by_node[node] for node in _nodes_of(variable)], -1 - trailing)
            first = stack.dim() - 1 - trailing
            rolled[name] = stack.reshape((*stack.shape[:first], *variable.batch, *stack.shape[first + 1 :]))
        return rolled


def _nodes_of(variable: Variable) -> list[str]:
    """A name for each index of its plates."""
    return [f"{variable.name}{list(index)}" for index in np.ndindex(variable.batch)]


def _pieces_of(model: LinearGaussian, nodes: list[str]) -> Iterator[_Quadratic]:
    numbers = model.flat.split([piece.stride * math.prod(piece.sizes) for piece in model.pieces])
    for piece, own in zip(model.pieces, numbers, strict=True):
        own = own.view(*piece.sizes, piece.stride)
        rows = own[..., 1:].reshape(*piece.sizes, piece.width, len(piece.columns) + 1)
        square = piece.scale * rows.mT @ rows
        constant = piece.scale * own[..., 0] - square[..., -1, -1] / 2
        names = tuple(nodes[node] for node in piece.nodes)
        yield _Quadratic(names, piece.columns, constant, -square[..., :-1, -1], square[..., :-1, :-1])


def _tied(pieces: list[_Quadratic]) -> list[list[_Quadratic]]:
    joined = nx.utils.UnionFind()
    for piece in pieces:
        joined.union(*piece.columns.tolist())
    tied = defaultdict(list)
    for piece in pieces:
        if len(piece.columns):
            tied[joined[int(piece.columns[0])]].append(piece)
    return list(tied.values())


def _integrate(pieces: list[_Quadratic], variables: dict[str, Variable], memory_limit: int) -> _Component:
    nodes = tuple(dict.fromkeys(node for piece in pieces for node in piece.nodes))
    sizes = [variables[name].size for name in nodes]
    columns = np.unique(np.concatenate([piece.columns for piece in pieces]))
    if (needed := 32 * math.prod(sizes) * len(columns) ** 2) > memory_limit:
        raise Intractable(
            f"the Gaussian sites tie {len(nodes)} discrete ones together, and integrating them out exactly would need "
            f"about {gibibytes(needed)}; use SamplePropagation, or give them a guide"
        )
    constant = pieces[0].constant.new_zeros(sizes)
    shift = constant.new_zeros(*sizes, len(columns))
    precision = constant.new_zeros(*sizes, len(columns), len(columns))
    for piece in pieces:
        at = torch.as_tensor(np.searchsorted(columns, piece.columns))
        dims = [nodes.index(node) for node in piece.nodes]
        constant = constant + _spread(piece.constant, dims, len(nodes))
        shift[..., at] += _spread(piece.shift, dims, len(nodes))
        precision[..., at[:, None], at] += _spread(piece.precision, dims, len(nodes))
    root = torch.linalg.cholesky(precision)
    mean = torch.cholesky_solve(shift[..., None], root)[..., 0]
    volume = len(columns) * math.log(2 * math.pi) / 2 - root.diagonal(0, -2, -1).log().sum(-1)
    return _Component(nodes, columns, constant + (shift * mean).sum(-1) / 2 + volume, mean, root)


def _spread(table: Tensor, dims: list[int], count: int) -> Tensor:
    """Move a table's leading dimensions to these of `count`."""
    table = table.reshape((*table.shape[: len(dims)], *[1] * (count - len(dims)), *table.shape[len(dims) :]))
    return table.movedim(list(range(len(dims))), dims)
