"""Torch's operations in terms of the tape's. A rule takes their arguments, with nodes in the place of tensors.

One that returns None, like an operation that has no rule, stays a call of torch.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from pgm_motion.compiling import tape
from pgm_motion.compiling.nodes import ZERO, Nodes, Operand, stack

LARGEST_MATRIX = 12  # that is factored or solved on the tape
Axes = int | Sequence[int] | None


def _abs(x: Nodes) -> Nodes:
    return x * _sign(x)


def _sign(x: Nodes) -> Nodes:
    return (x > 0) - (x < 0)


def _sigmoid(x: Nodes) -> Nodes:
    return 1 / (1 + x.like(0).combine(tape.EXP, x))


def _softplus(x: Nodes, beta: float = 1, threshold: float = 20) -> Nodes:
    return (x * beta > threshold).choose(x, _log_one_plus_exp(x * beta) / beta)


def _log_one_plus_exp(x: Nodes) -> Nodes:
    larger = x.maximum(0)
    return larger + (x - larger).combine(tape.EXP, larger).map(tape.LOG1P)


def _power(x: Operand, exponent: Operand) -> Nodes:
    if not isinstance(x, Nodes):
        return _power(exponent.like(x), exponent)  # type: ignore[union-attr]
    if exponent == 2:
        return x * x
    return x.map(tape.SQRT) if exponent == 0.5 else x.combine(tape.POWER, exponent)


def _divide(x: Nodes, y: Operand, rounding_mode: str | None = None) -> Nodes | None:
    return None if rounding_mode else x / y


def _clamp(x: Nodes, min: "Operand | None" = None, max: "Operand | None" = None) -> Nodes:
    x = x if min is None else x.maximum(min)
    return x if max is None else x.minimum(max)


def _at_most(x: Nodes, y: Operand) -> Nodes:
    return (x < y) + x.equals(y)


def _truth(x: Nodes) -> Nodes:
    return ~~x


def _xlogy(x: Nodes, y: Operand) -> Nodes:
    return x * x.like(y).log().where(x)


def _cross_entropy(x: Nodes, y: Nodes, weight: Any = None, pos_weight: Any = None, reduction: int = 1) -> Nodes | None:
    is_plain = weight is None and pos_weight is None and not reduction
    return _log_one_plus_exp(x) - y * x if is_plain else None


def _axes(x: Nodes, dim: Axes) -> Sequence[int]:
    return [dim] if isinstance(dim, int) else dim or range(len(x.shape))


def _reduce(operation: int, x: Nodes, dim: Axes = None, keepdim: bool = False, dtype: Any = None) -> Nodes:
    """The result is given torch's shape when it is stored."""
    return x.reduce(operation, _axes(x, dim))


_sum = partial(_reduce, tape.ADD)
_peak = partial(_reduce, tape.MAXIMUM)


def _mean(x: Nodes, dim: Axes = None, keepdim: bool = False, dtype: Any = None) -> Nodes:
    total = _sum(x, dim)
    return total / (x.ids.size / max(total.ids.size, 1))


def _below_peak(x: Nodes, dim: Axes) -> tuple[Nodes, Nodes]:
    """The weights, of which the largest is one, and the logarithm that was taken out."""
    peak = _reduce(tape.PEAK, x, dim)
    if peak.shape == x.shape:
        peak = peak.combine(tape.PEAK, peak)
    return x.combine(tape.EXP, peak), peak


def _logsumexp(x: Nodes, dim: Axes, keepdim: bool = False) -> Nodes:
    weights, peak = _below_peak(x, dim)
    return peak + _sum(weights, dim).log()


def _softmax(x: Nodes, dim: int, half_to_float: bool) -> Nodes:
    weights = _below_peak(x, dim)[0]
    return weights / _sum(weights, dim)


def _running(operation: int, x: Nodes, dim: int, dtype: Any = None) -> Nodes:
    if not x.shape or not x.ids.size:
        return x
    rows = x.moved(np.moveaxis, dim, 0)
    totals = [rows[0]]
    for row in range(1, rows.shape[0]):
        totals.append(totals[-1].combine(operation, rows[row]))
    return stack(totals, dim)


def _product(x: Nodes, y: Nodes) -> Nodes:
    if len(y.shape) == 1:
        return _sum(x * y, -1)[..., 0]
    return _sum(x[..., None] * y[..., None, :, :], -2)[..., 0, :]


def _affine(bias: Nodes, x: Nodes, y: Nodes, beta: float = 1, alpha: float = 1) -> Nodes:
    return beta * bias + alpha * _product(x, y)


def _solve_triangular(matrix: Nodes, x: Nodes, upper: bool, left: bool = True, unitriangular: bool = False) -> Any:
    size = matrix.shape[-1]
    if size > LARGEST_MATRIX or not left or unitriangular:
        return None
    solved: dict[int, Nodes] = {}
    for row in reversed(range(size)) if upper else range(size):
        rest = x[..., row, :]
        for column, known in solved.items():
            rest = rest - matrix[..., row, column, None] * known
        solved[row] = rest / matrix[..., row, row, None]
    return stack([solved[row] for row in range(size)], -2)


