"""The kernels of the Gaussian junction tree.

A belief is a matrix M over its clique's coordinates and a one: the log density is -(x, 1) M (x, 1) / 2. A step passes
one message and takes the edge's last one out again. So the clique at hand can absorb any change in its own
coordinates, wherever the changed pieces were first put.
"""

import math
from typing import NamedTuple

import numpy as np

from pgm_motion.ops.compiled import inlined, kernel

KEEP, SCORE = -2.0, -1.0  # in the place of a block's uniform draw: leave it; or leave it, and count its chance
RIDGE = 1e-12  # a precision for the coordinates that a filter has not yet heard of
MOST_OPTIONS = 4096


class Cliques(NamedTuple):
    """A name that ends in `_at` says where each clique's part of the next array starts."""

    steps: np.ndarray  # (step, 2): a clique, and whether the tour enters it or leaves it. The first enters the root
    parent: np.ndarray
    shared: np.ndarray  # how many coordinates it shares with its parent, counting the one
    belief: np.ndarray
    message: np.ndarray
    columns_at: np.ndarray
    columns: np.ndarray
    own_order_at: np.ndarray
    own_order: np.ndarray  # its positions, with the shared ones last
    parent_order_at: np.ndarray
    parent_order: np.ndarray  # and its parent's


class Entries(NamedTuple):
    """Pieces, each as it is added to one clique."""

    rows: np.ndarray  # (entry, 3): the clique, where the piece's numbers start, and its width
    scale: np.ndarray
    positions_at: np.ndarray
    positions: np.ndarray
    nodes_at: np.ndarray
    nodes: np.ndarray  # pairs of an element and its stride


class TourBlocks(NamedTuple):
    """Blocks of nodes, in the order of a tour."""

    clique: np.ndarray
    entries_at: np.ndarray
    nodes_at: np.ndarray
    nodes: np.ndarray  # pairs of an element and its size


@inlined
def _size(cliques: Cliques, clique: int) -> int:
    return cliques.own_order_at[clique + 1] - cliques.own_order_at[clique]


@inlined
def _chosen(entries: Entries, entry: int, state: np.ndarray) -> int:
    """Where the piece's numbers start, at the state."""
    start = entries.rows[entry, 1]
    for place in range(entries.nodes_at[entry], entries.nodes_at[entry + 1], 2):
        start += state[entries.nodes[place]] * entries.nodes[place + 1]
    return start


@inlined
def _add(
    matrix: np.ndarray, size: int, entries: Entries, entry: int, flat: np.ndarray, state: np.ndarray, sign: float
) -> None:
    positions = entries.positions[entries.positions_at[entry] : entries.positions_at[entry + 1]]
    start = _chosen(entries, entry, state)
    weight = sign * entries.scale[entry]
    matrix[size * size - 1] -= 2 * weight * flat[start]
    for number in range(entries.rows[entry, 2]):
        row = flat[start + 1 + number * len(positions) :]
        for one in range(len(positions)):
            if row[one] != 0:
                for two in range(len(positions)):
                    matrix[positions[one] * size + positions[two]] += weight * row[one] * row[two]


@inlined
def _eliminate(matrix: np.ndarray, size: int, count: int, ridge: float) -> None:
    """Integrate out the first coordinates, in the upper triangle. Their rows are left as their conditionals."""
    volume = 1.0
    for pivot in range(count):
        precision = max(matrix[pivot * size + pivot], 0.0) + ridge
        volume *= precision / (2 * math.pi) if precision > 0 else np.nan
        if not 1e-100 < volume < 1e100 or pivot == count - 1:
            matrix[size * size - 1] += math.log(volume)
            volume = 1.0
        for one in range(pivot + 1, size):
            gain = matrix[pivot * size + one] / precision
            for two in range(one, size):
                matrix[one * size + two] -= gain * matrix[pivot * size + two]


@inlined
def _reorder(matrix: np.ndarray, order: np.ndarray, scratch: np.ndarray) -> None:
    for one in range(len(order)):
        for two in range(one, len(order)):
            scratch[one * len(order) + two] = matrix[order[one] * len(order) + order[two]]


@inlined
def _pass(
    cliques: Cliques,
    beliefs: np.ndarray,
    messages: np.ndarray,
    child: int,
    is_down: bool,
    scratch: np.ndarray,
    ridge: float,
) -> None:
    own = cliques.own_order[cliques.own_order_at[child] : cliques.own_order_at[child + 1]]
    above = cliques.parent_order[cliques.parent_order_at[child] : cliques.parent_order_at[child + 1]]
    source, target = (above, own) if is_down else (own, above)
    sender, receiver = (cliques.parent[child], child) if is_down else (child, cliques.parent[child])
    shared = cliques.shared[child]
    rest = len(source) - shared
    _reorder(beliefs[cliques.belief[sender] :], source, scratch)
    _eliminate(scratch, len(source), rest, ridge)
    message = messages[cliques.message[child] :]
    belief = beliefs[cliques.belief[receiver] :]
    positions = target[len(target) - shared :]
    for one in range(shared):
        for two in range(shared):
            new = scratch[(rest + min(one, two)) * len(source) + rest + max(one, two)]
            belief[positions[one] * len(target) + positions[two]] += new - message[one * shared + two]
            message[one * shared + two] = new


