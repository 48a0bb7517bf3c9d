"""The even grid of frames that a column of times lies on, though it is rounded, jitters or has gaps."""

from typing import NamedTuple

import numpy as np

AGREEMENT = 0.01  # two rates this close are one, as 29.97 and 30 are
LEAST_ROUNDED_STEPS = 3  # fewer long steps than this are dropped frames, and not a pattern of rounding
MOSTLY = 0.8  # since a true gap breaks that pattern once


class Clock(NamedTuple):
    """`ticks` counts the frames from the first time to each. `rate` is None if no time passes."""

    ticks: np.ndarray
    rate: float | None


def clock_of(times: np.ndarray, numbers: np.ndarray, expected: float | None = None) -> Clock:
    """Place rows on a grid by their ascending `times`. Where no time is lost, they are as far apart as their `numbers`.

    The `expected` rate is kept if it explains every time.
    """
    counted = numbers - numbers[0]
    elapsed = times - times[0]
    if not elapsed[-1] > 0:
        return Clock(counted, expected)
    precision = resolution(times)
    if expected and np.abs(elapsed - counted / expected).max() <= min(precision, elapsed[-1] / 2) * 0.999:
        return Clock(counted, expected)
    strides = np.diff(counted)
    lost = _frames_lost(np.diff(times), strides, precision)
    ticks = np.append(0, (strides + lost).cumsum())
    if expected and abs(elapsed[-1] - ticks[-1] / expected) <= precision * 0.999:
        return Clock(ticks, expected)
    return Clock(ticks, float(f"{ticks[-1] / elapsed[-1]:.5g}"))


def resolution(times: np.ndarray) -> float:
    """The last decimal place that the times use."""
    for places in range(6):
        if np.abs(times - times.round(places)).max() < 1e-7:
            return 10.0**-places
    return 1e-6


def agree(one: float, other: float) -> bool:
    return abs(one / other - 1) <= AGREEMENT


def _frames_lost(steps: np.ndarray, strides: np.ndarray, precision: float) -> np.ndarray:
    """How many more frames each step of time holds than its stride of frame numbers."""
    each_frame = steps / strides
    typical = float(np.quantile(each_frame, 0.5, method="lower"))
    excess = steps - typical * strides
    gaps = excess > typical * strides.clip(max=1) / 2 + AGREEMENT * steps * (strides > 1)
    within_rounding = excess <= 1.5 * precision * strides
    if not typical or _is_rounding(each_frame[within_rounding], precision):
        gaps &= ~within_rounding
    period = steps[~gaps].sum() / strides[~gaps].sum()
    if not period:  # the times stand still but for jumps, so they say nothing of single frames
        return np.zeros_like(strides)
    return np.where(gaps, np.rint(steps / period) - strides, 0).clip(0).astype(np.int64)


def _is_rounding(steps: np.ndarray, precision: float) -> bool:
    """Whether the longer steps recur evenly, as those of a steady clock do when it is rounded."""
    longer = np.flatnonzero(steps > steps.min() + precision / 2)
    if len(longer) < LEAST_ROUNDED_STEPS:
        return False
    is_even = np.abs(np.diff(longer) - len(steps) / len(longer)) <= 1 + len(steps) / len(longer) ** 2
    return bool(is_even.mean() > MOSTLY)
