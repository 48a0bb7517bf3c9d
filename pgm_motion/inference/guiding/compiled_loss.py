"""An SVI loss that is replayed for as long as nothing that it was recorded with has changed."""

import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyro
import torch
from pyro import poutine
from pyro.poutine.runtime import _PYRO_STACK
from pyro.poutine.trace_messenger import TraceMessenger
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from pgm_motion.compiling.calls import are_same
from pgm_motion.compiling.replay import Replay, ReplayCounts
from pgm_motion.inference.guiding.surroundings import outline
from pgm_motion.inference.tracer.probe import uncollected
from pgm_motion.inference.tracer.tracing import Tracing

MOST_KINDS = 256  # of call that are remembered, such as lengths of sequence
CHECK_SHARE = 0.1  # of the time, at most, goes to checking the replay against plain runs
MOST_COMPARED = 100_000  # entries of a constant; of a larger one, only torch's count of its changes is seen
Loss = Callable[[Tracing | None, tuple, dict], tuple[Tensor, Tracing]]  # given a tracing to trust, if there is one


class _Constant(NamedTuple):
    tensor: Tensor
    version: int
    copy: Tensor | None

    @classmethod
    def of(cls, tensor: Tensor) -> "_Constant":
        return cls(tensor, tensor._version, tensor.detach().clone() if tensor.numel() <= MOST_COMPARED else None)

    def is_still(self, tensor: Tensor) -> bool:
        if self.copy is None:
            return tensor is self.tensor and tensor._version == self.version
        return are_same(tensor, self.copy)


class _Signature:
    """Calls with arguments of the same shapes. Those of them that have been seen to change are inputs of the tape."""

    def __init__(self, arguments: dict[int, Tensor], varying: set[int]) -> None:
        self.varying = {place: arguments[place].detach().clone().contiguous() for place in sorted(varying)}
        self.constants = {place: _Constant.of(tensor) for place, tensor in arguments.items() if place not in varying}
        self.tracing: Tracing | None = None
        self.replay: Replay | None = None
        self.read: list[_Constant] = []
        self.parameters: dict[str, Tensor] = {}
        self.check_time = 0.0
        self.time_since_check = 0.0

    def changed_among(self, arguments: dict[int, Tensor]) -> set[int]:
        return {place for place, constant in self.constants.items() if not constant.is_still(arguments[place])}

    def is_current(self) -> bool:
        held = pyro.get_param_store()._params
        are_held = all(held.get(name) is tensor for name, tensor in self.parameters.items())
        return are_held and all(constant.is_still(constant.tensor) for constant in self.read)


