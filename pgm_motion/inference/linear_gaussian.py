"""Finding whether a model's continuous sites are jointly Gaussian, whatever values its discrete ones take.

A normal site's whitened residual is then affine in them. So one run for each coordinate gives its coefficients, and
sites that share no term share their runs. Runs at other values then check every term.
"""

from collections.abc import Iterator
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import torch
from torch import Tensor
from torch.distributions import MultivariateNormal, Normal

from pgm_motion.errors import Untraceable
from pgm_motion.inference.terms import Term, innermost
from pgm_motion.inference.tracing import Tracing

MOST_COORDINATES = 1500  # of one site, each of which takes a run
MOST_ENTRIES = 30_000_000
STEP = 1024.0  # so long that single precision loses nothing of a slope
CHECKED_AT = (1.0, -3.0, 10.0)  # times a draw from the prior, and some noise
Node = tuple[str, tuple[int, ...]]  # a discrete site at one index of its plates


class Piece(NamedTuple):
    """A term at one index of its plates: constant + shift x - x precision x / 2, for each value of its nodes."""

    nodes: tuple[Node, ...]
    columns: np.ndarray  # of x, among all the Gaussian coordinates
    constant: Tensor  # (*values,)
    shift: Tensor  # (*values, column)
    precision: Tensor  # (*values, column, column)


class LinearGaussian(NamedTuple):
    columns: dict[str, np.ndarray]  # of each site, in its own shape
    pieces: list[Piece]

    @property
    def size(self) -> int:
        return sum(columns.size for columns in self.columns.values())


def linear_gaussian(tracing: Tracing) -> LinearGaussian | None:
    """None if some continuous site is not, or they are too many. The pieces are differentiable."""
    values = {name: tracing.record.values[name] for name in tracing.free}
    edges = np.cumsum([0, *(value.numel() for value in values.values())])
    terms = tracing.record.terms
    if tracing.structure.owners:
        return None
    if not 0 < np.diff(edges).max(initial=0) <= MOST_COORDINATES or not all(_is_normal(terms[name]) for name in values):
        return None
    try:
        number = {name: index for index, name in enumerate(values)}
        sources = {
            name: sorted(parents, key=number.__getitem__)
            for name, parents in tracing.sources_among(tracing.free).items()
        }
    except Untraceable:
        return None
    columns = {name: first + np.arange(values[name].numel()) for name, first in zip(values, edges, strict=False)}
    used = {name: np.concatenate([np.empty(0, int), *map(columns.get, parents)]) for name, parents in sources.items()}
    tables = {factor.name: factor.table.numel() for factor in tracing.graph.factors}
    entries = sum(tables[name] * len(used[name]) * _width(terms[name]) for name in terms)
    if entries > MOST_ENTRIES or not all(_is_normal(terms[name]) for name in terms if sources[name]):
        return None
    forms = _affine_forms(tracing, values, sources)
    for size in CHECKED_AT:
        trial = {name: size * (value + torch.randn_like(value)) for name, value in values.items()}
        if not _agrees(tracing, forms, used, trial):
            return None
    pieces = [piece for name in terms for piece in _pieces(tracing, name, forms[name], used[name])]
    return LinearGaussian({name: columns[name].reshape(values[name].shape) for name in values}, pieces)


class _Form(NamedTuple):
    """A term is peak - |residual + slope x|^2 / 2. All begin with its factor's dimensions."""

    peak: Tensor
    residual: Tensor
    slope: Tensor


def _is_normal(term: Term) -> bool:
    return isinstance(innermost(term.site["fn"]), Normal | MultivariateNormal)


def _width(term: Term) -> int:
    return term.site["fn"].event_shape.numel()


def _whitened(term: Term) -> Tensor:
    """(..., coordinate)."""
    site = term.site
    normal: Any = innermost(site["fn"])
    offset = site["value"] - normal.loc
    if isinstance(normal, Normal):
        white = offset / normal.scale
    else:
        white = torch.linalg.solve_triangular(normal.scale_tril, offset[..., None], upper=False)[..., 0]
    white = white.reshape(*white.shape[: white.dim() - len(site["fn"].event_shape)], -1)
    return white if site["mask"] is None else torch.where(torch.as_tensor(site["mask"])[..., None], white, 0)


