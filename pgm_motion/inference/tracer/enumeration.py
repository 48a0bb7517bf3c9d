"""Which discrete sites each term of a model depends on, and how one run can enumerate them all.

Sites that never share a term can share a tensor dimension. So colouring the moral graph lets a run enumerate thousands
of sites on a few dimensions.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations, count
from math import prod
from typing import Any, NamedTuple, Self

import networkx as nx
from torch import Tensor

from pgm_motion.errors import InputError, Intractable, Untraceable
from pgm_motion.inference.engines.elimination import MEMORY_LIMIT, gibibytes
from pgm_motion.inference.engines.variables import Scope, Variable, within
from pgm_motion.inference.tracer.probe import Encounters
from pgm_motion.inference.tracer.provenance import Provenance

Shape = tuple[int, ...]


class Owners(NamedTuple):
    """For each entry of a term in long form, as of `z[item]`, the index of its sites' plates at which it counts."""

    indices: Tensor
    batch: Shape


@dataclass(frozen=True, eq=False)
class Structure:
    """Every shape of plates has `depth` dimensions. `groups` lists the terms whose tables are laid out alike."""

    variables: dict[str, Variable]
    scopes: dict[str, Scope]
    batches: dict[str, Shape]  # of each term
    depth: int
    colours: dict[str, int]
    colour_sizes: list[int]
    groups: list[list[str]]
    owners: dict[str, Owners] = field(default_factory=dict)

    @classmethod
    def of(cls, record: Encounters, provenance: Provenance, supports: dict[str, Tensor]) -> Self:
        terms = record.terms
        scopes = scopes_of(record, provenance)
        shapes = {name: tuple(term.shape) for name, term in terms.items()}
        depth = max(max(len(shapes[name]), len(term.batch_shape)) for name, term in terms.items())

        def padded(shape: Shape) -> Shape:
            return (1,) * (depth - len(shape)) + tuple(shape)

        variables = {
            name: Variable(name, values.shape[0], padded(terms[name].batch_shape), scale_of(terms[name].site))
            for name, values in supports.items()
        }
        colours = _colours(variables, scopes.values())
        sizes = [1] * (max(colours.values(), default=-1) + 1)
        for name, colour in colours.items():
            sizes[colour] = max(sizes[colour], variables[name].size)
        batches = {name: padded(shape) for name, shape in shapes.items()}
        slots = {name: (colours[name], variable.size, variable.batch) for name, variable in variables.items()}
        groups: dict[Any, list[str]] = {}
        for name, scope in scopes.items():
            key = batches[name], terms[name].stack.masked is None, *map(slots.__getitem__, scope)
            groups.setdefault(key, []).append(name)
        return cls(variables, scopes, batches, depth, colours, sizes, list(groups.values()))

    def with_owners(self, owners: dict[str, Owners]) -> Self:
        groups = [[name for name in group if name not in owners] for group in self.groups]
        return replace(self, owners=owners, groups=[*filter(None, groups), *([name] for name in owners)])

    def factor_batch(self, name: str) -> Shape:
        return self.owners[name].batch if name in self.owners else self.batches[name]

    def gathered(self, name: str, table: Tensor, trailing: int) -> Tensor:
        """Sum a (..., *the term's plates, *trailing) table into its factor's plates."""
        if name not in self.owners:
            return table
        index, batch = self.owners[name]
        first = table.dim() - trailing - self.depth
        rows = table.flatten(first, first + self.depth - 1)
        zeros = rows.new_zeros((*rows.shape[:first], prod(batch), *rows.shape[first + 1 :]))
        return zeros.index_add(first, index, rows).unflatten(first, batch)

    @cached_property
    def indexed(self) -> set[str]:
        """The sites that terms in long form pick from."""
        return {site for name in self.owners for site in self.scopes[name]}

    def strays(self, record: Encounters) -> dict[Shape, list[str]]:
        """The terms that depend on sites of a plate that they are not in, by the shape of those sites' plates."""
        strays = defaultdict(list)
        plates = {name: _plates_of(record, name) for name in self.variables} if self.depth else {}
        for name, scope in self.scopes.items() if plates else ():
            batches = {self.variables[site].batch for site in scope if plates[site]}
            is_outside = any(plates[site] - _plates_of(record, name) for site in scope)
            if is_outside and len(batches) == 1 and name not in self.variables:
                strays[batches.pop()].append(name)
        return strays

    def only(self, names: Collection[str]) -> Self:
        """That of a run which met these terms, as a shorter sequence does."""
        if len(names) == len(self.scopes):
            return self
        groups = [[name for name in group if name in names] for group in self.groups]
        return replace(
            self,
            variables={name: variable for name, variable in self.variables.items() if name in names},
            scopes={name: scope for name, scope in self.scopes.items() if name in names},
            groups=[group for group in groups if group],
        )

    @cached_property
    def key(self) -> Any:
        return tuple((name, v.size, v.batch) for name, v in self.variables.items()), tuple(self.scopes.items())

    def sizes(self, name: str) -> list[int]:
        return [self.variables[other].size for other in self.scopes[name]]

    def entries(self, name: str) -> int:
        return prod(self.batches[name]) * prod(self.sizes(name))

    @cached_property
    def all_entries(self) -> int:
        return sum(len(names) * self.entries(names[0]) for names in self.groups)

    def enumerated_shape(self, name: str) -> list[int]:
        """Of a term's colours, the last colour first."""
        shape = [1] * len(self.colour_sizes)
        for other in self.scopes[name]:
            shape[-1 - self.colours[other]] = self.variables[other].size
        return shape

    def laid_out(self, name: str, tables: Tensor) -> Tensor:
        """Move (term, ..., colour 1, colour 0, *plates) tables that are like this term's into the layout of factors."""
        shape = self.enumerated_shape(name)
        padding = [1] * (1 + len(shape) + self.depth - tables.dim())
        tables = tables.reshape(len(tables), *padding, *tables.shape[1:]).expand(-1, *shape, *self.batches[name])
        dims = [len(shape) - self.colours[other] for other in self.scopes[name]]
        tables = tables.movedim(dims, list(range(-len(dims), 0)))
        tables = tables.reshape(len(tables), *self.batches[name], *self.sizes(name))
        return self.gathered(name, tables, len(dims)).contiguous()

    def check_memory(self, item_bytes: int) -> None:
        if (needed := 3 * item_bytes * self.all_entries) > MEMORY_LIMIT:
            widest = max(self.scopes, key=self.entries)
            raise Intractable(
                f"the model's tables would need about {gibibytes(needed)}: {widest!r} depends on "
                f"{len(self.scopes[widest])} discrete sites at once; split it into smaller factors"
            )

    def check_plates(self) -> None:
        for name, scope in self.scopes.items() if self.depth else ():
            if outside := [
                other for other in scope if not within(self.factor_batch(name), self.variables[other].batch)
            ]:
                raise Untraceable(
                    f"{name!r} depends on {outside[0]!r} from outside that site's plate, which ties its copies "
                    "together; loop over the plate, or use SamplePropagation"
                )

    def check_minibatches(self, record: Encounters) -> None:
        for name, scope in self.scopes.items() if self.depth else ():
            for frame in record.terms[name].frames:
                if frame.vectorized and (frame.full_size or 0) > frame.size:
                    _check_inside(frame.name, scope, record)


