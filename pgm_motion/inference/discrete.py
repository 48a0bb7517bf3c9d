"""Questions about any Pyro model's discrete sites, answered by one engine or another."""

from copy import copy
from functools import partial
from typing import Any

import networkx as nx
from pyro.poutine.condition_messenger import ConditionMessenger
from pyro.poutine.do_messenger import DoMessenger
from pyro.poutine.mask_messenger import MaskMessenger
from pyro.poutine.runtime import _PYRO_STACK
from pyro.poutine.scale_messenger import ScaleMessenger

from pgm_motion.errors import InputError
from pgm_motion.inference.engines.elimination import MEMORY_LIMIT, Plan, plan
from pgm_motion.inference.engines.factors import check_possible, with_zeros
from pgm_motion.inference.engines.junction import JunctionTree
from pgm_motion.inference.engines.loopy import Loopy, LoopySettings
from pgm_motion.inference.engines.propagation import possible_sample
from pgm_motion.inference.gaussians.model import linear_gaussian, normal_sources
from pgm_motion.inference.gaussians.posterior import CollapsedPosterior
from pgm_motion.inference.guiding.site_posteriors import ExactPosterior, LoopyPosterior
from pgm_motion.inference.tracer.probe import Model, uncollected
from pgm_motion.inference.tracer.tracing import Tracing

_HEEDED = (ConditionMessenger, DoMessenger, MaskMessenger, ScaleMessenger)


class TracedModel:
    """A model's discrete structure at some arguments. Looking at the structure builds no table."""

    def __init__(self, tracing: Tracing) -> None:
        tracing.structure.check_plates()
        self.tracing = tracing

    @property
    def treewidth(self) -> int:
        """The size of the junction tree's largest clique, less one."""
        return self._plan().treewidth

    @property
    def memory(self) -> int:
        """The bytes that exact inference would need."""
        return self._plan().memory(self.tracing.item_bytes)

    def factor_graph(self) -> nx.Graph:
        """Discrete sites by name, joined to the factors `("factor", site)` that depend on them."""
        graph = nx.Graph()
        for name, variable in self.tracing.variables.items():
            plates = [frame.name for frame in self.tracing.record.terms[name].frames]
            graph.add_node(name, kind="variable", bipartite=0, size=variable.size, plates=plates)
        for name, scope in self.tracing.scopes.items():
            graph.add_node(("factor", name), kind="factor", bipartite=1)
            graph.add_edges_from((("factor", name), other) for other in scope)
        return graph

    def junction_tree(self) -> nx.Graph:
        """A tree or forest of cliques, as tuples of site names. Each edge has its `separator`."""
        return self._plan().to_networkx(self.tracing.item_bytes)

    @uncollected()
    def exact(self, *, memory_limit: int = MEMORY_LIMIT) -> ExactPosterior:
        """Exact inference. Raises `Intractable`, before allocating, if it would take over `memory_limit` bytes.

        Continuous sites that have no value are integrated out, if they are linear-Gaussian.
        """
        sources = normal_sources(self.tracing) if self.tracing.free and self._counts_all_once() else None
        if sources and (gaussians := linear_gaussian(self.tracing, sources, needs_all=True)):
            return CollapsedPosterior(self.tracing, gaussians, memory_limit)
        self._check_given()
        self._plan().check_memory(memory_limit, self.tracing.item_bytes, "use LoopyGuide or SamplePropagation instead")
        return ExactPosterior(self.tracing, JunctionTree(self.tracing.graph, memory_limit=memory_limit))

    def loopy(self, **settings: Any) -> LoopyPosterior:
        """Loopy propagation, with the `iterations`, `tolerance`, `damping`, `schedule` and `restarts` given."""
        self._check_given()
        engine = Loopy(self.tracing.graph, LoopySettings.of(settings))
        if zeros := with_zeros(engine.graph):
            possible_sample(engine)
        for factor in zeros:
            check_possible(factor.table.detach().amax(), f"the sites of {factor.name!r}")
        return LoopyPosterior(self.tracing, engine)

    def _plan(self) -> Plan:
        return plan(self.tracing.variables.values(), self.tracing.scopes.values())

    def _counts_all_once(self) -> bool:
        terms = self.tracing.record.terms
        scales = [terms[name].site["scale"] for name in (*self.tracing.free, *self.tracing.variables)]
        return all(isinstance(scale, float | int) and scale == 1 for scale in scales)

    def _check_given(self) -> None:
        if free := self.tracing.free:
            raise InputError(
                f"{free[0]!r} is latent, and can be neither enumerated nor integrated out; "
                "use SamplePropagation, fix it with pyro.condition, or give it a guide, "
                "as in JunctionTreeGuide(model, continuous=AutoNormal)"
            )


def trace_model(model: Model, /, *args: Any, **kwargs: Any) -> TracedModel:
    """Find how `model(*args, **kwargs)` depends on its discrete sites: every latent site that can be enumerated."""
    call: Model = partial(model, *args, **kwargs)
    for handler in reversed(_PYRO_STACK):  # those around this call mean what they would around the model
        if isinstance(handler, _HEEDED):
            call = copy(handler)(call)
    return TracedModel(Tracing(call))
