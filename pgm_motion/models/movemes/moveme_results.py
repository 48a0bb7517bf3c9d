"""The tables of a recording's movemes, actions, behaviours and zones."""

import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.errors import InputError
from pgm_motion.posterior.groups import group

MOST_SPANS = 20


def segment_table(posterior: xr.DataTree) -> pd.DataFrame:
    """A row for each frame of each individual: its moveme, action and any taught behaviour, and their probabilities.

    They are missing where the animal is not seen, or its keypoints are mixed up.
    """
    segments = group(posterior, "segments")
    known = segments["known"].values.ravel().astype(bool)
    individuals = segments["individual"].values
    columns: dict[Hashable, Any] = {"frame": np.tile(segments["frame"].values, len(individuals))}
    for level in segments.drop_vars("known").data_vars:
        values = segments[level].values.ravel()
        values = values if values.dtype.kind == "f" else values.astype(int)
        if values.dtype.kind == "f":
            columns[level] = np.where(known, values.round(6), np.nan)
        elif level in ("moveme", "behaviour", *behaviour_columns(posterior)):
            columns[level] = pd.array(_names(posterior, str(level)), "str").take(
                np.where(known, values, -1), allow_fill=True
            )
        else:
            columns[level] = values if known.all() else pd.arrays.IntegerArray(values, ~known)
    if len(individuals) > 1:
        columns["individual"] = pd.array(individuals, "str").repeat(segments.sizes["frame"])
    return pd.DataFrame(columns)


def behaviour_columns(posterior: xr.DataTree) -> list[str]:
    """One for each layer of taught behaviours."""
    levels = [str(level) for level in group(posterior, "segments") if re.fullmatch(r"behaviour(_\d+)?", str(level))]
    return levels[1:] or levels


def _names(posterior: xr.DataTree, level: str) -> np.ndarray:
    return group(posterior, "steps")[f"{level.partition('_')[0]}_name"].values


def spans_to_label(posterior: xr.DataTree, seconds: float = 1.0) -> pd.DataFrame:
    """The spans whose labels would teach most: those of which a taught model is least sure."""
    table = segment_table(posterior)
    if "behaviour" not in table:
        raise InputError("this model has not been taught; fit it with --labels, of a few bouts to begin with")
    table = table.dropna(subset="behaviour")
    keys = [
        *(table[name] for name in table.filter(["individual"])),
        (table["frame"] // max(1, round(seconds * posterior.attrs["fps"]))).rename("span"),
    ]
    spans = table.groupby(keys).agg(
        start=("frame", "min"),
        stop=("frame", "max"),
        guess=("behaviour", lambda names: names.mode()[0]),
        probability=("behaviour_probability", "mean"),
    )
    spans = spans.reset_index().drop(columns="span").assign(stop=lambda rows: rows["stop"] + 1)
    spans.insert(0, "file", posterior.attrs["source"])
    return spans.nsmallest(MOST_SPANS, "probability").round(6).reset_index(drop=True)


def bouts(posterior: xr.DataTree, level: str = "moveme") -> pd.DataFrame:
    """Each unbroken run of a moveme, action, activity or behaviour: its frames `start` up to `stop`, and seconds."""
    segments = group(posterior, "segments")
    if f"{level}_probability" not in segments:
        raise InputError(f"this posterior has no level {level!r}")
    frames = segments.sizes["frame"]
    kind = np.where(segments["known"], segments[level], -1)
    firsts = np.flatnonzero(np.diff(kind, prepend=-2))
    lengths = np.diff(firsts, append=kind.size)
    probability = np.add.reduceat(segments[f"{level}_probability"].values.ravel(), firsts) / lengths
    start = segments["frame"].values[firsts % frames]
    table = pd.DataFrame({"individual": segments["individual"].values[firsts // frames], level: kind.flat[firsts]})
    table = table.assign(start=start, stop=start + lengths, seconds=lengths / posterior.attrs["fps"])
    table = table.assign(probability=probability.round(6))[table[level] >= 0].reset_index(drop=True)
    if level in ("moveme", "behaviour", *behaviour_columns(posterior)):
        table[level] = pd.array(_names(posterior, level), "str").take(table[level])
    return table if len(kind) > 1 else table.drop(columns="individual")
