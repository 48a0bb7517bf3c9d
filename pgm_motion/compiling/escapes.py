"""The ways in which a value leaves torch without passing its dispatcher, or needlessly."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pgm_motion.compiling.capture import TapeWriter

_LEAVING_TORCH = {"numpy", "tolist", "__array__", "__dlpack__", "data_ptr"}
_FROM_LISTS = {"tensor", "as_tensor", "new_tensor", "asarray"}


class Escapes(TorchFunctionMode):
    def __init__(self, recorder: TapeWriter) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = "" if self.recorder.is_paused else getattr(function, "__name__", "")
        if name == "__getitem__":
            args = self._without_single_indices(*args)
        elif name in _LEAVING_TORCH:
            self.recorder.escape(args)
        elif name in _FROM_LISTS:
            self.recorder.escape([value for value in args if not isinstance(value, Tensor)])
        return function(*args, **(kwargs or {}))

    def _without_single_indices(self, table: Tensor, index: Any) -> tuple[Tensor, Any]:
        """Torch would read an index of no dimensions as a Python number, which a tape cannot follow."""
        parts = list(index) if isinstance(index, tuple) else [index]
        places = [place for place, part in enumerate(parts) if _is_single(part) and self.recorder.varies(part)]
        for place in places:
            is_from_right = any(part is Ellipsis for part in parts[:place])
            dim = -sum(map(_dimensions, parts[place:])) if is_from_right else sum(map(_dimensions, parts[:place]))
            table = table.index_select(dim, parts[place].reshape(1))
            parts[place] = 0
        return table, tuple(parts) if places else index


def _is_single(part: Any) -> bool:
    return isinstance(part, Tensor) and not part.dim() and part.dtype == torch.long


def _dimensions(part: Any) -> int:
    """Of a table, that a part of an index stands for."""
    if isinstance(part, Tensor) and part.dtype == torch.bool:
        return part.dim()
    return 0 if part is None or isinstance(part, bool) else 1
