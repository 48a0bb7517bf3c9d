"""Following which discrete sites each tensor was computed from.

Pyro's `ProvenanceTensor` does this by wrapping, which is several times slower, and silently loses track wherever a
value leaves torch or is written into another tensor.
"""

from typing import Any

from torch import Size, Tensor
from torch.overrides import TorchFunctionMode

from pgm_motion.errors import Untraceable

_NONE = frozenset[str]()
_UNKNOWN = _NONE, None
_COLLECTIONS = list, tuple
_CARRIERS = Tensor, list, tuple
_NESTED = list, tuple, slice
_ESCAPES = {"__bool__", "__int__", "__float__", "__index__", "__array__", "item", "tolist", "numpy"}
_ESCAPES |= {"__contains__", "__complex__", "__dlpack__", "equal", "allclose", "is_nonzero"}


class Provenance(TorchFunctionMode):
    """While entered, passes each operation's sources on to its results, and refuses to lose any."""

    def __init__(self) -> None:
        super().__init__()
        self._known: dict[int, tuple[frozenset[str], Tensor]] = {}  # holding each tensor keeps its id its own

    def of(self, value: Any) -> frozenset[str]:
        """The sites behind a tensor, or behind any in a collection."""
        if isinstance(value, slice):
            value = value.start, value.stop, value.step
        if not isinstance(value, _COLLECTIONS):
            return self._known.get(id(value), _UNKNOWN)[0]
        sources = _NONE
        for member in value:
            more = self.of(member) if isinstance(member, _NESTED) else self._known.get(id(member), _UNKNOWN)[0]
            sources = sources | more if sources else more
        return sources

    def mark(self, tensor: Tensor, sources: frozenset[str]) -> Tensor:
        self._known[id(tensor)] = sources, tensor
        return tensor

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if name not in _ESCAPES and result is not None and (type(result) is Size or not isinstance(result, _CARRIERS)):
            return result
        sources = self.of((args, tuple(kwargs.values())) if kwargs else args)
        if not sources:
            return result
        in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        # Other views of a tensor would not know of a write to it.
        if name in _ESCAPES or (in_place and args[0]._is_view() and sources - self.of(args[0]._base)):
            raise Untraceable(
                f"the model passes the discrete site {min(sources)!r} through {name}, so its effects cannot be "
                "traced; use tensor indexing and torch.where in place of if, .item(), NumPy or writing to a slice"
            )
        if name in ("type_as", "to", "expand_as"):  # the other tensor lends only its type or shape
            self.mark(result, self.of(args[0]))
        elif name == "broadcast_tensors":
            for given, made in zip(args, result, strict=True):
                self.mark(made, self.of(given))
        elif in_place:
            self.mark(args[0], sources)
        else:
            for made in result if isinstance(result, list | tuple) else (result,):
                if isinstance(made, Tensor):
                    self.mark(made, sources)
        return result
