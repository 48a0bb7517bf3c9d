"""The exponential and the logarithm, to 13 digits, in a form that vectorises as the library's do not."""

import numpy as np

from pgm_motion.ops.compiled import inlined

UNDERFLOW = -700.0
OVERFLOW = 709.0
LOG_TWO = 0.6931471805599453
_ROOT_OF_HALF = 0x3FE6A09E667F3BCD  # its bits
_SMALLEST_NORMAL = 2.2250738585072014e-308


@inlined
def exp(value: float) -> float:
    bounded = value if value > UNDERFLOW else UNDERFLOW
    power = np.floor((bounded if bounded < OVERFLOW else OVERFLOW) * (1 / LOG_TWO) + 0.5)
    rest = value - power * LOG_TWO
    series = 1 / 39916800
    for coefficient in (1 / 3628800, 1 / 362880, 1 / 40320, 1 / 5040, 1 / 720, 1 / 120, 1 / 24, 1 / 6, 0.5, 1.0, 1.0):
        series = series * rest + coefficient
    scaled = series * np.int64((np.int64(np.int32(power)) + 1023) << 52).view(np.float64)
    return 0.0 if value < UNDERFLOW else np.inf if value > OVERFLOW else scaled


@inlined
def log(value: float) -> float:
    """A value too small for a float's full precision counts as zero."""
    bits = np.float64(value).view(np.int64)
    power = (bits - _ROOT_OF_HALF) >> 52
    near_one = np.int64(bits - (power << 52)).view(np.float64)
    ratio = (near_one - 1) / (near_one + 1)
    series = 1 / 19
    for coefficient in (1 / 17, 1 / 15, 1 / 13, 1 / 11, 1 / 9, 1 / 7, 1 / 5, 1 / 3, 1.0):
        series = series * ratio * ratio + coefficient
    usual = 2 * ratio * series + np.int32(power) * LOG_TWO
    unusual = np.nan if value < 0 else -np.inf if value < _SMALLEST_NORMAL else value
    return usual if _SMALLEST_NORMAL <= value < np.inf else unusual


@inlined
def log1p(value: float) -> float:
    series = value * (1 - value * (1 / 2 - value * (1 / 3 - value / 4)))
    return series if abs(value) < 1e-3 else log(1 + value)
