"""What a call's result may depend on besides the values of its tensors, as far as can be seen without running it."""

import sys
from collections.abc import Sequence
from functools import cache, partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

DEPTH = 10  # of containers, attributes, closures and globals that are looked into
MOST_MEMBERS = 200  # of one container; of a larger one, only its length and so many are seen
_PLAIN = (bool, int, float, str, bytes, type(None), np.generic)
_LIBRARIES = ("torch", "numpy", "pyro", "pgm_motion.inference", "builtins", "logging", "pydantic", "tqdm")
_MACHINERY = vars(torch.nn.Module()).keys() - {"training", "_parameters", "_buffers", "_modules"}


def outline(value: Any, depth: int = DEPTH, seen: set[int] | None = None) -> Any:
    """Equal for two states of a function or an argument if no number, flag, length or tensor in them is another."""
    if isinstance(value, _PLAIN):
        return value if value == value else "nan"
    if isinstance(value, np.ndarray):
        return value.shape, hash(value.tobytes())
    if isinstance(value, Tensor):
        return id(value), value.requires_grad
    seen = set() if seen is None else seen
    if not depth or id(value) in seen:
        return type(value)
    seen.add(id(value))
    members = _members(value)
    some = members[:: 1 + len(members) // MOST_MEMBERS]
    return type(value), len(members), *(outline(member, depth - 1, seen) for member in some)


def _members(value: Any) -> Sequence[Any]:
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or () if cell != CellType()]
        return [id(value.__code__), *cells, *_globals_of(value)]
    if isinstance(value, ModuleType | type) or not type(value).__dictoffset__:
        return ()
    kinds = [kind for kind in type(value).__mro__ if not kind.__module__.startswith(_LIBRARIES)]
    if not kinds and not isinstance(value, torch.nn.Module):
        return ()
    own = [member for name, member in vars(value).items() if name not in _MACHINERY]
    inherited = (pair for kind in kinds for pair in vars(kind).items())
    return [*own, *(member for name, member in inherited if name == "__call__" or not name.startswith("__"))]


def _globals_of(function: FunctionType) -> list[Any]:
    """Those that a user's function names, and the attributes that it names of the modules and classes among them."""
    if (function.__module__ or "").startswith(_LIBRARIES) or (function.__module__ or "") in sys.stdlib_module_names:
        return []
    names = _names_in(function.__code__)
    named = [function.__globals__[name] for name in names if name in function.__globals__]
    spaces = [vars(value) for value in named if isinstance(value, ModuleType | type)]
    users = [
        space for space in spaces if not str(space.get("__module__", space.get("__name__"))).startswith(_LIBRARIES)
    ]
    return [*named, *(space[name] for space in users for name in names if name in space)]


@cache
def _names_in(code: CodeType) -> tuple[str, ...]:
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names_in(constant))
    return tuple(dict.fromkeys([*code.co_names, *inner]))
