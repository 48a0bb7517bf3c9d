"""A body's posterior as the tables that `label` writes."""

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.data.recording import Recording
from pgm_motion.errors import InputError
from pgm_motion.posterior.groups import group

DOUBT = 0.9


def labeled_points(posterior: xr.DataTree, recording: Recording | None = None) -> pd.DataFrame:
    """The input's rows in their order, with `label` (empty for clutter) and the `probability` that it is right.

    Given the recording, its other columns pass through, and a `label` of its own is kept as `input_label`.
    """
    observed, labels = group(posterior, "observed_data"), group(posterior, "labels")
    if recording is None:
        table = pd.DataFrame(observed["points"].values, columns=observed["feature"].values)
        table.insert(0, "frame", observed["point_frame"].values)
    elif np.array_equal(recording.table["frame"], observed["point_frame"].values):
        table = recording.table
    else:
        raise InputError(f"this posterior is not of {recording.name}")
    for name in ("label", "probability"):
        kept = name
        while kept in table:
            kept = f"input_{kept}"
        table = table.rename(columns={name: kept})
    return table.assign(label=labels["label"].values, probability=labels["probability"].values.astype(float).round(6))


def frame_scores(posterior: xr.DataTree) -> pd.DataFrame:
    """Every frame from the first to the last: the log odds of a body and, given one, its phase and centroid."""
    marginals = group(posterior, "marginals")
    phases = marginals["phase_probability"].values
    columns = {"log_odds": marginals["log_odds"].values, "phase": pd.array(phases.argmax(1), "Int64")}
    columns["phase_probability"] = phases.max(1).round(6)
    for axis, centroid in zip(marginals["axis"].values, marginals["centroid"].values.T, strict=True):
        columns[f"centroid_{axis}"] = centroid
    frames = marginals["frame"].values
    filled = np.isin(frames, group(posterior, "observed_data")["point_frame"].values[_scored(posterior)])
    table = pd.DataFrame(columns, frames)[filled].reindex(pd.RangeIndex(frames[0], frames[-1] + 1, name="frame"))
    return table.fillna({"log_odds": posterior.attrs["empty_frame_log_odds"]}).reset_index()


def doubtful_frames(posterior: xr.DataTree) -> pd.DataFrame:
    """The frames with a verdict that is under 90% sure, those with the most expected mistakes first."""
    points = labeled_points(posterior)[_scored(posterior)]
    weakest = points.loc[points.groupby("frame")["probability"].idxmin()].set_index("frame")
    table = pd.DataFrame(
        {
            "expected_mistakes": (1 - points["probability"]).groupby(points["frame"]).sum(),
            "body_probability": group(posterior, "marginals")["present"].to_series(),
            "least_sure_verdict": weakest["label"].replace("", "(clutter)"),
            "its_probability": weakest["probability"],
        }
    )
    return table[table["its_probability"] < DOUBT].sort_values("expected_mistakes", ascending=False).reset_index()


def _scored(posterior: xr.DataTree) -> np.ndarray:
    return ~np.isnan(group(posterior, "observed_data")["points"].values).any(1)
