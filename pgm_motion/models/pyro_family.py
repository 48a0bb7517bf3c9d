"""A kind of model from a plain Pyro program."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pyro
import torch
import xarray as xr
from pyro import poutine
from pyro.infer import MCMC
from pyro.infer.autoguide import AutoNormal
from pyro.nn import PyroModule
from torch import Tensor

from pgm_motion.data.channels import Channels, as_channels, read_channels
from pgm_motion.errors import InputError
from pgm_motion.inference.discrete import trace_model
from pgm_motion.inference.guides import JunctionTreeGuide, hide_discrete
from pgm_motion.inference.mcmc import SamplePropagation
from pgm_motion.models.family import FAMILIES, Family
from pgm_motion.models.fitted import Fitted, saved_settings
from pgm_motion.models.schema import Model
from pgm_motion.models.sites import seeded
from pgm_motion.posterior.convert import to_datatree
from pgm_motion.posterior.groups import CHAINS, USUAL_DRAWS
from pgm_motion.progress import steps

WARMUP = 200  # draws in which NUTS adapts
FINAL_RATE = 0.01  # of the first, to which the learning rate falls so that noisy gradients settle


@dataclass(frozen=True, eq=False, repr=False)
class FittedProgram(Fitted):
    """`values` has each `pyro.param` of the program, and `channels` the names that the training data gave them."""

    declaration: Model
    function: Callable[..., Any]
    values: dict[str, Tensor]
    channels: list[str]
    width: int | None = None  # the number of channels

    def describe(self) -> str:
        return f"{sum(value.numel() for value in self.values.values())} parameters ({', '.join(self.values)})"

    def program(self) -> Callable[[Tensor | int], Any]:
        return poutine.substitute(partial(self.function, self.declaration), data=self.values)

    def simulate(self, size: int, /, *, seed: int = 0) -> np.ndarray:
        with seeded(seed):
            return np.asarray(self.program()(size))

    def parameters(self) -> xr.DataTree:
        arrays = {
            f"value_{number}": (
                [f"value_{number}_dim_{axis}" for axis in range(value.dim())],
                value.numpy(),
                {"name": name},
            )
            for number, (name, value) in enumerate(self.values.items())
        }
        return xr.DataTree(
            xr.Dataset(arrays, {"channel": self.channels} if self.channels else {}, {"width": self.width or 0})
        )

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> Self:
        family: Any = FAMILIES[tree.attrs["pgm_motion_kind"]]
        values = {array.attrs["name"]: torch.tensor(array.values) for array in tree.to_dataset().data_vars.values()}
        channels = [str(name) for name in tree.coords["channel"].values] if "channel" in tree.coords else []
        return cls(
            family.declaration(**saved_settings(tree)),
            family.program,
            values,
            channels,
            int(tree.attrs.get("width", 0)) or None,
        )


class PyroFamily(Family):
    """Makes a kind of model of a Pyro program. Its `pyro.param`s are learned by SVI, with discrete sites summed out.

    Inference is exact if every latent site is discrete, and otherwise by MCMC.

    Args:
        declaration: A subclass of `Model`, with the settings and a `kind`.
        program: Called with the declaration and a (step, channel) tensor; or with a number of steps in place of the
            tensor, to simulate and return one.
        iterations: Of Adam.
        rate: Its learning rate at the start.
    """

    def __init__(
        self, declaration: type[Model], program: Callable[..., Any], *, iterations: int = 200, rate: float = 0.1
    ) -> None:
        self.declaration = declaration
        self.program = program
        self.iterations = iterations
        self.rate = rate

    def read(self, source: Any, fps: float | None) -> Channels:
        return read_channels(source, fps)

    def fit(self, declaration: Model, data: list[Channels], seed: int) -> FittedProgram:
        model = partial(self.program, declaration)
        tensors = [_as_tensor(channels.select(data[0].names), data[0].values.shape[1]) for channels in data]
        with seeded(seed), _own_parameters() as store, _validating(data):
            names = _parameters_of(model, tensors[0])
            has_continuous = bool(trace_model(model, tensors[0]).tracing.free)
            guides = _guides(model, len(tensors), has_continuous)
            optimiser = pyro.optim.ClippedAdam({"lr": self.rate, "lrd": FINAL_RATE ** (1 / self.iterations)})

            def loss(*_: object) -> Tensor:
                total = sum(guide.loss(model, guide, tensor) for guide, tensor in zip(guides, tensors, strict=True))
                if not torch.as_tensor(total).isfinite():
                    raise InputError(f"the loss of {declaration.kind} became {total}; are missing values masked?")
                return torch.as_tensor(total)

            svi = pyro.infer.SVI(model, model, optimiser, loss=loss)
            if names:
                for _ in steps(range(self.iterations), "Fitting", self.iterations):
                    svi.step()
                for guide in guides:
                    guide.confirm()
            return FittedProgram(
                declaration,
                self.program,
                {name: store[name].detach() for name in names},
                data[0].names,
                tensors[0].shape[1],
            )

    def restore(self, tree: xr.DataTree) -> FittedProgram:
        return FittedProgram.from_tree(tree)

    def infer(self, fitted: FittedProgram, data: Channels, *, draws: int | None, seed: int) -> xr.DataTree:
        model = fitted.program()
        tensor = _as_tensor(data.select(fitted.channels), fitted.width)
        draws = draws or USUAL_DRAWS  # its estimates are made of draws
        with seeded(seed), _validating([data]):
            traced = trace_model(model, tensor)
            if traced.tracing.free:
                tree = _chains_in_turn(SamplePropagation(model), tensor, draws)
            else:
                tree = to_datatree(traced.exact(), draws=draws)
        tree["model"] = fitted.to_tree()
        tree.attrs.update(kind=fitted.declaration.kind, source=data.source)
        return tree


def _guides(model: Callable[..., Any], recordings: int, has_continuous: bool) -> list[JunctionTreeGuide]:
    """Each recording has continuous sites of its own. Their common parent gives each guide's parameters a prefix."""
    if not has_continuous:
        return [JunctionTreeGuide(model, compiled=True) for _ in range(recordings)]
    parent = PyroModule("recordings")
    for number in range(recordings):
        setattr(parent, str(number), AutoNormal(hide_discrete(model)))
    return [JunctionTreeGuide(model, continuous=guide, compiled=True) for guide in parent.children()]


