"""Questions about any Pyro model's discrete sites, answered in the model's own names, shapes and values."""

import warnings
from collections.abc import Mapping
from copy import copy
from functools import partial
from typing import Any, Generic, TypeVar

import networkx as nx
import torch
from pyro.poutine.condition_messenger import ConditionMessenger
from pyro.poutine.do_messenger import DoMessenger
from pyro.poutine.mask_messenger import MaskMessenger
from pyro.poutine.runtime import _PYRO_STACK
from pyro.poutine.scale_messenger import ScaleMessenger
from torch import Tensor

from pgm_motion.errors import InputError
from pgm_motion.inference.engines.elimination import MEMORY_LIMIT, Plan, plan
from pgm_motion.inference.engines.factors import Engine, ancestral_sample, check_possible
from pgm_motion.inference.engines.junction import JunctionTree
from pgm_motion.inference.engines.loopy import Convergence, Loopy, LoopySettings
from pgm_motion.inference.engines.propagation import possible_sample
from pgm_motion.inference.probe import Model
from pgm_motion.inference.tracing import Tracing

_HEEDED = (ConditionMessenger, DoMessenger, MaskMessenger, ScaleMessenger)
AnyEngine = TypeVar("AnyEngine", bound=Engine)


class ConvergenceWarning(RuntimeWarning):
    """Loopy propagation stopped before its messages settled."""


class DiscretePosterior(Generic[AnyEngine]):
    """The posterior of a model's discrete sites. Results have the shapes of the sites' plates."""

    def __init__(self, tracing: Tracing, engine: AnyEngine) -> None:
        self.tracing = tracing
        self.engine = engine

    def support(self, site: str) -> Tensor:
        """A site's values, in the order of its marginal's last dimension."""
        return self.tracing.supports[site]

    def marginals(self) -> dict[str, Tensor]:
        """Each site's probabilities, as (*plates, value)."""
        return {name: self.tracing.trim(name, table, 1) for name, table in self.engine.marginals().items()}

    def map(self) -> dict[str, Tensor]:
        """The most probable joint assignment."""
        return self._values(self.engine.map())

    def sample(self, count: int | None = None, *, generator: torch.Generator | None = None) -> dict[str, Tensor]:
        """Joint samples as (count, *plates), or a single one, with any continuous values that they are given."""
        record = self.tracing.record
        drawn = self._values(ancestral_sample(self.engine, count, generator))
        given = {name: value.detach() for name, value in record.values.items() if name not in record.plates}
        return {
            name: value if count is None else value.expand(count, *value.shape) for name, value in given.items()
        } | drawn

    def _values(self, indices: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name: self.tracing.value(name, index) for name, index in indices.items()}


class ExactPosterior(DiscretePosterior[JunctionTree]):
    """By the junction tree (Fanti 3.3.2)."""

    def log_evidence(self, *, batched: bool = False) -> Tensor:
        """The log density of all that is observed or given, differentiable in the model's parameters.

        If `batched`, there is one value for each index of the plates that hold every discrete site.
        """
        return self.engine.log_evidence(batched=batched)


class LoopyPosterior(DiscretePosterior[Loopy]):
    """By loopy propagation (Fanti 3.3.3). An answer from messages that did not settle comes with a warning."""

    def convergence(self, *, maximise: bool = False) -> Convergence:
        """The report of sum-product (marginals and samples), or of max-product (`map`)."""
        return self.engine.convergence(maximise=maximise)

    def check(self, *, maximise: bool = False) -> None:
        """Warn if the messages did not settle."""
        if not (report := self.convergence(maximise=maximise)).converged:
            message = f"loopy propagation did not converge in {report.starts} start(s); try more damping or iterations"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def marginals(self) -> dict[str, Tensor]:
        self.check()
        return super().marginals()

    def sample(self, count: int | None = None, *, generator: torch.Generator | None = None) -> dict[str, Tensor]:
        self.check()
        return super().sample(count, generator=generator)

    def map(self) -> dict[str, Tensor]:
        self.check(maximise=True)
        if self.engine.graph.score(self.engine.map()) == -torch.inf:
            raise InputError("max-product found no possible assignment; try more restarts, or the junction tree")
        return super().map()


class TracedModel:
    """A model's discrete structure at some arguments. Looking at the structure builds no table."""

    def __init__(self, tracing: Tracing) -> None:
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

    def exact(self, *, memory_limit: int = MEMORY_LIMIT) -> ExactPosterior:
        """Exact inference. Raises `Intractable`, before allocating, if it would take over `memory_limit` bytes."""
        self._check_given()
        self._plan().check_memory(memory_limit, self.tracing.item_bytes, "use LoopyGuide or SamplePropagation instead")
        return ExactPosterior(self.tracing, JunctionTree(self.tracing.graph, memory_limit=memory_limit))

    def loopy(self, **settings: Any) -> LoopyPosterior:
        """Loopy propagation, with the `iterations`, `tolerance`, `damping`, `schedule` and `restarts` given."""
        self._check_given()
        engine = Loopy(self.tracing.graph, LoopySettings.of(settings))
        if any((factor.table == -torch.inf).any() for factor in engine.graph.factors):
            possible_sample(engine)
        for factor in engine.graph.factors:
            check_possible(factor.table.detach().amax(), f"the sites of {factor.name!r}")
        return LoopyPosterior(self.tracing, engine)

    def _plan(self) -> Plan:
        return plan(self.tracing.variables.values(), self.tracing.scopes.values())

    def _check_given(self) -> None:
        if free := self.tracing.free:
            raise InputError(
                f"{free[0]!r} is latent and cannot be enumerated; fix it with pyro.condition, or give it a guide, "
                "as in JunctionTreeGuide(model, continuous=AutoNormal)"
            )


def trace_model(model: Model, /, *args: Any, **kwargs: Any) -> TracedModel:
    """Find how `model(*args, **kwargs)` depends on its discrete sites: every latent site that can be enumerated."""
    call: Model = partial(model, *args, **kwargs)
    for handler in reversed(_PYRO_STACK):  # those around this call mean what they would around the model
        if isinstance(handler, _HEEDED):
            call = copy(handler)(call)
    return TracedModel(Tracing(call))
