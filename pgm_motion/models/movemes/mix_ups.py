"""The tracker's lapses, in which keypoints lie on the wrong parts.

That stretches the bones, which no posture does: hunching, sitting and being seen end on can only shorten them.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist
from scipy.special import gammaln

from pgm_motion.models.movemes.markov import Chain

if TYPE_CHECKING:
    from torch import Tensor

BONE_ERROR = 0.2  # twice the mean stretch of a bone's log length on this animal, unless training shows more
OTHER_BUILD = 1.4  # times as long may a bone be on another animal
MIXED_UP = 4.0  # times that, in a lapse
LAPSE_SECONDS = 20.0  # between the starts and ends of lapses
LOOKS = 2.0  # that a bone gives in a second
MOST_BONES = 10  # more of them err together
BLUR = 0.15  # radii, added to a length so that the logarithm of a short one is not all noise
LEAST_STRETCH = 1e-3


@dataclass(frozen=True, eq=False)
class MixUps(Chain):
    """Its second state is a lapse. A step's mean stretch is gamma distributed."""

    mean: np.ndarray
    shape: float

    @classmethod
    def of(cls, bone_error: float, parts: int, rate: float) -> Self:
        leave = min(1 / (LAPSE_SECONDS * rate), 0.5)
        transition = np.array([[1 - leave, leave], [leave, 1 - leave]])
        mean = bone_error / 2 * np.array([1, MIXED_UP])
        return cls(np.array([0.99, 0.01]), transition, np.arange(2), 1.0, mean, min(parts, MOST_BONES) * LOOKS / rate)

    def log_likelihood(self, observed: np.ndarray) -> np.ndarray:
        ratio = self.shape * observed[:, None] / self.mean
        return self.shape * np.log(ratio) - ratio - np.log(observed[:, None]) - gammaln(self.shape)

    def emission(self, state: "Tensor") -> Any:
        import torch
        from pyro.distributions import Gamma

        return Gamma(self.shape, self.shape / torch.as_tensor(self.mean)[state])


def bones_of(poses: np.ndarray, template: np.ndarray) -> np.ndarray:
    """(part, part) usual lengths, or zero: those of the tree of the shortest and steadiest distances."""
    lengths = np.ma.masked_invalid(np.linalg.norm(poses[:, :, None] - poses[:, None], axis=3))
    usual = np.where(lengths.count(0) > 0, np.ma.median(lengths, axis=0).data, cdist(template, template)) + 1e-9
    looseness = np.abs(lengths - usual).mean(0).filled(usual.max()) + 0.05 * usual
    return usual * (minimum_spanning_tree(looseness).toarray() > 0)


def own_bones(sample: np.ndarray, bones: np.ndarray) -> np.ndarray:
    """Those of a recording's animal, which may be of another build."""
    one, other = np.nonzero(bones)
    lengths = np.ma.median(np.ma.masked_invalid(np.linalg.norm(sample[:, one] - sample[:, other], axis=2)), axis=0)
    own = bones.copy()
    own[one, other] *= (lengths / bones[one, other]).filled(1).clip(1, OTHER_BUILD)
    return own


def stretch_of(poses: np.ndarray, bones: np.ndarray, radius: float) -> np.ndarray:
    """The mean of how much each pose's bones are too long, as logarithms."""
    one, other = np.nonzero(bones)
    lengths = np.linalg.norm(poses[:, one] - poses[:, other], axis=2)
    stretches = np.log((lengths + BLUR * radius) / (bones[one, other] + BLUR * radius)).clip(0)
    return np.nansum(stretches, axis=1) / np.isfinite(stretches).sum(1).clip(1)
