"""Learning a constellation by EM on its best assignments (Filipovych and Ribeiro 3)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pgm_motion.data.recording import Recording
from pgm_motion.errors import InputError
from pgm_motion.models.constellation.constellation_declaration import Constellation, Points, Space
from pgm_motion.models.constellation.fitted_constellation import FittedConstellation
from pgm_motion.models.constellation.messages import Cloud, Part, best_of_each, descend, pass_up
from pgm_motion.ops.em import run_em
from pgm_motion.ops.indices import MISSING
from pgm_motion.ops.looks import Looks, log_normal

PRIOR_EXAMPLES = 4  # with the expected deviations, which each part is taken to have had
LOOK_VARIANCE = 0.4  # expected of a part, where all points have one
FIRST_DETECTION = 0.8  # of a new part, before EM counts it
USUAL_DEVIATION = 0.03  # of the points' extent
PROPOSALS = 40  # points tried as a new part


class Fit(NamedTuple):
    """A tree, with each example's assignment and each part's log ratio in it."""

    parts: list[Part]
    labels: np.ndarray  # (example, part)
    scores: np.ndarray  # (example, part)


def fit_constellation(
    declaration: Constellation, recordings: Sequence[Recording], rng: np.random.Generator
) -> FittedConstellation:
    """Each frame with a point in the first space is an example that holds the constellation once."""
    declaration = declaration.resolved(recordings)
    axes = recordings[0].dimensions
    points = declaration.points(recordings)[0]
    spaces = declaration.spaces.values()
    if any(len(lengths) != axes for lengths in (declaration.deviation, declaration.reach) if lengths):
        raise InputError(f"{recordings[0].name} has {axes} axes, and `deviation` and `reach` need a number for each")
    if len(np.unique(points[0].instance)) < 2:
        raise InputError(f"{recordings[0].name}: each frame is an example, and at least two are needed")
    extent = np.ptp(points[0].places, axis=0)
    deviation = np.array(declaration.deviation or USUAL_DEVIATION * np.where(extent > 0, extent, 1))
    looks = [
        Looks.learn(space_points.values, space.looks, space.kinds, rng)
        for space_points, space in zip(points, spaces, strict=True)
    ]
    blank = FittedConstellation(declaration, looks, [], deviation)
    return replace(blank, parts=learner_of(blank, points, recordings, rng).learn().parts)


def learner_of(
    fitted: FittedConstellation, points: list[Points], recordings: Sequence[Recording], rng: np.random.Generator
) -> "ConstellationLearner":
    """With the model's whitenings and deviations, on the recordings that these are the points of."""
    clouds = [cloud for cloud, _ in fitted.clouds(points, sum(len(recording.frames) for recording in recordings))]
    known = np.array([~np.isnan(space_points.places).all(0) for space_points in points])
    return ConstellationLearner(fitted.declaration, clouds, clouds[0].instance_of_point, known, fitted.deviation, rng)


