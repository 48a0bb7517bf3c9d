"""Telling a probability of zero or one that is exact from one that a sigmoid, softmax or exponential has rounded.

Each tensor that came by way of such a function has a twin, for which that function gave moderate values wherever its
input was finite. What is certain in the twin too is exact, as in `sigmoid(x) * alive`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pgm_motion.compiling.hooks import paused, varies_with_data

_EXACT_AT_ZERO = {"exp", "expm1", "tanh", "erf", "erfc", "special_erf", "special_erfc"}
_SATURATING = {"sigmoid", "softmax", "special_expit", "special_ndtr", *_EXACT_AT_ZERO}
_POWERS = {"pow", "__pow__", "__rpow__"}  # which saturate if the exponent is a tensor, as in 1 - (1 - p) ** count
_RANDOM = ("dropout", "normal", "bernoulli", "rand", "poisson", "multinomial", "binomial", "sample", "gamma")
_MODERATE = -0.7  # an input at which none of them gives zero or one


class Rounding(TorchFunctionMode):
    """A twin is computed only when it is asked for."""

    def __init__(self) -> None:
        super().__init__()
        self._twins: dict[int, tuple[Tensor, Any]] = {}  # holding each tensor keeps its id its own

    def is_rounded(self, value: Any) -> bool:
        return id(value) in self._twins

    def twin(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)([self.twin(member) for member in value]) if self._any_rounded(value) else value
        if id(value) not in self._twins:
            return value
        twin = self._twins[id(value)][1]
        if callable(twin):
            twin = twin()
            self._twins[id(value)] = value, twin
        return twin

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        args = args or ((kwargs.pop("input"),) if "input" in kwargs else ())
        name = getattr(func, "__name__", "")
        is_in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        if is_in_place and self._any_rounded(args):
            return self._in_place(func, name, args, kwargs)
        result = func(*args, **kwargs)
        is_tensors = isinstance(result, Tensor) or type(result) in (list, tuple)
        if not is_tensors or not (_saturates(name, args) or (self._twins and self._any_rounded(args))):
            return result
        for number, made in enumerate(result if isinstance(result, list | tuple) else [result]):
            if isinstance(made, Tensor) and made.is_floating_point() and not any(made is given for given in args):
                again = partial(self._again, func, name, args, kwargs, made)
                self._twins[id(made)] = made, again if made is result else partial(_member, again, number)
        return result

    def _in_place(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        """Its twin cannot wait, as the tensor is about to change."""
        if args[0].is_floating_point() and name != "requires_grad_" and not _is_random(name):
            twin = self.twin(args[0]).detach().clone()
            func(twin, *self.twin(args[1:]), **kwargs)
            self._twins[id(args[0])] = args[0], twin
        return func(*args, **kwargs)

    def _again(self, func: Any, name: str, args: Any, kwargs: Any, made: Tensor) -> Any:
        if name in _SATURATING:
            return func(_moderated(args[0], name in _EXACT_AT_ZERO), *args[1:], **kwargs)
        if _saturates(name, args):
            base, exponent = _base_and_exponent(name, args)
            return self.twin(base) ** exponent.clamp(-1, 1)
        return made if _is_random(name) else func(*self.twin(args), **kwargs)

    def _any_rounded(self, values: Any) -> bool:
        for value in values:
            if id(value) in self._twins or (type(value) in (list, tuple) and self._any_rounded(value)):
                return True
        return False


def _saturates(name: str, args: Any) -> bool:
    return name in _SATURATING or (name in _POWERS and isinstance(_base_and_exponent(name, args)[-1], Tensor))


def _base_and_exponent(name: str, args: Any) -> Any:
    return args[::-1] if name == "__rpow__" else args


def _member(results: Callable[[], Any], number: int) -> Tensor:
    return results()[number]


def _is_random(name: str) -> bool:
    return any(word in name for word in _RANDOM)


def _moderated(inputs: Tensor, keeps_zeros: bool) -> Tensor:
    """Where none is kept it is a constant, and a tape then holds no twin."""

    def is_kept() -> Tensor:
        return ~inputs.isfinite() | (inputs == 0) if keeps_zeros else ~inputs.isfinite()

    with paused(), torch._C.DisableTorchFunction():
        keeps_any = bool(is_kept().any())
    moderate = torch.full_like(inputs, _MODERATE)
    return torch.where(is_kept(), inputs.detach(), moderate) if keeps_any or varies_with_data(inputs) else moderate