def _plates_of(record: Encounters, name: str) -> set[str]:
    return {frame.name for frame in record.terms[name].frames if frame.vectorized and frame.size > 1}


def _check_inside(plate: str, scope: Scope, record: Encounters) -> None:
    for site in scope:
        if plate not in {frame.name for frame in record.terms[site].frames}:
            raise InputError(
                f"the discrete site {site!r} is above the subsampled plate {plate!r}, so a minibatch "
                "would count as many copies of itself; use all of that plate"
            )


def scale_of(site: Any) -> float:
    return site["scale"].item() if isinstance(site["scale"], Tensor) else float(site["scale"])


def scopes_of(record: Encounters, provenance: Provenance) -> dict[str, Scope]:
    """Each is in the order in which the model meets its sites."""
    number = dict(zip(record.terms, count()))
    scopes = {}
    for name, term in record.terms.items():
        sources = provenance.of(term.inputs)
        scopes[name] = tuple(sorted(sources | {name} if term.is_discrete else sources, key=number.__getitem__))
    return scopes


def _colours(variables: Collection[str], scopes: Collection[Scope]) -> dict[str, int]:
    """Greedily in the model's order. If that takes more than the widest term needs, a slower order may do better."""
    earlier: dict[str, list[str]] = {name: [] for name in variables}
    for scope in scopes:
        for one, two in combinations(scope, 2):
            earlier[two].append(one)
    colours: dict[str, int] = {}
    for name, neighbours in earlier.items():
        taken = {colours[other] for other in neighbours}
        colours[name] = min(set(range(len(taken) + 1)) - taken)
    if max(colours.values(), default=-1) < max(map(len, scopes)):
        return colours
    slower = nx.greedy_color(nx.Graph(earlier), "smallest_last")
    return min(colours, slower, key=lambda colouring: max(colouring.values()))
