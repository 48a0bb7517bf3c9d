"""Searching a recording for spans like an example (Fanti 5.4.3.1)."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.errors import InputError, suggest
from pgm_motion.models.movemes.alignment import MATCH, graded, score_table, traceback
from pgm_motion.posterior.groups import group

SEARCH_RATE = 10.0  # steps a second
MOST_CELLS = 200_000_000


def find_copies(
    example: xr.DataTree, start: int, stop: int, within: xr.DataTree, *, least: float = 0.5, individual: int | str = 0
) -> pd.DataFrame:
    """Find approximate copies of frames `start` up to `stop` of one posterior in another of the same model (5.4.3.1).

    Returns spans that do not overlap, the most similar first. A perfect copy has similarity one. `individual` is the
    example's, by name or number.
    """
    names = list(group(example, "steps")["individual"].values)
    targets = group(within, "steps")["features"]
    if individual not in (*names, *range(len(names))):
        raise InputError(f"there is no individual {individual!r}; {suggest(str(individual), names)}")
    first = int(group(example, "segments")["frame"][0])
    per_frame = example.attrs["rate"] / example.attrs["fps"]
    stride = max(1, round(within.attrs["rate"] / SEARCH_RATE))
    origin = int(group(within, "segments")["frame"][0])
    span = slice(max(0, round((start - first) * per_frame)), max(0, round((stop - first) * per_frame)), stride)
    query = group(example, "steps")["features"].values[
        names.index(individual) if isinstance(individual, str) else individual, span
    ]
    if not len(query):
        raise InputError(
            f"frames {start} to {stop} span no step of {example.attrs['source']}; give frames, not seconds"
        )
    if len(query) * targets.sizes["step"] > MOST_CELLS * stride:
        raise InputError(f"frames {start} to {stop} are too many to search for in {within.attrs['source']}")
    unit = np.abs(targets.values - targets.values.mean(1, keepdims=True)).mean() + 1e-9  # this far apart is a mismatch
    rows = []
    frames = within.attrs["fps"] / within.attrs["rate"]
    for who, target in zip(targets["individual"].values, targets.values, strict=True):
        taken = np.zeros(len(target), bool)
        copies = [
            (similarity, phase + stride * low, phase + stride * high)
            for phase in range(min(stride, len(target)))
            for similarity, low, high in _copies(
                query.astype(float) / unit, target[phase::stride].astype(float) / unit, least
            )
        ]
        for similarity, low, high in sorted(copies, reverse=True):
            if not taken[low:high].any():
                taken[low:high] = True
                rows.append(
                    (who, origin + round(low * frames), origin + round(min(high, len(target)) * frames), similarity)
                )
    table = pd.DataFrame(rows, columns=["individual", "start", "stop", "similarity"])
    return table.sort_values("similarity", ascending=False, ignore_index=True)


def _copies(query: np.ndarray, target: np.ndarray, least: float) -> Iterator[tuple[float, int, int]]:
    substitution = graded(query, target)
    table = score_table(substitution)
    taken = np.zeros(len(target) + 1, bool)
    best = table.max(0) / (MATCH * len(query))
    for end in np.argsort(-best, kind="stable")[: (best >= max(least, 1e-9)).sum()]:
        if not taken[end]:
            pairs = traceback(table, substitution, (int(table[:, end].argmax()), int(end)))
            if not taken[(span := slice(pairs[0][1] + 1, pairs[-1][1] + 2))].any():
                taken[span] = True
                yield best[end], span.start - 1, span.stop - 1
