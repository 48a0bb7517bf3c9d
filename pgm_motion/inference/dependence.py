"""Which elements of a model's discrete sites each element of its terms depends on, read off its tape."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy.sparse import csr_array
from torch import Tensor

from pgm_motion.inference.compiling.replay import Replay
from pgm_motion.inference.compiling.sources import sources_of


def elementwise(replay: Replay, output: int, owners: np.ndarray) -> csr_array | None:
    """(entry of an output, element), where `owners` has each input's element or -1. None if the tape cannot tell."""
    if not replay.programs or replay.programs[0].may_branch:
        return None
    return sources_of(replay.programs[0], output, owners)


def plate_indices(
    terms_at: Callable[[Mapping[str, Tensor]], Sequence[Tensor]], values: Mapping[str, Tensor], batch_size: int
) -> list[np.ndarray | None]:
    """For each of some terms, the index of these sites' plates that each entry depends on, if that is only one."""
    inputs = {name: value.clone() for name, value in values.items()}
    replay = Replay(lambda: terms_at(inputs), list(inputs.values()), vary=lambda same, _: same)
    replay.record(replay.values())
    owners = np.concatenate([np.arange(batch_size).repeat(value.numel() // batch_size) for value in inputs.values()])
    found: list[np.ndarray | None] = []
    for number in range(len(replay.programs[0].outputs) if replay.programs else 0):
        sources = elementwise(replay, number, owners)
        is_single = sources is not None and np.diff(sources.indptr).max(initial=0) <= 1
        found.append(sources @ np.arange(sources.shape[1]) if sources is not None and is_single else None)
    return found
