"""Passes over a chain of profiles, which use its structure where `hmm` would take the square of its states.

A state is a stage of one profile of one fit, and arrays over states are (stage, fit * profile).
"""

from typing import NamedTuple

import numpy as np

from pgm_motion.ops.compiled import inlined, kernel
from pgm_motion.ops.rows import row_of

LEAST_PULL = 1e-30


class Moves(NamedTuple):
    inside: np.ndarray  # (stage, next stage). What a row lacks of one is the chance of leaving the profile
    entry: np.ndarray  # (stage,)
    following: np.ndarray  # (fit, profile, next profile)
    fresh: np.ndarray  # (fit * profile,): how a chain begins, and how it goes on after a change of fit
    change: float  # the chance of that, on leaving a profile
    pull: np.ndarray = np.ones((1, 1))  # (step, fit * profile): a factor on the odds of entering, after that step
    share: np.ndarray = np.ones((1, 1))  # likewise on leaving, by which the chances again add up to one

    def tilted(self, log_pull: np.ndarray) -> "Moves":
        pull = np.exp(log_pull - log_pull.max(1, keepdims=True)).clip(LEAST_PULL)
        return self._replace(pull=np.ascontiguousarray(pull), share=1 / (pull @ self.onward().T))

    def onward(self) -> np.ndarray:
        """The chance of entering each profile on leaving each, with no tilt."""
        fits, profiles, _ = self.following.shape
        same_fit = np.einsum("fpq,fg->fpgq", self.following, np.eye(fits)).reshape(fits * profiles, -1)
        return (1 - self.change) * same_fit + self.change * self.fresh

    def initial(self) -> np.ndarray:
        """Any stage is as likely as another."""
        return np.outer(np.full(len(self.entry), 1 / len(self.entry)), self.fresh)

    def transition(self) -> np.ndarray:
        """The same chain as a dense matrix."""
        return np.kron(self.inside, np.eye(len(self.fresh))) + np.kron(self.leaving(), self.onward())

    def leaving(self) -> np.ndarray:
        """(stage, next stage), through the end of a profile."""
        return np.outer(1 - self.inside.sum(1), self.entry)