@kernel
def load(
    cliques: Cliques, entries: Entries, beliefs: np.ndarray, messages: np.ndarray, flat: np.ndarray, state: np.ndarray
) -> float:
    """Add every piece, and pass messages to the root. Returns the log integral."""
    scratch = np.empty(np.diff(cliques.belief).max())
    beliefs[:] = 0
    messages[:] = 0
    for entry in range(len(entries.rows)):
        clique = entries.rows[entry, 0]
        _add(beliefs[cliques.belief[clique] :], _size(cliques, clique), entries, entry, flat, state, 1.0)
    for step in range(1, len(cliques.steps)):
        if not cliques.steps[step, 1]:
            _pass(cliques, beliefs, messages, cliques.steps[step, 0], False, scratch, 0.0)
    size = _size(cliques, 0)
    scratch[: size * size] = beliefs[: size * size]
    _eliminate(scratch, size, size - 1, 0.0)
    return -scratch[size * size - 1] / 2


@kernel
def solve(
    cliques: Cliques, beliefs: np.ndarray, messages: np.ndarray, noise: np.ndarray, moments: np.ndarray
) -> np.ndarray:
    """From beliefs that have reached the root: the means, variances and a draw.

    `moments` gains each clique's covariance, with its mean in the last column.
    """
    scratch = np.empty(np.diff(cliques.belief).max())
    result = np.empty((3, len(noise)))
    for step in range(len(cliques.steps)):
        if cliques.steps[step, 1]:
            clique = cliques.steps[step, 0]
            order = cliques.own_order[cliques.own_order_at[clique] : cliques.own_order_at[clique + 1]]
            rest = len(order) - cliques.shared[clique]
            _reorder(beliefs[cliques.belief[clique] :], order, scratch)
            _eliminate(scratch, len(order), rest, 0.0)
            _inherit(cliques, clique, moments)
            columns = cliques.columns[cliques.columns_at[clique] :]
            for pivot in range(rest - 1, -1, -1):
                conditional = scratch[pivot * len(order) :]
                _substitute(conditional, pivot, order, columns, noise, moments[cliques.belief[clique] :], result)
    return result


@inlined
def _inherit(cliques: Cliques, clique: int, moments: np.ndarray) -> None:
    """The moments of the coordinates that it shares with its parent."""
    parent = cliques.parent[clique]
    shared = cliques.shared[clique]
    own = cliques.own_order[cliques.own_order_at[clique + 1] - shared :]
    above = cliques.parent_order[cliques.parent_order_at[clique + 1] - shared :]
    for one in range(shared - 1):
        for two in range(shared):
            value = moments[cliques.belief[parent] + above[one] * _size(cliques, parent) + above[two]]
            moments[cliques.belief[clique] + own[one] * _size(cliques, clique) + own[two]] = value


@inlined
def _substitute(
    conditional: np.ndarray,
    pivot: int,
    order: np.ndarray,
    columns: np.ndarray,
    noise: np.ndarray,
    moments: np.ndarray,
    result: np.ndarray,
) -> None:
    """One coordinate's moments and draw, from those of the later ones."""
    size = len(order)
    own = order[pivot]
    variance = 1 / conditional[pivot]
    mean = -conditional[size - 1] * variance
    drawn = mean + noise[columns[own]] * math.sqrt(variance)
    spread = variance
    for one in range(pivot + 1, size - 1):
        gain = -conditional[one] * variance
        mean += gain * moments[order[one] * size + size - 1]
        drawn += gain * result[2, columns[order[one]]]
        covariance = 0.0
        for two in range(pivot + 1, size - 1):
            covariance -= conditional[two] * variance * moments[order[one] * size + order[two]]
        moments[own * size + order[one]] = moments[order[one] * size + own] = covariance
        spread += gain * covariance
    moments[own * size + size - 1] = result[0, columns[own]] = mean
    moments[own * size + own] = result[1, columns[own]] = spread
    result[2, columns[own]] = drawn


@kernel
def gradient(
    cliques: Cliques, entries: Entries, moments: np.ndarray, flat: np.ndarray, state: np.ndarray
) -> np.ndarray:
    """Of the log integral, by the pieces' numbers: the mean of the log density's."""
    of_flat = np.zeros(len(flat))
    for entry in range(len(entries.rows)):
        size = _size(cliques, entries.rows[entry, 0])
        own = moments[cliques.belief[entries.rows[entry, 0]] :]
        positions = entries.positions[entries.positions_at[entry] : entries.positions_at[entry + 1]]
        last = len(positions) - 1
        start = _chosen(entries, entry, state)
        of_flat[start] = entries.scale[entry]
        for row in range(start + 1, start + 1 + entries.rows[entry, 2] * len(positions), len(positions)):
            residual = flat[row + last]
            for one in range(last):
                residual += flat[row + one] * own[positions[one] * size + size - 1]
            of_flat[row + last] = -entries.scale[entry] * residual
            for one in range(last):
                product = residual * own[positions[one] * size + size - 1]
                for two in range(last):
                    product += flat[row + two] * own[positions[one] * size + positions[two]]
                of_flat[row + one] = -entries.scale[entry] * product
    return of_flat


