"""Summaries of a sliding window."""

import numpy as np

from pgm_motion.ops.compiled import kernel


@kernel
def summarise(values: np.ndarray, size: int, at: np.ndarray, out: np.ndarray) -> None:
    """Write each column's mean, and then each one's deviation, over `size` rows around each of the ascending rows `at`.

    Beyond its ends, `values` goes on as it ends.
    """
    rows, columns = values.shape
    total = np.zeros(columns)
    squares = np.zeros(columns)
    first = stop = at[0] - size // 2
    for number, middle in enumerate(at):
        if middle - size // 2 >= stop:
            first = stop = middle - size // 2
            total[:] = squares[:] = 0.0
        while first < middle - size // 2 or stop < middle - size // 2 + size:
            sign = -1 if first < middle - size // 2 else 1
            row = values[min(max(first if sign < 0 else stop, 0), rows - 1)]
            first += sign < 0
            stop += sign > 0
            for column in range(columns):
                value = float(row[column])
                total[column] += sign * value
                squares[column] += sign * value * value
        for column in range(columns):
            mean = total[column] / size
            out[number, column] = mean
            out[number, columns + column] = np.sqrt(max(squares[column] / size - mean * mean, 0.0))
