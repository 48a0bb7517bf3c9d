"""The tape: scalar operations on numbered nodes, and the kernels that run any tape forwards and backwards.

Nodes are sorted into runs of one operation that do not depend on each other, so that each run is one tight loop.
"""

import math

import numpy as np

from pgm_motion.ops.compiled import inlined, kernel
from pgm_motion.ops.elementary import exp, log, log1p

CONSTANT, INPUT, RESULT = range(3)  # a result is of a call, which runs outside the tape
ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER, MAXIMUM, MINIMUM = range(3, 10)
KEEP = 10  # the first operand where the second is not zero, and otherwise zero
EXP = 11  # of the first less the second, as a softmax needs it
LESS, EQUAL, PEAK, FLOOR = range(12, 16)  # from here to DETACH, no gradient passes. A peak is a maximum over -inf
LOOK_UP = 16  # an entry of the constant tables, which lie backwards from the end of the values
DETACH = 17
LOG, LOG1P, EXPM1, SQRT, TANH, SIN, COS, ERF, LGAMMA = range(18, 27)
LOWEST = -1e300
OPERATION, START, STOP, MOVES = range(4)  # a run's columns; MOVES has a bit for each operand that has a gradient


@inlined
def apply(operation: int, x: float, y: float) -> float:
    if operation == ADD:
        return x + y
    if operation == SUBTRACT:
        return x - y
    if operation == MULTIPLY:
        return x * y
    if operation == DIVIDE:
        return x / y
    if operation == POWER:
        return x**y
    if operation == MAXIMUM:
        return x if x >= y or x != x else y
    if operation == MINIMUM:
        return x if x <= y or x != x else y
    if operation == PEAK:
        return max(x, y, LOWEST)
    if operation == EXP:
        return exp(x - y)
    if operation == KEEP:
        return x if y != 0 else 0.0
    if operation == LESS:
        return 1.0 if x < y else 0.0
    if operation == EQUAL:
        return 1.0 if x == y else 0.0
    return _apply_to_one(operation, x)


@inlined
def _apply_to_one(operation: int, x: float) -> float:
    if operation == FLOOR:
        return np.floor(x)
    if operation == LOG:
        return log(x)
    if operation == LOG1P:
        return log1p(x)
    if operation == EXPM1:
        return math.expm1(x)
    if operation == SQRT:
        return math.sqrt(x)
    if operation == TANH:
        return math.tanh(x)
    if operation == SIN:
        return math.sin(x)
    if operation == COS:
        return math.cos(x)
    if operation == ERF:
        return math.erf(x)
    if operation == LGAMMA:
        return math.lgamma(x)
    return x


@inlined
def _slope(operation: int, x: float, y: float, result: float) -> float:
    """By the first operand."""
    if operation == MULTIPLY:
        return y
    if operation == DIVIDE:
        return 1 / y
    if operation == POWER:
        return y * x ** (y - 1) if y != 0 else 0.0
    if operation == MAXIMUM:
        return 1.0 if x >= y else 0.0
    if operation == MINIMUM:
        return 1.0 if x <= y else 0.0
    if operation == KEEP:
        return 1.0 if y != 0 else 0.0
    if operation == EXP:
        return result
    if operation == LOG:
        return 1 / x
    if operation == LOG1P:
        return 1 / (1 + x)
    if operation == EXPM1:
        return result + 1
    if operation == SQRT:
        return 0.5 / result
    if operation == TANH:
        return 1 - result * result
    if operation == SIN:
        return math.cos(x)
    if operation == COS:
        return -math.sin(x)
    if operation == ERF:
        return 2 / math.sqrt(math.pi) * math.exp(-x * x)
    if operation == LGAMMA:
        return _digamma(x)
    return 1.0


@inlined
def _second_slope(operation: int, x: float, y: float, result: float) -> float:
    if operation == SUBTRACT:
        return -1.0
    if operation == MULTIPLY:
        return x
    if operation == DIVIDE:
        return -result / y
    if operation == POWER:
        return result * math.log(x) if x != 0 else 0.0
    if operation == MAXIMUM:
        return 0.0 if x >= y else 1.0
    if operation == MINIMUM:
        return 0.0 if x <= y else 1.0
    if operation == EXP:
        return -result
    return 1.0


@inlined
def _digamma(x: float) -> float:
    total = 0.0
    if x < 0:
        total = -math.pi / math.tan(math.pi * x)
        x = 1 - x
    while x < 10:
        total -= 1 / x
        x += 1
    square = 1 / (x * x)
    tail = square * (1 / 12 - square * (1 / 120 - square * (1 / 252 - square * (1 / 240 - square / 132))))
    return total + math.log(x) - 0.5 / x - tail


