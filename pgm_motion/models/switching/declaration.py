"""The declaration of a switching linear dynamical system (Fanti 5.4.1)."""

from typing import Any

import numpy as np
from pydantic import Field

from pgm_motion.errors import InputError
from pgm_motion.models.schema import Model
from pgm_motion.models.switching.regression import Sharing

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
    restarts: int = Field(default=4, ge=1)
    iterations: int = Field(default=200, ge=1)
    tolerance: float = Field(default=1e-5, gt=0)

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
