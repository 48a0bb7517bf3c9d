"""Comparing enumerated tables with plain runs of the model, so that a dependence which was missed is an error."""

from collections.abc import Iterator
from math import prod

import torch
from pyro.util import check_site_shape
from torch import Tensor

from pgm_motion.errors import Untraceable
from pgm_motion.inference.tracer.enumeration import Structure
from pgm_motion.inference.tracer.probe import Encounters

CHECKS = 16  # runs at other values than the first, which is checked too
CHECKED_TERMS = 8000  # over all of those runs. A long model repeats itself, so that one run tries each line many times
MOST_PAIRED = 2**22  # entries of a run that tries every pair of values at two indices of a plate
Indices = dict[str, Tensor]


class Mixing(Untraceable):
    """No other way of running the model would mend it."""


def usual_checks(structure: Structure, enumerated: Encounters | None) -> tuple[int, bool]:
    """How many runs, and whether one more can make all other trials at once.

    All are made in turn if a term ignores a site that it was computed from, as one that sums over its values does.
    """
    for names in structure.groups if enumerated else ():
        assert enumerated
        if enumerated.stacked(names)[0].numel() < structure.entries(names[0]):
            return CHECKS, False
    runs = min(CHECKS, CHECKED_TERMS // len(structure.scopes))
    return (1, True) if enumerated and not structure.depth and runs > 1 else (runs, False)


def all_at_once(structure: Structure, device: torch.device, generator: torch.Generator) -> Indices:
    """Random values for each of the checks, along one dimension."""
    sizes = torch.tensor([variable.size for variable in structure.variables.values()])
    values = (torch.rand(len(sizes), CHECKS, generator=generator) * sizes[:, None]).long().to(device)
    return dict(zip(structure.variables, values.unbind(), strict=True))


def trials(structure: Structure, first: Indices, generator: torch.Generator) -> Iterator[Indices]:
    """First another value at every site; in plates, the extremes, at which a sum over them is too; then any."""
    variables = structure.variables
    alike: dict[tuple, list[str]] = {}
    for name, variable in variables.items():
        alike.setdefault((variable.size, first[name].shape), []).append(name)
    for trial in range(CHECKS):
        indices: Indices = {}
        for (size, _), names in alike.items():
            values = torch.stack([first[name] for name in names])
            if trial == 0:
                values += 1 + torch.randint(max(size - 1, 1), values.shape, generator=generator).to(values.device)
            elif trial <= 2 and structure.depth:
                values.fill_(trial - 2)
            else:
                values = torch.randint(size, values.shape, generator=generator).to(values.device)
            indices.update(zip(names, (values % size).unbind(), strict=True))
        yield indices


def paired_trials(structure: Structure, device: torch.device) -> Iterator[Indices]:
    """Give any two indices of a plate every pair of values, since random ones can miss a rare pair that matters."""
    most = max(structure.colour_sizes, default=1)
    if structure.all_entries * most > MOST_PAIRED:
        return
    shift = torch.arange(most, device=device).reshape(-1, *[1] * (structure.depth + len(structure.colour_sizes)))
    for bit in range((max((prod(v.batch) for v in structure.variables.values()), default=1) - 1).bit_length()):
        indices = {}
        for name, variable in structure.variables.items():
            values = torch.arange(variable.size, device=device)
            values = values.reshape(-1, *[1] * (structure.depth + structure.colours[name]))
            is_shifted = torch.arange(prod(variable.batch), device=device).reshape(variable.batch) >> bit & 1
            indices[name] = (values + shift * is_shifted) % variable.size
        yield indices


@torch.no_grad()
def compare(
    structure: Structure,
    tables: list[Tensor],
    indices: Indices,
    record: Encounters,
    fault: type[Untraceable] = Untraceable,
) -> None:
    """`tables` has a stack for each group, and `record` is of a run at these indices."""
    for names, stack in zip(structure.groups, tables, strict=True):
        computed = record.stacked(names)
        if names[0] in structure.owners:
            computed = _ranked(computed, max(computed.dim(), 1 + structure.depth))
            shape = (*computed.shape[: -structure.depth], *structure.batches[names[0]])
            computed = structure.gathered(names[0], computed.expand(shape), 0)
        scopes = (structure.scopes[name] for name in names)
        values = [torch.stack(torch.broadcast_tensors(*map(indices.get, sites))) for sites in zip(*scopes, strict=True)]
        rank = max(1 + structure.depth, computed.dim(), *(value.dim() for value in values))
        term, *plates = (torch.arange(size, device=stack.device) for size in stack.shape[: 1 + structure.depth])
        plates = [plate.view(-1, *[1] * (len(plates) - 1 - dim)) for dim, plate in enumerate(plates)]
        expected = stack[(_ranked(term, rank), *plates, *(_ranked(value, rank) for value in values))].to(computed.dtype)
        is_close = torch.isclose(expected, _ranked(computed, rank), 1e-4, 1e-4, equal_nan=True)
        if not is_close.all() or (fault is not Mixing and expected.numel() != computed.numel()):
            worst = names[int(is_close.reshape(len(names), -1).all(1).int().argmin())]
            raise fault(
                f"{worst!r} depends on discrete sites in a way that cannot be traced: on other indices of a "
                "plate, through values kept outside torch, or on random numbers that are not torch's"
            )


def _ranked(stack: Tensor, rank: int) -> Tensor:
    return stack.reshape(len(stack), *[1] * (rank - stack.dim()), *stack.shape[1:])


def check_shapes(record: Encounters) -> None:
    """As Pyro's own validation does: every dimension of a log probability must be a plate's."""
    kinds = {(term.shape, term.site["cond_indep_stack"]): term for term in record.terms.values() if term.shape}
    for term in kinds.values():
        check_site_shape(term.site | {"log_prob": term.log_prob}, max_plate_nesting=len(term.shape))  # type: ignore[arg-type]
