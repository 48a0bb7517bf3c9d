"""From any Pyro model with enumerable sites to factor tables.

One run tracks which sites each log probability depends on, and a second enumerates them all. Further runs at other
values then check the tables. A later call of the same model makes only the second run, and checks that it fits.
"""

from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, product
from math import prod
from typing import Any, NamedTuple

import pyro
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from pgm_motion.errors import InputError, Untraceable
from pgm_motion.inference import checks
from pgm_motion.inference.engines.factors import Factor, FactorGraph
from pgm_motion.inference.engines.variables import Scope, Variable
from pgm_motion.inference.probe import Record, probe, uncollected, values_of
from pgm_motion.inference.provenance import Provenance
from pgm_motion.inference.structure import Structure, scale_of, scopes_of
from pgm_motion.inference.terms import Term

RECHECKS = 4  # of a known structure with plates, whose arguments may now mix their indices
MOST_RUNS = 4096
_NOT_BROADCASTING = (Untraceable, RuntimeError, IndexError, ValueError, TypeError)
_PLAIN = (Tensor, int, float, str, type(None))  # arguments on which a model cannot branch unseen
_Values = Mapping[str, Tensor]


class Enumeration(NamedTuple):
    """One run that broadcasts over all values of the discrete sites, or a run for each value of the colours."""

    structure: Structure
    records: list[Record]

    def table(self, name: str, part: Callable[[Term], Tensor]) -> Tensor:
        """Something of a site's term, laid out as its factor's table."""
        return self._laid_out(name, [part(record.terms[name])[None] for record in self.records])[0]

    def tables(self, names: list[str], part: str = "log_prob") -> Tensor:
        return self._laid_out(names[0], [record.stacked(names, part) for record in self.records])

    def _laid_out(self, name: str, stacks: list[Tensor]) -> Tensor:
        structure = self.structure
        if len(stacks) == 1:
            return structure.laid_out(name, stacks[0])
        looped = torch.stack(stacks, 1).reshape(-1, *structure.colour_sizes[::-1], *structure.batches[name])
        return structure.laid_out(name, looped[(slice(None), *map(slice, structure.enumerated_shape(name)))])


@dataclass
class Memo:
    """What the calls of one model have shown."""

    broadcasts: dict[Any, bool] = field(default_factory=dict)  # for each structure that has passed its checks
    last: "Tracing | None" = None
    arguments: list[Any] = field(default_factory=list)
    versions: list[int] = field(default_factory=list)
    calls: int = 0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Memo, ()

    def trace(self, call: Callable[[], Any], given: _Values) -> "Tracing":
        arguments = tree_leaves((getattr(call, "func", call), getattr(call, "args", ()), getattr(call, "keywords", {})))
        versions = [getattr(argument, "_version", 0) for argument in arguments]
        pairs = list(zip(arguments, self.arguments, strict=False))
        is_same = versions == self.versions and all(new is old for new, old in pairs)
        is_alike = len(arguments) == len(self.arguments) and all(_is_alike(new, old) for new, old in pairs[1:])
        self.calls += 1
        # Python's own state could rewire a model too, so every call whose number is a power of two is tracked.
        must_track = not is_alike or self.calls.bit_count() == 1 or arguments[0] is not self.arguments[0]
        self.arguments = arguments
        self.versions = versions
        if self.last and (again := self.last.again(call, given, track=must_track, recheck=not is_same)):
            return again
        self.last = Tracing(call, given, self.broadcasts)
        return self.last


