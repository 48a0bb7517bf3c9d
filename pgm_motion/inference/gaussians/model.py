"""Finding which of a model's continuous sites are jointly Gaussian, whatever values the other sites take."""

from collections import Counter
from collections.abc import Iterator, Mapping
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pgm_motion.compiling.calls import flattened
from pgm_motion.errors import Untraceable
from pgm_motion.inference.engines.blocks import elements_of
from pgm_motion.inference.gaussians.belief_tree import GaussianTree, Piece
from pgm_motion.inference.gaussians.forms import Expansion, Form, Values, is_normal, spread_of
from pgm_motion.inference.tracer.dependence import always_zero
from pgm_motion.inference.tracer.tracing import Tracing

MOST_COORDINATES = 1500  # of one site, each of which takes a run
MOST_RECORDED_RUNS = 100  # of the model, one for each coordinate, that a step of NUTS may take
MOST_ENTRIES = 30_000_000
FAR = 300.0  # a whitened residual at the origin, beyond which a nearer origin is sought
MOST_MOVES = 4  # of the origin
MOST_ATTEMPTS = 4  # each leaves out a site that is not linear


class NormalParents(NamedTuple):
    """The normal sites that each term depends on; and those that are in some scale, or in a term that is not normal."""

    of_terms: dict[str, list[str]]
    excluded: set[str]


class LinearGaussian:
    """`pieces` are the terms at each index of their plates. Their numbers lie end to end in `flat`."""

    def __init__(self, expansion: Expansion, others: Values) -> None:
        """A piece has only the columns that can matter to it, at any values of the `others`, which are not summed."""
        self.expansion = expansion
        self.origin = expansion.origin
        edges = np.cumsum([0, *(value.numel() for value in self.origin.values())])
        self.size = int(edges[-1])
        self.columns = dict(zip(self.origin, map(np.arange, edges[:-1], edges[1:]), strict=True))
        self.forms = expansion.forms({})
        is_zero = _whole(self.forms).detach().cpu().numpy() == 0
        if others:
            always = always_zero(lambda values: _whole(expansion.forms(values)), others)
            is_zero &= False if always is None else always
        laid_out = list(self._laid_out(is_zero))
        self.pieces = [piece for piece, _ in laid_out]
        self._places = torch.from_numpy(np.concatenate([places for _, places in laid_out]))
        self.flat = self._flattened(self.forms)

    def flat_at(self, given: Values) -> Tensor:
        """With other values of the sites that are not summed out."""
        return self._flattened(self.expansion.forms(given))

    def _flattened(self, forms: Mapping[str, Form]) -> Tensor:
        whole = _whole(forms)
        return whole[self._places.to(whole.device)]

    def _laid_out(self, is_zero: np.ndarray) -> Iterator[tuple[Piece, np.ndarray]]:
        """Each piece, and where its numbers are among the forms': for each value of its nodes, a peak and rows."""
        tracing = self.expansion.tracing
        elements = elements_of(tracing.variables)
        done = 0
        for name, form in self.forms.items():
            batch = tracing.batch(name)
            sizes = tuple(tracing.structure.sizes(name))
            shape = prod(batch), prod(sizes), *form.rows.shape[-2:]
            peaks = done + np.arange(form.peak.numel()).reshape(*shape[:2], 1)
            rows = done + peaks.size + np.arange(form.rows.numel()).reshape(shape)
            done += peaks.size + rows.size
            matters = np.count_nonzero(~is_zero[rows], (1, 2)) > 0
            matters[:, -1] = True
            columns = np.concatenate([np.empty(0, int), *map(self.columns.get, self.expansion.sources[name])])
            nodes = [np.broadcast_to(elements[site], batch).ravel().tolist() for site in tracing.scopes[name]]
            for index, kept in enumerate(matters):
                own = tuple(node[index] for node in nodes)
                piece = Piece(own, sizes, columns[kept[:-1]], shape[2], tracing.record.terms[name].scale)
                yield piece, np.hstack([peaks[index], rows[index][..., kept].reshape(shape[1], -1)]).ravel()


def _whole(forms: Mapping[str, Form]) -> Tensor:
    return flattened([array for form in forms.values() for array in form])


def normal_sources(tracing: Tracing) -> NormalParents | None:
    """None if the model has no site that could be summed out."""
    terms = tracing.record.terms
    normal = [name for name in tracing.free if is_normal(terms[name]) and tracing.record.values[name].numel()]
    if not normal or tracing.structure.owners:
        return None
    try:
        marked, provenance = tracing.tracked(normal)
    except Untraceable:
        return None
    number = {name: index for index, name in enumerate(normal)}
    of_terms = {name: sorted(provenance.of(term.inputs), key=number.__getitem__) for name, term in marked.items()}
    excluded = {name for name in normal if tracing.record.values[name].numel() > MOST_COORDINATES}
    for name, term in marked.items():
        excluded |= provenance.of(spread_of(term)) if is_normal(term) else set(of_terms[name])
    return NormalParents(of_terms, excluded)


def linear_gaussian(tracing: Tracing, sources: NormalParents, *, needs_all: bool) -> LinearGaussian | None:
    """Of the normal sites that prove linear, if there are any. If it `needs_all`, no free site may be left."""
    excluded = set(sources.excluded)
    for _ in range(MOST_ATTEMPTS):
        names = [name for name in tracing.free if name in sources.of_terms[name] and name not in excluded]
        kept = {name: [site for site in sites if site not in excluded] for name, sites in sources.of_terms.items()}
        if not names or (needs_all and len(names) < len(tracing.free)) or _entries(tracing, kept) > MOST_ENTRIES:
            return None
        model = _centred(tracing, {name: tracing.record.values[name].detach() for name in names}, kept)
        others = {name: tracing.record.values[name] for name in tracing.free if name not in names}
        if others and len(model.expansion.runs) > MOST_RECORDED_RUNS:
            return None
        misfits = model.expansion.misfits(model.forms, {})
        if not misfits:
            return LinearGaussian(model.expansion, others) if others else model
        blamed = Counter(site for name in sorted(misfits) for site in kept[name])
        most = max(blamed.values(), default=0)
        excluded |= {site for site, count in blamed.items() if count == most}
    return None


def _entries(tracing: Tracing, sources: Mapping[str, list[str]]) -> int:
    record = tracing.record
    return sum(
        tracing.structure.entries(name)
        * record.terms[name].site["fn"].event_shape.numel()
        * record.values[site].numel()
        for name, sites in sources.items()
        for site in sites
    )


def _centred(tracing: Tracing, origin: Values, sources: Mapping[str, list[str]]) -> LinearGaussian:
    """About a point near the posterior: far from it, as in map coordinates, large squares would cancel."""
    for _ in range(MOST_MOVES):
        model = LinearGaussian(Expansion(tracing, origin, sources), {})
        residuals = flattened([form.rows.detach()[..., -1] for form in model.forms.values()]).abs()
        if not FAR < residuals.max() < np.inf:
            break
        tree = GaussianTree(model.pieces, model.size)
        tree.load(np.nan_to_num(model.flat.detach().cpu().numpy(), neginf=0), tree.first_state())
        mean, variance, _ = tree.moments()
        if not FAR**2 < (mean**2 / variance).max() < np.inf:
            break
        origin = {
            name: x + torch.from_numpy(mean[model.columns[name]]).to(x).view(x.shape) for name, x in origin.items()
        }
    return model
