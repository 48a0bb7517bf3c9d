"""Writing a tape while a function runs.

Each storage that depends on the inputs has a shadow, with a node for each of its elements. A view of it, made by any
operation, is the same view of the shadow; and what is written to it in place shows in all its views.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from pgm_motion.compiling import tape
from pgm_motion.compiling.calls import Call, TapeStep, TorchStep, are_same, kept, tensors_in
from pgm_motion.compiling.moves import is_move, moved
from pgm_motion.compiling.nodes import Draft, Nodes, NotCompiled
from pgm_motion.compiling.rules import OF_TRUTHS, PRODUCTS, RULES, converted

MOST_PRODUCTS = 40_000  # multiplications in one matrix product, beyond which torch's own is faster
_SHAPE_ONLY = {"zeros_like", "ones_like", "empty_like", "full_like", "new_zeros", "new_ones", "new_empty", "new_full"}
_SHAPE_ONLY |= {"new_empty_strided", "_linalg_check_errors"}


class Guard(NamedTuple):
    """The tape holds only while these nodes have these values, since Python has seen them."""

    nodes: np.ndarray
    values: np.ndarray
    cause: str


class _Kind(NamedTuple):
    name: str  # of the operation that does the same out of place
    function: Any  # that one
    is_in_place: bool
    is_view: bool
    is_random: bool


@cache
def _kind_of(function: Any) -> _Kind:
    name = function.overloadpacket.__name__
    is_view = function.is_view or torch.Tag.inplace_view in function.tags
    is_in_place = name.endswith("_") and not name.endswith("__") and not is_view
    name = name.removesuffix("_") if is_in_place else name
    pure = getattr(getattr(torch.ops.aten, name, None), function._overloadname, function)
    return _Kind(name, pure, is_in_place, is_view, torch.Tag.nondeterministic_seeded in function.tags)


class TapeWriter(TorchDispatchMode):
    """`inputs` gains every leaf that requires a gradient, if it `finds_leaves`."""

    def __init__(self, inputs: Sequence[Tensor], finds_leaves: bool) -> None:
        super().__init__()
        self.draft = Draft()
        self.inputs: list[Tensor] = []
        self.calls: list[Call] = []
        self.guards: list[Guard] = []
        self.input_nodes: list[np.ndarray] = []
        self.finds_leaves = finds_leaves
        self.is_paused = False
        self.may_branch = False
        self.has_data = any(tensor.numel() and not tensor.requires_grad for tensor in inputs)  # that vary
        self._read: dict[int, tuple[Tensor, Tensor]] = {}  # each with a copy
        self._made: set[int] = set()
        self._shadows: dict[int, tuple[np.ndarray, Any]] = {}  # holding each storage keeps its number its own
        self._results: dict[Any, np.ndarray] = {}
        for tensor in inputs:
            self._add_input(tensor)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Skipping it would import it, which takes seconds."""
        return False

    @contextmanager
    def pause(self) -> Iterator[None]:
        self.is_paused = True
        try:
            yield
        finally:
            self.is_paused = False

    def varies(self, value: Any) -> bool:
        if isinstance(value, Tensor):
            return _storage_of(value) in self._shadows
        return isinstance(value, list | tuple) and any(map(self.varies, value))

    def nodes(self, value: Any) -> Nodes:
        """Of a tensor or a number. As in autograd, no gradient passes through a tensor that requires none."""
        if not isinstance(value, Tensor):
            return self.draft.number(value)
        if not self.varies(value):
            return self.draft.constant(value.detach().double().numpy())
        nodes = Nodes(self.draft, self._shadow_of(value))
        is_detached = not value.requires_grad and value.is_floating_point() and torch.is_grad_enabled()
        return nodes.detach() if is_detached else nodes

    def guard(self, nodes: Nodes, values: np.ndarray, cause: str) -> None:
        self.guards.append(Guard(nodes.ids.ravel().copy(), values.astype(float).ravel(), cause))

    def escape(self, values: Any) -> None:
        """Python has seen these tensors' values."""
        with self.pause():
            for tensor in filter(self.varies, tensors_in(values)):
                cause = f"Python reads a tensor that varies, at {_users_line()}"
                self.may_branch = True
                self.guard(self.nodes(tensor), tensor.detach().double().numpy(), cause)

    def add_call(
        self, step: TapeStep, inputs: np.ndarray, results: Sequence[Tensor], is_random: bool = False
    ) -> np.ndarray:
        size = sum(result.numel() for result in results)
        self.has_data |= is_random and not results[0].is_floating_point()  # a minibatch
        nodes = self.draft.new(tape.RESULT, [size], len(self.calls)).ids
        self.calls.append(Call(step, inputs, nodes, is_random))
        self._store_end_to_end(results, nodes)
        return nodes

    def end_to_end(self, tensors: Sequence[Tensor]) -> np.ndarray:
        return np.concatenate([np.empty(0, np.int32), *(self.nodes(tensor).ids.ravel() for tensor in tensors)])

    @property
    def read(self) -> list[Tensor]:
        """The constants from outside, each as the whole tensor that it is a view of."""
        return [tensor for storage, (tensor, _) in self._read.items() if storage not in self._made]

    def undo_side_effects(self) -> None:
        """A replay would not repeat them, so a function that has any is refused."""
        outside = [pair for storage, pair in self._read.items() if storage not in self._made]
        changed = [(tensor, before) for tensor, before in outside if not are_same(tensor.detach(), before)]
        for tensor, before in changed:
            tensor.data.copy_(before)
        if changed:
            raise NotCompiled("it changes a tensor from outside in place, as batch normalisation does")

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kind = _kind_of(function)
        result = self._run(function, kind, args, kwargs or {})
        if kind.name == "lift_fresh" or not (kind.is_view or kind.is_in_place):
            self._made.update(map(_storage_of, [result] if isinstance(result, Tensor) else tensors_in(result)))
        return result

    def _run(self, function: Any, kind: _Kind, args: Any, kwargs: Any) -> Any:
        if self.is_paused or kind.name in _SHAPE_ONLY:
            return function(*args, **kwargs)
        varying = self._varying_among([*args, *kwargs.values()])
        if kind.is_view or not (varying or kind.is_random):
            return function(*args, **kwargs)
        if "out" in kwargs or (function._schema.is_mutable and not kind.is_in_place):
            raise NotCompiled(f"{function} writes to its arguments, at {_users_line()}")
        if kind.is_in_place:  # before its operand is lost
            self._record(function, kind, args, kwargs, varying, args[0])
            return function(*args, **kwargs)
        result = function(*args, **kwargs)
        self._record(function, kind, args, kwargs, varying, result)
        return result

    def _varying_among(self, values: Sequence[Any]) -> list[Tensor]:
        varying = []
        for value in values:
            if isinstance(value, list | tuple):
                varying += self._varying_among(value)
            elif isinstance(value, Tensor):
                if self.finds_leaves and value.requires_grad and value.is_leaf and not self.varies(value):
                    self._add_input(value)
                if self.varies(value):
                    varying.append(value)
                elif (storage := _storage_of(value)) not in self._made and storage not in self._read:
                    whole = value if value._base is None else value._base
                    self._read[storage] = whole, kept(whole)
        return varying

    def _record(self, function: Any, kind: _Kind, args: Any, kwargs: Any, varying: list[Tensor], result: Any) -> None:
        results = [result] if isinstance(result, Tensor) else tensors_in(result)
        if not results:
            return self.escape(varying)
        nodes = None if kind.is_random else self._on_tape(kind, args, kwargs, results[0])
        if nodes is None:
            return self._call(function, kind, args, kwargs, varying, results)
        for tensor, its_nodes in zip(results, nodes if isinstance(nodes, tuple) else [nodes], strict=True):
            if its_nodes is not None:
                self._store(tensor, its_nodes.ids)
        return None

    def _on_tape(self, kind: _Kind, args: Any, kwargs: Any, result: Tensor) -> Any:
        name = OF_TRUTHS.get(kind.name, kind.name) if result.dtype == torch.bool else kind.name
        if is_move(name, args, kwargs):
            return moved(self, kind.function, name, args, kwargs)
        if name in ("_to_copy", "copy", "fill", "zero"):
            source = args[0] if name == "_to_copy" else [*args, 0][1]
            is_whole = isinstance(source, Tensor) and not source.is_floating_point()
            to_whole = not result.is_floating_point() and not is_whole
            return converted(self.nodes(source), result.dtype == torch.bool, to_whole)
        is_large = name in PRODUCTS and result.numel() * args[-2].shape[-1] > MOST_PRODUCTS
        if name not in RULES or is_large:
            return None
        operands = [self.nodes(value) if isinstance(value, Tensor) else value for value in args]
        options = {key: self.nodes(value) if isinstance(value, Tensor) else value for key, value in kwargs.items()}
        return RULES[name](*operands, **options)

    def _call(self, function: Any, kind: _Kind, args: Any, kwargs: Any, varying: Any, results: Any) -> None:
        """A loop's calls on the same nodes are one."""
        if kwargs.get("generator") is not None:
            raise NotCompiled(f"it draws from a generator of its own, at {_users_line()}")
        inputs = self.end_to_end(varying)
        are_all_varying = len(varying) == len(tensors_in((args, kwargs)))
        key = (
            are_all_varying and not kind.is_random and (function, inputs.tobytes(), _outline([*args, *kwargs.items()]))
        )
        if key and key in self._results:
            return self._store_end_to_end(results, self._results[key])
        step = TorchStep(function, args, kwargs, varying, kind.is_in_place)
        self._results[key] = self.add_call(step, inputs, results, kind.is_random)
        return None

    def _add_input(self, tensor: Tensor) -> None:
        if self.varies(tensor) and (self.draft.operations[self._shadow_of(tensor)] != tape.CONSTANT).any():
            raise NotCompiled("two of its inputs share their memory")
        nodes = self.draft.new(tape.INPUT, tensor.shape, tensor.requires_grad).ids
        self.inputs.append(tensor)
        self.input_nodes.append(nodes.ravel())
        self._store(tensor, nodes)

    def _store_end_to_end(self, tensors: Sequence[Tensor], ids: np.ndarray) -> None:
        edges = np.cumsum([tensor.numel() for tensor in tensors])
        for tensor, piece in zip(tensors, np.split(ids, edges[:-1]), strict=True):
            self._store(tensor, piece)

    def _store(self, tensor: Tensor, ids: np.ndarray) -> None:
        if tensor.device.type != "cpu" or tensor.is_complex():
            raise NotCompiled("only real tensors on the CPU are compiled")
        storage = tensor.untyped_storage()
        if storage._cdata not in self._shadows:
            size = storage.nbytes() // tensor.element_size()
            if size == tensor.numel():
                shadow = np.empty(size, np.int32)
            else:  # the rest of it stays what it was
                shadow = self.draft.constant(tensor.detach().as_strided([size], [1], 0).double().numpy()).ids
            self._shadows[storage._cdata] = shadow, storage
        self._shadow_of(tensor)[...] = ids.reshape(tensor.shape) if ids.size == tensor.numel() else ids

    def _shadow_of(self, tensor: Tensor) -> np.ndarray:
        shadow = self._shadows[_storage_of(tensor)][0]
        if not tensor.numel():
            return np.empty(tensor.shape, np.int32)
        strides = [stride * shadow.itemsize for stride in tensor.stride()]
        return np.ndarray(tensor.shape, np.int32, shadow.data, tensor.storage_offset() * shadow.itemsize, strides)


def _storage_of(tensor: Tensor) -> int:
    if tensor.layout != torch.strided:
        raise NotCompiled("it has a sparse tensor")
    return tensor.untyped_storage()._cdata


def _outline(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.shape, value.dtype, value.requires_grad
    return tuple(map(_outline, value)) if isinstance(value, list | tuple) else value


def _users_line() -> str:
    """The innermost line that is neither torch's nor this folder's."""
    ours = str(Path(__file__).parent), str(Path(torch.__file__).parent)
    frame: Any = sys._getframe()
    while frame.f_back and (frame.f_code.co_filename.startswith(ours) or frame.f_code.co_name == "__torch_function__"):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
