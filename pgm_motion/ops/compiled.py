"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

from pgm_motion.machine_code import folder_for

Function = TypeVar("Function", bound=Callable[..., Any])

# Every fast-math flag but those that assume no infinity or NaN, which mark impossible and missing values here.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"nsz", "arcp", "contract", "afn", "reassoc"},
}


def kernel(function: Function) -> Function:
    """Compile on first use, cache on disk, and release the interpreter's lock while running."""
    return _compiled(function, _OPTIONS)


def inlined(function: Function) -> Function:
    """A kernel's inner step: inlined into its callers, and forbidden to allocate, so that it counts no references."""
    return _compiled(function, _OPTIONS | {"forceinline": True, "_nrt": False})


def view(function: Function) -> Function:
    """One that returns part of an array, which an inner step may do only if its source is copied into the caller's."""
    return _compiled(function, _OPTIONS | {"inline": "always"})


def step(function: Function) -> Function:
    """An inner step that is too long to copy into each of its callers. It may not allocate either."""
    return _compiled(function, _OPTIONS | {"_nrt": False})


def _compiled(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    folder = folder_for(function.__module__)
    config: Any = numba.config
    usual = config.CACHE_DIR
    config.CACHE_DIR = folder  # Numba reads it as it decorates, and other packages' kernels keep their own place
    try:
        return numba.njit(cache=folder is not None, **options)(function)
    finally:
        config.CACHE_DIR = usual
