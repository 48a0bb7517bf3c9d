"""Gibbs sampling of discrete sites with the Gaussian ones summed out exactly (Paskin 2003).

The Gaussians' junction tree has a clique for all that each block of discrete sites touches. A tour passes one message
at each step, and weighs each value of the blocks there by the Gaussian integral over that clique. Any other continuous
sites take a step of NUTS first, with the Gaussians summed out too.
"""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from pgm_motion.compiling.calls import flattened
from pgm_motion.compiling.hooks import through
from pgm_motion.errors import InputError
from pgm_motion.inference.chains.base import ReplayedChain, Request, Values
from pgm_motion.inference.chains.stacked_draw import Stacking
from pgm_motion.inference.chains.table_chain import is_cheap, starting_indices
from pgm_motion.inference.gaussians.belief_tree import GaussianTree
from pgm_motion.inference.gaussians.model import LinearGaussian, NormalParents, linear_gaussian, normal_sources
from pgm_motion.inference.tracer.tracing import Tracing

LEAST_DEPTH = 3  # of a line of Gaussian sites, each around the last, that makes them a state space
LEAST_LEAPS = 0.1  # the share of tours that try a leap, however few were accepted in the warm-up


class CollapsedChain(ReplayedChain):
    """Each draw has the Gaussian sites too, from their exact conditional."""

    def __init__(self, tracing: Tracing, model: LinearGaussian, request: Request) -> None:
        super().__init__(tracing, [name for name in tracing.free if name not in model.origin], request, model.origin)
        self.model = model
        self.origin = flattened(list(model.origin.values())).cpu().numpy()
        self.tree = GaussianTree(model.pieces, model.size)
        self.state = self.tree.state = self.discrete.state_of(starting_indices(tracing, tracing.graph, request.start))
        self.flat = model.flat.detach().cpu().numpy()
        self.is_proper = np.isfinite(self.tree.load(self.flat, self.state))
        self.drawn = self.tree.moments(self.rng)[2]
        self.leaps: list[bool] = []  # whether each of the warm-up was accepted
        self.prepare([])

    @classmethod
    def of(cls, tracing: Tracing, request: Request) -> Self | None:
        """None unless some sites are linear-Gaussian, with a proper joint density, and are worth summing out."""
        sources = normal_sources(tracing)
        if sources is None or not tracing.variables:
            return None
        needs_all = is_cheap(tracing.graph) and not _are_local(tracing, sources)
        with torch.no_grad():
            model = linear_gaussian(tracing, sources, needs_all=needs_all)
        if model is None:
            return None
        chain = cls(tracing, model, request)
        if not chain.is_proper:
            return None
        chain.begin()
        return chain if chain.is_linear() else None

    @torch.no_grad()
    def is_linear(self) -> bool:
        """Whether the summed sites still are, where NUTS now has the others."""
        if not self.nuts:
            return True
        others = Stacking(self.continuous.like).named(self.run().output(1))
        return not self.model.expansion.misfits(self.model.expansion.forms(others), others)

    def report(self) -> dict[str, Any]:
        if not self.is_linear():
            site = next(iter(self.model.origin))
            raise InputError(f"sites such as {site!r} were summed out, but are not linear at all values of the others")
        return super().report()

    def advance(self) -> None:
        if self.nuts:
            self.flat = self.move(has_changed=True).output(2)
        if len(self.leaps) < self.request.warmup:
            self.leaps.append(self.tree.leap(self.flat, self.state, self.rng))
        elif self.rng.random() < self.leap_share:
            self.tree.leap(self.flat, self.state, self.rng)
        self.tree.load(self.flat, self.state)
        self.tree.tour(self.totals, self.rng)
        self.tree.load(self.flat, self.state)
        mean, variance, self.drawn = self.tree.moments(self.rng)
        self.moments += np.ones_like(mean), mean, mean**2 + variance
        self.note(self.tree.log_density(self.drawn))

    def forget(self) -> None:
        super().forget()
        self.totals = np.zeros((self.discrete.size, self.discrete.sizes.max()))
        self.moments = np.zeros((3, self.model.size))
        self.leap_share = max(LEAST_LEAPS, 2 * float(np.mean(self.leaps))) if self.leaps else 1.0

    def marginals(self) -> dict[str, np.ndarray]:
        return self.discrete.shares(self.totals)

    def estimates(self) -> dict[str, Values]:
        mean, square = self.moments[1:] / self.moments[0].clip(1)
        gaussians = Stacking(self.model.origin)
        moments = {"means": gaussians.named(self.origin + mean), "variances": gaussians.named(square - mean**2)}
        return super().estimates() | moments

    def own_values(self) -> np.ndarray:
        return self.origin + self.drawn

    def others(self) -> np.ndarray:
        return np.empty(0)

    def density(self, values: Values) -> list[Tensor]:
        flat = self.model.flat_at(values)
        return [through(self.tree, flat)[0], flat]


def _are_local(tracing: Tracing, sources: NormalParents) -> bool:
    """Whether they lie below discrete sites, or form a state space.

    Otherwise they are parameters, such as a mixture's means, and NUTS does better with the discrete sites summed out.
    """
    depths: dict[str, int] = {}
    for name in tracing.free:
        if name in sources.of_terms[name] and name not in sources.excluded:
            depths[name] = 1 + max(depths.get(site, 0) for site in sources.of_terms[name])
    return any(tracing.scopes[name] or depth >= LEAST_DEPTH for name, depth in depths.items())
