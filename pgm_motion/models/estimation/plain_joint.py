"""The parameters of a plain Pyro program, with its training sequences."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
import xarray as xr
from pyro import poutine
from pyro.contrib.autoname import scope
from torch import Tensor
from torch.distributions import biject_to, constraints

from pgm_motion.inference.discrete import trace_model
from pgm_motion.models.estimation.joint import Joint, Priors, Values
from pgm_motion.posterior.convert import FinishedRun, to_datatree

WIDTH = 3.0  # of a usual prior: in sizes of its parameter, or on the logarithmic scale of one that is constrained


class ProgramJoint(Joint):
    """Each `pyro.param` becomes a site. With several sequences, the program's own sites are `<number>/<site>`."""

    fitted: Any  # a FittedProgram

    def __init__(self, fitted: Any, sequences: Sequence[Tensor]) -> None:
        self.fitted = fitted
        self.sequences = sequences
        self.model: Callable[[Tensor], Any] = partial(fitted.function, fitted.declaration)
        with pyro.get_param_store().scope() as state:
            self.has_mode = not trace_model(self.model, sequences[0]).tracing.free
        ranges = state["constraints"]
        self.priors = Priors(
            fitted.declaration.priors, {name: _usual(own, ranges[name]) for name, own in fitted.values.items()}
        )
        self.dims = {name: [f"{name}_dim_{axis}" for axis in range(own.dim())] for name, own in fitted.values.items()}
        self.coords = {}
        self.start = {name: value.double() for name, value in fitted.values.items()}

    def __call__(self) -> None:
        model = poutine.substitute(self.model, data=self._typed(self.priors.sample()))
        model = poutine.block(model, hide_types=["param"], hide_all=False)  # each has the name of its site
        for number, sequence in enumerate(self.sequences):
            (scope(model, str(number)) if len(self.sequences) > 1 else model)(sequence)

    def _typed(self, values: Values) -> Values:
        return {name: values[name].to(own.dtype) for name, own in self.fitted.values.items()}

    def starts(self) -> Iterator[list[Values]]:
        yield [self.start]

    def fitted_at(self, values: Values) -> Any:
        return replace(self.fitted, values=self._typed(values | self.priors.fixed))

    def observations(self, draws: Values, rng: np.random.Generator) -> dict[str, xr.Dataset]:
        tree = to_datatree(FinishedRun.of(self, draws))
        names = "observed_data", "log_likelihood", "posterior_predictive"
        return {name: tree[name].to_dataset() for name in names if name in tree.children}


class _Constrained(dist.TransformedDistribution):
    """Torch's own takes its last transform's range for its support, which may be the whole line."""

    def __init__(self, base: Any, constraint: Any) -> None:
        self.base = base
        self.constraint = constraint
        super().__init__(base, [biject_to(constraint)])

    @property
    def support(self) -> Any:
        return constraints.independent(self.constraint, self.event_dim - self.constraint.event_dim)

    def expand(self, batch_shape: Any, _instance: Any = None) -> Any:
        return self  # it has its parameter's shape


def _usual(estimate: Tensor, constraint: Any) -> Any:
    """Wide, around the estimate."""
    transform = biject_to(constraint)
    middle = transform.inv(estimate.double())
    if constraint is constraints.real:
        return dist.Normal(middle, WIDTH * max(1.0, float(middle.abs().max())))
    return _Constrained(dist.Normal(middle, torch.full_like(middle, WIDTH)), constraint)