@kernel
def log_density(cliques: Cliques, entries: Entries, flat: np.ndarray, state: np.ndarray, x: np.ndarray) -> float:
    total = 0.0
    for entry in range(len(entries.rows)):
        columns = cliques.columns[cliques.columns_at[entries.rows[entry, 0]] :]
        positions = entries.positions[entries.positions_at[entry] : entries.positions_at[entry + 1]]
        start = _chosen(entries, entry, state)
        total += entries.scale[entry] * flat[start]
        for row in range(start + 1, start + 1 + entries.rows[entry, 2] * len(positions), len(positions)):
            residual = flat[row + len(positions) - 1]
            for one in range(len(positions) - 1):
                residual += flat[row + one] * x[columns[positions[one]]]
            total -= entries.scale[entry] * residual * residual / 2
    return total


@kernel
def tour(
    cliques: Cliques,
    entries: Entries,
    visits: TourBlocks,
    beliefs: np.ndarray,
    messages: np.ndarray,
    flat: np.ndarray,
    state: np.ndarray,
    uniforms: np.ndarray,
    totals: np.ndarray,
    is_filter: bool,
) -> float:
    """Draw each block at its clique, and return the log chance of those draws.

    The beliefs hold all pieces already; but a filter's start empty, and gain each block's as it is drawn.
    """
    scratch = np.empty(np.diff(cliques.belief).max())
    chances = np.empty(max(MOST_OPTIONS, visits.nodes.max() if len(visits.nodes) else 0))
    ridge = RIDGE if is_filter else 0.0
    log_chance = 0.0
    block = 0
    for step in range(len(cliques.steps)):
        clique = cliques.steps[step, 0]
        if block == len(visits.clique):
            break
        if step:
            _pass(cliques, beliefs, messages, clique, cliques.steps[step, 1] != 0, scratch, ridge)
        belief = beliefs[cliques.belief[clique] :]
        size = _size(cliques, clique)
        while cliques.steps[step, 1] and block < len(visits.clique) and visits.clique[block] == clique:
            first, last = visits.entries_at[block], visits.entries_at[block + 1]
            nodes = visits.nodes[visits.nodes_at[block] : visits.nodes_at[block + 1]]
            for entry in range(first, first if is_filter else last):
                _add(belief, size, entries, entry, flat, state, -1.0)
            if len(nodes) and uniforms[block] != KEEP:
                held = _option_of(nodes, state)
                count = _weigh(belief, size, entries, first, last, nodes, flat, state, scratch, ridge, chances)
                drawn = held if uniforms[block] == SCORE else _drawn(chances[:count], uniforms[block])
                log_chance += math.log(chances[drawn])
                for option in range(0 if is_filter else count):
                    _set(nodes, option, state)
                    for place in range(0, len(nodes), 2):
                        totals[nodes[place], state[nodes[place]]] += chances[option]
                _set(nodes, drawn, state)
            for entry in range(first, last):
                _add(belief, size, entries, entry, flat, state, 1.0)
            block += 1
    return log_chance


@inlined
def _weigh(
    belief: np.ndarray,
    size: int,
    entries: Entries,
    first: int,
    last: int,
    nodes: np.ndarray,
    flat: np.ndarray,
    state: np.ndarray,
    scratch: np.ndarray,
    ridge: float,
    chances: np.ndarray,
) -> int:
    """Write the chance of each joint value of some nodes, by the integral with their pieces. Returns how many."""
    count = 1
    for place in range(1, len(nodes), 2):
        count *= nodes[place]
    peak = -np.inf
    for option in range(count):
        _set(nodes, option, state)
        for index in range(size * size - 1):
            scratch[index] = belief[index]
        scratch[size * size - 1] = 0
        for entry in range(first, last):
            _add(scratch, size, entries, entry, flat, state, 1.0)
        _eliminate(scratch, size, size - 1, ridge)
        chances[option] = -scratch[size * size - 1] / 2
        peak = max(peak, chances[option])
    total = 0.0
    for option in range(count):
        chances[option] = math.exp(chances[option] - peak)
        total += chances[option]
    for option in range(count):
        chances[option] /= total
    return count


@inlined
def _drawn(chances: np.ndarray, uniform: float) -> int:
    drawn = 0
    for option in range(len(chances)):
        drawn = option if uniform >= 0 and chances[option] > 0 else drawn
        uniform -= chances[option]
    return drawn


@inlined
def _set(nodes: np.ndarray, option: int, state: np.ndarray) -> None:
    for place in range(0, len(nodes), 2):
        option, state[nodes[place]] = divmod(option, nodes[place + 1])


@inlined
def _option_of(nodes: np.ndarray, state: np.ndarray) -> int:
    option = 0
    for place in range(len(nodes) - 2, -1, -2):
        option = option * nodes[place + 1] + state[nodes[place]]
    return option
