"""Sample propagation over a body's labels, with the globals and the phase integrated out (Fanti 3.39 to 3.42).

The walk resamples one clique of the junction tree at a time. Its conditional messages are potentials over the globals:
the product of the families behind a separator that do not touch the next clique.

A clique's full table would have a Gaussian integral for each of (points + 1) ** 3 entries. So each part first draws
a pool: its current label, and each other with a fixed chance. Dividing by those chances makes the step within the
pools an exact Gibbs step, whatever the chances are.

Local steps rarely cross to a distant mode, such as a left-right swap. So before each tour, a chain that is at one of
a fixed list of good labelings redraws from that list, which is a Gibbs step too.
"""

from collections.abc import Sequence
from typing import NamedTuple

import networkx as nx
import numpy as np

from pgm_motion.inference.engines.elimination import plan
from pgm_motion.inference.engines.tours import tour
from pgm_motion.inference.engines.variables import Scope, Variable
from pgm_motion.models.body.displays import is_taken
from pgm_motion.models.body.frames.gaussian.gaussian_families import Families
from pgm_motion.models.body.frames.gaussian.potentials import (
    Whitened,
    accumulate,
    family_potential,
    integrate,
    prior_potential,
)
from pgm_motion.ops.compiled import inlined, kernel
from pgm_motion.ops.indices import MISSING

MOST_JOINT = 512  # labelings weighed in one step


class LabelTour(NamedTuple):
    """A tour of the junction tree. Rows are steps, and index lists are padded with MISSING."""

    parts: np.ndarray  # of the clique
    touching: np.ndarray  # the families that involve one of them
    incoming: np.ndarray  # the messages to the clique, each numbered as the step that sends it
    returning: np.ndarray  # (step,), the one among them from the next clique
    behind: np.ndarray  # the families that this step's message takes in
    involves: np.ndarray  # (family, part)


class FrameTarget(NamedTuple):
    """One frame's posterior, given a body."""

    points: np.ndarray
    log_rival: np.ndarray
    variance: np.ndarray
    chance: np.ndarray  # (part, 1 + point), of joining a pool; MISSING comes first
    modes: np.ndarray  # (labeling, part)
    mode_share: np.ndarray  # (labeling,), cumulative and ending in one


class Work(NamedTuple):
    messages: np.ndarray  # (step, row, phase)
    potentials: np.ndarray  # (family, row, phase), under the current labels
    base: np.ndarray
    total: np.ndarray
    lane: np.ndarray  # (phase,)
    pools: np.ndarray  # (member, 1 + point)
    sizes: np.ndarray
    weights: np.ndarray  # (MOST_JOINT or 1 + point,)
    stale: np.ndarray  # (family,)


def build_route(families: Families) -> LabelTour:
    scopes = [set(scope) for scope in families.scopes()]
    tree = plan([Variable(str(part), 2) for part in range(len(scopes))], families.scopes()).to_networkx(8)
    visits = tour(tree)
    walked = nx.Graph(visit[:2] for visit in visits if visit.following)
    home = [next(clique for clique in tree if scope <= set(clique)) for scope in scopes]

    def touching(clique: Scope) -> list[int]:
        return [family for family, scope in enumerate(scopes) if scope & set(clique)]

    def behind(clique: Scope, following: Scope | None) -> list[int]:
        if following is None:
            return []
        side = nx.node_connected_component(nx.restricted_view(walked, [following], []), clique)
        return [family for family in touching(clique) if home[family] in side and family not in touching(following)]

    return LabelTour(
        parts=_padded([list(map(int, visit.clique)) for visit in visits]),
        touching=_padded([touching(visit.clique) for visit in visits]),
        incoming=_padded([visit.incoming for visit in visits]),
        returning=np.array([MISSING if visit.returning is None else visit.returning for visit in visits]),
        behind=_padded([behind(*visit[:2]) for visit in visits]),
        involves=np.array([[str(part) in scope for part in range(len(scopes))] for scope in scopes]),
    )


def _padded(rows: Sequence[Sequence[int]]) -> np.ndarray:
    return np.array([[*row, *[MISSING] * (max(1, *map(len, rows)) - len(row))] for row in rows])


