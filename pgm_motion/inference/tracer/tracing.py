"""From any Pyro model with enumerable sites to factor tables.

One run tracks which sites each log probability depends on, and a second enumerates them all. Further runs at other
values then check the tables. A later call of the same model makes only the second run, and checks that it fits.
"""

from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import islice, product
from math import prod
from typing import Any, NamedTuple

import pyro
import torch
from torch import Tensor

from pgm_motion.errors import InputError, Intractable, Untraceable
from pgm_motion.inference.engines.factors import Factor, FactorGraph
from pgm_motion.inference.engines.variables import Scope, Variable
from pgm_motion.inference.tracer import checks
from pgm_motion.inference.tracer.dependence import plate_indices
from pgm_motion.inference.tracer.enumeration import Owners, Structure, scale_of, scopes_of
from pgm_motion.inference.tracer.probe import Encounters, probe, uncollected, values_of
from pgm_motion.inference.tracer.provenance import Provenance
from pgm_motion.inference.tracer.terms import Term

RECHECKS = 4  # of a known structure with plates, whose arguments may now mix their indices
MOST_RUNS = 4096
_NOT_BROADCASTING = (Untraceable, RuntimeError, IndexError, ValueError, TypeError)
_Values = Mapping[str, Tensor]


class Enumeration(NamedTuple):
    """One run that broadcasts over all values of the discrete sites, or a run for each value of the colours."""

    structure: Structure
    records: list[Encounters]

    def table(self, name: str, part: Callable[[Term], Tensor]) -> Tensor:
        """Something of a site's term, laid out as its factor's table."""
        return self.rows(name, lambda term: part(term)[None])[0]

    def rows(self, name: str, part: Callable[[Term], Tensor]) -> Tensor:
        """The same, of something that has a first dimension of its own."""
        return self._laid_out(name, [part(record.terms[name]) for record in self.records])

    def tables(self, names: list[str], part: str = "log_prob") -> Tensor:
        return self._laid_out(names[0], [record.stacked(names, part) for record in self.records])

    def _laid_out(self, name: str, stacks: list[Tensor]) -> Tensor:
        structure = self.structure
        if len(stacks) == 1:
            return structure.laid_out(name, stacks[0])
        looped = torch.stack(stacks, 1).reshape(-1, *structure.colour_sizes[::-1], *structure.batches[name])
        return structure.laid_out(name, looped[(slice(None), *map(slice, structure.enumerated_shape(name)))])


