"""A switching system's parameters as named tensors, and the chain that they make of a sequence."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pgm_motion.errors import InputError
from pgm_motion.models.drivers import tilt
from pgm_motion.models.estimation.joint import Values
from pgm_motion.models.switching.emissions import emission_named
from pgm_motion.models.switching.fitted_switching import FittedSwitching
from pgm_motion.models.switching.sequences import Bound, Split
from pgm_motion.ops.gpb2 import System

COEFFICIENTS = ("dynamics", "drift", "emission")
NOISES = ("state", "observation")  # each has an `_sd`, and a `_correlation` as its Cholesky factor


def values_of(fitted: FittedSwitching) -> Values:
    """All that it has learned. What the regimes share has no dimension for them."""
    system = fitted.system
    sharing = fitted.declaration.sharing
    arrays = {name: getattr(system, name) for name in ("initial", "transition") if len(system.initial) > 1}
    for name in (*COEFFICIENTS, *(f"{noise}_noise" for noise in NOISES)):
        if sharing(name) != "fixed" and (array := getattr(system, name)).size:
            arrays[name] = array[0] if sharing(name) == "shared" and (array == array[0]).all() else array
    for noise in NOISES:
        if (covariance := arrays.pop(f"{noise}_noise", None)) is not None:
            arrays[f"{noise}_sd"] = deviations = np.sqrt(covariance.diagonal(0, -2, -1))
            if deviations.shape[-1] > 1:
                arrays[f"{noise}_correlation"] = np.linalg.cholesky(covariance) / deviations[..., None]
    return as_tensors(arrays | fitted.further)


def as_tensors(arrays: Mapping[str, Any]) -> Values:
    return {name: torch.as_tensor(array, dtype=torch.float64) for name, array in arrays.items()}


def system_of(fitted: FittedSwitching, values: Values) -> Any:
    """A `System` of tensors, with these values in place of its own."""
    values = {name: value for name, value in values.items() if name not in fitted.declaration.arguments}
    changed = {name: values[name] for name in System._fields if name in values}
    for noise in NOISES:
        if f"{noise}_sd" in values:
            root = values[f"{noise}_sd"][..., None] * values.get(f"{noise}_correlation", 1.0)
            changed[f"{noise}_noise"] = root @ root.mT
    usual = as_tensors(fitted.system._asdict())
    return System._make(changed[name].expand_as(own) if name in changed else own for name, own in usual.items())


def with_values(fitted: FittedSwitching, values: Values) -> FittedSwitching:
    """Its individuals' own scores are of no use to it."""
    system = System(*(tensor.numpy().copy() for tensor in system_of(fitted, values)))
    names = "effects", "individual_sd", *fitted.declaration.arguments
    further = {name: values[name].numpy().copy() for name in names if name in values}
    return replace(fitted, system=system, further=further)


def log_transitions(transition: Tensor, values: Values, covariates: np.ndarray, individual: int = 0) -> Tensor:
    """(step, regime, next regime), or one for all steps. A tilt is of a switch's log odds against staying."""
    regimes = len(transition)
    tilts = transition.new_zeros(1, regimes * (regimes - 1)) + tilt(values, torch.as_tensor(covariates), individual)
    is_switch = ~np.eye(regimes, dtype=bool)
    column = torch.as_tensor(is_switch.cumsum().reshape(regimes, regimes) * is_switch)
    return (transition.log() + torch.nn.functional.pad(tilts, (1, 0))[:, column]).log_softmax(-1)


def emitter(fitted: FittedSwitching, values: Values, previous: Tensor) -> Any:
    """The user's distribution, at these values of its arguments."""
    declaration = fitted.declaration
    make = emission_named(str(declaration.distribution))
    arguments = {name: values[name] for name in declaration.arguments}
    arguments |= {"previous": previous} if "previous" in inspect.signature(make).parameters else {}
    try:
        return make(**arguments)
    except (TypeError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(
            f"priors must give each argument of {declaration.distribution}, within its range: {cause}"
        ) from None


def filled_and_previous(observed: np.ndarray) -> tuple[Tensor, Tensor]:
    """A missing value is the last that was seen. The first step is its own `previous`."""
    filled = torch.tensor(pd.DataFrame(observed).ffill().bfill().fillna(0).to_numpy())
    return filled, torch.cat([filled[:1], filled[:-1]])


def log_emitted(distribution: Any, filled: Tensor, is_seen: Tensor) -> Tensor:
    """Of the channels that are seen or, if it ties them together, of the steps at which all are."""
    if distribution.event_shape:
        return distribution.log_prob(filled).where(is_seen.all(-1), 0.0)
    return distribution.log_prob(filled).where(is_seen, 0.0).sum(-1)


def evidence_of(fitted: FittedSwitching, values: Values, observed: np.ndarray) -> Tensor:
    """(step, regime) log likelihoods under a distribution of the user's; or else one row of zeros."""
    regimes = fitted.declaration.regimes
    if not fitted.declaration.distribution:
        return torch.zeros(1, regimes, dtype=torch.float64)
    filled, previous = filled_and_previous(observed)
    distribution = emitter(fitted, values, previous[:, None])
    return log_emitted(distribution, filled[:, None], torch.as_tensor(~np.isnan(observed))[:, None]).expand(-1, regimes)


def check_emitted(fitted: FittedSwitching, values: Values, split: Split) -> None:
    filled, previous = filled_and_previous(split.observed)
    distribution = emitter(fitted, values, previous[:, None])
    is_possible = distribution.support.check(filled[:, None])
    if is_possible.all():  # its edge may have no density
        is_possible = distribution.log_prob(filled[:, None]).isfinite()
    is_wrong = ~is_possible.reshape(len(filled), -1).all(1).numpy() & ~np.isnan(split.observed).all(1)
    if is_wrong.any():
        step = is_wrong.argmax()
        name = fitted.declaration.distribution
        raise InputError(f"{split.source}, step {step}: {name} cannot give the values {split.observed[step].tolist()}")


@torch.no_grad()
def bound_of(fitted: FittedSwitching, values: Values, split: Split, individual: int = 0) -> Bound:
    system = system_of(fitted, values)
    transition = log_transitions(system.transition, values, split.covariates, individual).exp()
    arrays = System(*(tensor.numpy() for tensor in system._replace(transition=transition)))
    return Bound(arrays, fitted.linear_part(split), evidence_of(fitted, values, split.observed).numpy())


@torch.no_grad()
def replicated(
    fitted: FittedSwitching, values: Values, split: Split, individual: int, rng: np.random.Generator
) -> np.ndarray:
    """A new run of the chain, with these covariates and gaps. A distribution's `previous` is the observed one."""
    bound = bound_of(fitted, values, split, individual)
    regimes, drawn = bound.run_forwards(rng)
    if fitted.declaration.distribution:
        previous = filled_and_previous(split.observed)[1]
        distribution = emitter(fitted, values, previous[:, None])
        shape = len(regimes), fitted.declaration.regimes, split.observed.shape[1]
        drawn = (
            distribution.expand(shape[: 3 - len(distribution.event_shape)]).sample().numpy()[range(shape[0]), regimes]
        )
    return np.where(np.isnan(split.observed), np.nan, drawn)