@kernel
def forward(
    moves: Moves, likelihood: np.ndarray, predicted: np.ndarray, initial: np.ndarray, follows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The filtered states; each step's likelihood; and the (step, fit * profile) chances of entering at the next.

    `predicted` is for the first step, and is left for the one after the last.
    """
    steps, stages, width = likelihood.shape
    filtered = np.empty((steps, stages, width))
    totals = np.empty(steps)
    entering = np.empty((steps, width))
    leaving = np.empty(width)
    leave = 1 - moves.inside.sum(1)
    for step in range(steps):
        prior = predicted if follows[step] else initial
        total = 0.0
        for stage in range(stages):
            for profile in range(width):
                filtered[step, stage, profile] = prior[stage, profile] * likelihood[step, stage, profile]
                total += filtered[step, stage, profile]
        totals[step] = total
        leaving[:] = 0.0
        for stage in range(stages):
            for profile in range(width):
                filtered[step, stage, profile] *= 1 / total
                leaving[profile] += leave[stage] * filtered[step, stage, profile]
        _scale(leaving, row_of(moves.share, step))
        _enter(moves, leaving, entering[step])
        _scale(entering[step], row_of(moves.pull, step))
        for stage in range(stages):
            for profile in range(width):
                predicted[stage, profile] = moves.entry[stage] * entering[step, profile]
            for before in range(stage + 1):
                _add(predicted[stage], moves.inside[before, stage], filtered[step, before])
    return filtered, totals, entering


@inlined
def _add(total: np.ndarray, weight: float, values: np.ndarray) -> None:
    for index in range(len(total)):
        total[index] += weight * values[index]


@inlined
def _scale(values: np.ndarray, factors: np.ndarray) -> None:
    """A lone factor stands for no tilt."""
    for index in range(len(values) if len(factors) > 1 else 0):
        values[index] *= factors[index]


@inlined
def _dot(one: np.ndarray, other: np.ndarray) -> float:
    total = 0.0
    for index in range(len(one)):
        total += one[index] * other[index]
    return total


@inlined
def _enter(moves: Moves, leaving: np.ndarray, entering: np.ndarray) -> None:
    fits, profiles, _ = moves.following.shape
    changing = 0.0
    for profile in range(len(leaving)):
        changing += moves.change * leaving[profile]
    for profile in range(len(leaving)):
        entering[profile] = changing * moves.fresh[profile]
    for fit in range(fits):
        own = entering[fit * profiles : (fit + 1) * profiles]
        for profile in range(profiles):
            _add(own, (1 - moves.change) * leaving[fit * profiles + profile], moves.following[fit, profile])


@kernel
def backward(
    moves: Moves,
    likelihood: np.ndarray,
    filtered: np.ndarray,
    totals: np.ndarray,
    follows: np.ndarray,
    later: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Smooth `filtered` in place. `later` is what the steps beyond say of the first of them, and is left likewise.

    Returns the (step, fit * profile) weights of leaving and of entering, whose products count the moves.
    """
    steps, stages, width = filtered.shape
    fits, profiles, _ = moves.following.shape
    left = np.zeros((steps, width))
    entered = np.zeros((steps, width))
    onward = np.empty(width)
    message = np.empty((stages, width))
    leave = 1 - moves.inside.sum(1)
    for step in range(steps - 1, -1, -1):
        is_last = step + 1 < steps and not follows[step + 1]
        if is_last:
            later[:] = 1.0
        for stage in range(stages):
            _add(entered[step], moves.entry[stage], later[stage])
            _add(left[step], leave[stage] * (not is_last), filtered[step, stage])
        _scale(entered[step], row_of(moves.pull, step))
        _scale(left[step], row_of(moves.share, step))
        changed = moves.change * _dot(moves.fresh, entered[step])
        for fit in range(fits):
            own = entered[step, fit * profiles : (fit + 1) * profiles]
            for profile in range(profiles):
                stayed = _dot(moves.following[fit, profile], own)
                onward[fit * profiles + profile] = changed + (1 - moves.change) * stayed
        _scale(onward, row_of(moves.share, step))
        message[:] = 0.0
        for stage in range(stages):
            _add(message[stage], leave[stage], onward)
            for after in range(stage, stages):
                _add(message[stage], moves.inside[stage, after], later[after])
        for stage in range(stages):
            for profile in range(width):
                filtered[step, stage, profile] *= message[stage, profile]
                later[stage, profile] = message[stage, profile] * likelihood[step, stage, profile] / totals[step]
    return left, entered


@kernel
def sample_back(
    moves: Moves, filtered: np.ndarray, entering: np.ndarray, states: np.ndarray, uniform: np.ndarray
) -> np.ndarray:
    """(draw, step) states, one for each `uniform` number. `states` has each draw's at the step after, or -1."""
    steps, stages, width = filtered.shape
    profiles = moves.following.shape[1]
    paths = np.empty(uniform.shape, np.int32)
    leave = 1 - moves.inside.sum(1)
    for step in range(steps - 1, -1, -1):
        for draw in range(len(paths)):
            stage, profile = divmod(states[draw], width)
            rest = uniform[draw, step]
            chosen = -1
            if states[draw] >= 0:
                total = moves.entry[stage] * entering[step, profile]
                for before in range(stage + 1):
                    total += moves.inside[before, stage] * filtered[step, before, profile]
                rest *= total
                for before in range(stage + 1):
                    rest -= moves.inside[before, stage] * filtered[step, before, profile]
                    if chosen < 0 and (rest < 0 or (before == stage and moves.entry[stage] == 0)):
                        chosen = before * width + profile
            for other in range(width if chosen < 0 else 0):
                chance = moves.change * moves.fresh[profile]
                if other // profiles == profile // profiles:
                    chance += (1 - moves.change) * moves.following[
                        other // profiles, other % profiles, profile % profiles
                    ]
                chance *= row_of(row_of(moves.pull, step), profile) * row_of(row_of(moves.share, step), other)
                for before in range(stages):
                    weight = 1.0 if states[draw] < 0 else leave[before] * chance * moves.entry[stage]
                    if rest >= 0 and weight > 0:
                        chosen = before * width + other
                        rest -= weight * filtered[step, before, other]
                if rest < 0:
                    break
            states[draw] = paths[draw, step] = chosen
    return paths
