"""Emissions of a user's own, by name, so that a saved model holds no code."""

from collections.abc import Callable
from itertools import chain, count
from typing import Any

from pgm_motion.errors import InputError
from pgm_motion.models.priors import distribution_named
from pgm_motion.plumbing.plugins import Registry

EMISSIONS = Registry[Callable[..., Any]]("pgm_motion.emissions", {})


def name_of(emission: Any) -> Any:
    """A function or a class that is not Pyro's own is registered under its name.

    Another of the same name, as when a notebook's cell is changed, gains a number, and earlier models keep theirs.
    """
    if not callable(emission):
        return emission
    name = getattr(emission, "__name__", "")
    if not name.isidentifier():
        raise InputError("distribution must have a name, by which a saved model finds it; write it with `def`")
    if str(emission.__module__).startswith(("pyro.", "torch.")):
        return name
    names = chain([name], (f"{name}#{number}" for number in count(2)))
    free = next(own for own in names if EMISSIONS.get(own, emission) is emission)
    EMISSIONS.register(free, emission)
    return free


def emission_named(name: str) -> Callable[..., Any]:
    name = name if name in EMISSIONS else name.partition("#")[0]
    if name in EMISSIONS:
        return EMISSIONS[name]
    try:
        return distribution_named(name)
    except InputError:
        raise InputError(
            f"the distribution {name!r} is not one of Pyro's; if it is yours, add it to `pgm.models.EMISSIONS`"
        ) from None
