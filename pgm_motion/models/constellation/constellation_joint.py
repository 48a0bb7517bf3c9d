"""A constellation's parameters and its training examples, as one Pyro program."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pgm_motion.data.recording import POSITIONS, Recording
from pgm_motion.models.constellation.constellation_learning import LOOK_VARIANCE, learner_of
from pgm_motion.models.constellation.fitted_constellation import FittedConstellation
from pgm_motion.models.estimation.joint import ROUNDS, AssignedJoint, Priors, Values
from pgm_motion.models.scene import MOST_DETECTION
from pgm_motion.ops.indices import MISSING

SD_WIDTH = 0.5  # of a deviation's prior, in its logarithm


class Moments(NamedTuple):
    """All that some values say of a Gaussian's mean and deviation."""

    number: Tensor
    mean: Tensor
    scatter: Tensor

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        """Along the first axis. NaN is no value."""
        number = (~np.isnan(values)).sum(0)
        mean = np.nansum(values, 0) / number.clip(1)
        scatter = np.nansum((values - mean) ** 2, 0)
        return cls(*(torch.tensor(own, dtype=torch.float64) for own in (number, mean, scatter)))

    def log_likelihood(self, mean: Tensor, deviation: Tensor) -> Tensor:
        squares = self.scatter + self.number * (self.mean - mean) ** 2
        return -(self.number * deviation.log() + squares / (2 * deviation**2)).sum()


class ConstellationJoint(AssignedJoint):
    """It is given the tree, and each example's best assignment. Every part but the root is a `child`.

    The data say nothing of an axis on which a child is not free, or of a `look` beyond those of its space.
    """

    fitted: FittedConstellation

    def __init__(self, fitted: FittedConstellation, recordings: Sequence[Recording], seed: int) -> None:
        self.fitted = fitted
        points = fitted.declaration.points(recordings)[0]
        self.learner = learner_of(fitted, points, recordings, np.random.default_rng(seed))
        variance = np.reshape([part.variance for part in fitted.parts[1:]], (-1, len(fitted.deviation)))
        self.is_free = (variance > 0) & np.isfinite(variance)
        offsets = torch.zeros(variance.shape, dtype=torch.float64)
        looks = offsets.new_zeros(len(fitted.parts), max(len(part.look) for part in fitted.parts))
        usual: dict[str, Any] = {
            "look": dist.Normal(looks, 1.0),
            "look_sd": dist.LogNormal(looks + np.log(LOOK_VARIANCE) / 2, SD_WIDTH),
        }
        if len(offsets):
            usual["detection"] = dist.Beta(offsets.new_ones(len(offsets)), 1.0)
            usual["offset"] = dist.Normal(offsets, torch.as_tensor(fitted.extent))
            usual["offset_sd"] = dist.LogNormal(offsets + torch.as_tensor(fitted.deviation).log(), SD_WIDTH)
        self.priors = Priors(fitted.declaration.priors, usual)
        self.rounds = ROUNDS if fitted.declaration.priors else 1
        self.dims = {
            "detection": ("child",),
            "offset": ("child", "axis"),
            "offset_sd": ("child", "axis"),
            "look": ("part", "component"),
            "look_sd": ("part", "component"),
        }
        self.coords = {"part": fitted.names, "child": fitted.names[1:], "axis": POSITIONS[: variance.shape[1]]}
        self.usual = {name: prior.mean for name, prior in usual.items()}
        self._assign(self.learner.expect(fitted.parts).labels)

    def _assign(self, labels: np.ndarray) -> None:
        parts = self.fitted.parts
        parents = [part.parent for part in parts[1:]]
        places = np.full((*labels.shape, len(self.fitted.deviation)), np.nan)
        looks = np.full((len(labels), *self.usual["look"].shape), np.nan)
        is_seen = labels != MISSING
        for number, part in enumerate(parts):
            cloud = self.learner.clouds[part.space]
            seen = is_seen[:, number]
            places[seen, number] = cloud.places[labels[seen, number]]
            looks[seen, number, : len(part.look)] = cloud.looks[labels[seen, number]]
        self.gaps = Moments.of(np.where(self.is_free, places[:, 1:] - places[:, parents], np.nan))
        self.looks = Moments.of(looks)
        self.seen = torch.tensor(is_seen[:, 1:].sum(0), dtype=torch.float64)
        self.possible = torch.tensor(is_seen[:, parents].sum(0), dtype=torch.float64)

    def __call__(self) -> None:
        values = self.priors.sample()
        pyro.factor("looks", self.looks.log_likelihood(values["look"], values["look_sd"]))
        if "detection" in self.priors.free:
            pyro.sample("seen", dist.Binomial(self.possible, values["detection"]).to_event(1), obs=self.seen)
        if "offset" in values:
            pyro.factor("places", self.gaps.log_likelihood(values["offset"], values["offset_sd"]))

    def starts(self) -> Iterator[list[Values]]:
        yield [self.usual | {"offset": self.gaps.mean, "look": self.looks.mean}]

    def _reassign(self, values: Values) -> None:
        parts = self.averaged(self.as_draws(values)).parts
        self._assign(self.learner.expect(parts).labels)

    def averaged(self, draws: Mapping[str, np.ndarray]) -> FittedConstellation:
        parts = []
        for number, part in enumerate(self.fitted.parts):
            look, look_variance = (own[: len(part.look)] for own in _mixed(draws, "look", number))
            part = part._replace(look=look, look_variance=look_variance)
            if number:
                child = number - 1
                offset, variance = _mixed(draws, "offset", child)
                part = part._replace(
                    offset=np.where(self.is_free[child], offset, part.offset),
                    variance=np.where(self.is_free[child], variance, part.variance),
                    detection=float(draws["detection"][:, child].mean().clip(1 - MOST_DETECTION, MOST_DETECTION)),
                )
            parts.append(part)
        return replace(self.fitted, parts=parts)


def _mixed(draws: Mapping[str, np.ndarray], name: str, row: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of the Gaussians that the draws of a mean and its deviation stand for."""
    means, deviations = draws[name][:, row], draws[f"{name}_sd"][:, row]
    return means.mean(0), means.var(0) + (deviations**2).mean(0)
