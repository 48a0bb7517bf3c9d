"""A recording's movemes and actions as a tree, and the tables and searches that follow from it."""

from collections.abc import Sequence
from pathlib import PurePath

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.data.netcdf import stamp
from pgm_motion.data.series import Series
from pgm_motion.errors import InputError
from pgm_motion.models.movemes.fitted import LEVELS, FittedMovemes
from pgm_motion.posterior.groups import group


def segment_tree(fitted: FittedMovemes, series: Sequence[Series]) -> xr.DataTree:
    """Segment the individuals of one recording, which share its frames."""
    if len({(each.source, each.first, len(each.values)) for each in series}) != 1 or len(
        {each.individual for each in series}
    ) < len(series):
        raise InputError("infer takes one recording at a time")
    encoder, names = fitted.encoder, list(dict.fromkeys(fitted.names))
    merged, first = np.array([names.index(name) for name in fitted.names]), series[0]
    frames, segments, traces = first.frame_rows, [], []
    for each in series:
        steps = encoder.steps(each)
        limbs, at = (
            fitted.movemes(steps),
            np.minimum((frames * encoder.rate / each.fps).round().astype(int), len(steps.known) - 1),
        )
        symbols, shares = limbs.pop("body")
        levels = {"moveme": (merged[symbols], shares @ np.eye(len(names))[merged])}
        for level, grouping in zip(LEVELS[1:], fitted.groupings, strict=False):
            symbols = levels.setdefault(level, grouping.decode(symbols, steps.known))[0]
        levels |= {f"moveme_{limb}".replace("/", "_"): found for limb, found in limbs.items()}
        columns = {level: labels[at] for level, (labels, _) in levels.items()}
        columns |= {
            f"{level}_probability": np.take_along_axis(p, n[:, None], 1)[at, 0].clip(0, 1)
            for level, (n, p) in levels.items()
        }
        segments.append(
            xr.Dataset({name: ("frame", values) for name, values in (columns | {"known": steps.known[at]}).items()})
        )
        posture = steps.posture.reshape(-1, *encoder.template.shape) * encoder.size + encoder.template
        arrays = {
            "posture": (("step", "name", "axis"), posture.astype(np.float32)),
            "moveme": ("step", levels["moveme"][0]),
        }
        arrays["features"] = ("step", "feature"), encoder.features(steps).astype(np.float32)
        arrays["moveme_probability"] = ("step", "moveme_name"), levels["moveme"][1].astype(np.float32)
        traces.append(xr.Dataset(arrays, {"name": encoder.names, "moveme_name": names}))
    individuals = pd.Index([each.individual for each in series], name="individual", dtype=object)
    tree = xr.DataTree.from_dict(
        {
            "segments": xr.concat(segments, individuals).assign_coords(frame=first.first + np.arange(len(frames))),
            "steps": xr.concat(traces, individuals),
        }
    )
    attrs = {"source": PurePath(first.source).name, "recipe": fitted.declaration.method, "agreement": fitted.agreement}
    tree.attrs.update(attrs, kind="movemes", fps=first.fps, rate=encoder.rate, up=encoder.up)
    return stamp(tree, "posterior")


def segment_table(posterior: xr.DataTree) -> pd.DataFrame:
    """A row for each frame of each individual: its moveme and action, and then their probabilities."""
    table = group(posterior, "segments").drop_vars("known").to_dataframe(["individual", "frame"]).reset_index()
    table["moveme"] = group(posterior, "steps")["moveme_name"].values[table["moveme"]]
    individual = table.pop("individual")
    return (table.assign(individual=individual) if individual.nunique() > 1 else table).round(6)


def bouts(posterior: xr.DataTree, level: str = "moveme") -> pd.DataFrame:
    """Each unbroken run of a moveme, action or activity: its frames from `start` up to `stop`, and its seconds."""
    table = segment_table(posterior)
    if f"{level}_probability" not in table:
        raise InputError(f"this posterior has no level {level!r}")
    keys = table.filter(["individual", level])
    runs = table.groupby(keys.ne(keys.shift()).any(axis=1).cumsum())
    found = runs[list(keys)].first().assign(start=runs["frame"].min(), stop=runs["frame"].max() + 1)
    seconds, probability = runs.size() / posterior.attrs["fps"], runs[f"{level}_probability"].mean().round(6)
    return found.assign(seconds=seconds, probability=probability).reset_index(drop=True)
