"""A kind of model from a plain Pyro program."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
import pyro
import torch
import xarray as xr
from pyro import poutine
from pyro.infer.autoguide import AutoNormal
from pyro.nn import PyroModule
from torch import Tensor

from pgm_motion.data.channels import Channels, as_channels, read_channels
from pgm_motion.data.fingerprints import marks_of_steps
from pgm_motion.errors import InputError
from pgm_motion.inference.discrete import trace_model
from pgm_motion.inference.guides import JunctionTreeGuide, hide_discrete
from pgm_motion.models.drivers import stacked
from pgm_motion.models.engine_recipes import EngineRecipe, Exact, PropagatedSamples, as_engine
from pgm_motion.models.estimation.plain_joint import ProgramJoint
from pgm_motion.models.family import FAMILIES, Family
from pgm_motion.models.fitted import Fitted, saved_settings
from pgm_motion.models.origin import Origin
from pgm_motion.models.schema import Model
from pgm_motion.models.sites import seeded
from pgm_motion.plumbing.progress import steps
from pgm_motion.posterior.convert import FinishedRun, to_datatree
from pgm_motion.posterior.groups import CHAINS, USUAL_DRAWS, group, numbered

VARIANTS = 2  # draws of the parameters from each chain, where an engine must run for each
FINAL_RATE = 0.01  # of the first, to which the learning rate falls so that noisy gradients settle


@dataclass(frozen=True, eq=False, repr=False)
class FittedProgram(Fitted):
    """`values` has each `pyro.param` of the program, and `channels` the names that the training data gave them."""

    declaration: Model
    function: Callable[..., Any]
    values: dict[str, Tensor]
    channels: list[str]
    width: int | None = None  # the number of channels
    origin: Origin = field(default=Origin(), kw_only=True)

    def describe(self) -> str:
        return f"{sum(value.numel() for value in self.values.values())} parameters ({', '.join(self.values)})"

    def program(self) -> Callable[[Tensor | int], Any]:
        return poutine.substitute(partial(self.function, self.declaration), data=self.values)

    def observe(self, data: Channels) -> Tensor:
        return _as_tensor(data.select(self.channels), self.width)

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
    def from_tree(cls, tree: xr.DataTree, kind: str = "") -> Self:
        family: Any = FAMILIES[kind or tree.attrs["pgm_motion_kind"]]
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

    def joint(self, fitted: FittedProgram, data: list[Channels], seed: int) -> ProgramJoint:
        return ProgramJoint(fitted, [fitted.observe(channels) for channels in data])

    def marks(self, fitted: FittedProgram, data: Channels) -> list[np.ndarray]:
        return [marks_of_steps(data.select(fitted.channels).values)]

    def settings(self, fitted: Any, *, recipe: Any = None, device: str = "cpu") -> dict[str, Any]:
        return super().settings(fitted, device=device) | {"engine": as_engine(recipe)}

    def infer(
        self, fitted: FittedProgram, data: Channels, *, draws: int | None, seed: int, engine: EngineRecipe | None = None
    ) -> xr.DataTree:
        tensor = fitted.observe(data)
        draws = draws or USUAL_DRAWS  # its estimates are made of draws
        with seeded(seed), _validating([data]):
            has_continuous = bool(trace_model(fitted.program(), tensor).tracing.free)
            engine = engine or (PropagatedSamples() if has_continuous else Exact())
            if fitted.origin.posterior is None:
                tree = _solved(engine, fitted, tensor, draws)
            elif isinstance(engine, Exact) and not has_continuous:
                tree = _exactly_for_each_draw(fitted, tensor, draws)
            else:
                tree = _for_some_draws(engine, fitted, tensor, draws)
        tree["model"] = fitted.to_tree()
        tree["constant_data"] = xr.Dataset({"sequence": (("row", "column"), tensor.numpy())})
        tree.attrs.update(kind=fitted.declaration.kind, source=data.source)
        return tree

    def program_of(self, posterior: xr.DataTree) -> Callable[[], Any]:
        """At the parameters' best estimate."""
        fitted = FittedProgram.from_tree(posterior.children["model"], posterior.attrs["kind"])
        return partial(fitted.program(), torch.tensor(group(posterior, "constant_data")["sequence"].values))


def _solved(engine: EngineRecipe, fitted: FittedProgram, data: Tensor, draws: int) -> xr.DataTree:
    return to_datatree(engine.run(partial(fitted.program(), data), draws), draws=draws)


def _exactly_for_each_draw(fitted: FittedProgram, data: Tensor, draws: int) -> xr.DataTree:
    """Each draw of the discrete sites is given one of the parameters."""
    variants = fitted.origin.draws(draws)
    drawn = {name: torch.tensor(values) for name, values in stacked(variants).items()}
    return to_datatree(
        FinishedRun.of(
            ProgramJoint(fitted, [data]), {name: own.unflatten(0, (CHAINS, draws)) for name, own in drawn.items()}
        )
    )


def _for_some_draws(engine: EngineRecipe, fitted: FittedProgram, data: Tensor, draws: int) -> xr.DataTree:
    """The engine runs once for each. They are too few for LOO, so there is no log likelihood."""
    joint = ProgramJoint(fitted, [data])
    variants = [
        {name: torch.as_tensor(values) for name, values in own.items()} for own in fitted.origin.draws(VARIANTS)
    ]
    trees = [_solved(engine, joint.fitted_at(joint.start | own), data, -(-draws // len(variants))) for own in variants]
    tree = trees[0].drop_nodes(["log_likelihood", "marginals"], errors="ignore")
    for name in [name for name, node in tree.children.items() if "draw" in node.dims]:
        joined = xr.concat([own[name].to_dataset() for own in trees], "draw")
        tree[name] = numbered(joined.isel(draw=np.arange(draws) * joined.sizes["draw"] // draws))
    return tree


def _guides(model: Callable[..., Any], recordings: int, has_continuous: bool) -> list[JunctionTreeGuide]:
    """Each recording has continuous sites of its own. Their common parent gives each guide's parameters a prefix."""
    if not has_continuous:
        return [JunctionTreeGuide(model, compiled=True) for _ in range(recordings)]
    parent = PyroModule("recordings")
    for number in range(recordings):
        setattr(parent, str(number), AutoNormal(hide_discrete(model)))
    return [JunctionTreeGuide(model, continuous=guide, compiled=True) for guide in parent.children()]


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
