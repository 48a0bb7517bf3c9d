"""The switching linear dynamical system (Fanti 5.4.1): its declaration, and what fitting returns."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xarray as xr

from pgm_motion.data.netcdf import stamp, write_netcdf
from pgm_motion.errors import InputError
from pgm_motion.files import PathLike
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


def as_channels(sequence: Any, channels: int | None = None, name: str = "the sequence") -> np.ndarray:
    """Return (step, channel) floats, from that shape or from (step,)."""
    try:
        data = np.asarray(sequence, float)
    except (TypeError, ValueError):
        raise InputError(f"{name} is not an array of numbers") from None
    data = data[:, None] if data.ndim == 1 else data
    if data.ndim != 2 or not data.size or data.shape[1] != (channels or data.shape[1]):
        raise InputError(f"{name} has the shape {data.shape}, and not (step, {channels or 'channel'})")
    if np.isinf(data).any():
        raise InputError(f"{name} is infinite at step {np.isinf(data).any(1).argmax()}; mark missing values with NaN")
    return data


@dataclass(frozen=True, eq=False)
class FittedSwitching:
    """`restarts` is the log likelihood that each start of EM reached; if they differ much, the fit is in doubt."""

    declaration: SwitchingLinear
    system: System
    restarts: tuple[float, ...] = ()
    converged: bool = True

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

    def save(self, path: PathLike) -> None:
        """Write the model as NetCDF, for `pgm_motion.load`."""
        variables = {name: (dims, getattr(self.system, name)) for name, dims in DIMS.items()}
        attrs = {"declaration": self.declaration.model_dump_json(), "converged": int(self.converged)}
        dataset = xr.Dataset(variables | {"log_likelihood": (("restart",), np.array(self.restarts))}, attrs=attrs)
        write_netcdf(stamp(xr.DataTree(dataset), "switching"), path)

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> Self:
        system = System(*(dataset[name].transpose(*dims).to_numpy() for name, dims in DIMS.items()))
        declaration = SwitchingLinear(**json.loads(dataset.attrs["declaration"]))
        return cls(
            declaration, system, tuple(dataset["log_likelihood"].values.tolist()), bool(dataset.attrs["converged"])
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
