"""The posterior of one body among some tracks: a Markov chain explores each likely mode."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from pgm_motion.models.body.markers import chain
from pgm_motion.models.body.markers.chain import MIRRORED, SESSION, SIZE, State, Target
from pgm_motion.models.body.markers.modes import ANYONE, Hints, Mode, Start, find_modes
from pgm_motion.models.body.markers.rivals import body_log_odds
from pgm_motion.models.body.markers.template import (
    SIZES,
    SPARE,
)
from pgm_motion.posterior.groups import CHAINS
from pgm_motion.workers import in_parallel

MOST_MODES = 6
LEAST_WEIGHT = 1e-3
SWEEPS = 160  # shared among the modes by their weights
LEAST_SWEEPS = 12
STRETCH = 2.5  # radii by which a pose can take a marker further from the body's middle than in training
INSISTED = 50.0  # nats by which a name that a person gave is likelier than none
SETTLED = 1e-3
WARM_UP = np.ones(5)
# A mode's peak is a rough measure of its mass, as one run of cooling finds it, so its odds are taken at their root.
PEAK_TRUST = 0.5


@dataclass(frozen=True, eq=False)
class Naming:
    """All but `log_odds` is given that the body is there."""

    target: Target
    modes: list[State]
    weights: np.ndarray
    chances: np.ndarray  # (track, part)
    worn: np.ndarray  # (track,): the chance that it is on this body, with a name or as a spare
    same_session: float
    mirrored: float
    size: float
    log_odds: float  # of this body, against the same tracks with no names

    def sample(self, draws: int, seed: int) -> tuple[State, np.ndarray]:
        """States and their log joints, by (chain, draw). The chains start in rival modes, which R-hat then shows."""
        rng = np.random.default_rng(seed)
        starts = np.searchsorted(self.weights.cumsum()[:-1], (np.arange(CHAINS) + rng.random()) / CHAINS)
        tasks = [(self.modes[start], draws, int(rng.integers(2**31))) for start in starts]
        rows, scores, _ = zip(*in_parallel(lambda task: _explore(self.target, *task), tasks), strict=True)
        return _states(np.array(rows)), np.array(scores)


def name_tracks(
    target: Target, seed: int, starts: tuple[Start, ...] = ANYONE, sweeps: int = SWEEPS, hints: Hints = ()
) -> Naming:
    rng = np.random.default_rng(seed)
    target, candidates = _of_one_body(*_modes_within_reach(target, starts, hints, rng))
    scores, modes = zip(*_distinct(candidates), strict=True)
    weights = softmax(PEAK_TRUST * np.array(scores))
    weights = weights[weights > LEAST_WEIGHT] / weights[weights > LEAST_WEIGHT].sum()
    lengths = np.maximum(sweeps * weights, LEAST_SWEEPS).astype(int)
    tasks = list(zip(modes, lengths, rng.integers(2**31, size=len(weights)), strict=False))
    rows, chances = zip(*in_parallel(lambda task: _until_settled(target, *task), tasks), strict=True)
    drawn = _states(np.concatenate(rows))
    lengths = np.array([len(states) for states in rows])
    shares = np.repeat(weights / lengths, lengths)
    return Naming(
        target,
        list(modes[: len(weights)]),
        weights,
        chances=np.tensordot(weights, chances, 1),
        worn=shares @ (drawn.placement <= SPARE),
        same_session=float(shares @ (drawn.shared[:, SESSION] == 0)),
        mirrored=float(shares @ drawn.shared[:, MIRRORED]),
        size=float(shares @ SIZES[drawn.shared[:, SIZE]]),
        log_odds=body_log_odds(target, modes[0], seed),
    )


def _modes_within_reach(
    target: Target, starts: tuple[Start, ...], hints: Hints, rng: np.random.Generator
) -> tuple[Target, list[Mode]]:
    """The search runs again if its best state has taken a limb from someone else."""
    modes = find_modes(target, starts, hints, rng)
    best = max(modes, key=lambda mode: mode[0])[1]
    target = target._replace(log_named=np.where(_out_of_reach(target, best), -np.inf, target.log_named))
    possible = [(score, state) for score, state in modes if chain.log_joint(target, state) > -np.inf]
    if chain.log_joint(target, best) == -np.inf:
        possible += find_modes(target, starts, hints, rng)
    return target, possible


def _out_of_reach(target: Target, best: State) -> np.ndarray:
    """(track, part): too far from the middle of the best state to be that part of it, as another person's arm is."""
    named = np.flatnonzero(best.placement < SPARE)
    if not len(named):
        return np.zeros(target.log_named.shape, bool)
    apart = target.evidence.apart
    middle = named[apart[np.ix_(named, named)].sum(1).argmin()]
    is_given = target.log_named.max(1) > target.log_unnamed.max(1) + INSISTED
    reach = SIZES[best.shared[SIZE]] * (target.template.distance[best.place[middle]] + STRETCH)
    return (apart[middle, :, None] > reach) & ~is_given[:, None]


def _of_one_body(target: Target, modes: list[Mode]) -> tuple[Target, list[Mode]]:
    """A mode on other tracks than the best one's is another body, with which this must not share its probability."""
    modes = sorted(modes, key=lambda mode: -mode[0])
    named = np.array([state.placement < SPARE for _, state in modes])
    is_another = ~(named & named[0]).any(1) & (2 * named.sum(1) > named[0].sum())
    theirs = named[is_another].any(0)
    kept = [mode for mode, tracks in zip(modes, named, strict=True) if not (tracks & theirs).any()]
    return target._replace(log_named=np.where(theirs[:, None], -np.inf, target.log_named)), kept


def _distinct(modes: list[Mode]) -> list[Mode]:
    """The first few that give different names."""
    by_names: dict[bytes, Mode] = {}
    for score, state in modes:
        by_names.setdefault(np.where(state.placement < SPARE, state.place, -1).tobytes(), (score, state))
    return list(by_names.values())[:MOST_MODES]


def _explore(target: Target, mode: State, sweeps: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    state = mode.copy()
    chain.run(target, state, WARM_UP, seed)
    return chain.run(target, state, np.ones(sweeps), seed + 1)


def _until_settled(target: Target, mode: State, sweeps: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A chain's states and its chances. A short one will do if it finds no name in doubt."""
    rows, _, chances = _explore(target, mode, LEAST_SWEEPS, seed)
    if sweeps > LEAST_SWEEPS and np.minimum(chances, 1 - chances).max() > SETTLED:
        rows, _, chances = _explore(target, mode, sweeps, seed)
    return rows, chances


def _states(rows: np.ndarray) -> State:
    tracks = (rows.shape[-1] - 3) // 2
    return State(*np.split(rows.astype(np.int64), [tracks, 2 * tracks], axis=-1))
