"""The terms of a model as squares of affine functions of some of its sites.

A normal site's whitened residual is affine in those. So one run for each coordinate gives its coefficients, and sites
that share no term share their runs. Runs at other values then check every term.
"""

from collections.abc import Mapping
from itertools import combinations
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import torch
from torch import Tensor
from torch.distributions import MultivariateNormal, Normal

from pgm_motion.inference.tracer.terms import Term, innermost
from pgm_motion.inference.tracer.tracing import Tracing

LEAST_STEP = 1024.0  # so long that single precision loses nothing of a slope
CHECKED_AT = (1.0, -3.0, 10.0)  # times a draw's distance from the origin, and some noise
TOLERANCE = 1e-3
Values = Mapping[str, Tensor]


class Form(NamedTuple):
    """A term is peak - |rows (x, 1)|^2 / 2, where x is its sources less their origin. Both begin as its table does."""

    peak: Tensor
    rows: Tensor


class Expansion:
    """Of every term, about an `origin` of the Gaussian sites. `sources` has those that each term depends on."""

    def __init__(self, tracing: Tracing, origin: Values, sources: Mapping[str, list[str]]) -> None:
        self.tracing = tracing
        self.origin = origin
        self.sources = sources
        self.magnitude = _largest(origin)
        sharing = nx.empty_graph(origin)
        sharing.add_edges_from(pair for parents in sources.values() for pair in combinations(parents, 2))
        colours = nx.greedy_color(sharing)
        self.runs = [  # the column that each moves, and of which sites
            (column, {site for site in origin if colours[site] == colour and column < origin[site].numel()})
            for colour in sorted(set(colours.values()))
            for column in range(max(origin[site].numel() for site in origin if colours[site] == colour))
        ]

    def forms(self, given: Values) -> dict[str, Form]:
        """At these values of the other continuous sites. They are differentiable."""
        base = self.tracing.enumerated({**given, **self.origin})
        at_origin = {name: base.rows(name, _whitened).double() for name, sites in self.sources.items() if sites}
        step = 2 ** np.ceil(np.log2(max(LEAST_STEP, self.magnitude)))
        slopes: dict[tuple[str, str], list[Tensor]] = {}
        for column, sites in self.runs:
            moved = {site: _moved(self.origin[site], column, step) for site in sites}
            run = self.tracing.enumerated({**given, **self.origin, **moved})
            for name, residual in at_origin.items():
                for site in sites.intersection(self.sources[name]):
                    slopes.setdefault((name, site), []).append((run.rows(name, _whitened) - residual) / step)
        forms = {}
        for factor in self.tracing.graph_of(base).factors:
            name = factor.name
            if name in at_origin:
                columns = [*(slope for site in self.sources[name] for slope in slopes[name, site]), at_origin[name]]
                forms[name] = Form(base.table(name, _peak).double(), torch.stack(columns, -1).movedim(0, -2))
            else:
                forms[name] = Form(factor.table.double(), factor.table.new_empty((*factor.table.shape, 0, 1)).double())
        return forms

    @torch.no_grad()
    def misfits(self, forms: Mapping[str, Form], given: Values) -> set[str]:
        """The terms that are not as their forms say, at the first values that show any."""
        drawn = self.tracing.record.values
        arrays = {name: [array.cpu().numpy() for array in form] for name, form in forms.items()}
        rounding = 4 * torch.finfo(self.tracing.dtype).eps
        for size in CHECKED_AT:
            trial = {name: x + size * (drawn[name] - x + torch.randn_like(x)) for name, x in self.origin.items()}
            offsets = {name: (trial[name].double() - x).cpu().numpy().ravel() for name, x in self.origin.items()}
            resolution = rounding * max(self.magnitude, _largest(trial))
            misfits = set()
            for factor in self.tracing.graph_at({**given, **trial}).factors:
                x = np.concatenate([*(offsets[site] for site in self.sources[factor.name]), [1.0]])
                peak, rows = arrays[factor.name]
                if not _fits(peak, rows, x, resolution, factor.table.cpu().numpy()):
                    misfits.add(factor.name)
            if misfits:
                return misfits
        return set()


@np.errstate(invalid="ignore", over="ignore")
def _fits(peak: np.ndarray, rows: np.ndarray, x: np.ndarray, resolution: float, table: np.ndarray) -> bool:
    """`resolution` is how finely the model's own numbers tell values apart, so far from zero."""
    residual = rows @ x
    blur = resolution * np.abs(rows[..., :-1]).sum(-1)
    expected = peak - (residual**2).sum(-1) / 2
    allowed = TOLERANCE * (1 + np.abs(table)) + (blur * (np.abs(residual) + blur)).sum(-1)
    is_close = (np.abs(expected - table) <= allowed) & np.isfinite(table)
    return bool(np.isfinite(rows).all() and (is_close | (expected == table)).all())


def _largest(values: Values) -> float:
    return max(float(value.abs().max()) for value in values.values())


def is_normal(term: Term) -> bool:
    return isinstance(innermost(term.site["fn"]), Normal | MultivariateNormal)


def spread_of(term: Term) -> Tensor:
    normal: Any = innermost(term.site["fn"])
    return normal.scale if isinstance(normal, Normal) else normal._unbroadcasted_scale_tril


def _whitened(term: Term) -> Tensor:
    """(coordinate, ...)."""
    site = term.site
    normal: Any = innermost(site["fn"])
    offset = site["value"] - normal.loc
    if isinstance(normal, Normal):
        white = offset / normal.scale
    else:
        white = torch.linalg.solve_triangular(normal.scale_tril, offset[..., None], upper=False)[..., 0]
    white = white.reshape(*white.shape[: white.dim() - len(site["fn"].event_shape)], -1)
    return (white if site["mask"] is None else torch.where(site["mask"][..., None], white, 0)).movedim(-1, 0)


def _peak(term: Term) -> Tensor:
    """The log density where the residual is zero."""
    site = term.site
    peak = site["fn"].log_prob(innermost(site["fn"]).loc)
    return peak if site["mask"] is None else torch.where(site["mask"], peak, 0)


def _moved(origin: Tensor, column: int, step: float) -> Tensor:
    moved = origin.clone(memory_format=torch.contiguous_format)
    moved.view(-1)[column] += step
    return moved