class CompiledLoss:
    """The first call of each kind is plain, so that a model which changes at every call is never recorded."""

    def __init__(self) -> None:
        self.path = ReplayCounts()
        self._kinds: OrderedDict[tuple, _Signature] = OrderedDict()
        self._surroundings: Any = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return CompiledLoss, ()

    def __call__(self, loss: Loss, surroundings: Any, args: tuple, kwargs: dict) -> Tensor:
        """`surroundings` are the functions that `loss` runs."""
        leaves, layout = tree_flatten((args, kwargs))
        self._surroundings = surroundings
        kind = self._kind_of(leaves, str(layout))
        reason = _refusal(kind, leaves)
        if not reason:
            if kind.replay is None:
                own = [kind.varying.get(place, leaf) for place, leaf in enumerate(leaves)]
                kind.replay = self._replay_of(kind, loss, *tree_unflatten(own, layout))
            for place, tensor in kind.varying.items():
                tensor.copy_(leaves[place])
            if (value := self._replayed(kind, kind.replay)) is not None:
                return value
            reason = kind.replay.reason or "the loss is not finite"
        self.path.ran_plainly(reason)
        value, tracing = loss(None, args, kwargs)
        kind.tracing = kind.tracing or tracing
        if tracing.structure.key != kind.tracing.structure.key and kind.replay:
            kind.replay.refuse("its sites change from call to call")
        return value

    def confirm(self) -> bool:
        """Whether each replay that would run now still agrees with a plain run."""
        now = outline(self._surroundings)
        kinds = [kind for (context, *_), kind in self._kinds.items() if context == now and kind.is_current()]
        return all([kind.replay.confirm(kind.replay.values()) for kind in kinds if kind.replay])  # noqa: C419

    def _kind_of(self, leaves: list[Any], layout: str) -> _Signature:
        tensors = {place: leaf for place, leaf in enumerate(leaves) if isinstance(leaf, Tensor)}
        shapes = [(leaf.shape, leaf.dtype) if place in tensors else outline(leaf) for place, leaf in enumerate(leaves)]
        key = outline(self._surroundings), layout, torch.is_grad_enabled(), *shapes
        kind = self._kinds.get(key)
        if kind is None:
            kind = _Signature(tensors, set())
        elif (changed := kind.changed_among(tensors)) or not kind.is_current():
            kind = _Signature(tensors, changed | kind.varying.keys())
        self._kinds[key] = kind
        self._kinds.move_to_end(key)
        if len(self._kinds) > MOST_KINDS:
            self._kinds.popitem(last=False)
        return kind

    def _replay_of(self, kind: _Signature, loss: Loss, args: tuple, kwargs: dict) -> Replay:
        def outputs() -> list[Tensor]:
            with uncollected(), pyro.validation_enabled(False), poutine.block(), poutine.trace(param_only=True) as met:
                value = loss(kind.tracing, args, kwargs)[0]
            held = pyro.get_param_store()._params
            kind.parameters |= {name: held[name] for name in met.trace.nodes if name in held}
            return [value]

        return Replay(outputs, list(kind.varying.values()), finds_leaves=True, path=self.path)

    def _replayed(self, kind: _Signature, replay: Replay) -> Tensor | None:
        if kind.time_since_check * CHECK_SHARE > kind.check_time:
            started = time.perf_counter()
            replay.confirm(replay.values())
            kind.check_time = time.perf_counter() - started
            kind.time_since_check = 0.0
        started = time.perf_counter()
        run = replay.replayed(replay.values())
        if run is None and replay.count_miss():
            replay.record(replay.values())
            kind.read = [_Constant.of(tensor) for tensor in replay.read]
            kind.check_time = (time.perf_counter() - started) / 8  # about one of its plain runs
            started = time.perf_counter()
            run = replay.replayed(replay.values())
        if run is None or not np.isfinite(value := run.output(0)[0]):
            return None
        for name in kind.parameters:  # SVI finds what to optimise by these
            pyro.param(name)
        assert kind.tracing
        result = _ReplayFunction.apply(torch.tensor(value, dtype=kind.tracing.dtype), run.gradient(), *replay.inputs)
        kind.time_since_check += time.perf_counter() - started
        return result


def _refusal(kind: _Signature, leaves: list[Any]) -> str:
    if kind.tracing is None:
        return "it is the first call with such arguments, or Python's state has changed"
    if kind.tracing.free:
        return "it integrates Gaussian sites out"
    if kind.varying and kind.tracing.structure.owners:
        return "its data are in long form, and change"
    if any(isinstance(leaf, Tensor) and leaf.requires_grad for leaf in leaves):
        return "an argument has a gradient"
    if not all(isinstance(handler, TraceMessenger) for handler in _PYRO_STACK):
        return "a handler is around the loss"
    return ""


class _ReplayFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, value: Tensor, gradient: np.ndarray, *inputs: Tensor) -> Tensor:
        context.gradient = torch.from_numpy(gradient)
        context.shapes = [tensor.shape for tensor in inputs]
        return value.clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *of_value: Tensor) -> tuple[Tensor | None, ...]:
        pieces = (of_value[0] * context.gradient).split([shape.numel() for shape in context.shapes])
        layouts = zip(pieces, context.shapes, context.needs_input_grad[2:], strict=True)
        return None, None, *(piece.view(shape) if is_needed else None for piece, shape, is_needed in layouts)