def _chains_in_turn(kernel: Any, data: Tensor, draws: int) -> xr.DataTree:
    """In this process, since a library cannot ask its caller for a main guard."""
    mcmc = MCMC(kernel, draws, WARMUP, disable_progbar=True)
    mcmc.num_chains = mcmc.sampler.num_chains = CHAINS
    mcmc._diagnostics = [None] * CHAINS
    mcmc.run(data)
    return to_datatree(mcmc)


@contextmanager
def _own_parameters() -> Iterator[Any]:
    """The user's parameter store is as it was afterwards."""
    with pyro.get_param_store().scope():
        yield pyro.get_param_store()


def _parameters_of(model: Callable[..., Any], data: Tensor) -> list[str]:
    trace = poutine.trace(model, param_only=True).get_trace(data)
    return [name for name, site in trace.nodes.items() if site["type"] == "param"]


@contextmanager
def _validating(data: list[Channels]) -> Iterator[None]:
    """Pyro refuses values with a `ValueError`, which a user can mend."""
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        gaps = [channels.source for channels in data if np.isnan(channels.values).any()]
        cause = f"{gaps[0]} has missing values, which the program must mask" if gaps else "the program refused its data"
        raise InputError(f"{cause}: {str(error).splitlines()[0]}") from error


def _as_tensor(channels: Channels, width: int | None) -> Tensor:
    return torch.tensor(as_channels(channels.values, width, channels.source), dtype=torch.get_default_dtype())
