"""Learning a switching linear dynamical system by EM (Fanti 5.4.1.3), with the update that Gibbs sampling shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.cluster.vq import vq

from pgm_motion.data.channels import as_channels
from pgm_motion.errors import InputError
from pgm_motion.models.switching.fitted_switching import FittedSwitching
from pgm_motion.models.switching.regression import Regression, RegressionPrior, regress
from pgm_motion.models.switching.smoothing import PairSums, run_smoother
from pgm_motion.models.switching.switching_declaration import SwitchingLinear
from pgm_motion.ops.em import Climb, run_em
from pgm_motion.ops.gaussian import condition
from pgm_motion.ops.gpb2 import Belief, System, run_filter
from pgm_motion.plumbing.progress import steps
from pgm_motion.plumbing.workers import spread

MOST_GROWTH = 100.0  # of the state across the longest gap, beyond which its variance would lose all precision
PRIOR_NOISE = 0.1  # the prior mean of a noise's variance, as a share of the variance of the data's steps


class Sums(NamedTuple):
    """The sufficient statistics of some sequences."""

    first: np.ndarray  # (regime,)
    switches: np.ndarray
    pairs: np.ndarray  # (regime, z, z) of z = (last state, 1, state)
    seen: np.ndarray  # (regime,): steps with an observation
    observed: np.ndarray  # (regime, z, z) of z = (state, observation)


def sums_of(system: System, data: np.ndarray, belief: Belief, pairs: PairSums) -> Sums:
    """A missing channel enters through its conditional moments given the state and the other channels."""
    regimes, channels, states = system.emission.shape
    missing = np.isnan(data)
    observed = np.zeros((regimes, states + channels, states + channels))
    patterns, which = np.unique(missing, axis=0, return_inverse=True) if missing.any() else (missing[:1], None)
    for number, pattern in enumerate(patterns):
        if pattern.all():
            continue
        rows = slice(None) if which is None else which.ravel() == number
        gone = np.flatnonzero(pattern)
        kept = np.flatnonzero(~pattern)
        weight = belief.regime[rows].T
        mean = belief.mean[rows].swapaxes(0, 1)
        known = np.concatenate([mean, np.broadcast_to(data[rows][:, kept], (*weight.shape, len(kept)))], 2)
        moments = (known * weight[..., None]).mT @ known
        moments[:, :states, :states] += np.einsum("tk,tkab->kab", belief.regime[rows], belief.covariance[rows])
        gain, unknown = condition(system.observation_noise, gone, kept)
        lift = np.zeros((regimes, states + channels, states + len(kept)))
        lift[:, np.r_[:states, states + kept]] = np.eye(states + len(kept))
        lift[:, states + gone] = np.concatenate([system.emission[:, gone] - gain @ system.emission[:, kept], gain], 2)
        observed += lift @ moments @ lift.mT
        observed[:, states + gone[:, None], states + gone] += weight.sum(1)[:, None, None] * unknown
    return Sums(belief.regime[0], *pairs, belief.regime[~missing.all(1)].sum(0), observed)


def sums_of_path(system: System, data: np.ndarray, switches: np.ndarray, states: np.ndarray) -> Sums:
    """The statistics of known switches and states."""
    regime = np.eye(len(system.initial))[switches]
    size = states.shape[1]
    z = np.column_stack([states[:-1], np.ones(len(states) - 1), states[1:]])
    pairs = PairSums(regime[:-1].T @ regime[1:], (z * regime[1:].T[..., None]).mT @ z)
    mean = np.broadcast_to(states[:, None], (*regime.shape, size))
    return sums_of(system, data, Belief(regime, mean, np.broadcast_to(0.0, (*mean.shape, size))), pairs)


@dataclass(frozen=True, eq=False)
class SwitchingLearner:
    """A declaration with its data, and the weak priors that take their scale from it."""

    declaration: SwitchingLinear
    sequences: list[np.ndarray]
    guesses: list[np.ndarray]  # of the states
    base: System
    motion: RegressionPrior
    sight: RegressionPrior

    @classmethod
    def of(cls, declaration: SwitchingLinear, given: Sequence[Any]) -> "SwitchingLearner":
        channels = as_channels(given[0], name="sequence 0").shape[1]
        sequences = [as_channels(sequence, channels, f"sequence {number}") for number, sequence in enumerate(given)]
        joined = np.concatenate(sequences)
        regimes = declaration.regimes
        states = declaration.states or channels
        if states < channels and declaration.emission == "fixed":
            declaration = declaration.but(emission="shared")
        if (unseen := np.isnan(joined).all(0)).any():
            raise InputError(f"channel {unseen.argmax()} is missing at every step")
        if len(joined) - len(sequences) < regimes:
            raise InputError(f"too few steps: {len(joined)} in {len(sequences)} sequence(s), for {regimes} regimes")
        middle = dict(enumerate(np.nanmean(joined, axis=0)))
        filled = [
            pd.DataFrame(sequence).interpolate(limit_direction="both").fillna(middle).to_numpy()
            for sequence in sequences
        ]
        emission = declaration.fixed("emission", (channels, states))
        if declaration.sharing("emission") != "fixed" and states < channels:
            emission[:] = np.linalg.svd(np.concatenate(filled), full_matrices=False)[2][:states].T
        guesses = [_guess_states(sequence, emission.mean(0)) for sequence in filled]
        (squares, variance, stepwise) = _scales(guesses)
        (_, seen_variance, seen_stepwise) = _scales(filled)

        def noise(name: str, variances: np.ndarray) -> np.ndarray:
            fixed = declaration.fixed(name, (len(variances),) * 2)
            return fixed if declaration.sharing(name) == "fixed" else fixed * PRIOR_NOISE * variances

        uniform = np.full(regimes, 1 / regimes)
        base = System(
            initial=uniform,
            transition=np.tile(uniform, (regimes, 1)),
            initial_mean=np.tile(np.concatenate(guesses).mean(0), (regimes, 1)),
            initial_covariance=np.tile(np.diag(variance), (regimes, 1, 1)),
            dynamics=declaration.fixed("dynamics", (states, states)),
            drift=declaration.fixed("drift", (states,)),
            state_noise=noise("state_noise", stepwise),
            emission=emission,
            observation_noise=noise("observation_noise", seen_stepwise),
        )
        motion = Regression(np.concatenate([base.dynamics, base.drift[..., None]], 2), base.state_noise)
        sight = RegressionPrior.around(Regression(base.emission, base.observation_noise), squares, seen_variance)
        return cls(
            declaration,
            sequences,
            guesses,
            base,
            RegressionPrior.around(motion, np.append(squares, 1), variance),
            sight,
        )

    @cached_property
    def longest_gap(self) -> int:
        """The most steps from one value of a channel to the next."""
        seen = (np.flatnonzero(np.r_[True, ~np.isnan(column), True]) for data in self.sequences for column in data.T)
        return max(int(np.diff(seen_at).max()) for seen_at in seen)

    def update(self, system: System, per_sequence: Sequence[Sums], rng: np.random.Generator | None = None) -> System:
        """The M-step or, with `rng`, a draw from the parameters' conditionals. The first state's prior stays wide."""
        sums = Sums(*(np.sum(terms, axis=0) for terms in zip(*per_sequence, strict=True)))
        sharing = self.declaration.sharing
        states = system.drift.shape[1]
        columns = [sharing("dynamics")] * states + [sharing("drift")]
        motion = regress(
            sums.pairs, sums.switches.sum(0), system.state_noise, self.motion, columns, sharing("state_noise"), rng
        )
        columns = [sharing("emission")] * states
        sight = regress(
            sums.observed, sums.seen, system.observation_noise, self.sight, columns, sharing("observation_noise"), rng
        )
        counts = np.vstack([sums.first, sums.switches]) + 1
        chances = counts if rng is None else rng.gamma(counts)
        chances = chances / chances.sum(1, keepdims=True)
        dynamics = motion.coefficients[..., :-1]
        drift = motion.coefficients[..., -1]
        if rng is None and sharing("dynamics") != "fixed":
            radius = np.abs(np.linalg.eigvals(dynamics)).max(1)
            dynamics = dynamics / np.maximum(radius / MOST_GROWTH ** (1 / self.longest_gap), 1)[:, None, None]
        return System(chances[0], chances[1:], *system[2:4], dynamics, drift, motion.noise, *sight)

    def start(self, rng: np.random.Generator, *, by_level: bool = False) -> System:
        """Fit to regimes that cluster where the guessed states are, or how they move in a window of random length."""
        window = int(rng.integers(2, 16))
        regimes = self.declaration.regimes
        moves = [
            pd.DataFrame(np.diff(guess, axis=0, prepend=guess[:1])).rolling(window, 1, center=True)
            for guess in self.guesses
        ]
        features = np.vstack([np.hstack([rolling.mean(), rolling.std(ddof=0)]) for rolling in moves])
        features = np.vstack(self.guesses) if by_level else features
        features = features / np.where(features.std(0) > 0, features.std(0), 1)
        centres = features[rng.choice(len(features), regimes, replace=False)]
        for _ in range(5):
            nearest = vq(features, centres)[0]
            centres = np.array(
                [features[nearest == k].mean(0) if (nearest == k).any() else centres[k] for k in range(regimes)]
            )
        switches = np.split(nearest, np.cumsum([len(guess) for guess in self.guesses]))
        sums = [sums_of_path(self.base, *path) for path in zip(self.sequences, switches, self.guesses, strict=False)]
        # The guesses explain the observations exactly, which would leave EM no observation noise to grow from.
        return self.update(self.base, sums)._replace(observation_noise=self.base.observation_noise)

    def step(self, system: System) -> tuple[System, float]:
        """One iteration of EM. Also returns the old parameters' log likelihood for each time step."""
        sums = []
        total = 0.0
        for data in self.sequences:
            filtered, log_likelihood = run_filter(system, data)
            sums.append(sums_of(system, data, *run_smoother(system, filtered)))
            total += log_likelihood.sum()
        return self.update(system, sums), total / sum(map(len, self.sequences))

    def fit(self, seed: int) -> FittedSwitching:
        declaration = self.declaration
        count = sum(map(len, self.sequences))
        may_settle = declaration.dynamics not in ("fixed", 1)  # each regime at a level of its own

        def climb(number: int) -> Climb[System]:
            start = self.start(np.random.default_rng([seed, number]), by_level=number % 3 == 1 and may_settle)
            return run_em(self.step, start, iterations=declaration.iterations, tolerance=declaration.tolerance)

        climbs = list(steps(spread(climb, range(declaration.restarts)), "Fitting dynamics", declaration.restarts))
        best = max(climbs, key=lambda result: result.objectives[-1])
        return FittedSwitching(
            declaration, best.parameters, tuple(count * result.objectives[-1] for result in climbs), best.converged
        )


def _guess_states(filled: np.ndarray, emission: np.ndarray) -> np.ndarray:
    """Invert the emission, and let the directions that it does not see start as the visible ones' earlier values."""
    states = filled @ np.linalg.pinv(emission).T
    rank = np.linalg.matrix_rank(emission)
    axes = np.linalg.svd(emission)[2]
    for number, hidden in enumerate(axes[rank:] if rank else ()):
        earlier = np.maximum(np.arange(len(states)) - 1 - number // rank, 0)
        states = states + np.outer(states[earlier] @ axes[number % rank], hidden)
    return states


def _scales(sequences: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    """Each column's mean square, variance and variance of steps, kept above zero for a constant one."""
    joined = np.concatenate(sequences)
    moves = np.concatenate([np.diff(sequence, axis=0) for sequence in sequences])
    squares = (joined**2).mean(0)
    squares = np.where(squares > 0, squares, squares.max() or 1.0)
    variance = np.where(joined.var(0) > 1e-20 * squares, joined.var(0), 1e-2 * squares)
    return squares, variance, np.maximum((moves**2).mean(0), 1e-6 * variance)
