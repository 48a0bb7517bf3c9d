"""Which inputs each of a tape's outputs is computed from."""

import numpy as np
from scipy.sparse import csr_array

from pgm_motion.compiling.finished_tape import Program
from pgm_motion.compiling.tape import START, STOP
from pgm_motion.ops.compiled import kernel

MOST_MEMBERS = 50_000_000  # of all the nodes' sets together


def sources_of(program: Program, output: int, owners: np.ndarray) -> csr_array | None:
    """(entry, owner). `owners` has a number for each input, or -1. None if the sets are too large to follow."""
    spans = np.zeros((len(program.values), 2), np.int64)  # of each node's sorted set, among the members
    members = np.empty(MOST_MEMBERS, np.int32)  # of which only those that are written take memory
    used = len(owners)
    members[:used] = owners
    spans[:used] = np.arange(used)[:, None] + np.outer(owners >= 0, [0, 1])
    for stage in program.stages:
        used = _unite(stage.runs, program.operands, spans, members, used)
        united = np.unique(_gathered(np.unique(spans[stage.inputs], axis=0), members)[0])
        if used + len(united) >= MOST_MEMBERS:
            return None
        members[used : used + len(united)] = united
        spans[stage.results] = used, used + len(united)
        used += len(united)
    if _unite(program.last_runs, program.operands, spans, members, used) == MOST_MEMBERS:
        return None
    wanted = spans[program.outputs[output]]
    if np.diff(wanted).sum() > MOST_MEMBERS:
        return None
    columns, edges = _gathered(wanted, members)
    return csr_array((np.ones(len(columns), np.int64), columns, edges), (len(wanted), owners.max(initial=0) + 1))


def _gathered(spans: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sizes = spans[:, 1] - spans[:, 0]
    edges = np.append(0, sizes.cumsum())
    return members[np.arange(edges[-1]) + np.repeat(spans[:, 0] - edges[:-1], sizes)], edges


@kernel
def _unite(runs: np.ndarray, operands: np.ndarray, spans: np.ndarray, members: np.ndarray, used: int) -> int:
    """Returns how many members are used: all, if they do not suffice. A node shares its operand's set where it can."""
    for node in range(runs[0, START] if len(runs) else 0, runs[-1, STOP] if len(runs) else 0):
        first, second = operands[0, node], operands[1, node]
        one, one_end = spans[first, 0], spans[first, 1]
        two, two_end = spans[second, 0], spans[second, 1]
        larger = first if one_end - one >= two_end - two else second
        if used + one_end - one + two_end - two >= len(members):
            return len(members)
        end = used
        while one < one_end or two < two_end:
            is_one = two == two_end or (one < one_end and members[one] <= members[two])
            members[end] = members[one] if is_one else members[two]
            two += two < two_end and members[two] == members[end]
            one += is_one
            end += 1
        if end - used == spans[larger, 1] - spans[larger, 0]:
            spans[node, 0], spans[node, 1] = spans[larger, 0], spans[larger, 1]
        else:
            spans[node, 0], spans[node, 1] = used, end
            used = end
    return used
