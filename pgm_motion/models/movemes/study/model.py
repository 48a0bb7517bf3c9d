"""Which of some measures differ between groups: a hierarchical model in which the animal is the unit.

The study has a share of measures that differ, a typical size of a difference, and a typical noise. Given those three,
each measure is a conjugate linear model. So the posterior is exact on their grid, and its draws are independent.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.linalg import null_space
from scipy.special import expit, softmax

if TYPE_CHECKING:
    from torch import Tensor

SHARES = np.array([0.0, 0.03, 0.1, 0.3, 0.6])
SHARE_CHANCES = np.array([0.8, 0.1, 0.05, 0.03, 0.02])  # most are on none, which keeps null studies quiet
EFFECTS = np.array([1.0, 1.5, 2.5, 4.0])  # a group's deviation, in those of its animals
NOISES = np.geomspace(1e-6, 0.3, 30)  # the scale of the measures' inverse-gamma variances
NOISE_SHAPE = 1.5


class Design(NamedTuple):
    """What no measure's own level, nor any animal's that is in several groups, can explain."""

    contrasts: np.ndarray  # (contrast, row), orthonormal
    groups: np.ndarray  # (contrast, group)

    @classmethod
    def of(cls, group: np.ndarray, animal: np.ndarray) -> "Design":
        """Each row is one animal in one group. Animals are their own controls if that still tells all groups apart."""
        members = np.eye(group.max() + 1)[group]
        within = null_space(np.eye(animal.max() + 1)[animal].T).T
        is_paired = len(within) >= members.shape[1] and np.linalg.matrix_rank(within @ members, 1e-9) == group.max()
        contrasts = within if is_paired else null_space(np.ones((1, len(group)))).T
        return cls(contrasts, contrasts @ members)


class Draws(NamedTuple):
    share: np.ndarray  # (draw,)
    effect_size: np.ndarray
    differs: np.ndarray  # (draw, measure)
    effect: np.ndarray  # (draw, measure, group)


def program(design: Design, measures: int, observed: "Tensor | None" = None) -> "Tensor":
    """The Pyro program. `observed` is (measure, contrast)."""
    import pyro  # importing it takes seconds
    import pyro.distributions as dist
    import torch

    def choose(name: str, values: np.ndarray, chances: np.ndarray) -> "Tensor":
        index = pyro.sample(name, dist.Categorical(torch.as_tensor(chances)), infer={"enumerate": "parallel"})
        return torch.as_tensor(values)[index]

    share = choose("share", SHARES, SHARE_CHANCES)
    size = choose("effect_size", EFFECTS, np.ones(len(EFFECTS)))
    noise = choose("noise", NOISES, np.ones(len(NOISES)))
    groups = torch.as_tensor(design.groups)
    with pyro.plate("measure", measures):
        differs = pyro.sample("differs", dist.Bernoulli(share), infer={"enumerate": "parallel"})
        deviation = pyro.sample("variance", dist.InverseGamma(NOISE_SHAPE, noise)).sqrt()
        effect = pyro.sample("effect", dist.Normal(groups.new_zeros(groups.shape[1]), 1.0).to_event(1))
        mean = (differs * size * deviation)[..., None] * (effect @ groups.T)
        return pyro.sample("contrasts", dist.Normal(mean, deviation[..., None]).to_event(1), obs=observed)


def log_evidence(design: Design, observed: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
    """Each measure's (noise, measure) log density but for a constant, and the scale of its variance's posterior."""
    covariance = np.eye(len(design.groups)) + size**2 * design.groups @ design.groups.T
    squares = (observed * np.linalg.solve(covariance, observed.T).T).sum(1)
    scale = NOISES[:, None] + squares / 2
    shape = NOISE_SHAPE + len(covariance) / 2
    return NOISE_SHAPE * np.log(NOISES)[:, None] - shape * np.log(scale) - np.linalg.slogdet(covariance)[1] / 2, scale


def sample(design: Design, observed: np.ndarray, count: int, rng: np.random.Generator) -> Draws:
    same = log_evidence(design, observed, 0.0)[0]
    apart, scales = map(np.array, zip(*(log_evidence(design, observed, size) for size in EFFECTS), strict=True))
    shares = SHARES[:, None, None, None]
    with np.errstate(divide="ignore"):
        if_apart = np.log(shares) + apart  # (share, size, noise, measure)
    if_same = np.log1p(-shares) + same
    log_joint = np.logaddexp(if_apart, if_same).sum(-1) + np.log(SHARE_CHANCES)[:, None, None]
    cell = np.unravel_index(rng.choice(log_joint.size, count, p=softmax(log_joint).ravel()), log_joint.shape)
    differs = rng.random((count, len(observed))) < expit(if_apart - if_same)[cell]
    variance = scales[cell[1:]] / rng.gamma(NOISE_SHAPE + len(design.groups) / 2, size=differs.shape)
    groups = design.groups
    covariance = np.linalg.inv(groups.T @ groups + np.eye(groups.shape[1]) / EFFECTS[:, None, None] ** 2)
    noise = rng.standard_normal((*differs.shape, groups.shape[1])) @ np.linalg.cholesky(covariance).mT[cell[1]]
    effect = (observed @ groups @ covariance)[cell[1]] + np.sqrt(variance)[..., None] * noise
    return Draws(SHARES[cell[0]], EFFECTS[cell[1]], differs, effect * differs[..., None])