def _peak(term: Term) -> Tensor:
    """The log density where the residual is zero."""
    site = term.site
    peak = site["fn"].log_prob(innermost(site["fn"]).loc)
    return peak if site["mask"] is None else torch.where(torch.as_tensor(site["mask"]), peak, 0)


def _affine_forms(tracing: Tracing, values: dict[str, Tensor], sources: dict[str, list[str]]) -> dict[str, _Form]:
    sharing = nx.empty_graph(values)
    sharing.add_edges_from(pair for parents in sources.values() for pair in combinations(parents, 2))
    colours = nx.greedy_color(sharing)

    def coordinate(number: int, term: Term) -> Tensor:
        return _whitened(term)[..., number]

    def residuals(given: dict[str, Tensor], names: list[str]) -> dict[str, Tensor]:
        table = tracing.enumerated(zeros | given).table
        widths = {name: range(_width(tracing.record.terms[name])) for name in names}
        return {
            name: torch.stack([table(name, partial(coordinate, n)).double() for n in widths[name]], -1)
            for name in names
        }

    zeros = {name: torch.zeros_like(value) for name, value in values.items()}
    at_zero = residuals({}, [name for name, parents in sources.items() if parents])
    slopes: dict[tuple[str, str], list[Tensor]] = {}
    for colour in set(colours.values()):
        sites = [site for site in values if colours[site] == colour]
        for column in range(max(values[site].numel() for site in sites)):
            steps = {site: _unit(zeros[site], column) for site in sites if column < values[site].numel()}
            moved = {name: site for name, parents in sources.items() for site in parents if site in steps}
            for name, residual in residuals(steps, list(moved)).items():
                slopes.setdefault((name, moved[name]), []).append((residual - at_zero[name]) / STEP)
    forms = {}
    at_peak = tracing.enumerated(zeros)
    for factor in tracing.graph_at(zeros).factors:
        name = factor.name
        residual = at_zero.get(name, factor.table.new_empty((*factor.table.shape, 0)).double())
        columns = [slope for site in sources[name] for slope in slopes[name, site]]
        slope = torch.stack(columns, -1) if columns else residual.new_empty((*residual.shape, 0))
        peak = (at_peak.table(name, _peak) if sources[name] else factor.table).double()
        forms[name] = _Form(peak, residual, slope)
    return forms


def _unit(zeros: Tensor, column: int) -> Tensor:
    return zeros.flatten().index_fill(0, torch.tensor(column, device=zeros.device), STEP).reshape(zeros.shape)


@torch.no_grad()
def _agrees(tracing: Tracing, forms: dict[str, _Form], used: dict[str, np.ndarray], trial: dict[str, Tensor]) -> bool:
    x = torch.cat([value.double().ravel() for value in trial.values()])
    for factor in tracing.graph_at(trial).factors:
        peak, residual, slope = forms[factor.name]
        expected = peak - ((residual + slope @ x[used[factor.name]]) ** 2).sum(-1) / 2
        if not torch.allclose(expected, factor.table.double(), 1e-3, 1e-3):
            return False
    return True


def _pieces(tracing: Tracing, name: str, form: _Form, columns: np.ndarray) -> Iterator[Piece]:
    scale = tracing.record.terms[name].scale
    for index in np.ndindex(tracing.batch(name)):
        batches = ((site, tracing.variables[site].batch) for site in tracing.scopes[name])
        nodes = tuple(
            (site, tuple(at % size for at, size in zip(index, batch, strict=True))) for site, batch in batches
        )
        peak, residual, slope = (array[index] for array in form)
        matters = (slope != 0).flatten(0, -2).any(0)
        slope = slope[..., matters]
        constant = peak - (residual**2).sum(-1) / 2
        shift = -(residual[..., None] * slope).sum(-2)
        yield Piece(nodes, columns[matters.cpu().numpy()], scale * constant, scale * shift, scale * slope.mT @ slope)
