"""The switching linear dynamical system (Fanti 5.4.1): what fitting returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xarray as xr

from pgm_motion.data.channels import as_channels
from pgm_motion.errors import InputError
from pgm_motion.models.fitted import Fitted, saved_settings
from pgm_motion.models.switching.declaration import SwitchingLinear
from pgm_motion.models.switching.filtering import Belief, System, run_filter
from pgm_motion.models.switching.smoothing import run_smoother

if TYPE_CHECKING:
    from pgm_motion.models.switching.program import SwitchingProgram

DIMS = {
    "initial": ("regime",),
    "transition": ("regime", "next_regime"),
    "initial_mean": ("regime", "state"),
    "initial_covariance": ("regime", "state", "other_state"),
    "dynamics": ("regime", "state", "other_state"),
    "drift": ("regime", "state"),
    "state_noise": ("regime", "state", "other_state"),
    "emission": ("regime", "channel", "state"),
    "observation_noise": ("regime", "channel", "other_channel"),
}


@dataclass(frozen=True, eq=False, repr=False)
class FittedSwitching(Fitted):
    """`restarts` is the log likelihood that each start of EM reached; if they differ much, the fit is in doubt.

    `channels` has their names, if the training data had any.
    """

    declaration: SwitchingLinear
    system: System
    restarts: tuple[float, ...] = ()
    converged: bool = True
    channels: list[str] = field(default_factory=list)

    def describe(self) -> str:
        regimes, channels, states = self.system.emission.shape
        return f"{regimes} regimes, {states} states, {channels} channels"

    def filter(self, sequence: Any) -> xr.Dataset:
        """The regime's probabilities and the state's moments at each step, given the steps up to it."""
        return _as_dataset(*run_filter(self.system, self._checked(sequence)))

    def smooth(self, sequence: Any) -> xr.Dataset:
        """The same, given all steps."""
        filtered, log_likelihood = run_filter(self.system, self._checked(sequence))
        return _as_dataset(run_smoother(self.system, filtered)[0], log_likelihood)

    def forecast(self, sequence: Any, steps: int) -> xr.Dataset:
        """The regime's probabilities and the observation's moments at each of the steps that follow."""
        data = self._checked(sequence)
        belief = run_filter(self.system, np.pad(data, ((0, steps), (0, 0)), constant_values=np.nan))[0]
        regime, mean, covariance = (array[len(data) :] for array in belief)
        emission = self.system.emission
        seen = Belief(
            regime,
            np.einsum("kca,tka->tkc", emission, mean),
            emission @ covariance @ emission.mT + self.system.observation_noise,
        )
        moments = zip([("step", "channel"), ("step", "channel", "other_channel")], seen.collapsed(), strict=True)
        return xr.Dataset(
            {
                "regime_probability": (("step", "regime"), regime),
                **dict(zip(("mean", "covariance"), moments, strict=True)),
            }
        )

    def program(self) -> "SwitchingProgram":
        """The model as a Pyro program, at these parameters."""
        from pgm_motion.models.switching.program import SwitchingProgram  # importing Pyro takes seconds

        return SwitchingProgram(self.system)

    def simulate(self, steps: int, /, *, seed: int = 0) -> np.ndarray:
        """Draw (step, channel) observations from the program."""
        from pgm_motion.models.sites import seeded

        with seeded(seed):
            return self.program()(steps).numpy()

    def parameters(self) -> xr.DataTree:
        variables = {name: (dims, getattr(self.system, name)) for name, dims in DIMS.items()}
        variables["log_likelihood"] = ("restart",), np.array(self.restarts)
        named = {"channel": self.channels} if self.channels else {}
        return xr.DataTree(xr.Dataset(variables, named, {"converged": int(self.converged)}))

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> Self:
        saved = tree.to_dataset()
        return cls(
            SwitchingLinear(**saved_settings(tree)),
            System(*(saved[name].transpose(*dims).to_numpy() for name, dims in DIMS.items())),
            tuple(saved["log_likelihood"].values.tolist()),
            bool(saved.attrs["converged"]),
            [str(name) for name in saved["channel"].values] if "channel" in saved.coords else [],
        )

    def _checked(self, sequence: Any) -> np.ndarray:
        return as_channels(sequence, self.system.emission.shape[1])


def _as_dataset(belief: Belief, log_likelihood: np.ndarray) -> xr.Dataset:
    mean, covariance = belief.collapsed()
    if not np.isfinite(log_likelihood).all():
        step = np.isfinite(log_likelihood).argmin()
        raise InputError(f"the dynamics grow too large across the gap before step {step}; split the sequence there")
    return xr.Dataset(
        {
            "regime_probability": (("step", "regime"), belief.regime),
            "mean": (("step", "state"), mean),
            "covariance": (("step", "state", "other_state"), covariance),
            "log_likelihood": ("step", log_likelihood),
        }
    )
