"""Searching for likely states of the tracks' names. It returns states, and only the program's density ranks them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress, cycle

import numpy as np
from scipy.spatial.transform import Rotation

from pgm_motion.models.body.markers.density import LEVEL, MIRRORED, POSTURE, SHAPE, SIZE, log_densities
from pgm_motion.models.body.markers.growing import WIDTH, Beams
from pgm_motion.models.body.markers.sampler import BETTER, neighbourhood, settled
from pgm_motion.models.body.markers.target import LEVELS, NO_TURN, SAME_SESSION, USUAL_SIZE, Target
from pgm_motion.models.body.markers.template import USUAL
from pgm_motion.ops.crossover import differing_stretches
from pgm_motion.ops.indices import MISSING

MARGIN = 11.0  # nats behind the best state, within which a rival gets a dart
TIGHT, LOOSE = 1, LEVELS - 2  # the levels at which beams start
REGIONAL_WIDTH = 60
STARTS = 5  # beams at the loose level
REGION = 9  # parts that are named anew together
CORE = 4  # of those, which must change
MOST_ROUNDS = 6
ADJOINING = 4  # of the parts nearest to one, itself included, that are grafted along with it
RESHAPED = 3  # rivals in a round
EAGERNESS = 3.0  # nats for each name, in the beams that follow a poor result
LEAST_TRACKS = 3  # fewer have no shape


def blank_state(tracks: int, bodies: int) -> np.ndarray:
    return np.append(np.full(tracks, MISSING), [0, USUAL_SIZE, 0, 0, *[NO_TURN] * 3] * bodies).astype(np.int64)


def find_states(
    target: Target, most_bodies: int, seed: int, margin: float = MARGIN, earlier: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The best state that is found, and its rivals as rows. Each body is sought among the tracks that are left.

    An `earlier` state is one more start.
    """
    tracks = len(target.distance)
    rng = np.random.default_rng(seed)
    best = blank_state(tracks, 0)
    changes: list[tuple[np.ndarray, np.ndarray]] = []
    for body in range(most_bodies):
        is_left = best[:tracks] == MISSING
        is_given = (target.subject >= body).any()
        if body and not is_given and (target.alone[is_left, :-1].max(1) > -2).sum() < LEAST_TRACKS:
            break
        search = BodySearch(target, np.append(best, blank_state(0, 1)), body, rng, margin)
        if earlier is not None:
            search.resume(earlier)
        search.explore()
        rivals = search.rivals()
        is_there = (search.best[:tracks] != best[:tracks]).any()
        if is_there or len(rivals) or not body:
            best = search.best
            changes += [(np.flatnonzero(rival != best), rival[rival != best]) for rival in rivals]
        if not is_there and not is_given:
            break
    states = np.tile(best, (len(changes), 1))
    for state, (sites, values) in zip(states, changes, strict=True):
        state[sites] = values
    return best, states


