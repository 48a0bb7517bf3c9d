"""The parts that a search has labeled, in their parents' frames: the data from which a rigid body adapts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.optimize import minimize

from pgm_motion.models.body.frames.rigid.rigid_body import RigidBody
from pgm_motion.models.body.frames.rigid.rigid_families import RigidFamilies, visible_parents, whitened, widened
from pgm_motion.models.body.frames.rigid.shape import FREEDOM, SUBSET_SIZE, locate, members_of, slopes_at
from pgm_motion.models.body.frames.runs import Run
from pgm_motion.models.scene import CompleteScene
from pgm_motion.ops.compiled import kernel
from pgm_motion.ops.indices import MISSING

# The range of the log-uniform prior on the tolerance; and last on the share of the training scatter that is left.
WIDTHS = np.array([[0.004, 0.005, 0.002, 0.25], [0.015, 0.05, 0.12, 1.0]])
FOLDS = 4


@dataclass(frozen=True, eq=False)
class Sightings:
    """A row for each labeled part in each order, under the parents that it had in its frame."""

    body: RigidBody
    frame: np.ndarray
    family: np.ndarray  # its number among the distinct `cells`
    cells: tuple[np.ndarray, ...]  # order, part and subset
    local: np.ndarray

    @classmethod
    def of(cls, body: RigidBody, runs: Sequence[Run], scene: CompleteScene) -> Self:
        families = body.families(scene)
        members = members_of(body.shape.neighbours)
        found = []
        for run in runs:
            labels = np.where(run.holds_body[:, None], run.summary.best, MISSING)
            found.append(_sight(families, members, run.frames.points / scene.unit, run.frames.start, labels))
        indices, local = map(np.concatenate, zip(*found, strict=True))
        cells, family = np.unique(np.ravel_multi_index(indices[:, 1:].T, members.shape[:3]), return_inverse=True)
        return cls(body, indices[:, 0], family, np.unravel_index(cells, members.shape[:3]), local)

    @cached_property
    def sizes(self) -> np.ndarray:
        return SUBSET_SIZE[self.cells[2]]

    @cached_property
    def members(self) -> np.ndarray:
        return members_of(self.body.shape.neighbours)[self.cells]

    def means_at(self, placement: np.ndarray) -> np.ndarray:
        return self.body.shape.mean[self.cells] + shifts_of(self.body.reference, placement, self.members, self.sizes)

    def _whitened(self, means: np.ndarray, widths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shape = self.body.shape
        noise, stretch, bend, share = widths
        moments = means, share * shape.scatter[self.cells], shape.leverage[self.cells]
        whitener, log_norm = whitened(widened(*moments, np.eye(3), noise * self.body.radius, stretch, bend), self.sizes)
        return whitener[self.family], log_norm[self.family]

    def likeliest_widths(self, means: np.ndarray, residuals: np.ndarray, least_share: float) -> np.ndarray:
        powers = (FREEDOM + self.sizes[self.family]) / 2

        def loss(logs: np.ndarray) -> float:
            whitener, log_norm = self._whitened(means, np.exp(logs))
            squares = np.square(np.einsum("nab,nb->na", whitener, residuals)).sum(1)
            return float((powers * np.log1p(squares / FREEDOM) - log_norm).mean())

        bounds = np.log([[*WIDTHS[0, :-1], least_share], WIDTHS[1]])
        return np.exp(minimize(loss, bounds.mean(0), bounds=bounds.T, tol=1e-5).x)

    def equations(self, placement: np.ndarray, widths: np.ndarray, fold: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The likelihood's curvature and gradient at a placement, from the sightings of each `fold`."""
        body = self.body
        means = self.means_at(placement)
        whitener = self._whitened(means, widths)[0]
        residuals = np.einsum("nab,nb->na", whitener, self.local - means[self.family])
        weights = (FREEDOM + self.sizes[self.family]) / (FREEDOM + np.square(residuals).sum(1)) / len(body.shape.order)
        slopes = np.nan_to_num(_slopes(body.reference + placement, self.members, self.sizes, 1e-6 * body.radius))
        slopes = whitener @ slopes[self.family].reshape(len(weights), 3, -1)
        columns = (
            np.arange(placement.size).reshape(placement.shape)[self.members[self.family]].reshape(len(weights), -1)
        )
        return _accumulated(slopes, residuals, weights, columns, fold, placement.size)


def shifts_of(reference: np.ndarray, placement: np.ndarray, members: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Of the families' means. One with a part that the reference lacks has none."""
    return np.nan_to_num(_located(reference + placement, members, sizes) - _located(reference, members, sizes))


@kernel
def _located(pose: np.ndarray, members: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    local = np.empty((len(sizes), 3))
    for row in range(len(sizes)):
        local[row, 0], local[row, 1], local[row, 2] = locate(pose, members[row], sizes[row])
    return local


@kernel
def _slopes(pose: np.ndarray, members: np.ndarray, sizes: np.ndarray, step: float) -> np.ndarray:
    slopes = np.empty((len(sizes), 3, 4, pose.shape[1]))
    for row in range(len(sizes)):
        slopes_at(pose, members[row], sizes[row], step, slopes[row])
    return slopes


@kernel
def _sight(
    families: RigidFamilies, members: np.ndarray, points: np.ndarray, start: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each sighting's frame, order, part and subset; and its local coordinates."""
    most = labels.size * len(members)
    indices = np.empty((most, 4), np.int64)
    local = np.empty((most, 3))
    count = 0
    for frame, order, part in np.ndindex(len(labels), len(members), labels.shape[1]):
        subset = visible_parents(families, labels[frame], points.shape[1], order, part)[0]
        if subset and labels[frame, part] != MISSING:
            rows = start[frame] + labels[frame][members[order, part, subset]]
            indices[count, 0], indices[count, 1], indices[count, 2], indices[count, 3] = frame, order, part, subset
            local[count, 0], local[count, 1], local[count, 2] = locate(points, rows, SUBSET_SIZE[subset])
            count = count + 1
    return indices[:count], local[:count]


@kernel
def _accumulated(
    slopes: np.ndarray, residuals: np.ndarray, weights: np.ndarray, columns: np.ndarray, fold: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray]:
    curvature = np.zeros((FOLDS, width, width))
    gradient = np.zeros((FOLDS, width))
    for row, local, one in np.ndindex(slopes.shape):
        pull = weights[row] * slopes[row, local, one]
        gradient[fold[row], columns[row, one]] += pull * residuals[row, local]
        for other in range(columns.shape[1]):
            curvature[fold[row], columns[row, one], columns[row, other]] += pull * slopes[row, local, other]
    return curvature, gradient
