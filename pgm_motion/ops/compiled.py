"""How kernels are compiled."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar

import numba
from numba.core import event

from pgm_motion.plumbing import progress
from pgm_motion.plumbing.machine_code import folder_for

Function = TypeVar("Function", bound=Callable[..., Any])

# Every fast-math flag but those that assume no infinity or NaN, which mark impossible and missing values here.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
    "fastmath": {"nsz", "arcp", "contract", "afn", "reassoc"},
}


class _CompilingShown(event.Listener):
    """Numba compiles under one lock, and a callee within its caller."""

    def __init__(self) -> None:
        self._depth = 0
        self._bar = ExitStack()

    def on_start(self, _: event.Event) -> None:
        if not self._depth:
            self._bar.enter_context(progress.waiting(progress.COMPILING))
        self._depth += 1

    def on_end(self, _: event.Event) -> None:
        self._depth -= 1
        if not self._depth:
            self._bar.close()


event.register("numba:compile", _CompilingShown())


def kernel(function: Function) -> Function:
    """Compile on first use, cache on disk, and release the interpreter's lock while running."""
    return _compiled(function, _OPTIONS)


def lean_kernel(function: Function) -> Function:
    """One that allocates nothing, and so counts no references. Other kernels inline it."""
    return _compiled(function, _OPTIONS | {"forceinline": True, "_nrt": False})


def inlined(function: Function) -> Function:
    """A kernel's inner step: inlined into its callers, and forbidden to allocate, so that it counts no references."""
    return _for_kernels(function, _OPTIONS | {"forceinline": True})


def view(function: Function) -> Function:
    """An inner step whose source is copied into its callers': to return part of an array, or to compile sooner."""
    return _compiled(function, _OPTIONS | {"inline": "always"})


def step(function: Function) -> Function:
    """An inner step that is too long to copy into each of its callers. It may not allocate either."""
    return _for_kernels(function, _OPTIONS)


def _for_kernels(function: Any, options: dict[str, Any]) -> Any:
    """Kernels call it compiled, and Python as it is written. A way in from Python would double the time to compile."""
    if not numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        function.dispatcher = _compiled(function, options | {"_nrt": False, "no_cpython_wrapper": True})
        function._numba_type_ = numba.typeof(function.dispatcher)
    return function


def _compiled(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    folder = folder_for(function.__module__)
    config: Any = numba.config
    usual = config.CACHE_DIR
    config.CACHE_DIR = folder  # Numba reads it as it decorates, and other packages' kernels keep their own place
    try:
        dispatcher = numba.njit(cache=folder is not None, **options)(function)
    finally:
        config.CACHE_DIR = usual
    return dispatcher if config.DISABLE_JIT else _once_for_all_constants(dispatcher)


def _once_for_all_constants(dispatcher: Any) -> Any:
    """Numba would compile a callee again for each constant that it is given."""
    template_for = dispatcher.get_call_template
    dispatcher.get_call_template = lambda types, named: template_for(tuple(map(numba.types.unliteral, types)), named)
    return dispatcher
