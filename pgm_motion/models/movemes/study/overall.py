"""Whether two groups differ at all: one question about the whole profile of usage and transitions.

The groups' contrast and the residuals are the axes of a space, in which each measure is a vector. If the groups are
alike, the contrast's axis points anywhere among those vectors, however the measures are correlated. If they differ, it
leans towards the vectors of the measures that differ. That is an angular central Gaussian (Tyler 1987).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from scipy.special import expit, logsumexp

from pgm_motion.models.movemes.study.design import GroupProfile
from pgm_motion.models.sites import ENUMERATE

STRENGTHS = 1 - 1 / (1 + np.array([4.0, 16.0, 64.0]))  # of a difference of about 2, 4 and 8 standard errors
NULL_DRAWS = 4000
TIE = 1e-9  # nats


class Leanings(NamedTuple):
    """Each way to differ is a matrix with eigenvalues from zero to one, given as a root: (axis, column)."""

    roots: np.ndarray  # side by side
    way: np.ndarray  # (column,), ascending
    chance: np.ndarray  # (way,), a priori
    is_of_transitions: np.ndarray  # (column,)

    @classmethod
    def of(cls, usage: np.ndarray, transitions: np.ndarray) -> "Leanings":
        """From (axis, measure) vectors. All of the usage may differ, or all transitions, or one moveme."""
        lengths = np.linalg.norm(usage, axis=0)
        singles = usage[:, lengths > 1e-9] / lengths[lengths > 1e-9]
        of_transitions = _spread_root(transitions)
        kinds = [[_spread_root(usage)], [of_transitions], list(singles.T[..., None]) or [usage[:, :1] * 0]]
        roots = [root for kind in kinds for root in kind]
        chance = [1 / (len(kinds) * len(kind)) for kind in kinds for _ in kind]
        way = np.arange(len(roots)).repeat([root.shape[1] for root in roots])
        is_of_transitions = np.array([root is of_transitions for root in roots])
        return cls(np.hstack(roots), way, np.array(chance), is_of_transitions[way])

    def log_bayes_factors(self, directions: np.ndarray) -> np.ndarray:
        """For each direction, were it the contrast's: (direction, axis), or one such for usage and for transitions."""
        directions = directions / np.linalg.norm(directions, axis=-1, keepdims=True)
        in_usage, in_transitions = np.broadcast_to(directions, (2, *directions.shape[-2:])) @ self.roots
        starts = np.flatnonzero(np.diff(self.way, prepend=-1))
        leaning = np.add.reduceat(np.where(self.is_of_transitions, in_transitions, in_usage) ** 2, starts, axis=1)
        volume = np.add.reduceat(np.log1p(-np.outer((self.roots**2).sum(0), STRENGTHS)), starts)
        log_ratio = volume / 2 - len(self.roots) / 2 * np.log1p(-leaning[..., None] * STRENGTHS)
        return logsumexp(log_ratio + np.log(self.chance / len(STRENGTHS))[:, None], axis=(1, 2))


def program(leanings: Leanings, direction: Sequence[float]) -> None:
    """Its density is against the even one on the sphere."""
    differs = pyro.sample("differs", dist.Bernoulli(0.5), infer=ENUMERATE)
    way = pyro.sample("way", dist.Categorical(torch.as_tensor(leanings.chance)), infer=ENUMERATE)
    strength = pyro.sample("strength", dist.Categorical(torch.ones(len(STRENGTHS))), infer=ENUMERATE)
    roots = [torch.as_tensor(leanings.roots[:, leanings.way == number]) for number in range(len(leanings.chance))]
    lean = torch.stack([root @ root.T for root in roots])[way]
    unit = torch.as_tensor(direction)
    precision = torch.eye(len(unit)) - (differs * torch.as_tensor(STRENGTHS)[strength])[..., None, None] * lean
    pyro.factor("direction", precision.logdet() / 2 - len(unit) / 2 * (precision @ unit @ unit).log())


def overall(usage: GroupProfile, transitions: GroupProfile, rng: np.random.Generator) -> tuple[float, float]:
    """The posterior probability of a difference, and the share of shuffles that make it as probable.

    A shuffle keeps its level however skewed the animals are, but a few animals have few shuffles. The program's null
    draws then place it among those that tie.
    """
    leanings = Leanings.of(usage.vectors, transitions.vectors)
    observed = leanings.log_bayes_factors(np.eye(1, len(usage.vectors)))[0]
    shuffled = np.stack([usage.shuffled, transitions.shuffled])
    says_something = (np.linalg.norm(shuffled, axis=2) > 1e-9).all(0)  # a covariate's direction does not
    by_shuffling = leanings.log_bayes_factors(shuffled[:, says_something]) - observed
    by_program = leanings.log_bayes_factors(rng.standard_normal(usage.shuffled.shape)) - observed
    p_value = np.clip(np.mean(by_program > -TIE), np.mean(by_shuffling > TIE), np.mean(by_shuffling > -TIE))
    return float(expit(observed)), float(p_value)


def _spread_root(vectors: np.ndarray) -> np.ndarray:
    values, axes = np.linalg.eigh(vectors @ vectors.T)
    return axes * np.sqrt((values - values[0]) / (values[-1] - values[0] + 1e-12))