class Tracing:
    """A model's discrete structure at one set of arguments, and its tables on demand.

    `given` holds values for continuous sites and plates. `record` is of a run at single values.
    """

    @uncollected()
    def __init__(
        self, call: Callable[[], Any], given: _Values | None = None, broadcasts: dict[Any, bool] | None = None
    ) -> None:
        self.call = call
        self._broadcasts = {} if broadcasts is None else broadcasts
        self._generator = torch.Generator().manual_seed(len(self._broadcasts))
        self._random_state = torch.get_rng_state()
        self.supports: dict[str, Tensor] = {}
        self._first: checks.Indices = {}
        provenance = Provenance()
        self.record = probe(
            call,
            lambda name, fn: provenance.mark(self._first_value(name, fn), frozenset({name})),
            given or {},
            within=provenance,
        )
        if not self.record.terms:
            raise InputError("the model has no sample site")
        self.structure = Structure.of(self.record, provenance, self.supports)
        self.structure.check_minibatches(self.record)
        if owners := self._owners():
            self.structure = self.structure.with_owners(owners)
        # Continuous sites that had no value, and were drawn from their priors; and those whose range moves.
        self.free = [
            name for name in self.record.values if name not in self.record.plates and name not in (given or {})
        ]
        self.moving = [name for name in self.free if provenance.of(bounds_of(self.record.terms[name]))]
        dtypes = {term.stack.log_prob.dtype for term in self.record.terms.values()}
        self.dtype = max(dtypes, key=lambda dtype: (dtype.is_floating_point, dtype.itemsize))

    @property
    def variables(self) -> dict[str, Variable]:
        return self.structure.variables

    @property
    def scopes(self) -> dict[str, Scope]:
        return self.structure.scopes

    @property
    def depth(self) -> int:
        return self.structure.depth

    @property
    def item_bytes(self) -> int:
        return self.dtype.itemsize

    @cached_property
    @uncollected()
    def graph(self) -> FactorGraph:
        return self._graph(self._checked[1])

    @property
    def has_tables(self) -> bool:
        """Whether its terms can be tabulated, as they cannot if one is too wide or mixes a plate's indices."""
        try:
            return bool(self.graph)
        except (Intractable, Untraceable):
            return False

    @property
    def masked(self) -> list[Factor]:
        """The priors of masked discrete sites, which the tables count and the model's log joint does not."""
        terms = self.record.terms
        groups = [names for names in self.structure.groups if terms[names[0]].stack.masked is not None]
        return self._factors(groups, [self._checked[0].tables(names, "masked") for names in groups])

    @property
    def learned_scale(self) -> Tensor | None:
        """That of the discrete sites, if it has a gradient."""
        terms = self._checked[0].records[0].terms
        scales = [terms[name].site["scale"] for name in self.variables]
        learned = [scale for scale in scales if isinstance(scale, Tensor) and scale.requires_grad]
        if learned and (len(learned) < len(scales) or len({v.scale for v in self.variables.values()}) > 1):
            raise Untraceable("a scale that is learned must be the same for all discrete sites")
        return learned[0] if learned else None

    def graph_at(self, given: _Values) -> FactorGraph:
        """With other values of the continuous sites, in one run of the model if it broadcasts."""
        return self.graph_of(self.enumerated(given))

    def graph_of(self, enumeration: Enumeration) -> FactorGraph:
        return self._graph(self._tables(enumeration))

    def enumerated(self, given: _Values) -> Enumeration:
        """Run the model over all values of the discrete sites, in the way that has passed its checks."""
        broadcasts = len(self._checked[0].records) == 1
        return (self._by_broadcasting if broadcasts else self._by_looping)({**self.record.values, **given})

    def first_values(self) -> dict[str, Tensor]:
        """Those that the discrete sites have in `record`."""
        return {name: self.supports[name][index] for name, index in self._first.items()}

    def run_at(self, values: Mapping[str, Any]) -> Encounters:
        """One run, at these values of the discrete sites and of any others."""
        return self._run(values.__getitem__, {**self.record.values, **values})

    def tracked(self, names: list[str]) -> tuple[dict[str, Term], Provenance]:
        """The terms of one run, and what knows on which of these unlisted sites each of its tensors depends."""
        provenance = Provenance()
        given = {name: provenance.mark(self.record.values[name].detach().clone(), frozenset({name})) for name in names}
        return self._at(self._first, self.record.values | given, within=provenance).terms, provenance

    def value(self, name: str, index: Tensor) -> Tensor:
        """Turn (..., *plates) indices into the site's own values and shape."""
        return self.supports[name][self.trim(name, index)]

    def trim(self, name: str, array: Tensor, trailing: int = 0) -> Tensor:
        """Drop the plate dimensions that a site does not have from (..., *plates, *trailing)."""
        shape = self.record.terms[name].batch_shape
        if len(shape) == self.depth:
            return array
        first = array.dim() - trailing - self.depth
        return array.reshape((*array.shape[:first], *shape, *array.shape[array.dim() - trailing :]))

    def batch(self, name: str) -> tuple[int, ...]:
        """The plates of a site's factor."""
        return self.structure.factor_batch(name)

    @uncollected()
    def again(self, call: Callable[[], Any], given: _Values, *, recheck: bool) -> "Tracing | None":
        """Another call, from one enumerating run. None unless that has some or all of these terms, as they were."""
        if self.free or not self._broadcasts.get(self.structure.key) or self.structure.owners:
            return None
        new = self._for(call)
        try:
            new._enumerate_afresh(given, Provenance())
            if recheck and self.depth:
                new._check(new._checked[1], 1, skip=3)
        except _NOT_BROADCASTING:
            torch.set_rng_state(new._random_state)
            return None
        return new

    def as_before(self, call: Callable[[], Any], given: _Values) -> "Tracing":
        """Another call that is known to depend on its sites as this one does, with no tracking and no checks."""
        new = self._for(call)
        if len(self._checked[0].records) == 1:
            new._enumerate_afresh(given, None)
        else:
            new.record = probe(call, lambda name, _: self.supports[name][self._first[name]], given)
            enumeration = new._by_looping(new.record.values)
            new._checked = enumeration, new._tables(enumeration)
        return new

    def _for(self, call: Callable[[], Any]) -> "Tracing":
        new = copy(self)
        new.call = call
        new._random_state = torch.get_rng_state()
        vars(new).pop("graph", None)
        return new

    def _enumerate_afresh(self, given: _Values, provenance: Provenance | None) -> None:
        known = self.record.terms

        def choose(name: str, distribution: Any) -> Tensor:
            with torch._C.DisableTorchFunction():
                values = values_of(distribution)
                if name not in self.supports or not (
                    values is self.supports[name] or values.equal(self.supports[name])
                ):
                    raise Untraceable(f"{name!r} is new")
                values = self._all_values(name)
            return provenance.mark(values, frozenset({name})) if provenance else values

        within = provenance or nullcontext()
        run = probe(self.call, choose, given, within=within)
        is_known = run.terms and all(
            name in known and _is_as_before(term, known[name]) for name, term in run.terms.items()
        )
        if not is_known or not run.values.keys() <= {*given, *run.plates}:
            raise Untraceable("the sites have changed")
        is_whole = len(run.terms) == len(known)
        self.structure = self.structure.only(run.terms)
        if not (scopes_of(run, provenance) == self.scopes if provenance else is_whole):
            raise Untraceable("the sites depend on others than they did")
        for names in self.structure.groups:
            shape = (1,) * self.depth + tuple(run.terms[names[0]].shape)
            if shape[len(shape) - self.depth :] != self.structure.batches[names[0]]:
                raise Untraceable("the plates have changed")
        self.record = replace(run, terms={name: known[name] for name in run.terms})
        enumeration = Enumeration(self.structure, [run])
        self._checked = enumeration, self._tables(enumeration)

    def _owners(self) -> dict[str, Owners]:
        owners = {}
        strays = self.structure.strays(self.record)
        first = self.first_values() if strays else {}
        unlisted = {name: value for name, value in self.record.values.items() if name not in self.record.plates}
        for batch, names in strays.items():

            def terms_at(values: _Values, names: list[str] = names) -> list[Tensor]:
                terms = self.run_at({**first, **values}).terms
                return [terms[name].log_prob for name in names]

            sites = {
                site: first[site] for name in names for site in self.scopes[name] if self.variables[site].batch == batch
            }
            for name, index in zip(names, plate_indices(terms_at, sites, prod(batch), unlisted), strict=False):
                if index is not None and (self.structure.batches[name] != batch or (index != range(len(index))).any()):
                    owners[name] = Owners(torch.from_numpy(index), batch)
        return owners

    def _first_value(self, name: str, distribution: Any) -> Tensor:
        try:
            support = self.supports[name] = values_of(distribution)
        except (NotImplementedError, Untraceable) as error:
            raise Untraceable(f"the values of {name!r} cannot be listed, or depend on another discrete site") from error
        with torch._C.DisableTorchFunction():
            index = torch.randint(support.shape[0], distribution.batch_shape, generator=self._generator)
            self._first[name] = index.to(support.device)
            return support[self._first[name]].clone()

    @cached_property
    @uncollected()
    def _checked(self) -> tuple[Enumeration, list[Tensor]]:
        """Enumerate by broadcasting or, if the model's code does not broadcast, by one run for each value."""
        structure = self.structure
        structure.check_plates()
        structure.check_memory(self.item_bytes)
        is_new = structure.key not in self._broadcasts
        validated = self._validated() if is_new else None

        def checked(enumeration: Enumeration) -> tuple[Enumeration, list[Tensor]]:
            tables = self._tables(enumeration)
            checks.compare(structure, tables, self._first, self.record)
            broadcast = enumeration.records[0] if len(enumeration.records) == 1 else None
            runs, at_once = (
                checks.usual_checks(structure, broadcast) if is_new else (RECHECKS * (self.depth > 0), False)
            )
            self._check(tables, runs)
            if at_once:
                self._check_at(tables, checks.all_at_once(structure, tables[0].device, self._generator))
            return enumeration, tables

        if self._broadcasts.get(structure.key, True):
            try:
                enumeration, tables = checked(validated or self._by_broadcasting(self.record.values))
                if is_new:
                    self._check_pairs(tables)
            except checks.Mixing:
                raise
            except _NOT_BROADCASTING as error:
                if prod(structure.colour_sizes) > MOST_RUNS:
                    cause = str(error).splitlines()[0]
                    raise Untraceable(
                        f"the model does not broadcast over enumerated values ({cause}); "
                        "index with pyro.ops.indexing.Vindex, and count dimensions from the right"
                    ) from error
            else:
                self._broadcasts[structure.key] = True
                return enumeration, tables
        enumeration, tables = checked(self._by_looping(self.record.values))
        self._broadcasts[structure.key] = False
        return enumeration, tables

    def _validated(self) -> Enumeration | None:
        """Pyro's own validation of shapes and values: in the run that broadcasts, if there is one."""
        if pyro.poutine.is_validation_enabled():
            checks.check_shapes(self.record)
        with suppress(*_NOT_BROADCASTING):
            return Enumeration(self.structure, [self._run(self._all_values, self.record.values, validate=True)])
        self._at(self._first, self.record.values, validate=True)
        return None

    def _check(self, tables: list[Tensor], runs: int, skip: int = 0) -> None:
        if runs:
            for indices in islice(checks.trials(self.structure, self._first, self._generator), skip, skip + runs):
                self._check_at(tables, indices)

    @torch.no_grad()
    def _check_at(self, tables: list[Tensor], indices: checks.Indices, fault: type[Untraceable] = Untraceable) -> None:
        checks.compare(self.structure, tables, indices, self._at(indices, self.record.values), fault)

    def _check_pairs(self, tables: list[Tensor]) -> None:
        for indices in checks.paired_trials(self.structure, tables[0].device):
            self._check_at(tables, indices, checks.Mixing)

    def _at(self, indices: checks.Indices, given: _Values, **options: Any) -> Encounters:
        return self._run(lambda name: self.supports[name][indices[name]].clone(), given, **options)

    def _run(self, value: Callable[[str], Tensor], given: _Values, **options: Any) -> Encounters:
        def choose(name: str, _: Any) -> Tensor:
            if name not in self.variables:
                raise Untraceable(f"the site {name!r} exists in some runs of the model and not in others")
            return value(name)

        with torch.random.fork_rng(devices=()):
            torch.set_rng_state(self._random_state)
            record = probe(self.call, choose, given, like=self.record, **options)
        if changed := record.terms.keys() ^ self.record.terms.keys():
            raise Untraceable(f"the site {min(changed)!r} exists in some runs of the model and not in others")
        return record

    def _all_values(self, name: str) -> Tensor:
        support = self.supports[name]
        values = support.view(-1, *[1] * (self.depth + self.structure.colours[name]), *support.shape[1:])
        if name in self.structure.indexed:
            values = values.expand(
                *values.shape[: 1 + self.structure.colours[name]], *self.variables[name].batch, *support.shape[1:]
            )
        return values.clone()

    def _by_broadcasting(self, given: _Values) -> Enumeration:
        return Enumeration(self.structure, [self._run(self._all_values, given)])

    def _by_looping(self, given: _Values) -> Enumeration:
        def indices(values: tuple[int, ...]) -> checks.Indices:
            chosen = {
                name: min(values[-1 - self.structure.colours[name]], v.size - 1) for name, v in self.variables.items()
            }
            return {name: torch.full_like(self._first[name], value) for name, value in chosen.items()}

        colours = product(*map(range, self.structure.colour_sizes[::-1]))
        return Enumeration(self.structure, [self._at(indices(values), given) for values in colours])

    def _tables(self, enumeration: Enumeration) -> list[Tensor]:
        return [enumeration.tables(names).to(self.dtype) for names in self.structure.groups]

    def _factors(self, groups: list[list[str]], stacks: list[Tensor]) -> list[Factor]:
        """In the model's order."""
        tables: dict[str, Tensor] = {}
        for names, stack in zip(groups, stacks, strict=True):
            tables.update(zip(names, stack.unbind(), strict=True))
        terms = self.record.terms
        return [
            Factor(scope, tables[name], terms[name].scale, name)
            for name, scope in self.scopes.items()
            if name in tables
        ]

    def _graph(self, stacks: list[Tensor]) -> FactorGraph:
        return FactorGraph(self.variables, self._factors(self.structure.groups, stacks))


def _is_as_before(term: Term, before: Term) -> bool:
    is_alike = term.is_discrete == before.is_discrete and term.scale == before.scale and term.frames == before.frames
    is_masked_alike = (term.stack.masked is None) == (before.stack.masked is None)
    return is_alike and is_masked_alike and (not term.is_discrete or scale_of(term.site) == scale_of(before.site))


def bounds_of(term: Term) -> list[Any]:
    support = term.site["fn"].support
    return list(vars(getattr(support, "base_constraint", support)).values())
