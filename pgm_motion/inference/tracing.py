"""From any Pyro model with enumerable sites to factor tables.

One run tracks which sites each log probability depends on. Sites that never share a factor can share a tensor
dimension, so colouring the moral graph lets a second run enumerate hundreds of sites on a few dimensions. Further
runs at random values then check the tables, so that a dependence which was missed is an error.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import combinations, product
from math import prod
from operator import attrgetter
from typing import Any

import networkx as nx
import torch
from torch import Tensor

from pgm_motion.errors import InputError, Intractable, Untraceable
from pgm_motion.inference.engines.elimination import MEMORY_LIMIT, gibibytes
from pgm_motion.inference.engines.factors import Factor, FactorGraph
from pgm_motion.inference.engines.variables import Scope, Variable, within
from pgm_motion.inference.probe import Record, Term, probe, values_of
from pgm_motion.inference.provenance import Provenance

CHECKS = 16  # runs at random values, against which new tables are compared
RECHECKS = 4  # of a known structure with plates, whose arguments may now mix their indices
MOST_RUNS = 4096
MOST_PAIRED = 2**22  # entries of a run that tries every pair of values at two indices of a plate
_Tables = tuple[list[Factor], list[Factor]]
Tabulate = Callable[[str, Callable[[Term], Any]], Tensor]  # lays out something of a site's term as its factor's table


class _Mixing(Untraceable):
    """No other way of running the model would mend it."""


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
        self._random_state = torch.get_rng_state()
        with self._provenance:
            self.record = probe(call, self._track, given or {}, is_rounded=self._provenance.is_rounded)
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

    def graph_at(self, given: Mapping[str, Tensor]) -> FactorGraph:
        """With other values of the continuous sites, in one run of the model if it broadcasts."""
        return FactorGraph(self.variables, self._factors(self.enumerated(given))[0])

    def enumerated(self, given: Mapping[str, Tensor]) -> Tabulate:
        """Run the model over all values of the discrete sites, in the way that has passed its checks."""
        assert self._tables
        return (self._by_broadcasting if self._memo[self._key] else self._by_looping)({**self.record.values, **given})

    def sources_among(self, names: list[str]) -> dict[str, frozenset[str]]:
        """On which of these continuous sites each term depends."""
        provenance = Provenance()
        given = {name: provenance.mark(self.record.values[name].detach().clone(), frozenset({name})) for name in names}
        with provenance:
            terms = self._run(self._first_indices.__getitem__, self.record.values | given).terms
        return {name: provenance.of(term.log_prob) for name, term in terms.items()}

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
            self.supports[name] = values_of(distribution)
        except (NotImplementedError, Untraceable) as error:
            raise Untraceable(f"the values of {name!r} cannot be listed, or depend on another discrete site") from error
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
            for frame in self.record.terms[name].frames:
                above = [
                    other
                    for other in scope
                    if frame.name not in {plate.name for plate in self.record.terms[other].frames}
                ]
                if above and frame.vectorized and (frame.full_size or 0) > frame.size:
                    raise InputError(
                        f"the discrete site {above[0]!r} is above the subsampled plate {frame.name!r}, so a minibatch "
                        "would count as many copies of itself; use all of that plate"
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
    def _key(self) -> Any:
        return tuple(self.variables.values()), tuple(self.scopes.items())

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
        key = self._key
        if key not in self._memo:
            self._run(self._first_indices.__getitem__, self.record.values, validate=True)
        checks = RECHECKS * (self.depth > 0) if key in self._memo else CHECKS
        if self._memo.get(key, True):
            try:
                tables = self._checked(self._factors(self._by_broadcasting(self.record.values)), checks)
                if (
                    key not in self._memo
                    and sum(entries.values()) * max(self._colour_sizes(), default=1) <= MOST_PAIRED
                ):
                    self._check_pairs(tables[0])
            except _Mixing:
                raise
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
        tables = self._checked(self._factors(self._by_looping(self.record.values)), checks)
        self._memo[key] = False
        return tables

    def _sizes(self, scope: Scope) -> list[int]:
        return [self.variables[name].size for name in scope]

    def _colour_sizes(self) -> list[int]:
        sizes = [1] * (max(self._colours.values(), default=-1) + 1)
        for name, colour in self._colours.items():
            sizes[colour] = max(sizes[colour], self.variables[name].size)
        return sizes

    def _run(self, index: Callable[[str], Tensor], given: Mapping[str, Tensor], *, validate: bool = False) -> Record:
        def choose(name: str, _: Any) -> Tensor:
            if name not in self.supports:
                raise Untraceable(f"the site {name!r} exists in some runs of the model and not in others")
            return self.supports[name][index(name)]

        with torch.random.fork_rng(devices=()):
            torch.set_rng_state(self._random_state)
            record = probe(self.call, choose, given, like=self.record, validate=validate)
        if changed := record.terms.keys() ^ self.record.terms.keys():
            raise Untraceable(f"the site {min(changed)!r} exists in some runs of the model and not in others")
        return record

    def _all_values(self, name: str) -> Tensor:
        values = torch.arange(self.variables[name].size, device=self.supports[name].device)
        return values.reshape(-1, *[1] * (self.depth + self._colours[name]))

    def _by_broadcasting(self, given: Mapping[str, Tensor]) -> Tabulate:
        terms = self._run(self._all_values, given).terms
        return lambda name, part: self._laid_out(name, part(terms[name]), exact_sizes=True)

    def _by_looping(self, given: Mapping[str, Tensor]) -> Tabulate:
        sizes = self._colour_sizes()[::-1]

        def run(values: tuple[int, ...]) -> Record:
            def index(name: str) -> Tensor:
                value = min(values[-1 - self._colours[name]], self.variables[name].size - 1)
                return torch.full_like(self._first_indices[name], value)

            return self._run(index, given)

        records = [run(values) for values in product(*map(range, sizes))]

        def tabulate(name: str, part: Callable[[Term], Tensor]) -> Tensor:
            stacked = torch.stack([part(run.terms[name]) for run in records]).reshape((*sizes, *self.batch(name)))
            return self._laid_out(name, stacked, exact_sizes=False)

        return tabulate

    @cached_property
    def _colour_count(self) -> int:
        return len(self._colour_sizes())

    def _laid_out(self, name: str, table: Tensor, *, exact_sizes: bool) -> Tensor:
        """Move a (..., colour 1, colour 0, *plates) tensor into the layout of a factor."""
        scope = self.scopes[name]
        shape = [1] * self._colour_count
        for other in scope:
            shape[-1 - self._colours[other]] = self.variables[other].size
        table = table if exact_sizes else table[tuple(map(slice, shape))]
        table = table.to(self._dtype).expand((*shape, *self.batch(name)))
        dims = [len(shape) - 1 - self._colours[other] for other in scope]
        table = table.movedim(dims, list(range(-len(scope), 0)))
        return table.reshape((*self.batch(name), *self._sizes(scope))).contiguous()

    def _factors(self, tabulate: Tabulate) -> _Tables:
        def factor(name: str, part: str) -> Factor:
            return Factor(self.scopes[name], tabulate(name, attrgetter(part)), self.record.terms[name].scale, name)

        masked = [name for name, term in self.record.terms.items() if term.masked is not None]
        return [factor(name, "log_prob") for name in self.scopes], [factor(name, "masked") for name in masked]

    @torch.no_grad()
    def _check_pairs(self, factors: list[Factor]) -> None:
        """Give any two indices of a plate every pair of values, since random ones can miss a rare pair that matters."""
        for bit in range((max((prod(v.batch) for v in self.variables.values()), default=1) - 1).bit_length()):
            indices = {}
            for name, variable in self.variables.items():
                values = self._all_values(name)
                is_shifted = torch.arange(prod(variable.batch), device=values.device).reshape(variable.batch) >> bit & 1
                shift = torch.arange(max(self._colour_sizes()), device=values.device)
                shift = shift.reshape(-1, *[1] * (self.depth + self._colour_count))
                indices[name] = (values + shift * is_shifted) % variable.size
            _compare(factors, indices, self._run(indices.__getitem__, self.record.values), _Mixing)

    @torch.no_grad()
    def _checked(self, tables: _Tables, runs: int) -> _Tables:
        _compare(tables[0], self._first_indices, self.record)
        for run in range(runs):
            indices = {name: self._random_index(name, index.shape) for name, index in self._first_indices.items()}
            if run in (0, 1) and self.depth:  # a sum over a plate is at its extremes when all its values are
                indices = {name: index.fill_(run * (self.variables[name].size - 1)) for name, index in indices.items()}
            _compare(tables[0], indices, self._run(indices.__getitem__, self.record.values))
        return tables


def _compare(
    factors: list[Factor], indices: dict[str, Tensor], record: Record, fault: type[Untraceable] = Untraceable
) -> None:
    for factor in factors:
        computed = record.terms[factor.name].log_prob
        expected = factor.at(indices).to(computed.dtype)
        is_whole = fault is _Mixing or expected.numel() == computed.numel()
        if not is_whole or not torch.allclose(expected, computed, 1e-4, 1e-4, equal_nan=True):
            raise fault(
                f"{factor.name!r} depends on discrete sites in a way that cannot be traced: on other indices of a "
                "plate, through values kept outside torch, or on random numbers that are not torch's"
            )
