"""A model's parameters and its training data, as one Pyro program."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
import pyro
import pyro.distributions as dist
import torch
import xarray as xr
from torch import Tensor

from pgm_motion.errors import InputError, suggest
from pgm_motion.models.fitted import Fitted
from pgm_motion.models.priors import distribution_of

Values = dict[str, Tensor]
PROBES = 64  # draws by which a prior is seen to keep within its parameter's range
ROUNDS = 3  # of an `AssignedJoint` with declared priors


class Joint(ABC):
    """Call it with no arguments. Its continuous sites are the parameters, and any discrete ones are summed out.

    Attributes:
        fitted: The model's own fast fit, from which every recipe starts.
        priors: Of its parameters.
        dims: The names of each parameter's dimensions.
        coords: Labels along those.
        rounds: How often to find the mode. More than once suits a program that is given a draw of its hidden path.
        has_mode: Whether that mode is a fair estimate, as it is not where a parameter is the spread of other sites.
        is_compiled: Whether to record it and replay it.
    """

    fitted: Fitted
    priors: "Priors"
    dims: Mapping[str, Sequence[str]]
    coords: Mapping[str, Sequence[Any]]
    rounds = 1
    has_mode = True
    is_compiled = True

    @abstractmethod
    def __call__(self) -> Any: ...

    @abstractmethod
    def starts(self) -> Iterator[list[Values]]:
        """For each climb to a mode, the starts of which it takes the likeliest. A site without one has a prior draw."""

    @abstractmethod
    def fitted_at(self, values: Values) -> Fitted:
        """The model with these values of its sampled parameters."""

    def fitted_over(self, centre: Values, draws: Mapping[str, np.ndarray]) -> Fitted:
        """The model to keep beside these (draw, ...) parameters. By default, `infer` makes variants of it from them."""
        return self.fitted_at(centre)

    def again(self, values: Values, rng: np.random.Generator) -> Self:
        """The program for a further round or chain, which starts from these values."""
        return self

    def presented(self, values: Values) -> Values:
        """The same parameters, in the form that says most where several mean the same."""
        return values

    def observations(self, draws: Values, rng: np.random.Generator) -> dict[str, xr.Dataset]:
        """ArviZ's `observed_data`, `log_likelihood` and `posterior_predictive`, for (chain, draw, ...) parameters."""
        return {}


class AveragedJoint(Joint):
    """Of a model that takes in its parameters' doubt: each frame or clip has them integrated out."""

    @abstractmethod
    def averaged(self, draws: Mapping[str, np.ndarray]) -> Fitted:
        """The model that predicts as these (draw, ...) parameters do together. One that is fixed has one draw."""

    def as_draws(self, values: Values) -> dict[str, np.ndarray]:
        """One of each of these, and of each that is fixed."""
        return {name: own.numpy()[None].copy() for name, own in (values | self.priors.fixed).items()}

    def fitted_at(self, values: Values) -> Fitted:
        return self.averaged(self.as_draws(values))

    def fitted_over(self, centre: Values, draws: Mapping[str, np.ndarray]) -> Fitted:
        return self.averaged({**self.as_draws({}), **draws})


class AssignedJoint(AveragedJoint):
    """It is given what each observation belongs to. Only declared priors can move that far from what EM found."""

    @abstractmethod
    def _reassign(self, values: Values) -> None:
        """Find that anew, under these parameters."""

    def again(self, values: Values, rng: np.random.Generator) -> Self:
        """All chains have the last round's."""
        if self.rounds == 1:
            return self
        further = copy(self)
        further.rounds -= 1
        further._reassign(values)
        return further


class Priors:
    """The parameters of one program, with their declared priors or else their usual ones."""

    def __init__(self, declared: Mapping[str, Any], usual: Mapping[str, Any]) -> None:
        """Each `usual` distribution also gives its parameter's shape and range."""
        if unknown := [name for name in declared if name not in usual]:
            raise InputError(f"priors: the model learns no {unknown[0]!r}; {suggest(unknown[0], usual)}")
        self.fixed: Values = {}
        self.free: dict[str, Any] = {}
        for name, default in usual.items():
            prior = declared.get(name, default)
            try:
                if isinstance(prior, float | list):
                    self.fixed[name] = torch.tensor(prior, dtype=torch.float64).expand(default.shape())
                else:
                    self.free[name] = _shaped(
                        distribution_of(prior) if isinstance(prior, str) else prior, default.shape()
                    )
            except (RuntimeError, ValueError, TypeError):
                raise InputError(
                    f"priors: {name} = {prior!r} does not fit its shape, {tuple(default.shape())}"
                ) from None
            if name in declared:
                self._check_range(name, prior, default.support)

    def _check_range(self, name: str, prior: Any, support: Any) -> None:
        if name in self.free and self.free[name].support.is_discrete:
            raise InputError(f"priors: {name} is continuous, and {prior!r} is not")
        values = self.fixed[name] if name in self.fixed else self.free[name].sample((PROBES,))
        if not support.check(values).all():
            raise InputError(f"priors: {name} = {prior!r} goes beyond its range, which is {support}")

    def given(self, values: Values) -> "Priors":
        """With these parameters fixed too."""
        fewer = copy(self)
        fewer.fixed = self.fixed | values
        fewer.free = {name: prior for name, prior in self.free.items() if name not in values}
        return fewer

    def sample(self) -> Values:
        return {name: pyro.sample(name, prior) for name, prior in self.free.items()} | self.fixed


def _shaped(prior: Any, shape: torch.Size) -> dist.TorchDistribution:
    whole = prior.expand(shape[: len(shape) - prior.event_dim]).to_event()
    if whole.shape() != shape:
        raise ValueError
    return whole
