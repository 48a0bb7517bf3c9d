"""What a call's result may depend on besides the values of its tensors, as far as can be seen without running it."""

from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor

DEPTH = 4  # of containers, attributes, closures and globals that are looked into
MOST_MEMBERS = 200  # of one container; of a larger one, only its length and a few are seen
_PLAIN = (bool, int, float, str, bytes, type(None), np.generic)
_LIBRARIES = ("torch", "numpy", "pyro", "pgm_motion.inference", "builtins")


def outline(value: Any, depth: int = DEPTH) -> Any:
    """Equal for two states of a function or an argument if no number, flag, length or tensor in them is another."""
    if isinstance(value, _PLAIN):
        return value if value == value else "nan"
    if isinstance(value, np.ndarray):
        return value.shape, hash(value.tobytes())
    if isinstance(value, Tensor):
        return id(value)
    members = _members(value) if depth else None
    if members is None:
        return type(value)
    return (
        type(value),
        len(members),
        *(outline(member, depth - 1) for member in members[:: 1 + len(members) // MOST_MEMBERS]),
    )


def _members(value: Any) -> list[Any] | tuple[Any, ...] | None:
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or () if cell != type(cell)()]
        is_ours = not (value.__module__ or "").startswith(_LIBRARIES)
        names = value.__code__.co_names if is_ours else ()
        return [id(value.__code__), *cells, *(value.__globals__[name] for name in names if name in value.__globals__)]
    if isinstance(value, torch.nn.Module):
        return [*(member for name, member in vars(value).items() if not name.startswith("_")), *value.children()]
    is_users = hasattr(value, "__dict__") and not type(value).__module__.startswith(_LIBRARIES)
    return list(vars(value).values()) if is_users else None
