"""Beams that give one body's parts some of the free tracks. They return states of the trial's names."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.transform import Rotation

from pgm_motion.models.body.markers import distance_beam
from pgm_motion.models.body.markers.density import LEVEL, MIRRORED, POSTURE, SHAPE, SIZE, TURN
from pgm_motion.models.body.markers.directions import best_turns
from pgm_motion.models.body.markers.spacing import growth_order, nearest
from pgm_motion.models.body.markers.target import SAME_SESSION, SIZES, TURNS, Target
from pgm_motion.ops.indices import MISSING

WIDTH = 120
RESCORED = 16  # of a regional beam's hypotheses
BEAM_TIES = 10
RIVAL_WIDTH = (0.05, 0.4)  # radii, and a share of a tie's length: a beam names a track that it places better
SIZE_DEVIATIONS = (0.01, 0.15)  # at the start of a beam, in the training session and in another


def _principal_axes(offsets: np.ndarray) -> np.ndarray:
    axes = np.linalg.eigh(offsets @ offsets.T)[1]
    return axes * np.sign(np.linalg.det(axes))


@dataclass(eq=False)
class Beams:
    target: Target
    without: np.ndarray  # the state in which this body, the last, is not there
    body: int

    def __post_init__(self) -> None:
        self.parts = len(self.target.kind)
        self.shape = len(self.without) - SHAPE
        self.free = np.flatnonzero(self.without[: len(self.target.distance)] == MISSING)

    def whole(self, seed: int, level: int, mirrored: bool, turn: Rotation | None, eagerness: float) -> np.ndarray:
        """The best state of a beam that starts at one part. `eagerness` is a further log odds for every name."""
        start = self.without.copy()
        start[self.shape + np.array([LEVEL, MIRRORED])] = level, mirrored
        order = growth_order(self.looseness, np.array([seed]))
        items = self._items(self._alone + eagerness, start, order, 0, turn)
        items = items._replace(size_variance=SIZE_DEVIATIONS[level >= SAME_SESSION] ** 2)
        return self._states(start, order, distance_beam.search(items, self._options, WIDTH)[0][:1])[0]

    def regional(self, start: np.ndarray, region: np.ndarray, changing: np.ndarray | None, width: int) -> np.ndarray:
        """The best few states in which only a region's names differ. Those that are `changing` lose their tracks."""
        alone = self._alone.copy()
        if changing is not None:
            holders = self.holders(start)
            barred = np.flatnonzero(changing & (holders != MISSING))
            alone[barred, holders[barred]] = -np.inf
        outside = np.flatnonzero(~region)
        order = growth_order(self.looseness, outside)
        items = self._items(alone, start, order, len(outside), self.turn_of(start))
        return self._states(start, order, distance_beam.search(items, self._options, width)[0][:RESCORED])

    def detached(self, start: np.ndarray, region: np.ndarray) -> np.ndarray:
        """Likewise, but by the ties within the region alone, as for a prop that has been moved."""
        outside = np.flatnonzero(~region)
        order = growth_order(self.looseness, outside)
        items = self._items(self._alone, start, order, len(outside), self.turn_of(start))
        items.earlier[items.earlier < len(outside)] = MISSING
        return self._states(start, order, distance_beam.search(items, self._options, WIDTH)[0][:RESCORED])

    def principal_turns(self) -> list[Rotation]:
        """The four that lay the model's principal axes along those of the free tracks."""
        target = self.target
        pairs = np.ix_(self.free, self.free)
        seen = target.direction[:, pairs[0], pairs[1]] * target.distance[pairs] * target.spareness[self.free]
        ours, theirs = (_principal_axes(offsets.reshape(3, -1)) for offsets in (target.bearing * target.length, seen))
        signs = (1, 1, 1), (-1, -1, 1), (1, -1, -1), (-1, 1, -1)
        return [Rotation.from_matrix(theirs * sign @ ours.T) for sign in signs]

    def turned(self, state: np.ndarray) -> np.ndarray:
        """The same names, with the turn that brings their ties' directions nearest to those in training."""
        target = self.target
        holders = self.holders(state)
        is_held = np.minimum(holders[:, None], holders[target.neighbours]) != MISSING
        one, slot = np.nonzero(is_held & (target.neighbours != MISSING))
        other = target.neighbours[one, slot]
        seen = target.direction[:, self.free[holders[one]], self.free[holders[other]]] * target.length[one, other]
        hand = 1 - 2 * state[self.shape + MIRRORED]
        turn = Rotation.from_matrix(best_turns(hand * seen @ target.bearing[:, one, other].T)).as_rotvec()
        return np.append(state[: self.shape + TURN], np.abs(turn[:, None] - TURNS).argmin(1))

    def turn_of(self, state: np.ndarray) -> Rotation:
        return Rotation.from_rotvec(TURNS[state[self.shape + TURN :]])

    def holders(self, state: np.ndarray) -> np.ndarray:
        """Each part's first track, as an index of the free ones, or MISSING."""
        part = self._parts_of(state)
        holders = np.full(self.parts, MISSING)
        named = np.flatnonzero(part != MISSING)[::-1]
        holders[part[named]] = named
        return holders

    @cached_property
    def looseness(self) -> np.ndarray:
        """(part, part). Names that are often unused, or displaced, come late."""
        lateness = 1 + 0.5 * self.target.kind + 0.5 * np.exp(self.target.log_displaced[1])
        return (self.target.length + self.target.tolerance) * np.outer(lateness, lateness)

    def _parts_of(self, state: np.ndarray) -> np.ndarray:
        return np.maximum(state[self.free] // 2 - self.body * self.parts, MISSING)

    @cached_property
    def _options(self) -> distance_beam.Options:
        target = self.target
        pairs = np.ix_(self.free, self.free)
        variance = np.where(target.together[pairs] > 0, (target.priors.moving * target.spread[pairs]) ** 2, 1.0)
        direction = np.ascontiguousarray(target.direction[:, pairs[0], pairs[1]])
        poses = np.ascontiguousarray(target.poses[:, self.free])
        return distance_beam.Options(target.distance[pairs], variance, direction, poses, target.shown[self.free])

    @cached_property
    def _alone(self) -> np.ndarray:
        """(part, free track)."""
        target = self.target
        odds = (target.alone[self.free, :-1] - target.alone[self.free, -1:]).clip(max=distance_beam.MARGIN / 2)
        odds[~np.isin(target.subject[self.free], (MISSING, self.body))] = -np.inf
        return (odds + 1 - 1.5 * target.kind).T

    def _items(
        self, alone: np.ndarray, start: np.ndarray, order: np.ndarray, given: int, turn: Rotation | None
    ) -> distance_beam.Items:
        """The parts in this order, of which the first `given` keep their tracks."""
        target = self.target
        level, size, posture, mirrored = start[self.shape + np.array([LEVEL, SIZE, POSTURE, MIRRORED])]
        hand = 1 - 2 * mirrored
        axes = np.empty((0, 3)) if turn is None else hand * turn.as_matrix()
        holders = self.holders(start)[order[:given]]
        earlier = nearest(np.where(np.tri(self.parts, dtype=bool), self.looseness[order][:, order], np.inf), BEAM_TIES)
        ties = order[:, None], order[earlier]
        displaced = np.exp(3 * target.log_displaced[1])
        displaced[order[:given]] += np.append(start[self.free], MISSING)[holders] % 2
        offset = target.offset[level, 0] + displaced.clip(max=1) * target.offset[level, 1]
        corners = order.argsort()[target.corners]
        by_latest = corners.max(1, initial=0).argsort(kind="stable")
        return distance_beam.Items(
            alone=alone[order],
            given=holders,
            earlier=earlier,
            length=target.length[ties],
            variance=target.variance[level, posture][ties] + offset[ties[0]] + offset[ties[1]],
            rival=RIVAL_WIDTH[0] + RIVAL_WIDTH[1] * target.length[ties],
            direction=np.einsum("ab,bit->ita", axes, target.bearing[:, ties[1], ties[0]], order="C"),
            corners=corners[by_latest],
            sharpness=hand * target.sharpness[level, by_latest],
            size=float(SIZES[size]),
            size_variance=0.0,
        )

    def _states(self, start: np.ndarray, order: np.ndarray, hypotheses: np.ndarray) -> np.ndarray:
        """A name whose first track changes loses its further ones too."""
        states = np.tile(start, (len(hypotheses), 1))
        is_changed = hypotheses != self.holders(start)[order]
        item_of_track = order.argsort()[self._parts_of(start)]
        states[:, self.free] = np.where(is_changed[:, item_of_track], MISSING, start[self.free])
        row, item = np.nonzero(is_changed & (hypotheses != MISSING))
        states[row, self.free[hypotheses[row, item]]] = 2 * (self.body * self.parts + order[item])
        return states
