"""From any Pyro model with enumerable sites to factor tables.

One run tracks which sites each log probability depends on. Sites that never share a factor can share a tensor
dimension, so colouring the moral graph lets a second run enumerate hundreds of sites on a few dimensions. Further
runs at random values then check the tables, so that a dependence which was missed is an error.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import combinations, product
from math import prod
from typing import Any

import networkx as nx
import torch
from torch import Tensor

from pgm_motion.errors import InputError, Intractable, Untraceable
from pgm_motion.inference.engines.elimination import MEMORY_LIMIT, gibibytes
from pgm_motion.inference.engines.factors import Factor, FactorGraph
from pgm_motion.inference.engines.variables import Scope, Variable, within
from pgm_motion.inference.probe import Record, probe
from pgm_motion.inference.provenance import Provenance

CHECKS = 16  # runs at random values, against which new tables are compared
RECHECKS = 4  # of a known structure with plates, whose arguments may now mix their indices
MOST_RUNS = 4096
_Tables = tuple[list[Factor], list[Factor]]


class Tracing:
    """A model's discrete structure at one set of arguments, and its tables on demand.

    `given` holds values for continuous sites and plates. `memo`, if kept between calls, saves checking a structure
    that has passed before more than once.
    """

    def __init__(
        self, call: Callable[[], Any], given: Mapping[str, Tensor] | None = None, memo: dict[Any, bool] | None = None
    ) -> None:
        self.call = call
        self._memo = {} if memo is None else memo
        self._provenance = Provenance()
        self._generator = torch.Generator().manual_seed(len(self._memo))
        self.supports: dict[str, Tensor] = {}
        self._first_indices: dict[str, Tensor] = {}
        with self._provenance:
            self.record = probe(call, self._track, given or {})
        if not self.record.terms:
            raise InputError("the model has no sample site")
        number = {name: index for index, name in enumerate(self.supports)}
        self.scopes: dict[str, Scope] = {}
        for name, term in self.record.terms.items():
            sources = self._provenance.of(term.log_prob) | ({name} & number.keys())
            self.scopes[name] = tuple(sorted(sources, key=number.__getitem__))
        self.depth = max(max(term.log_prob.dim(), len(term.batch_shape)) for term in self.record.terms.values())
        self.variables = {
            name: Variable(
                name, len(values), self._pad(self.record.terms[name].batch_shape), self.record.terms[name].scale
            )
            for name, values in self.supports.items()
        }
        # Continuous sites that had no value, and were drawn from their priors.
        self.free = [name for name in self.record.values if name not in {*self.record.plates, *(given or {})}]
        self._check_plates()

    @property
    def graph(self) -> FactorGraph:
        return FactorGraph(self.variables, self._tables[0])

    @property
    def masked(self) -> list[Factor]:
        """The priors of masked discrete sites, which the tables count and the model's log joint does not."""
        return self._tables[1]

    @property
    def item_bytes(self) -> int:
        return self._dtype.itemsize

    def value(self, name: str, index: Tensor) -> Tensor:
        """Turn (..., *plates) indices into the site's own values and shape."""
        return self.supports[name][self.trim(name, index)]

    def trim(self, name: str, array: Tensor, trailing: int = 0) -> Tensor:
        """Drop the plate dimensions that a site does not have from (..., *plates, *trailing)."""
        first = array.dim() - trailing - self.depth
        return array.reshape(
            (*array.shape[:first], *self.record.terms[name].batch_shape, *array.shape[array.dim() - trailing :])
        )

    def support_depends(self, name: str) -> bool:
        """Whether the range of a continuous site moves with a discrete one."""
        support = self.record.terms[name].support
        return bool(self._provenance.of(list(vars(getattr(support, "base_constraint", support)).values())))

    def batch(self, name: str) -> tuple[int, ...]:
        """The plates of a site's factor."""
        return self._pad(self.record.terms[name].log_prob.shape)

    def _pad(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (1,) * (self.depth - len(shape)) + tuple(shape)

    def _track(self, name: str, distribution: Any) -> Tensor:
        try:
            support = distribution.enumerate_support(expand=False)
        except (NotImplementedError, Untraceable) as error:
            raise Untraceable(f"the values of {name!r} cannot be listed, or depend on another discrete site") from error
        self.supports[name] = support.reshape(len(support), *distribution.event_shape)
        self._first_indices[name] = self._random_index(name, distribution.batch_shape)
        value = self.supports[name][self._first_indices[name].reshape(-1)].reshape(
            distribution.batch_shape + distribution.event_shape
        )
        return self._provenance.mark(value, frozenset({name}))

    def _random_index(self, name: str, shape: tuple[int, ...]) -> Tensor:
        return torch.randint(len(self.supports[name]), shape, generator=self._generator).to(self.supports[name].device)

    def _check_plates(self) -> None:
        for name, scope in self.scopes.items():
            if outside := [other for other in scope if not within(self.batch(name), self.variables[other].batch)]:
                raise Untraceable(
                    f"{name!r} depends on {outside[0]!r} from outside that site's plate, which ties its copies "
                    "together; loop over the plate instead"
                )

    @cached_property
    def _dtype(self) -> torch.dtype:
        return max(
            (term.log_prob.dtype for term in self.record.terms.values()),
            key=lambda t: (t.is_floating_point, t.itemsize),
        )

    @cached_property
    def _colours(self) -> dict[str, int]:
        moral = nx.empty_graph(self.variables)
        moral.add_edges_from(pair for scope in self.scopes.values() for pair in combinations(scope, 2))
        return nx.greedy_color(moral, "smallest_last")

    @cached_property
    def _tables(self) -> _Tables:
        """Enumerate by broadcasting or, if the model's code does not broadcast, by one run for each value."""
        entries = {name: prod(self.batch(name)) * prod(self._sizes(scope)) for name, scope in self.scopes.items()}
        if (needed := 3 * self.item_bytes * sum(entries.values())) > MEMORY_LIMIT:
            widest = max(entries, key=entries.__getitem__)
            raise Intractable(
                f"the model's tables would need about {gibibytes(needed)}: {widest!r} depends on "
                f"{len(self.scopes[widest])} discrete sites at once; split it into smaller factors"
            )
        key = (tuple(self.variables.values()), tuple(self.scopes.items()))
        checks = RECHECKS * (self.depth > 0) if key in self._memo else CHECKS
        if self._memo.get(key, True):
            try:
                tables = self._checked(self._by_broadcasting(), checks)
            except (Untraceable, RuntimeError, IndexError, ValueError, TypeError) as error:
                if prod(self._colour_sizes()) > MOST_RUNS:
                    cause = str(error).splitlines()[0]
                    raise Untraceable(
                        f"the model does not broadcast over enumerated values ({cause}); "
                        "index with pyro.ops.indexing.Vindex, and count dimensions from the right"
                    ) from error
            else:
                self._memo[key] = True
                return tables
        tables = self._checked(self._by_looping(), checks)
        self._memo[key] = False
        return tables

    def _sizes(self, scope: Scope) -> list[int]:
        return [self.variables[name].size for name in scope]

    def _colour_sizes(self) -> list[int]:
        sizes = [1] * (max(self._colours.values(), default=-1) + 1)
        for name, colour in self._colours.items():
            sizes[colour] = max(sizes[colour], self.variables[name].size)
        return sizes

    def _run(self, index: Callable[[str], Tensor]) -> Record:
        def choose(name: str, _: Any) -> Tensor:
            if name not in self.supports:
                raise Untraceable(f"the site {name!r} exists in some runs of the model and not in others")
            return self.supports[name][index(name)]

        record = probe(self.call, choose, self.record.values, len(self.record.terms))
        if changed := record.terms.keys() ^ self.record.terms.keys():
            raise Untraceable(f"the site {min(changed)!r} exists in some runs of the model and not in others")
        return record

    def _by_broadcasting(self) -> _Tables:
        def index(name: str) -> Tensor:
            values = torch.arange(self.variables[name].size, device=self.supports[name].device)
            return values.reshape(-1, *[1] * (self.depth + self._colours[name]))

        terms = self._run(index).terms
        return self._factors(lambda name, part: getattr(terms[name], part), exact_sizes=True)

    def _by_looping(self) -> _Tables:
        sizes = self._colour_sizes()[::-1]

        def run(values: tuple[int, ...]) -> Record:
            def index(name: str) -> Tensor:
                value = min(values[-1 - self._colours[name]], self.variables[name].size - 1)
                return torch.full_like(self._first_indices[name], value)

            return self._run(index)

        records = [run(values) for values in product(*map(range, sizes))]

        def stacked(name: str, part: str) -> Tensor:
            return torch.stack([getattr(run.terms[name], part) for run in records]).reshape((*sizes, *self.batch(name)))

        return self._factors(stacked, exact_sizes=False)

    def _factors(self, enumerated: Callable[[str, str], Tensor], *, exact_sizes: bool) -> _Tables:
        """Move each (..., colour 1, colour 0, *plates) tensor into the layout of a factor."""
        colours = len(self._colour_sizes())

        def factor(name: str, part: str) -> Factor:
            scope = self.scopes[name]
            table = enumerated(name, part)
            shape = [1] * colours
            for other in scope:
                shape[-1 - self._colours[other]] = self.variables[other].size
            table = table if exact_sizes else table[tuple(map(slice, shape))]
            table = table.to(self._dtype).expand((*shape, *self.batch(name)))
            dims = [colours - 1 - self._colours[other] for other in scope]
            table = table.movedim(dims, list(range(-len(scope), 0))).reshape((*self.batch(name), *self._sizes(scope)))
            return Factor(scope, table.contiguous(), self.record.terms[name].scale, name)

        masked = [name for name, term in self.record.terms.items() if term.masked is not None]
        return [factor(name, "log_prob") for name in self.scopes], [factor(name, "masked") for name in masked]

    @torch.no_grad()
    def _checked(self, tables: _Tables, runs: int) -> _Tables:
        _compare(tables[0], self._first_indices, self.record)
        for run in range(runs):
            indices = {name: self._random_index(name, index.shape) for name, index in self._first_indices.items()}
            if run in (0, 1) and self.depth:  # a sum over a plate is at its extremes when all its values are
                indices = {name: index.fill_(run * (self.variables[name].size - 1)) for name, index in indices.items()}
            _compare(tables[0], indices, self._run(indices.__getitem__))
        return tables


def _compare(factors: list[Factor], indices: dict[str, Tensor], record: Record) -> None:
    for factor in factors:
        computed = record.terms[factor.name].log_prob
        expected = factor.at(indices).to(computed.dtype)
        if expected.numel() != computed.numel() or not torch.allclose(expected, computed, 1e-4, 1e-4, equal_nan=True):
            raise Untraceable(
                f"{factor.name!r} depends on discrete sites in a way that cannot be traced: on other indices of a "
                "plate, through values kept outside torch, or on random numbers drawn without pyro.sample"
            )
