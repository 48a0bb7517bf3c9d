"""The declaration of a switching linear dynamical system (Fanti 5.4.1)."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator

from pgm_motion.errors import InputError
from pgm_motion.models.schema import Model
from pgm_motion.models.switching.emissions import name_of
from pgm_motion.models.switching.regression import Sharing

OF_LINEAR = ("states", "dynamics", "drift", "emission", "state_noise", "observation_noise")
OF_CHAIN = ("initial", "transition", "effects", "individual_sd", "individual_score")
Setting = Sharing | float | list[Any]


class SwitchingLinear(Model):
    """A Markov chain of regimes, each with linear dynamics and linear observations.

    Each matrix is "learned" for each regime, "shared" by all, or fixed at the value given: one for all regimes, or one
    for each. A number stands for that multiple of the identity, and "fixed" for the identity (for `drift`, zero).

    Attributes:
        regimes: How many there are.
        states: The dimension of the hidden state. By default, the number of channels.
        dynamics: A in the thesis. `drift` is B, `emission` C, `state_noise` Q and `observation_noise` R.
            With fewer states than channels, a "fixed" emission is learned, as an identity would ignore some.
        covariates: The columns of the input, by name or number, on which the switches depend. They are not modelled.
        individuals: Whether each recording's switches have odds of their own, around those of all. Or, for each
            individual, a pattern such as "mouse1_*" that the names of its files match.
        distribution: One from which each regime draws the observations, in place of the linear system: a class of
            Pyro's, its name, or a function that returns one. Each of its arguments has a prior, or a value.
        restarts: How many starts EM climbs from. The likeliest is kept.
        iterations: The most steps of EM from each.
        tolerance: EM stops once the log likelihood of a time step changes by less.
    """

    kind = "switching"
    regimes: int = Field(default=5, ge=1, le=64)
    states: int | None = Field(default=None, ge=1, le=32)
    dynamics: Setting = "learned"
    drift: Setting = "learned"
    emission: Setting = "fixed"
    state_noise: Setting = "learned"
    observation_noise: Setting = "shared"
    covariates: tuple[str | NonNegativeInt, ...] = ()
    individuals: bool | dict[str, str] = False
    distribution: Annotated[str | None, BeforeValidator(name_of)] = None
    restarts: int = Field(default=4, ge=1)
    iterations: int = Field(default=200, ge=1)
    tolerance: float = Field(default=1e-5, gt=0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        changed = [name for name in OF_LINEAR if getattr(self, name) != type(self).model_fields[name].default]
        if self.distribution and changed:
            raise ValueError(f"{changed[0]} does not apply where a distribution gives the observations")
        return self

    @property
    def arguments(self) -> list[str]:
        """Those of its `distribution`."""
        return [name for name in self.priors if name not in OF_CHAIN and self.distribution]

    def sharing(self, name: str) -> Sharing:
        setting = getattr(self, name)
        return setting if setting in ("shared", "learned") else "fixed"

    def fixed(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """A fixed matrix or vector of this shape, for each regime."""
        setting = getattr(self, name)
        try:
            value = np.array(float(name != "drift") if isinstance(setting, str) else setting, float)
            value = value * np.eye(shape[0], shape[1]) if value.ndim == 0 and len(shape) == 2 else value
            value = np.broadcast_to(value, (self.regimes, *shape)).copy()
            if name.endswith("noise"):
                np.linalg.cholesky(value)
        except (ValueError, TypeError):
            kind = "a positive definite covariance" if name.endswith("noise") else "numbers"
            raise InputError(f"{name} must be {kind} of the shape {shape}, or one such for each regime") from None
        return value