@dataclass(frozen=True, eq=False)
class ConstellationLearner:
    """Each example holds the constellation once. `example` numbers that of each point in the first space.

    It may be a span of an instance, or several instances that are views of one thing. `known` is (space, axis).
    """

    declaration: Constellation
    clouds: list[Cloud]
    example: np.ndarray
    known: np.ndarray
    deviation: np.ndarray
    rng: np.random.Generator

    def learn(self) -> Fit:
        spaces = list(self.declaration.spaces.values())
        blank = Fit([], *np.empty((2, len(np.unique(self.example)), 0), int))
        starts = [self.climb(self._grow(blank, 0, spaces[0], None, False)) for _ in range(self.declaration.restarts)]
        fit = max(starts, key=_score)
        if len(spaces) == 1:
            return fit
        # A first space that is mostly noise would mislead the others, so they also get a start without its guidance.
        return max((self._completed(fit, guided) for guided in sorted({self.declaration.guided, False})), key=_score)

    def _completed(self, fit: Fit, guided: bool) -> Fit:
        spaces = list(self.declaration.spaces.values())
        for number in sorted(range(1, len(spaces)), key=lambda number: spaces[number].augmented):
            for offset in spaces[number].offsets or [None] * spaces[number].models:
                fit = self._grow(fit, number, spaces[number], offset if guided else None, guided)
        fit = self.climb(fit)
        while self.declaration.pruning and (shares := self.bic_shares(fit)) and max(shares.values()) > 0:
            fit = self.climb(self.expect(_without(fit.parts, max(shares, key=shares.__getitem__))), 1)
        return fit

    def climb(self, start: Fit, iterations: int | None = None) -> Fit:
        def step(fit: Fit) -> tuple[Fit, float]:
            better = self.expect(self.maximise(fit.parts, fit.labels))
            return better, float(better.scores.sum(1).mean())

        return run_em(step, start, iterations=iterations or self.declaration.iterations, tolerance=0.1).parameters

    def expect(self, parts: list[Part]) -> Fit:
        """Under the constraint a partial model takes one slice, so this also maximises over the augmented axes (5)."""
        messages = pass_up(parts, self.clouds, best=True)
        return Fit(parts, *descend(parts, self.clouds, messages, best_of_each(messages.below[0], self.example))[:2])

    def maximise(self, parts: list[Part], labels: np.ndarray) -> list[Part]:
        updated = []
        for part, chosen in zip(parts, labels.T, strict=True):
            cloud = self.clouds[part.space]
            seen = chosen != MISSING
            if seen.any():
                look, look_variance = _moments(cloud.looks[chosen[seen]], LOOK_VARIANCE)
                part = part._replace(look=look, look_variance=look_variance)
            if part.parent != MISSING:
                parent = labels[:, part.parent]
                part = part._replace(detection=float((seen.sum() + 1) / ((parent != MISSING).sum() + 2)))
                if seen.any():
                    gaps = cloud.places[chosen[seen]] - self.clouds[parts[part.parent].space].places[parent[seen]]
                    offset, variance = _moments(gaps, self.deviation**2)
                    free = (part.variance > 0) & np.isfinite(part.variance)
                    part = part._replace(offset=offset * free, variance=np.where(free, variance, part.variance))
            updated.append(part)
        return updated

    def bic_shares(self, fit: Fit) -> dict[int, float]:
        """For each partial model but the first, -log ML + d/2 log N, against its points being clutter (10)."""
        shares: dict[int, float] = {}
        for part, gain in zip(fit.parts, fit.scores.sum(0), strict=True):
            size = 1 + 2 * (len(part.look) + ((part.variance > 0) & np.isfinite(part.variance)).sum())
            shares[part.model] = shares.get(part.model, 0.0) - gain + size / 2 * np.log(max(2, len(fit.labels)))
        return {model: share for model, share in shares.items() if model}

    @cached_property
    def _instances(self) -> list[np.ndarray]:
        return [cloud.instance_of_point for cloud in self.clouds]

    def _grow(self, fit: Fit, number: int, space: Space, offset: float | None, guided: bool) -> Fit:
        """Add a partial model, part by part."""
        first = len(fit.parts)
        axes = np.arange(len(self.deviation))
        variance = np.where(self.known[number], self.deviation**2, np.inf)
        sliced = (axes >= len(axes) - space.augmented) & self.declaration.constrained
        model = max((part.model + 1 for part in fit.parts), default=0)
        blank = np.zeros(self.clouds[number].looks.shape[1])
        part = Part(number, model, 0, 0 * self.deviation, variance, blank, blank + LOOK_VARIANCE, FIRST_DETECTION)
        if not first:
            extent = np.sqrt(12 * (self.clouds[0].places.var(0) + self.deviation**2))
            fit = self._add(
                fit, part._replace(parent=MISSING, detection=1.0, variance=extent**2 / (2 * np.pi)), tied=False
            )
        else:
            fit = self._add(fit, part, tied=guided, offset=offset)
        for size, parent in enumerate(space.parents or (0,) * (space.parts - 1), 2):
            fit = self._add(
                fit, part._replace(parent=first + parent, variance=np.where(sliced, 0, variance)), tied=True
            )
            if not first and size in (2, 4, 8):  # the landmark's first matches rest on its look alone
                fit = self.climb(fit, 1)
        return fit

    def _add(self, fit: Fit, part: Part, *, tied: bool, offset: float | None = None) -> Fit:
        """Of some points that could be the part, take the one whose look and offset recur best in other examples."""
        cloud = self.clouds[part.space]
        (example, point, gaps) = self._candidates(fit, part, tied, offset)
        labels = np.pad(fit.labels, ((0, 0), (0, 1)), constant_values=MISSING)
        if len(point):
            proposed = self.rng.permutation(len(point))[:PROPOSALS]
            free = tied & (part.variance > 0) & np.isfinite(part.variance)
            features = np.hstack([cloud.looks[point], gaps[:, free]])
            variance = np.append(part.look_variance, part.variance[free])
            score = log_normal(features, features[proposed], np.tile(1.5 * variance, (len(proposed), 1)))
            score -= cloud.log_rival[int((part.variance == 0).any()), point, None]
            floor = np.log(1 / FIRST_DETECTION - 1) if tied else -np.inf
            present, first = np.unique(example, return_index=True)
            best = np.maximum(np.maximum.reduceat(score, first), floor)
            best[present[:, None] == example[proposed]] = np.median(best)  # its own example proves nothing
            score = score[:, best.sum(0).argmax()]
            chosen = best_of_each(score, example)
            labels[present, -1] = np.where(score[chosen] > floor, point[chosen], MISSING)
        return fit._replace(parts=self.maximise([*fit.parts, part], labels), labels=labels)

    def _candidates(self, fit: Fit, part: Part, tied: bool, offset: float | None) -> tuple[np.ndarray, ...]:
        """The example, point and offset of each free point within reach of the part's parent (7)."""
        cloud = self.clouds[part.space]
        if part.parent == MISSING:
            point = np.argsort(self.example, kind="stable")
            return np.unique(self.example, return_inverse=True)[1][point], point, cloud.places[point]
        reach = np.array(self.declaration.reach if tied and self.declaration.reach else np.inf * self.deviation)
        middle = 0 * self.deviation
        if offset is not None:
            reach[-1] = self.deviation[-1]
            middle[-1] = offset
        reach = np.where(part.variance == 0, 0, np.where(np.isfinite(part.variance), reach, np.inf))
        above = fit.parts[part.parent].space
        same = [other.space == part.space for other in fit.parts]
        pieces = [(np.empty(0, int), np.empty(0, int), cloud.places[:0])]
        for example, labels in enumerate(fit.labels):
            if (parent := labels[part.parent]) != MISSING:
                point = np.arange(*cloud.start[self._instances[above][parent] :][:2])
                gaps = cloud.places[point] - self.clouds[above].places[parent]
                near = (np.abs(gaps - middle) <= reach).all(1) & (point[:, None] != labels[same]).all(1)
                pieces.append((np.full(near.sum(), example), point[near], gaps[near]))
        return tuple(map(np.concatenate, zip(*pieces, strict=True)))


def _score(fit: Fit) -> float:
    return float(fit.scores.sum())


def _moments(values: np.ndarray, expected: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    return values.mean(0), (len(values) * values.var(0) + PRIOR_EXAMPLES * expected) / (
        len(values) - 1 + PRIOR_EXAMPLES
    )


def _without(parts: list[Part], model: int) -> list[Part]:
    kept = [number for number, part in enumerate(parts) if part.model != model]
    moved = {old: new for new, old in enumerate(kept)} | {MISSING: MISSING}
    return [parts[number]._replace(parent=moved[parts[number].parent]) for number in kept]
