"""What runs between stretches of tape: a large product, a random draw, an engine, or an operation that it lacks."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

MOST_COPIED = 10_000
DIFFERENCE = 1e-4  # the most by which a finite difference moves any input, as a share of its size
LEAST_SIZE = 1e-3  # that an input counts as having


class TapeStep(Protocol):
    """Its inputs lie end to end in one array, and so do its results."""

    def forward(self, inputs: np.ndarray) -> np.ndarray: ...

    def backward(self, of_results: np.ndarray) -> np.ndarray:
        """The gradient of the inputs of the last `forward`."""


class Call(NamedTuple):
    step: TapeStep
    inputs: np.ndarray  # nodes
    results: np.ndarray
    is_random: bool = False  # such calls are all made, and in their order, so that a seed gives the same draws


class StepFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, step: TapeStep, inputs: Tensor) -> Tensor:
        context.step = step
        context.save_for_backward(inputs)
        return torch.from_numpy(step.forward(_numbers(inputs))).to(inputs.device)

    @staticmethod
    def backward(context: Any, *of_results: Tensor) -> tuple[None, Tensor]:
        return None, _StepGradient.apply(context.step, *context.saved_tensors, *of_results)


class _StepGradient(torch.autograd.Function):
    """Its own gradient, which gives a step's second derivatives, is by central differences."""

    @staticmethod
    def forward(context: Any, step: TapeStep, inputs: Tensor, of_results: Tensor) -> Tensor:
        context.step = step
        context.save_for_backward(inputs, of_results)
        return torch.from_numpy(_both_ways(step, _numbers(inputs), _numbers(of_results))[1]).to(inputs.device)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *of_gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, of_results, direction = map(_numbers, (*context.saved_tensors, *of_gradient))
        sizes = np.abs(np.nan_to_num(inputs)) + LEAST_SIZE
        reach = DIFFERENCE / ((np.abs(direction) / sizes).max() or 1.0)
        ahead, behind = (_both_ways(context.step, inputs + side * direction, of_results) for side in (reach, -reach))
        of_weights, of_inputs = ((one - other) / (2 * reach) for one, other in zip(ahead, behind, strict=True))
        return None, *(torch.from_numpy(values).to(of_gradient[0].device) for values in (of_inputs, of_weights))


def _both_ways(step: TapeStep, inputs: np.ndarray, of_results: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Forwards too, as it may have been used since."""
    return step.forward(inputs), step.backward(of_results)


def _numbers(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


class _Slot(NamedTuple):
    position: int
    shape: torch.Size
    dtype: torch.dtype
    moves: bool


class TorchStep:
    """One of torch's operations. Those of its arguments that are among the `varying` are its inputs."""

    def __init__(self, function: Any, args: Any, kwargs: Any, varying: Sequence[Tensor], is_in_place: bool) -> None:
        self.function = function
        self.is_in_place = is_in_place
        leaves, self.layout = tree_flatten((args, kwargs))
        is_input = {id(tensor) for tensor in varying}
        self.slots = [
            _Slot(position, leaf.shape, leaf.dtype, leaf.requires_grad)
            for position, leaf in enumerate(leaves)
            if id(leaf) in is_input
        ]
        self.leaves = [None if id(leaf) in is_input else kept(leaf) for leaf in leaves]

    @torch.enable_grad()
    def forward(self, inputs: np.ndarray) -> np.ndarray:
        leaves: list[Any] = list(self.leaves)
        self._inputs: list[Tensor] = []
        pieces = torch.from_numpy(inputs).split([slot.shape.numel() for slot in self.slots]) if self.slots else ()
        for slot, piece in zip(self.slots, pieces, strict=True):
            leaves[slot.position] = piece.view(slot.shape).to(slot.dtype).requires_grad_(slot.moves)
            self._inputs.append(leaves[slot.position])
        if self.is_in_place:
            leaves[0] = leaves[0].clone()
        args, kwargs = tree_unflatten(leaves, self.layout)
        self._results = flattened(tensors_in(self.function(*args, **kwargs)))
        return self._results.detach().numpy()

    def backward(self, of_results: np.ndarray) -> np.ndarray:
        return gradient_of(self._results, self._inputs, torch.from_numpy(of_results))


def kept(argument: Any) -> Any:
    """A small constant is copied, since the function may go on to change it in place. The checks find a large one."""
    if not isinstance(argument, Tensor):
        return argument
    return argument.detach().clone() if argument.numel() <= MOST_COPIED else argument.detach()


def are_same(one: Tensor, two: Tensor) -> bool:
    """NaN is the same as NaN."""
    return one.equal(two) or (one.shape == two.shape and bool(((one == two) | (one.isnan() & two.isnan())).all()))


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def flattened(tensors: Sequence[Tensor]) -> Tensor:
    """End to end, in double precision."""
    return torch.cat([tensor.reshape(-1).double() for tensor in tensors] or [torch.empty(0, dtype=torch.float64)])


def gradient_of(result: Tensor, inputs: Sequence[Tensor], seed: Tensor | None = None) -> np.ndarray:
    """End to end, with zeros for the inputs that it does not reach."""
    moving = [tensor for tensor in inputs if tensor.requires_grad and result.requires_grad]
    gradients = torch.autograd.grad(result, moving, seed, materialize_grads=True) if moving else ()
    by_input = dict(zip(map(id, moving), gradients, strict=True))
    pieces = [by_input[id(tensor)] if id(tensor) in by_input else torch.zeros_like(tensor) for tensor in inputs]
    return flattened(pieces).cpu().numpy()