@dataclass(eq=False)
class BodySearch:
    """Beams name the whole body from several starts. Then regions are named anew or grafted, while that helps."""

    target: Target
    without: np.ndarray  # the state in which this body is not there
    body: int
    rng: np.random.Generator
    margin: float = MARGIN
    found: dict[bytes, tuple[float, np.ndarray]] = field(default_factory=dict)  # by their names

    def __post_init__(self) -> None:
        self.tracks = len(self.target.distance)
        self.parts = len(self.target.kind)
        self.shape = self.tracks + SHAPE * self.body
        self.beams = Beams(self.target, self.without, self.body)
        self.free = self.beams.free
        self.best = self.without
        self.score = -np.inf
        self.donors: list[np.ndarray] = []  # the whole bodies that beams have named, until they are grafted
        self.is_hard = False  # whether the first of those failed to agree on a plain body
        self.absent = float(log_densities(self.target, self.without[None])[0])

    def resume(self, earlier: np.ndarray) -> None:
        """From this body's names in another state, as far as their tracks are free."""
        if len(earlier) >= len(self.without):
            own = self.free[earlier[self.free] // (2 * self.parts) == self.body]
            own = own[np.isin(self.target.subject[own], (MISSING, self.body))]
            sites = np.r_[own, self.shape : self.shape + SHAPE]
            state = self.without.copy()
            state[sites] = earlier[sites]
            self._keep_settled(state)
            self.climb()

    def explore(self, levels: Sequence[int] = (TIGHT, LOOSE)) -> None:
        for level in levels:
            scores = [self.grow(seed, level, False) for seed in self.seeds[: 2 if level == TIGHT else STARTS]]
            scores.append(self.grow(self.seeds[-1], level, False, self.beams.turn_of(self.best)))
            if np.ptp(scores) < 1 and self._is_plain():
                break
        else:
            self.is_hard = True
            for level in levels:
                self.grow(self.seeds[0], level, True)
            if LOOSE in levels:
                self._insist()
        self.refine()
        self.keep(self.without[None], np.array([self.absent]))

    def _insist(self) -> None:
        """Further beams, for a body that is unlike the training one. Directions tell its front from its back."""
        seeds = cycle(self.seeds)
        for turn in self.beams.principal_turns():
            self.grow(next(seeds), LOOSE, False, turn)
        if self._is_poor():
            for turn in [*self.beams.principal_turns() * 2, *[None] * STARTS]:
                self.grow(next(seeds), LEVELS - 1, False, turn, EAGERNESS)
        for level in range(SAME_SESSION - 1, LEVELS):
            mirrored = bool(self.best[self.shape + MIRRORED])
            for eagerness in (0, EAGERNESS) if self._left_over() >= 1 else (0,):
                self.grow(next(seeds), level, mirrored, self.beams.turn_of(self.best), eagerness)

    def refine(self) -> None:
        for _ in range(MOST_ROUNDS):
            before = self.score
            self.climb()
            if self.score < self.absent - 3 * self.margin:
                return
            champions = []
            for core, region in self.regions():
                champions += self.regrow(region, REGIONAL_WIDTH)
                if not self._is_plain():
                    champions += self.regrow(region, REGIONAL_WIDTH, core)
            for centre in () if self._is_plain() else self._worst_parts():
                self.regrow(self._around(centre, int(self.parts * self.rng.uniform(0.3, 0.6))), WIDTH)
            is_unused = (self.beams.holders(self.best) == MISSING) & (self.target.kind == USUAL)
            if 1 < is_unused.sum() < self.parts and (self.best[self.free] == MISSING).sum() > 1:
                self._weigh(self.beams.detached(self.best, is_unused))
            self.combine(champions)
            while self.donors and not self._is_plain():
                self.graft(self.donors.pop())
            self.reshape()
            if self.score <= before + BETTER:
                return
        self.climb()

    def combine(self, rivals: list[np.ndarray]) -> None:
        """Try the regions' best rivals two at a time, as names come into use on both sides of a body at once."""
        states = np.reshape(rivals, (-1, len(self.best))).astype(np.int64)
        changes = states // 2 != self.best // 2
        one, other = np.nonzero(np.triu(~(changes @ changes.T), 1))
        if len(one):
            states = np.where(changes[one], states[one], np.where(changes[other], states[other], self.best))
            scores = log_densities(self.target, states)
            self.keep(states[scores > self.score - self.margin], scores[scores > self.score - self.margin])

    def graft(self, donor: np.ndarray) -> None:
        """Try each stretch of the body in which another state differs. A beam that fails at one limb has the others."""
        names = self.best[: self.tracks] // 2
        given = donor[: self.tracks] // 2
        part = np.where(given == MISSING, names, given) % self.parts
        stretches = differing_stretches(names, given, part, self._adjoining)
        if len(stretches):
            states = np.tile(self.best, (len(stretches), 1))
            np.copyto(states[:, : self.tracks], donor[: self.tracks], where=stretches)
            self._weigh(states)

    @cached_property
    def _adjoining(self) -> np.ndarray:
        return np.argsort(self.target.length)[:, :ADJOINING]

    def _ranked(self) -> list[tuple[float, np.ndarray]]:
        return sorted(self.found.values(), key=lambda pair: -pair[0])

    def reshape(self) -> None:
        """Settle the best state at the levels beside its own, and its nearest rivals at theirs.

        No single change gets there, since which markers are displaced changes with the level.
        """
        states = np.tile(self.best, (2, 1))
        states[:, self.shape + LEVEL] = (states[:, self.shape + LEVEL] + (-1, 1)).clip(0, LEVELS - 1)
        self.keep(states, settled(self.target, self.without, states, self.shape + np.array([SIZE, POSTURE])))
        for _, rival in self._ranked()[1 : 1 + RESHAPED * (not self._is_plain())]:
            self._keep_settled(rival)

    def rivals(self) -> list[np.ndarray]:
        near = [state for score, state in self.found.values() if score > self.score - self.margin]
        return [state for state in near if (state[: self.tracks] // 2 != self.best[: self.tracks] // 2).any()]

    def keep(self, states: np.ndarray, scores: np.ndarray) -> None:
        for state, score in zip(states, scores.tolist(), strict=True):
            key = (state[: self.tracks] // 2).tobytes()
            if score > self.found.get(key, (-np.inf,))[0]:
                self.found[key] = score, state
            if score > self.score + BETTER:
                self.score = score
                self.best = state

    def grow(self, seed: int, level: int, mirrored: bool, turn: Rotation | None = None, eagerness: float = 0) -> float:
        """Name the whole body. Given a `turn`, the ties' directions count too."""
        self.donors.append(self.beams.whole(seed, level, mirrored, turn, eagerness))
        return self._keep_settled(self.donors[-1])

    def settle(self, state: np.ndarray) -> tuple[float, np.ndarray]:
        """The same names with the turn, placements and other values that suit them, and their score."""
        states = self.beams.turned(state)[None]
        scores = settled(self.target, self.without, states, self.shape + np.array([SIZE, LEVEL, POSTURE]))
        return float(scores[0]), states[0]

    def _keep_settled(self, state: np.ndarray) -> float:
        score, state = self.settle(state)
        self.keep(state[None], np.array([score]))
        return score

    def regions(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Cores of a few parts, each with a region around it, until every part's core is within some region."""
        regions = np.zeros((0, self.parts), bool)
        for centre in self.seeds:
            core = self._around(centre, CORE)
            if not regions[:, core].all(1).any():
                region = self._around(centre, REGION)
                regions = np.vstack([regions, region])
                yield core, region

    def _around(self, centre: int, count: int) -> np.ndarray:
        """A mask of the parts nearest to one. Those that are not in use hardly count."""
        by_distance = np.argsort(self.target.length[centre] + self.target.tolerance[centre])
        size = np.where(self.beams.holders(self.best)[by_distance] == MISSING, 0.4, 1).cumsum()
        region = np.zeros(self.parts, bool)
        region[by_distance[:-1][size[:-1] <= count]] = True
        return region

    def regrow(self, region: np.ndarray, width: int, changing: np.ndarray | None = None) -> list[np.ndarray]:
        """Name some parts anew, from the rest. Those that are `changing` may not keep their tracks."""
        return self._weigh(self.beams.regional(self.best, region, changing, width))

    def _weigh(self, states: np.ndarray) -> list[np.ndarray]:
        """Keep these, and return the best that changes several names and is not far behind, if there is one."""
        keys = [(state[: self.tracks] // 2).tobytes() for state in states]
        new = states[[key not in self.found for key in keys]]
        is_large = (states // 2 != self.best // 2).sum(1) > 2
        if len(new):
            self.keep(new, settled(self.target, self.best, new, np.empty(0, np.int64)))
        large = sorted((self.found[key] for key in compress(keys, is_large)), key=lambda pair: -pair[0])
        return [state for score, state in large[:1] if score > self.score - 2 * self.margin]

    def climb(self) -> None:
        """By changes of one name or two, and of all that goes with the names."""
        while True:
            self._keep_settled(self.best)
            before = self.score
            changes, gains = neighbourhood(self.target, self.best, self.body, self.margin)
            states = np.tile(self.best, (len(gains), 1))
            np.put_along_axis(states, changes[:, ::2], changes[:, 1::2], 1)
            together = self.best.copy()
            for change in changes[np.argsort(gains)[np.sort(gains) > BETTER]]:
                together[change[::2]] = change[1::2]
            self.keep(states, before + gains)
            if self.score <= before + BETTER:
                return
            self.keep(together[None], log_densities(self.target, together[None]))

    @cached_property
    def seeds(self) -> list[int]:
        """The parts, each as far from those before it as can be."""
        is_usual = self.target.kind == self.target.kind.min()
        gaps = self.target.length[self.rng.integers(self.parts)]
        seeds: list[int] = []
        for _ in range(is_usual.sum()):
            seeds.append(int(np.where(is_usual, gaps, -1).argmax()))
            gaps = np.minimum(gaps, self.target.length[seeds[-1]]) if len(seeds) > 1 else self.target.length[seeds[0]]
        return seeds

    def _is_plain(self) -> bool:
        """Whether the beams agreed on the training session's body, and left hardly a name or a lasting track over."""
        return bool(not self.is_hard and self.best[self.shape + LEVEL] < SAME_SESSION and self._left_over() < 1)

    def _is_poor(self) -> bool:
        """Whether the best state leaves both many names and many lasting tracks over, or is hardly better than none."""
        return self._left_over() > 0.1 * self.parts or self.score < self.absent + self.margin

    def _left_over(self) -> float:
        """The unused names or the spares, whichever are fewer."""
        is_unused = (self.beams.holders(self.best) == MISSING) & (self.target.kind == USUAL)
        return float(min(is_unused.sum(), self.target.spareness[self.free][self.best[self.free] == MISSING].sum()))

    def _worst_parts(self) -> np.ndarray:
        holders = self.beams.holders(self.best)
        is_poor = np.where(holders == MISSING, 2 * (self.target.kind == USUAL), self.best[self.free[holders]] % 2)
        nearby = is_poor[np.argsort(self.beams.looseness)[:, :4]].sum(1)
        return np.argsort(-nearby - 3 * self.rng.random(self.parts))[:3]
