"""A recording's movemes and actions as a tree, and the tables and searches that follow from it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.data.measurements import reach_of
from pgm_motion.data.series import Series
from pgm_motion.errors import InputError
from pgm_motion.models.movemes.fitted import LEVELS, FittedMovemes
from pgm_motion.posterior.groups import (
    CHAINS,
    SAMPLE,
    UNORDERED,
    constant_likelihood,
    group,
    posterior_tree,
    usual_draws,
)

MOST_SPANS = 20


def segment_tree(fitted: FittedMovemes, series: Sequence[Series], draws: int | None, seed: int) -> xr.DataTree:
    """Segment the individuals of one recording, which share its frames."""
    if len({(individual.source, individual.first, len(individual.values)) for individual in series}) != 1 or len(
        {individual.individual for individual in series}
    ) < len(series):
        raise InputError("infer takes one recording at a time")
    encoder = fitted.encoder
    names = sorted(set(fitted.names), key=lambda name: name.zfill(9) if name.isdigit() else name)
    merged = np.array([names.index(name) for name in fitted.names])
    first = series[0]
    frames = first.frame_rows
    segments = []
    traces = []
    encoded = [encoder.steps(individual) for individual in series]
    for individual, steps in zip(series, encoded, strict=True):
        limbs = fitted.movemes(steps)
        at = np.minimum((frames * encoder.rate / individual.fps).round().astype(int), len(steps.known) - 1)
        symbols, shares = limbs.pop("body")
        levels = {"moveme": (merged[symbols], shares @ np.eye(len(names))[merged])}
        for level, grouping in zip(LEVELS[1:], fitted.groupings, strict=False):
            symbols = levels.setdefault(level, grouping.decode(symbols, steps.known))[0]
        levels |= {f"moveme_{limb}".replace("/", "_"): verdicts for limb, verdicts in limbs.items()}
        if fitted.behaviours:
            taught = fitted.behaviours.shares(encoder, steps)
            levels["behaviour"] = taught.argmax(1), taught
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
            "known": ("step", steps.known),
            "movement": (("step", "motion"), steps.movement.astype(np.float32)),
            "edge": (("step", "edge_part"), steps.edge.astype(np.float32)),
            "company": (("step", "distance"), steps.company.astype(np.float32)),
        }
        arrays["features"] = ("step", "feature"), encoder.features(steps).astype(np.float32)
        arrays["moveme_probability"] = ("step", "moveme_name"), levels["moveme"][1].astype(np.float32)
        traces.append(xr.Dataset(arrays, {"name": encoder.names, "moveme_name": names}))
    individuals = pd.Index([individual.individual for individual in series], name="individual", dtype=object)
    groups = {
        "segments": xr.concat(segments, individuals).assign_coords(frame=first.first + np.arange(len(frames))),
        "steps": xr.concat(traces, individuals),
    }
    if fitted.behaviours:
        groups["steps"].coords["behaviour_name"] = fitted.behaviours.names
    draws = usual_draws(groups["steps"]["moveme"].size) if draws is None else draws
    if draws:
        rng = np.random.default_rng(seed)
        paths, evidence = zip(*(fitted.sample(steps, CHAINS * draws, rng) for steps in encoded), strict=True)
        drawn = merged.astype(np.int8)[np.stack(paths, 1)].reshape(CHAINS, draws, len(series), -1)
        dims = ("individual", "step")
        groups["posterior"] = xr.Dataset({"moveme": ((*SAMPLE, *dims), drawn, UNORDERED)}, {"individual": individuals})
        groups["log_likelihood"] = constant_likelihood("features", xr.DataArray(np.array(evidence), dims=dims), draws)
    attributes: dict[str, Any] = {
        "agreement": fitted.agreement,
        "fps": first.fps,
        "rate": encoder.rate,
        "up": encoder.up,
    }
    if first.values.shape[2] == 2:
        attributes["reach"] = reach_of(first.values)
    return posterior_tree(
        {**groups, "model": fitted.to_tree()}, "movemes", first.source, fitted.declaration.method, **attributes
    )


def segment_table(posterior: xr.DataTree) -> pd.DataFrame:
    """A row for each frame of each individual: its moveme, action and any taught behaviour, and their probabilities.

    They are missing where the animal is not seen, or its keypoints are mixed up.
    """
    table = group(posterior, "segments").to_dataframe(["individual", "frame"])
    known = table.pop("known").to_numpy(bool)
    for level in table.columns.intersection(["moveme", "behaviour"]):
        table[level] = group(posterior, "steps")[f"{level}_name"].values[table[level]]
    if not known.all():
        table = table.astype(dict.fromkeys(table.select_dtypes("integer"), "Int64"))
        table.loc[~known] = None
    table = table.reset_index()
    individual = table.pop("individual")
    return (table.assign(individual=individual) if individual.nunique() > 1 else table).round(6)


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
    table = segment_table(posterior)
    if f"{level}_probability" not in table:
        raise InputError(f"this posterior has no level {level!r}")
    keys = table.filter(["individual", level])
    is_new = keys.ne(keys.shift()).fillna(True).any(axis=1)
    runs = table[table[level].notna()].groupby(is_new.cumsum())
    spans = runs[list(keys)].first().assign(start=runs["frame"].min(), stop=runs["frame"].max() + 1)
    seconds = runs.size() / posterior.attrs["fps"]
    probability = runs[f"{level}_probability"].mean().round(6)
    return spans.assign(seconds=seconds, probability=probability).reset_index(drop=True)
