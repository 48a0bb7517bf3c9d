"""What each entry of a function's results depends on, read off its tape."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from pgm_motion.compiling.finished_tape import Program
from pgm_motion.compiling.replay import sketch
from pgm_motion.compiling.sources import sources_of

Values = Mapping[str, Tensor]


def elementwise(program: Program | None, output: int, owners: np.ndarray) -> csr_array | None:
    """(entry of an output, element), where `owners` has each input's element or -1. None if the tape cannot tell."""
    if program is None or program.may_branch:
        return None
    return sources_of(program, output, np.pad(owners, (0, program.input_size - len(owners)), constant_values=-1))


def plate_indices(
    terms_at: Callable[[Values], Sequence[Tensor]], values: Values, batch_size: int, others: Values
) -> list[np.ndarray | None]:
    """For each of some terms, the index of these sites' plates that each entry depends on, if that is only one.

    It must be the same whatever the `others` and the parameters are.
    """
    inputs = {name: value.detach().clone() for name, value in {**values, **others}.items()}
    program = sketch(lambda: terms_at(inputs), list(inputs.values()))
    owners = np.concatenate([np.arange(batch_size).repeat(value.numel() // batch_size) for value in values.values()])
    found: list[np.ndarray | None] = []
    for number in range(len(program.outputs) if program else 0):
        sources = elementwise(program, number, owners)
        is_single = sources is not None and np.diff(sources.indptr).max(initial=0) <= 1
        found.append(sources @ np.arange(sources.shape[1]) if sources is not None and is_single else None)
    return found


def always_zero(function: Callable[[Values], Tensor], values: Values) -> np.ndarray | None:
    """Which entries of a function's result are zero whatever these values are. None if the tape cannot tell."""
    inputs = {name: value.detach().clone() for name, value in values.items()}
    with torch.no_grad():
        program = sketch(lambda: [function(inputs)], list(inputs.values()))
    return None if program is None or program.may_branch else program.is_zero(0)
