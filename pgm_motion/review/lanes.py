"""What a timeline draws, in a size that does not grow with the frames."""

from typing import Any

import numpy as np

from pgm_motion.ops.indices import MISSING


def runs_of(frame: np.ndarray, kind: np.ndarray) -> dict[str, np.ndarray]:
    """Each stretch of consecutive frames of one kind, from `start` up to `stop`. Those of MISSING are left out."""
    is_first = np.ones(len(frame), bool)
    is_first[1:] = (np.diff(frame) != 1) | (kind[1:] != kind[:-1])
    first = np.flatnonzero(is_first & (kind != MISSING))
    last = np.flatnonzero(np.roll(is_first, -1) & (kind != MISSING))
    return {"start": frame[first], "stop": frame[last] + 1, "kind": kind[first].astype(np.int32)}


def curve_of(frame: np.ndarray, values: np.ndarray, frames: range, width: int) -> dict[str, Any]:
    """The `low` and `high` value in each `step` of frames, so that a spike shows at any zoom."""
    inside = slice(*frame.searchsorted([frames.start, frames.stop]))
    step = max(1, len(frames) // max(width, 1))
    stepped = frame[inside] // step * step
    first = np.flatnonzero(np.diff(stepped, prepend=stepped[:1] - 1))
    low, high = (extreme.reduceat(values[inside], first) for extreme in (np.minimum, np.maximum))
    return {"step": step, "frame": stepped[first], "low": low, "high": high}
