"""Emissions of a user's own, by name, so that a saved model holds no code."""

from collections.abc import Callable
from typing import Any

from pgm_motion.errors import InputError
from pgm_motion.models.priors import distribution_named
from pgm_motion.plugins import Registry

EMISSIONS = Registry[Callable[..., Any]]("pgm_motion.emissions", {})


def name_of(emission: Any) -> Any:
    """A function or a class that is not Pyro's own is registered under its name."""
    if not callable(emission):
        return emission
    if not emission.__module__.startswith(("pyro.", "torch.")):
        EMISSIONS.register(emission.__name__, emission)
    return emission.__name__


def emission_named(name: str) -> Callable[..., Any]:
    if name in EMISSIONS:
        return EMISSIONS[name]
    try:
        return distribution_named(name)
    except InputError:
        raise InputError(
            f"the distribution {name!r} is not one of Pyro's; if it is yours, add it to `pgm.models.EMISSIONS`"
        ) from None