def _is_alike(new: Any, old: Any) -> bool:
    if isinstance(new, Tensor):
        return isinstance(old, Tensor) and (new.shape, new.dtype) == (old.shape, old.dtype)
    return isinstance(new, _PLAIN) and type(new) is type(old) and new == old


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
            is_rounded=lambda _, probs: provenance.is_rounded(probs),
            within=provenance,
        )
        if not self.record.terms:
            raise InputError("the model has no sample site")
        self.structure = Structure.of(self.record, provenance, self.supports)
        self.structure.check_plates(self.record)
        self._may_branch = provenance.may_branch
        # Continuous sites that had no value, and were drawn from their priors; and those whose range moves.
        self.free = [
            name for name in self.record.values if name not in self.record.plates and name not in (given or {})
        ]
        self.moving = [name for name in self.free if provenance.of(_bounds(self.record.terms[name]))]
        dtypes = {term.stack.log_prob.dtype for term in self.record.terms.values()}
        self._dtype = max(dtypes, key=lambda dtype: (dtype.is_floating_point, dtype.itemsize))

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
        return self._dtype.itemsize

    @cached_property
    @uncollected()
    def graph(self) -> FactorGraph:
        return self._graph(self._checked[1])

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
        return self._graph(self._tables(self.enumerated(given)))

    def enumerated(self, given: _Values) -> Enumeration:
        """Run the model over all values of the discrete sites, in the way that has passed its checks."""
        broadcasts = len(self._checked[0].records) == 1
        return (self._by_broadcasting if broadcasts else self._by_looping)({**self.record.values, **given})

    def sources_among(self, names: list[str]) -> dict[str, frozenset[str]]:
        """On which of these continuous sites each term depends."""
        provenance = Provenance()
        given = {name: provenance.mark(self.record.values[name].detach().clone(), frozenset({name})) for name in names}
        terms = self._at(self._first, self.record.values | given, within=provenance).terms
        return {name: provenance.of(term.inputs) for name, term in terms.items()}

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
        return self.structure.batches[name]

    @uncollected()
    def again(self, call: Callable[[], Any], given: _Values, *, track: bool, recheck: bool) -> "Tracing | None":
        """Another call, from one enumerating run. None unless that has some or all of these terms, as they were."""
        if self.free or not self._broadcasts.get(self.structure.key):
            return None
        new = copy(self)
        new.call = call
        new._random_state = torch.get_rng_state()
        vars(new).pop("graph", None)
        try:
            new._enumerate_afresh(given, Provenance() if track or self._may_branch else None)
            if recheck and self.depth:
                new._check(new._checked[1], 1, skip=3)
        except _NOT_BROADCASTING:
            torch.set_rng_state(new._random_state)
            return None
        self._may_branch |= new._may_branch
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
        run = probe(
            self.call, choose, given, is_rounded=lambda name, _: name in known and known[name].is_rounded, within=within
        )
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
            if shape[len(shape) - self.depth :] != self.batch(names[0]):
                raise Untraceable("the plates have changed")
        self.record = replace(run, terms={name: known[name] for name in run.terms})
        self._may_branch = bool(provenance and provenance.may_branch)
        enumeration = Enumeration(self.structure, [run])
        self._checked = enumeration, self._tables(enumeration)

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
        structure.check_memory(self.item_bytes)
        is_new = structure.key not in self._broadcasts
        validated = self._validated() if is_new else None

        def checked(enumeration: Enumeration) -> tuple[Enumeration, list[Tensor]]:
            tables = self._tables(enumeration)
            checks.compare(structure, tables, self._first, self.record)
            broadcast = enumeration.records[0] if len(enumeration.records) == 1 else None
            self._check(tables, checks.usual_checks(structure, broadcast) if is_new else RECHECKS * (self.depth > 0))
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

    @torch.no_grad()
    def _check(self, tables: list[Tensor], runs: int, skip: int = 0) -> None:
        if runs:
            for indices in islice(checks.trials(self.structure, self._first, self._generator), skip, skip + runs):
                checks.compare(self.structure, tables, indices, self._at(indices, self.record.values))

    @torch.no_grad()
    def _check_pairs(self, tables: list[Tensor]) -> None:
        for indices in checks.paired_trials(self.structure, tables[0].device):
            checks.compare(self.structure, tables, indices, self._at(indices, self.record.values), checks.Mixing)

    def _at(self, indices: checks.Indices, given: _Values, **options: Any) -> Record:
        return self._run(lambda name: self.supports[name][indices[name]].clone(), given, **options)

    def _run(self, value: Callable[[str], Tensor], given: _Values, **options: Any) -> Record:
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
        return support.view(-1, *[1] * (self.depth + self.structure.colours[name]), *support.shape[1:]).clone()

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
        return [enumeration.tables(names).to(self._dtype) for names in self.structure.groups]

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


def _bounds(term: Term) -> list[Any]:
    support = term.site["fn"].support
    return list(vars(getattr(support, "base_constraint", support)).values())
