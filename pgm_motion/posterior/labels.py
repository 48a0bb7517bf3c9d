"""A body's posterior as the recording and the tables that `label` writes."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.data.readers import RecordingLike, read
from pgm_motion.data.recording import Recording, stray_gap
from pgm_motion.errors import InputError
from pgm_motion.posterior.groups import DOUBT, by_individual, group


def labeled_recording(posterior: xr.DataTree, recording: RecordingLike) -> Recording:
    """The recording with `labeled_points` as its table, for `pgm_motion.write` or `fill_gaps`."""
    points = read(recording)
    if not np.array_equal(points.table["frame"], group(posterior, "observed_data")["point_frame"].values):
        raise InputError(f"this posterior is not of {points.name}")
    table = _with_verdicts(points.table, posterior)
    if "individual" in points.table and "individual" not in group(posterior, "labels"):
        named = (table["label"] != "").to_numpy()
        subjects = table["individual"][named].value_counts().drop("", errors="ignore").loc[lambda counts: counts > 0]
        if len(subjects) > 1 and not points.capture:  # there is one body, whatever the input said
            table = _set_aside(table, "individual")
        elif points.capture:  # the subject's name goes on all of its markers, those that were unlabeled too
            table["individual"] = pd.Categorical.from_codes(
                named.view(np.int8) * bool(len(subjects)), ["", *subjects.index[:1]]
            )
    return replace(points, table=table)


def labeled_points(posterior: xr.DataTree, recording: RecordingLike | None = None) -> pd.DataFrame:
    """The input's rows in their order, with `label` (empty for clutter) and the `probability` that it is right.

    With several bodies there is an `individual` too. Given the recording, its other columns pass through, and one
    with the name of a new column gains the prefix `input_`.
    """
    group(posterior, "labels")
    if recording is not None:
        table = labeled_recording(posterior, recording).table
    else:
        observed = group(posterior, "observed_data")
        table = pd.DataFrame(observed["points"].values, columns=observed["feature"].values)
        table.insert(0, "frame", observed["point_frame"].values)
        table = _with_verdicts(table, posterior)
    return table.astype(dict.fromkeys(table.select_dtypes("category"), str))


def _with_verdicts(table: pd.DataFrame, posterior: xr.DataTree) -> pd.DataFrame:
    """Names are categories, since an hour of markers has twenty million of them."""
    labels = group(posterior, "labels")
    marginals = group(posterior, "marginals")
    names = pd.Index(["", *marginals["part"].values], dtype=object)
    codes = np.concatenate(
        [names.get_indexer(piece).astype(np.int16) for piece in np.array_split(labels["label"].values, 64)]
    )
    columns = {"label": pd.Categorical.from_codes(codes, names), "probability": labels["probability"].values}
    if "individual" in labels:
        individuals = ["", *map(str, marginals["individual"].values)]
        columns["individual"] = pd.Categorical.from_codes(labels["individual"].values + 1, individuals)
    for name in columns:
        table = _set_aside(table, name)
    return table.assign(**columns)


def _set_aside(table: pd.DataFrame, name: str) -> pd.DataFrame:
    kept = name
    while kept in table:
        kept = f"input_{kept}"
    return table.rename(columns={name: kept})


def findings(posterior: xr.DataTree) -> list[str]:
    """What was found, in sentences."""
    named = group(posterior, "labels")["label"].values != ""
    marginals = by_individual(posterior)
    seen = marginals["missing"] < 0.6
    scene = json.loads(posterior.attrs.get("scene", "{}"))
    frames = f"{int(seen.any(('individual', 'part')).sum()):,} of {marginals.sizes['frame']:,} frames"
    lines = [f"{named.sum():,} of {len(named):,} points named, with a body in {frames}."]
    if not named.any():
        lines.append("If there is one, check that the model is of this kind of body, seen from the same side.")
    elif len(never := marginals["part"].values[~seen.any(("individual", "frame")).values]):
        lines.append(f"Never found: {', '.join(never)}.")
    if scene.get("bodies", 1) != 1 and named.any():
        lines.append(f"There are {scene['bodies']} individuals.")
    if scene.get("unit", 1) != 1:
        lines.append(f"Its lengths are {scene['unit']:g} times the model's.")
    if unusable := int((~_scored(posterior)).sum()):
        lines.append(f"{unusable:,} rows lack a coordinate or velocity.")
    return lines


def frame_scores(posterior: xr.DataTree) -> pd.DataFrame:
    """Every frame from the first to the last: the log odds of a body and, given one, its phase and centroid."""
    marginals = by_individual(posterior)
    (first, last) = posterior.attrs["frame_span"]
    tables = []
    frames = marginals["frame"].values
    if (before := stray_gap(frames)) is not None:
        raise InputError(
            f"{posterior.attrs['source']}: frame {frames[before + 1]} follows frame {frames[before]}, and the scores "
            "would list all between; remove the row with a stray frame number"
        )
    filled = np.isin(marginals["frame"], group(posterior, "observed_data")["point_frame"].values[_scored(posterior)])
    for individual in marginals["individual"].values:
        state = marginals.sel(individual=individual)
        phases = state["phase_probability"].values if "phase_probability" in state else np.ones((len(filled), 1))
        columns = {"log_odds": state["log_odds"].values, "phase": pd.array(phases.argmax(1), "Int64")}
        columns["phase_probability"] = phases.max(1).round(6)
        columns |= {f"centroid_{axis}": state["centroid"].sel(axis=axis).values for axis in state["axis"].values}
        table = pd.DataFrame(columns, state["frame"].values)[filled].reindex(
            pd.RangeIndex(first, last + 1, name="frame")
        )
        tables.append(table.fillna({"log_odds": posterior.attrs["empty_frame_log_odds"]}).assign(individual=individual))
    table = pd.concat(tables).sort_index(kind="stable").reset_index()
    return table if len(tables) > 1 else table.drop(columns="individual")


def doubtful_frames(posterior: xr.DataTree) -> pd.DataFrame:
    """The frames with a verdict that is under 90% sure, those with the most expected mistakes first."""
    points = _doubtful_points(posterior)
    weakest = points.loc[points.groupby("frame")["probability"].idxmin()].set_index("frame")
    table = pd.DataFrame(
        {
            "expected_mistakes": (1 - points["probability"]).groupby(points["frame"]).sum(),
            "body_probability": by_individual(posterior)["present"].max("individual").to_series()[weakest.index],
            "least_sure_verdict": weakest["label"],
            "its_probability": weakest["probability"],
        }
    )
    return table.sort_values("expected_mistakes", ascending=False).rename_axis("frame").reset_index()


def doubtful_spans(posterior: xr.DataTree) -> pd.DataFrame:
    """The tracklets whose verdict is under 90% sure, the longest first: what to check by hand."""
    points = _doubtful_points(posterior)
    marginals = by_individual(posterior)
    spans = points.groupby("tracklet").agg(
        first_frame=("frame", "min"),
        last_frame=("frame", "max"),
        verdict=("label", "first"),
        probability=("probability", "first"),
    )
    chances = marginals["assignment"].values[spans.index].sum(1)
    parts = marginals["part"].values
    others = np.where(spans["verdict"].to_numpy()[:, None] == parts, 0, chances)
    spans["alternative"] = np.where(
        others.max(1) > 1 - chances.sum(1) - spans["verdict"].eq("(clutter)"), parts[others.argmax(1)], "(clutter)"
    )
    return spans.iloc[(spans["first_frame"] - spans["last_frame"]).argsort(kind="stable")].reset_index(drop=True)


def _doubtful_points(posterior: xr.DataTree) -> pd.DataFrame:
    labels = group(posterior, "labels")
    rows = np.flatnonzero(_scored(posterior) & (labels["probability"].values < DOUBT))
    table = pd.DataFrame({name: labels[name].values[rows] for name in ("label", "probability", "tracklet")})
    table["label"] = table["label"].replace("", "(clutter)")
    return table.astype({"probability": float}).assign(
        frame=group(posterior, "observed_data")["point_frame"].values[rows]
    )


def _scored(posterior: xr.DataTree) -> np.ndarray:
    return group(posterior, "labels")["tracklet"].values >= 0
