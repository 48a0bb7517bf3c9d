"""Where a body's posterior contradicts the names that its recording came with."""

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.data.readers import RecordingLike, read
from pgm_motion.data.recording import Recording
from pgm_motion.posterior.groups import by_individual, group

MISLABELED = 0.01  # the chance that a stretch of a labeled trial has a wrong name, before its geometry is seen
UNMODELLED = 1e-3  # the least chance that geometry leaves to any name, since the model is not the world


def doubts(posterior: xr.DataTree, recording: Recording) -> np.ndarray:
    """For each row, the probability that its label is wrong. It is zero for a label that the model does not know."""
    marginals = by_individual(posterior)
    tracklet = group(posterior, "labels")["tracklet"].values
    if "label" not in recording.table or "assignment" not in marginals:
        return np.zeros(len(tracklet))
    part = pd.Index(marginals["part"].values).get_indexer(recording.table["label"])
    fits = marginals["assignment"].values.sum(1)[tracklet, part]
    against = MISLABELED * (1 - fits).clip(0)
    is_contradicted = (part >= 0) & (tracklet >= 0) & (group(posterior, "labels")["label"].values != recording.labels)
    return np.where(is_contradicted, against / (against + fits + UNMODELLED), 0)


def disagreements(posterior: xr.DataTree, recording: RecordingLike) -> pd.DataFrame:
    """The spans in which one of the recording's labels is probably wrong, as `audit` lists them: the longest first."""
    points = read(recording)
    probability = doubts(posterior, points)
    rows = np.flatnonzero(probability > 0.5)
    subjects = points.table["individual"].iloc[rows] if "individual" in points.table else pd.Series("", rows)
    table = pd.DataFrame(
        {
            "individual": subjects.to_numpy(str),
            "label": points.labels[rows],
            "suggested": group(posterior, "labels")["label"].values[rows],
            "frame": points.table["frame"].to_numpy()[rows],
            "probability": probability[rows],
        }
    ).sort_values(["individual", "label", "suggested", "frame"])
    is_new = (table["frame"].diff() != 1) | (table.iloc[:, :3] != table.iloc[:, :3].shift()).any(axis=1)
    spans = table.groupby(is_new.cumsum()).agg(
        label=("label", "first"),
        start=("frame", "min"),
        stop=("frame", "max"),
        suggested=("suggested", "first"),
        probability=("probability", "mean"),
        individual=("individual", "first"),
    )
    spans["stop"] += 1
    spans = spans.iloc[(spans["start"] - spans["stop"]).argsort(kind="stable")].reset_index(drop=True)
    has_subjects = "individual" in points.table and len(set(points.table["individual"].dropna().unique()) - {""}) > 1
    return spans if has_subjects else spans.drop(columns="individual")
