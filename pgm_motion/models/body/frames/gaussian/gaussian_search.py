"""Beam search over labelings in the full program: one point to a part, with the globals integrated exactly."""

import numpy as np

from pgm_motion.models.body.displays import Displays, is_taken
from pgm_motion.models.body.frames.gaussian.beliefs import (
    Forecasts,
    allocate,
    allocate_forecasts,
    forecast,
    misfit,
    observe,
)
from pgm_motion.models.body.frames.gaussian.gaussian_families import Families
from pgm_motion.models.body.frames.gaussian.seeds import Pairs, Seeds, allocate_seeds, appraise, sow
from pgm_motion.models.body.hypotheses import Hypotheses
from pgm_motion.ops.beam import Children, advance, allocate_children, offer
from pgm_motion.ops.compiled import inlined, kernel
from pgm_motion.ops.indices import MISSING


def search(families: Families, pairs: Pairs, displays: Displays, width: int, margin: float, gate: float) -> Hypotheses:
    """Return each frame's best hypotheses, and always those with every part missing.

    At each part the search keeps at most `width` hypotheses, none over `margin` nats behind the best. A part only
    takes points within `gate` deviations of its prior. With all three large, the search is exhaustive.
    """
    phases = len(families.log_weight)
    points = int(np.diff(displays.start).max())
    rows = phases + width
    hypotheses = allocate(families, rows * len(displays.variance))
    children = allocate_children(rows, points)
    beam = allocate(families, rows)
    spare = allocate(families, rows)
    work = allocate_seeds(families, points), allocate_forecasts(families, rows), children
    count = _search(families, pairs, displays, float(margin), float(gate), beam, spare, *work, hypotheses)
    return Hypotheses(*(array[:count] for array in hypotheses))


@kernel
def _search(
    families: Families,
    pairs: Pairs,
    displays: Displays,
    margin: float,
    gate: float,
    beam: Hypotheses,
    spare: Hypotheses,
    seeds: Seeds,
    forecasts: Forecasts,
    children: Children,
    hypotheses: Hypotheses,
) -> int:
    """A beam's first rows, one a phase, have no part yet, and are the seeds' parents. `frame` holds a row's seed.

    A child's rank is its score plus its seed's promise, and its tag is that seed.
    """
    phases = len(families.log_weight)
    total = 0
    for frame in range(len(displays.variance)):
        points = displays.points[displays.start[frame] : displays.start[frame + 1]]
        log_rival = displays.log_rival[displays.start[frame] : displays.start[frame + 1]]
        sow(families, points, log_rival, displays.variance[frame], gate, beam, forecasts, seeds)
        for phase in range(phases):
            _copy(families, beam, phase, spare, phase)
        appraise(families, pairs, points, log_rival, seeds)
        least_seed = _best_seed(seeds) - margin
        rows = phases
        for step in range(len(families.order)):
            count = _sprout(families, points, beam, step, seeds, least_seed, forecasts, children)
            count = _branch(families, points, log_rival, beam, rows, step, seeds, margin, forecasts, children, count)
            rows = _descend(families, points, beam, step, seeds, margin, forecasts, children, count, spare)
            beam, spare = spare, beam
        for row in range(rows):
            _copy(families, beam, row, hypotheses, total)
            hypotheses.frame[total] = frame
            total += 1
    return total


@inlined
def _best_seed(seeds: Seeds) -> float:
    best = -np.inf
    for phase in range(len(seeds.start)):
        for step in range(len(seeds.promise)):
            for seed in range(seeds.start[phase, step], seeds.start[phase, step + 1]):
                best = max(best, seeds.score[seed] + seeds.promise[step, seed])
    return best


@inlined
def _sprout(
    families: Families,
    points: np.ndarray,
    beam: Hypotheses,
    step: int,
    seeds: Seeds,
    least: float,
    forecasts: Forecasts,
    children: Children,
) -> int:
    """Offer the promising seeds whose first visible part is this step's."""
    count = 0
    for phase in range(len(families.log_weight)):
        before = count
        for seed in range(seeds.start[phase, step], seeds.start[phase, step + 1]):
            rank = seeds.score[seed] + seeds.promise[step, seed]
            if rank >= least:
                count = offer(children, count, phase, seeds.point[seed], rank, seed)
        if count > before:
            forecast(families, points, beam, phase, families.order[step], forecasts, phase)
    return count


@inlined
def _branch(
    families: Families,
    points: np.ndarray,
    log_rival: np.ndarray,
    beam: Hypotheses,
    rows: int,
    step: int,
    seeds: Seeds,
    margin: float,
    forecasts: Forecasts,
    children: Children,
    count: int,
) -> int:
    """Offer each hypothesis with this step's part missing, and at each free point near its forecast."""
    part = families.order[step]
    best = -np.inf
    for row in range(len(families.log_weight), rows):
        seed = beam.frame[row]
        phase = beam.phase[row]
        promised = beam.score[row] + seeds.promise[step, seed]
        missing = promised + families.log_missing[part]
        count = offer(children, count, row, MISSING, missing, seed)
        best = max(best, missing)
        peak = promised + forecast(families, points, beam, row, part, forecasts, row)
        for candidate in range(seeds.start[phase, step], seeds.start[phase, step + 1]):
            point = seeds.point[candidate]
            rank = peak - misfit(families, points, point, forecasts, row) - log_rival[point, part]
            if rank >= best - margin and not is_taken(beam.labels[row], point):
                count = offer(children, count, row, point, rank, seed)
                best = max(best, rank)
    return count


@inlined
def _descend(
    families: Families,
    points: np.ndarray,
    beam: Hypotheses,
    step: int,
    seeds: Seeds,
    margin: float,
    forecasts: Forecasts,
    children: Children,
    count: int,
    out: Hypotheses,
) -> int:
    """Write the best children into the next beam, and return its number of rows."""
    phases = len(families.log_weight)
    width = len(out.score) - phases
    count = advance(children, count, beam.labels, families.order[step], width, margin, out.labels[phases:])
    for child in range(count):
        row = phases + child
        parent = children.parent[child]
        _copy_belief(families, beam, parent, out, row)
        out.frame[row] = children.tag[child]
        out.score[row] = children.rank[child] - seeds.promise[step, children.tag[child]]
        if children.option[child] != MISSING:
            observe(families, points, children.option[child], forecasts, parent, out, row)
    return phases + count


@inlined
def _copy(families: Families, source: Hypotheses, row: int, target: Hypotheses, into: int) -> None:
    target.score[into] = source.score[row]
    for part in range(source.labels.shape[1]):
        target.labels[into, part] = source.labels[row, part]
    _copy_belief(families, source, row, target, into)


@inlined
def _copy_belief(families: Families, source: Hypotheses, row: int, target: Hypotheses, into: int) -> None:
    target.phase[into] = source.phase[row]
    for g in range(len(families.global_axes)):
        target.mean[into, g] = source.mean[row, g]
        for h in range(len(families.global_axes)):
            target.covariance[into, g, h] = source.covariance[row, g, h]
