"""A Gaussian body's phases and its labeled training poses, as one Pyro program."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from scipy.special import softmax

from pgm_motion.data.recording import Recording
from pgm_motion.errors import InputError
from pgm_motion.models.body.frames.gaussian.gaussian_body import ANYWHERE, GaussianBody
from pgm_motion.models.body.frames.gaussian.mixture import Mixture, log_joint
from pgm_motion.models.body.learning.supervised import centred
from pgm_motion.models.body.learning.training import training_poses
from pgm_motion.models.estimation.joint import ROUNDS, AssignedJoint, Priors, Values
from pgm_motion.ops.incomplete import conditional_moments

MEAN_WIDTH = 3.0  # of the prior, in root mean squares of each feature
SCALINGS = 1000


class BodyJoint(AssignedJoint):
    """The covariances are those of EM, with the centroid, scale and speed integrated out.

    As in a step of EM, it is given each pose's chances of the phases. So a gradient costs no more for more poses.
    """

    fitted: GaussianBody

    def __init__(self, fitted: GaussianBody, recordings: Sequence[Recording]) -> None:
        self.fitted = fitted
        poses = training_poses(fitted.declaration.but(parts=fitted.parts, leave_out=()), recordings).poses
        self.poses = centred(poses, fitted.dimensions).reshape(len(poses), -1)
        self.covariance = fitted.marginal_covariance(ANYWHERE * fitted.radius)
        self.start = {"weights": torch.tensor(fitted.weights), "means": torch.tensor(fitted.means)}
        self.around = self.start["means"].flatten(1)
        usual = {
            "weights": dist.Dirichlet(torch.ones_like(self.start["weights"])),
            "means": dist.Normal(0 * self.start["means"], MEAN_WIDTH * torch.as_tensor(fitted.spread)),
        }
        self.priors = Priors(fitted.declaration.priors, usual)
        if "weights" in self.priors.fixed and not self.priors.fixed["weights"].all():
            raise InputError("priors: a phase cannot have the weight zero; declare fewer phases")
        if len(fitted.weights) == 1:
            self.priors = self.priors.given({"weights": self.start["weights"]})
        self.rounds = ROUNDS if fitted.declaration.priors and len(fitted.weights) > 1 else 1
        self.dims = {"weights": ("phase",), "means": ("phase", "part", "feature")}
        self.coords = {"part": fitted.parts, "feature": fitted.features}
        self._share_poses()

    def _share_poses(self) -> None:
        """Each phase's poses come down to their count, and the gradient and curvature of their density in its mean."""
        values = self.start | self.priors.fixed
        mixture = Mixture(values["weights"].numpy(), values["means"].flatten(1).numpy(), self.covariance)
        no_translation = np.empty((self.poses.shape[1], 0))  # the covariances have it
        chances = softmax(log_joint(self.poses, mixture, no_translation), axis=1)
        self.counts = torch.as_tensor(chances.sum(0))
        pulls, precisions = [], []
        for share, mean, covariance in zip(chances.T, self.around.numpy(), self.covariance, strict=True):
            _, filled, unknown = conditional_moments(self.poses, mean, covariance, share.copy())
            precision = np.linalg.inv(covariance)
            pulls.append(precision @ (share @ (filled - mean)))
            precisions.append(share.sum() * precision - precision @ unknown @ precision)
        self.pull, self.precision = torch.as_tensor(np.array(pulls)), torch.as_tensor(np.array(precisions))

    def __call__(self) -> None:
        values = self.priors.sample()
        pyro.factor("phases", self.counts.xlogy(values["weights"]).sum())
        shift = values["means"].flatten(1) - self.around
        pyro.factor("poses", (shift * (self.pull - (self.precision @ shift[..., None])[..., 0] / 2)).sum())

    def starts(self) -> Iterator[list[Values]]:
        yield [self.start]

    def _reassign(self, values: Values) -> None:
        self.start = self.start | values
        self._share_poses()

    def presented(self, values: Values) -> Values:
        """A pose may be anywhere, so each mean is given from its centroid."""
        if "means" not in values:
            return values
        is_position = torch.arange(len(self.fitted.features)) < self.fitted.dimensions
        return values | {"means": values["means"] - values["means"].mean(1, keepdim=True) * is_position}

    def averaged(self, draws: Mapping[str, np.ndarray]) -> GaussianBody:
        means = draws["means"].reshape(len(draws["means"]), *self.around.shape)
        departures = (means - means.mean(0)).swapaxes(0, 1)
        covariance = self.fitted.mixture.covariance + departures.mT @ departures / len(means)
        mixture = Mixture(draws["weights"].mean(0), means.mean(0), covariance)
        return replace(self.fitted, mixture=mixture, transition=_with_shares(self.fitted.transition, mixture.weight))


def _with_shares(transition: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The nearest chain that spends these shares of its time in each state, by Sinkhorn's scaling."""
    for _ in range(SCALINGS):
        transition = transition * shares / (shares @ transition)
        transition /= transition.sum(1, keepdims=True)
    return transition
