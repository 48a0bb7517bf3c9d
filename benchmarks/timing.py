"""Timing a call, and the time and memory of a command."""

import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np


def milliseconds(function: Callable[[], object], repeats: int = 21) -> float:
    """The median leaves out compilation and the odd interruption."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times))


def peak_of(line: str, folder: str) -> tuple[float, float]:
    """Run a command through a small process, since a direct child would inherit this one's peak memory."""
    start = time.perf_counter()
    report = subprocess.check_output(
        [sys.executable, "-c", _MEASURE, "pgm-motion", *line.split()], cwd=folder, text=True
    )
    return time.perf_counter() - start, float(report.split()[-1]) * 1024 / 1e9


_MEASURE = """
import resource, subprocess, sys
subprocess.check_call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
