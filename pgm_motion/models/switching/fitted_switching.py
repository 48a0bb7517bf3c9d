"""The switching linear dynamical system (Fanti 5.4.1): what fitting returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xarray as xr

from pgm_motion.data.channels import as_channels, read_channels
from pgm_motion.errors import InputError, suggest
from pgm_motion.models.drivers import Covariates, without_gaps
from pgm_motion.models.fitted import Fitted, saved_settings
from pgm_motion.models.origin import Origin
from pgm_motion.models.switching.sequences import Bound, Split
from pgm_motion.models.switching.smoothing import run_smoother
from pgm_motion.models.switching.switching_declaration import SwitchingLinear
from pgm_motion.ops.gpb2 import Belief, System, run_filter

if TYPE_CHECKING:
    from torch import Tensor

    from pgm_motion.models.switching.switching_program import SwitchingProgram

FURTHER = "further_"  # before the saved name of each parameter beyond the system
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
    """Attributes:
    system: With covariates or individuals, its transitions are those at their means.
    restarts: The log likelihood that each start of EM reached; if they differ much, the fit is in doubt.
    channels: The names of the input's columns, if the training data had any.
    driving: The numbers of those that are covariates.
    further: The parameters beyond the system: `effects`, `individual_sd`, and a distribution's arguments.
    emitted: How many channels that distribution gives.
    """

    declaration: SwitchingLinear
    system: System
    restarts: tuple[float, ...] = ()
    converged: bool = True
    channels: list[str] = field(default_factory=list)
    driving: tuple[int, ...] = ()
    covariates: Covariates = field(default=Covariates())
    further: dict[str, np.ndarray] = field(default_factory=dict)
    emitted: int = 0
    origin: Origin = field(default=Origin(), kw_only=True)

    def describe(self) -> str:
        regimes, _, states = self.system.emission.shape
        through = self.declaration.distribution or f"{states} states"
        return f"{regimes} regimes, {through}, {self.width} channels" + f", {len(self.driving)} covariates" * bool(
            self.driving
        )

    @property
    def width(self) -> int:
        """The number of channels that it models."""
        return self.emitted or self.system.emission.shape[1]

    @property
    def observed_columns(self) -> list[int]:
        return [column for column in range(self.width + len(self.driving)) if column not in self.driving]

    @property
    def observed_names(self) -> list[str]:
        return [self.channels[column] for column in self.observed_columns] if self.channels else []

    def split(self, sequence: Any) -> Split:
        data = read_channels(sequence).select(self.channels)
        columns = as_channels(data.values, self.width + len(self.driving), data.source)
        covariates = without_gaps(columns[:, self.driving], self.declaration.covariates, data.source)
        return Split(columns[:, self.observed_columns], covariates - self.covariates.mean, data.source)

    def blank(self, steps: int, covariates: Any) -> np.ndarray:
        """(step, column), with nothing observed. By default the covariates are at their means."""
        columns = np.full((steps, self.width + len(self.driving)), np.nan)
        given = self.covariates.mean if covariates is None else as_channels(covariates, len(self.driving), "covariates")
        if covariates is not None and given.shape != (steps, len(self.driving)):
            raise InputError(f"covariates has the shape {given.shape}, and not {(steps, len(self.driving))}")
        columns[:, self.driving] = given
        return columns

    def linear_part(self, split: Split) -> np.ndarray:
        return split.observed[:, : self.system.emission.shape[1]]

    def tensors(self, changed: Mapping[str, Any]) -> "dict[str, Tensor]":
        """Its parameters by the names that their priors have, with these in place of its own."""
        from pgm_motion.models.switching.parameters import as_tensors, values_of  # importing torch takes seconds

        return values_of(self) | as_tensors(changed)

    def bound(self, split: Split, changed: Mapping[str, np.ndarray]) -> Bound:
        if not changed and not self.further:
            return Bound(self.system, split.observed)
        from pgm_motion.models.switching.parameters import bound_of, check_emitted

        values = self.tensors(changed)
        if self.emitted:
            check_emitted(self, values, split)
        return bound_of(self, values, split)

    def filter(self, sequence: Any) -> xr.Dataset:
        """The regime's probabilities and the state's moments at each step, given the steps up to it."""
        return _as_dataset(*self.bound(self.split(sequence), {}).filtered())

    def smooth(self, sequence: Any) -> xr.Dataset:
        """The same, given all steps."""
        bound = self.bound(self.split(sequence), {})
        filtered, log_likelihood = bound.filtered()
        return _as_dataset(run_smoother(bound.system, filtered)[0], log_likelihood)

    def forecast(self, sequence: Any, steps: int) -> xr.Dataset:
        """The regime's probabilities and a linear observation's moments at later steps, at the last covariates."""
        observed, covariates, source = self.split(sequence)
        ahead = (0, steps), (0, 0)
        longer = Split(np.pad(observed, ahead, constant_values=np.nan), np.pad(covariates, ahead, "edge"), source)
        regime, mean, covariance = (array[len(observed) :] for array in run_filter(*self.bound(longer, {}))[0])
        if self.emitted:
            return xr.Dataset({"regime_probability": (("step", "regime"), regime)})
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

    def program(self, **parameters: Any) -> "SwitchingProgram":
        """The model as a Pyro program. Tensors, by the names of their priors, take the place of its own parameters."""
        from pgm_motion.models.switching.switching_program import SwitchingProgram  # importing Pyro takes seconds

        own = self.tensors({})
        if unknown := [name for name in parameters if name not in own]:
            raise InputError(f"the model has no parameter {unknown[0]!r}; {suggest(unknown[0], own)}")
        return SwitchingProgram(self, [self.tensors(parameters)])

    def simulate(self, steps: int, /, *, covariates: Any = None, seed: int = 0) -> np.ndarray:
        """Draw (step, column) data from the program, given any (step, covariate) `covariates`."""
        from pgm_motion.models.sites import seeded

        with seeded(seed):
            return self.program()(steps, covariates).numpy()

    def parameters(self) -> xr.DataTree:
        variables: dict[str, Any] = {
            name: (dims, array) for name, dims in DIMS.items() if (array := getattr(self.system, name)).size
        }
        variables["log_likelihood"] = ("restart",), np.array(self.restarts)
        variables |= self.covariates.variables() | (
            {"driving": ("covariate", list(self.driving))} if self.driving else {}
        )
        for name, array in self.further.items():
            variables[FURTHER + name] = [f"{name}_dim_{axis}" for axis in range(array.ndim)], array
        named = {"column" if self.driving else "channel": self.channels} if self.channels else {}
        return xr.DataTree(xr.Dataset(variables, named, {"converged": int(self.converged), "emitted": self.emitted}))

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> Self:
        saved = tree.to_dataset()
        declaration = SwitchingLinear(**saved_settings(tree))
        arrays = {name: saved[name].transpose(*dims).to_numpy() for name, dims in DIMS.items() if name in saved}
        names = saved.coords.get("column", saved["channel"] if "channel" in saved.coords else None)
        return cls(
            declaration,
            stateless(**arrays) if declaration.distribution else System(**arrays),
            tuple(saved["log_likelihood"].values.tolist()),
            bool(saved.attrs["converged"]),
            [] if names is None else [str(name) for name in names.values],
            tuple(saved["driving"].values.tolist()) if "driving" in saved else (),
            Covariates.from_dataset(saved),
            {
                str(name).removeprefix(FURTHER): array.values
                for name, array in saved.items()
                if str(name).startswith(FURTHER)
            },
            int(saved.attrs.get("emitted", 0)),
        )


def stateless(initial: np.ndarray, transition: np.ndarray) -> System:
    """A chain of regimes alone."""
    empty = (np.empty((len(initial), *[0] * (len(dims) - 1))) for dims in list(DIMS.values())[2:])
    return System(initial, transition, *empty)


def _as_dataset(belief: Belief, log_likelihood: np.ndarray) -> xr.Dataset:
    mean, covariance = belief.collapsed()
    return xr.Dataset(
        {
            "regime_probability": (("step", "regime"), belief.regime),
            "mean": (("step", "state"), mean),
            "covariance": (("step", "state", "other_state"), covariance),
            "log_likelihood": ("step", log_likelihood),
        }
    )
