"""Timing a short call. The median leaves out compilation and the odd interruption."""

import time
from collections.abc import Callable

import numpy as np


def milliseconds(function: Callable[[], object], repeats: int = 21) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times))