def run_chain(
    families: Families,
    whitened: Whitened,
    route: LabelTour,
    target: FrameTarget,
    labels: np.ndarray,
    tours: int,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Advance `labels` in place. Returns the (tour, part) draws, and Rao-Blackwellised (part, 1 + point) marginals."""
    shape = whitened.fixed.shape[2:]
    slots = target.chance.shape[1]
    work = Work(
        np.zeros((len(route.parts), *shape)),
        np.empty((len(labels), *shape)),
        np.empty(shape),
        np.empty(shape),
        np.empty(shape[1]),
        np.empty((route.parts.shape[1], slots), np.int64),
        np.empty(route.parts.shape[1], np.int64),
        np.empty(max(MOST_JOINT, slots)),
        np.empty(len(labels), bool),
    )
    draws = np.empty((tours, len(labels)), np.int16)
    totals = np.zeros(target.chance.shape)
    _run(families, whitened, route, target, work, labels, draws, totals, seed)
    return draws, totals / np.maximum(totals.sum(1, keepdims=True), 1e-300)


@kernel
def _run(
    families: Families,
    whitened: Whitened,
    route: LabelTour,
    target: FrameTarget,
    work: Work,
    labels: np.ndarray,
    draws: np.ndarray,
    totals: np.ndarray,
    seed: int,
) -> None:
    np.random.seed(seed)  # noqa: NPY002 (Numba's own stream, one for each thread)
    for number in range(len(draws)):
        if _jump(target, labels) or number == 0:
            work.stale[:] = True
            # In a tour, each message towards the first clique comes after all that it needs.
            for step in range(len(route.parts)):
                _send(families, whitened, route, target, work, labels, step)
        for step in range(len(route.parts)):
            _resample(families, whitened, route, target, work, labels, step, totals)
            _send(families, whitened, route, target, work, labels, step)
        for part in range(len(labels)):
            draws[number, part] = labels[part]


@inlined
def _uniform() -> float:
    return np.random.random()  # noqa: NPY002


@kernel
def _jump(target: FrameTarget, labels: np.ndarray) -> bool:
    """Redraw among the modes if the chain is at one. Returns whether it moved."""
    for mode in range(len(target.modes)):
        if (target.modes[mode] == labels).all():
            chosen = 0
            level = _uniform()
            while target.mode_share[chosen] < level:
                chosen += 1
            for part in range(len(labels)):
                labels[part] = target.modes[chosen, part]
            return chosen != mode
    return False


@kernel
def _multiply_in(
    families: Families,
    whitened: Whitened,
    target: FrameTarget,
    work: Work,
    labels: np.ndarray,
    listed: np.ndarray,
    out: np.ndarray,
) -> None:
    """Multiply `out` by the listed families' potentials, working out again only those whose labels changed."""
    for family in listed:
        if family != MISSING:
            potential = work.potentials[family]
            if work.stale[family]:
                family_potential(
                    families, whitened, target.points, target.log_rival, labels, family, work.lane, potential
                )
                work.stale[family] = False
            accumulate(out, potential, out)


@kernel
def _send(
    families: Families,
    whitened: Whitened,
    route: LabelTour,
    target: FrameTarget,
    work: Work,
    labels: np.ndarray,
    step: int,
) -> None:
    """Recompute the one message from this step's clique to the next (3.39)."""
    message = work.messages[step]
    message[:] = 0.0
    for other in route.incoming[step]:
        if other != MISSING and other != route.returning[step]:
            accumulate(message, work.messages[other], message)
    _multiply_in(families, whitened, target, work, labels, route.behind[step], message)


@inlined
def _draw_pools(target: FrameTarget, work: Work, labels: np.ndarray, parts: np.ndarray) -> int:
    """Fill each part's pool and return the number of joint labelings. Parts beyond the budget keep their labels."""
    joint = 1
    first = int(_uniform() * len(parts))
    for turn in range(len(parts)):
        member = (first + turn) % len(parts)
        part = parts[member]
        size = 1
        if part != MISSING:
            work.pools[member, 0] = labels[part]
            for point in range(MISSING, len(target.points)):
                if point != labels[part] and _uniform() < target.chance[part, point + 1]:
                    work.pools[member, size] = point
                    size += 1
        work.sizes[member] = size if joint * size <= len(work.weights) else 1
        joint *= work.sizes[member]
    return joint


@inlined
def _assign(route: LabelTour, work: Work, labels: np.ndarray, parts: np.ndarray, index: int) -> None:
    """Give the clique the joint labeling with this index, and mark the families that it changes."""
    for member, part in enumerate(parts):
        point = work.pools[member, index % work.sizes[member]]
        index //= work.sizes[member]
        if part != MISSING and labels[part] != point:
            labels[part] = point
            for family in range(len(labels)):
                work.stale[family] |= route.involves[family, part]


@inlined
def _log_correction(target: FrameTarget, labels: np.ndarray, parts: np.ndarray) -> float:
    """Minus the log chance that the pools held these labels, or minus infinity if two parts share a point."""
    chance = 1.0
    for part in parts:
        if part != MISSING:
            point = labels[part]
            labels[part] = MISSING
            clash = point != MISSING and is_taken(labels, point)
            labels[part] = point
            if clash:
                return -np.inf
            chance *= target.chance[part, point + 1]
    return -np.log(chance)


@kernel
def _resample(
    families: Families,
    whitened: Whitened,
    route: LabelTour,
    target: FrameTarget,
    work: Work,
    labels: np.ndarray,
    step: int,
    totals: np.ndarray,
) -> None:
    """Draw the clique's labels from its conditional belief (3.40 and 3.41), and add that belief to `totals`."""
    parts = route.parts[step]
    weights = work.weights[: _draw_pools(target, work, labels, parts)]
    if len(weights) > 1:  # a lone labeling needs no weighing
        prior_potential(families, target.variance, work.base)
    for other in route.incoming[step]:
        if other != MISSING and len(weights) > 1:
            accumulate(work.base, work.messages[other], work.base)
    for index in range(len(weights)):
        _assign(route, work, labels, parts, index)
        weights[index] = _log_correction(target, labels, parts)
        if weights[index] > -np.inf and len(weights) > 1:
            work.total[:] = 0.0
            accumulate(work.total, work.base, work.total)
            _multiply_in(families, whitened, target, work, labels, route.touching[step], work.total)
            weights[index] += integrate(families, work.total, work.lane)
    peak = weights.max()
    total = 0.0
    for index in range(len(weights)):
        weights[index] = np.exp(weights[index] - peak)
        total += weights[index]
    level = _uniform() * total
    chosen = 0
    for index in range(len(weights)):
        if level >= 0 and weights[index] > 0:
            chosen = index
        level -= weights[index]
        rest = index
        for member, part in enumerate(parts):
            if part != MISSING:
                totals[part, work.pools[member, rest % work.sizes[member]] + 1] += weights[index] / total
            rest //= work.sizes[member]
    _assign(route, work, labels, parts, chosen)