@kernel
def forward(runs: np.ndarray, operands: np.ndarray, values: np.ndarray, in_single: bool) -> None:
    """`in_single` rounds each value as single precision would, which shows how far torch may rightly differ."""
    for run in range(len(runs)):
        operation = runs[run, OPERATION]
        results = values[runs[run, START] : runs[run, STOP]]
        firsts = operands[0, runs[run, START] :]
        seconds = operands[1, runs[run, START] :]
        # A loop is compiled for each usual operation, in which no choice is left.
        if operation == ADD:
            _compute(ADD, firsts, seconds, values, results)
        elif operation == SUBTRACT:
            _compute(SUBTRACT, firsts, seconds, values, results)
        elif operation == MULTIPLY:
            _compute(MULTIPLY, firsts, seconds, values, results)
        elif operation == DIVIDE:
            _compute(DIVIDE, firsts, seconds, values, results)
        elif operation == MAXIMUM:
            _compute(MAXIMUM, firsts, seconds, values, results)
        elif operation == KEEP:
            _compute(KEEP, firsts, seconds, values, results)
        elif operation == MINIMUM:
            _compute(MINIMUM, firsts, seconds, values, results)
        elif operation == PEAK:
            _compute(PEAK, firsts, seconds, values, results)
        elif operation == EQUAL:
            _compute(EQUAL, firsts, seconds, values, results)
        elif operation == EXP:
            _compute_in_place(EXP, firsts, seconds, values, results)
        elif operation == LOG:
            _compute_in_place(LOG, firsts, seconds, values, results)
        elif operation == LOG1P:
            _compute_in_place(LOG1P, firsts, seconds, values, results)
        elif operation == LOOK_UP:
            _look_up(firsts, values, results)
        else:
            _compute(operation, firsts, seconds, values, results)
        if in_single:
            for index in range(len(results)):
                results[index] = np.float32(results[index])


@inlined
def _compute(operation: int, firsts: np.ndarray, seconds: np.ndarray, values: np.ndarray, results: np.ndarray) -> None:
    for index in range(len(results)):
        results[index] = apply(operation, values[firsts[index]], values[seconds[index]])


@inlined
def _look_up(places: np.ndarray, values: np.ndarray, results: np.ndarray) -> None:
    """A place beyond the tables fails a guard, and must only not be read."""
    for index in range(len(results)):
        place = values[places[index]]
        results[index] = values[len(values) - 1 - int(place)] if 0 <= place < len(values) else np.nan


@inlined
def _compute_in_place(
    operation: int, firsts: np.ndarray, seconds: np.ndarray, values: np.ndarray, results: np.ndarray
) -> None:
    """Gathering first lets the second loop vectorise."""
    _compute(SUBTRACT if operation == EXP else DETACH, firsts, seconds, values, results)
    for index in range(len(results)):
        results[index] = apply(operation, results[index], 0.0)


@kernel
def backward(runs: np.ndarray, operands: np.ndarray, values: np.ndarray, adjoints: np.ndarray) -> None:
    """The runs' own adjoints are left at zero, while they are still in the cache."""
    for number in range(len(runs) - 1, -1, -1):
        run = runs[number]
        if run[OPERATION] == ADD:
            _pass_back(ADD, run, operands, values, adjoints)
        elif run[OPERATION] == SUBTRACT:
            _pass_back(SUBTRACT, run, operands, values, adjoints)
        elif run[OPERATION] == MULTIPLY:
            _pass_back(MULTIPLY, run, operands, values, adjoints)
        elif run[OPERATION] == DIVIDE:
            _pass_back(DIVIDE, run, operands, values, adjoints)
        elif run[OPERATION] == EXP:
            _pass_back(EXP, run, operands, values, adjoints)
        elif run[OPERATION] == LOG:
            _pass_back(LOG, run, operands, values, adjoints)
        elif run[OPERATION] == LOG1P:
            _pass_back(LOG1P, run, operands, values, adjoints)
        elif run[OPERATION] == MAXIMUM:
            _pass_back(MAXIMUM, run, operands, values, adjoints)
        elif run[OPERATION] == MINIMUM:
            _pass_back(MINIMUM, run, operands, values, adjoints)
        elif run[OPERATION] == KEEP:
            _pass_back(KEEP, run, operands, values, adjoints)
        else:
            _pass_back(run[OPERATION], run, operands, values, adjoints)
        if run[MOVES]:
            adjoints[run[START] : run[STOP]] = 0


@inlined
def _pass_back(operation: int, run: np.ndarray, operands: np.ndarray, values: np.ndarray, adjoints: np.ndarray) -> None:
    """What has no effect passes nothing back, even where its slope is infinite."""
    results = values[run[START] : run[STOP]]
    effects = adjoints[run[START] :]
    firsts = operands[0, run[START] :]
    seconds = operands[1, run[START] :]
    if run[MOVES] & 1:
        for index in range(len(results)):
            slope = _slope(operation, values[firsts[index]], values[seconds[index]], results[index])
            adjoints[firsts[index]] += effects[index] * slope if effects[index] != 0 else 0.0
    if run[MOVES] & 2:
        for index in range(len(results)):
            slope = _second_slope(operation, values[firsts[index]], values[seconds[index]], results[index])
            adjoints[seconds[index]] += effects[index] * slope if effects[index] != 0 else 0.0


@kernel
def gather(values: np.ndarray, places: np.ndarray, results: np.ndarray) -> None:
    _compute(DETACH, places, places, values, results)


@kernel
def scatter_add(target: np.ndarray, places: np.ndarray, chosen: np.ndarray, values: np.ndarray) -> None:
    for index in chosen:
        target[places[index]] += values[index]