def _cholesky(matrix: Nodes, upper: bool = False, check_errors: bool = False) -> tuple[Nodes, None] | None:
    """A matrix that has no such factor gives NaN, and its error code stays as it was recorded."""
    size = matrix.shape[-1]
    if size > LARGEST_MATRIX or upper:
        return None
    rest = (matrix + matrix.moved(np.swapaxes, -1, -2)) / 2  # as torch's gradient is symmetric
    root = np.full(matrix.shape, ZERO, np.int32)
    for number in range(size):
        column = rest[..., :, 0] / rest[..., :1, 0].map(tape.SQRT)
        root[..., number:, number] = column.ids
        rest = rest[..., 1:, 1:] - column[..., 1:, None] * column[..., None, 1:]
    return Nodes(matrix.draft, root), None


def _add_at(x: Nodes, dim: int, index: Nodes, source: Nodes, alpha: float = 1) -> Nodes | None:
    """Each round adds one more of the rows that go to each place."""
    if (x.draft.operations[index.ids] != tape.CONSTANT).any():
        return None
    places = x.draft.values[index.ids].astype(int).ravel()
    order = places.argsort(kind="stable")
    rounds = np.arange(len(order)) - places[order].searchsorted(places[order])
    totals = x.moved(np.moveaxis, dim, 0).moved(np.copy)
    rows = (alpha * source).moved(np.moveaxis, dim, 0)
    for chosen in np.split(order[rounds.argsort(kind="stable")], np.bincount(rounds).cumsum()[:-1]):
        totals.ids[places[chosen]] = (totals[places[chosen]] + rows[chosen]).ids
    return totals.moved(np.moveaxis, 0, dim)


def converted(x: Nodes, to_truth: bool, to_whole: bool) -> Nodes:
    if to_truth:
        return _truth(x)
    return _sign(x) * _abs(x).map(tape.FLOOR) if to_whole else x


_OF_ONE = {
    "exp": tape.EXP,
    "log": tape.LOG,
    "log1p": tape.LOG1P,
    "expm1": tape.EXPM1,
    "sqrt": tape.SQRT,
    "tanh": tape.TANH,
    "sin": tape.SIN,
    "cos": tape.COS,
    "erf": tape.ERF,
    "lgamma": tape.LGAMMA,
    "floor": tape.FLOOR,
}
PRODUCTS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot"), _product),
    **dict.fromkeys(("addmm", "baddbmm", "addmv"), _affine),
}
RULES: dict[str, Callable[..., Any]] = {
    **{name: partial(Nodes.map, operation=operation) for name, operation in _OF_ONE.items()},
    **PRODUCTS,
    "add": lambda x, y, alpha=1: x + (y if alpha == 1 else alpha * y),
    "sub": lambda x, y, alpha=1: x - (y if alpha == 1 else alpha * y),
    "rsub": lambda x, y, alpha=1: y - (x if alpha == 1 else alpha * x),
    "mul": operator.mul,
    "div": _divide,
    "neg": operator.neg,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.map(tape.SQRT),
    "pow": _power,
    "abs": _abs,
    "sign": _sign,
    "lerp": lambda x, y, weight: x + weight * (y - x),
    "addcmul": lambda x, y, z, value=1: x + value * y * z,
    "exp2": lambda x: (x * math.log(2)).exp(),
    "sigmoid": _sigmoid,
    "softplus": _softplus,
    "log_sigmoid_forward": lambda x: (-_log_one_plus_exp(-x), None),
    "relu": lambda x: x.like(0).maximum(x),
    "xlogy": lambda x, y: _xlogy(x, y) if isinstance(x, Nodes) else _xlogy(y.like(x), y),
    "binary_cross_entropy_with_logits": _cross_entropy,
    "maximum": lambda x, y: x.maximum(y),
    "minimum": lambda x, y: x.minimum(y),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "lt": operator.lt,
    "gt": operator.gt,
    "le": _at_most,
    "ge": lambda x, y: _at_most(x.like(y), x),
    "eq": lambda x, y: x.equals(y),
    "ne": lambda x, y: ~x.equals(y),
    "isnan": lambda x: ~x.equals(x),
    "isinf": lambda x: x.equals(np.inf) + x.equals(-np.inf),
    "logical_not": operator.invert,
    "logical_and": lambda x, y: _truth(x).where(y),
    "logical_or": lambda x, y: ~(~x).where(~y),
    "where": Nodes.choose,
    "masked_fill": lambda x, mask, value: mask.choose(value, x),
    "sum": _sum,
    "prod": partial(_reduce, tape.MULTIPLY),
    "mean": _mean,
    "amax": _peak,
    "amin": partial(_reduce, tape.MINIMUM),
    "max": lambda x, *along: None if along else _peak(x),
    "min": lambda x, *along: None if along else _reduce(tape.MINIMUM, x),
    "any": lambda x, dim=None, keepdim=False: _truth(_sum(_truth(x), dim)),
    "all": lambda x, dim=None, keepdim=False: ~_sum(~x, dim),
    "logsumexp": _logsumexp,
    "logaddexp": lambda x, y: _logsumexp(stack([x, y], 0), 0),
    "_softmax": _softmax,
    "_log_softmax": lambda x, dim, half_to_float: x - _logsumexp(x, dim),
    "cumsum": partial(_running, tape.ADD),
    "cumprod": partial(_running, tape.MULTIPLY),
    "index_add": _add_at,
    "linalg_solve_triangular": _solve_triangular,
    "linalg_cholesky_ex": _cholesky,
}
OF_TRUTHS = {  # what these operations are when their result is a truth
    "bitwise_not": "logical_not",
    "bitwise_and": "logical_and",
    "bitwise_or": "logical_or",
    "add": "logical_or",
}
