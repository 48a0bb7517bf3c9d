"""A body's posterior as the recording and the tables that `label` writes."""

import json
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd
import xarray as xr
from pandas.api.types import union_categoricals
from scipy.optimize import linear_sum_assignment

from pgm_motion.data.readers import RecordingLike, read
from pgm_motion.data.recording import Recording, stray_gap
from pgm_motion.errors import InputError
from pgm_motion.posterior.groups import DOUBT, by_individual, group

NO_PART = "(clutter)"  # as a verdict is shown, and as a person says that a point is none of the model's
SURE = 0.95
MOST_QUESTIONS = 4


def labeled_recording(posterior: xr.DataTree, recording: RecordingLike) -> Recording:
    """The recording with `labeled_points` as its table, for `pgm_motion.write` or `fill_gaps`."""
    points = read(recording)
    if not np.array_equal(points.table["frame"], group(posterior, "observed_data")["point_frame"].values):
        raise InputError(f"this posterior is not of {points.name}")
    table = _with_verdicts(points.table, posterior)
    if "individual" in points.table:
        table = _with_subjects(table, points, posterior)
    if "label" in points.table and (
        points.capture or posterior.attrs.get("kept_labels") or "individual" in points.table
    ):
        table = _with_unknown_names(table, points, posterior)
    return replace(points, table=table)


def _with_subjects(table: pd.DataFrame, points: Recording, posterior: xr.DataTree) -> pd.DataFrame:
    """Each body has the name of the subject whose points it mostly holds, on all of its points."""
    labels = group(posterior, "labels")
    is_named = (table["label"] != "").to_numpy()
    body = labels["individual"].values if "individual" in labels else is_named.view(np.int8) - 1
    subject, subjects = pd.factorize(points.table["individual"].mask(points.table["individual"] == ""))
    bodies = by_individual(posterior).sizes["individual"]
    both = is_named & (subject >= 0)
    shared = np.bincount(subject[both] * bodies + body[both], minlength=len(subjects) * bodies).reshape(-1, bodies)
    names = [str(number) for number in range(bodies)] if bodies > 1 else [""]
    matches = [
        (row, column) for row, column in zip(*linear_sum_assignment(-shared), strict=True) if shared[row, column]
    ]
    for row, column in matches:
        names[column] = str(subjects[row])
    if len(set(names)) < bodies:  # subjects that are numbered as bodies are
        return table
    if bodies == 1 and not points.capture:
        return _set_aside(table, "individual") if (shared > 0).sum() > 1 else table
    codes, categories = pd.factorize(np.array([*names, ""]))
    return table.assign(individual=pd.Categorical.from_codes(codes[body], categories))


def _with_unknown_names(table: pd.DataFrame, points: Recording, posterior: xr.DataTree) -> pd.DataFrame:
    """A point that is no part keeps a name that the model does not know, such as a prop's."""
    unknown = set(points.parts) - {*group(posterior, "marginals")["part"].values, NO_PART}
    survives = ((table["label"] == "") & points.table["label"].isin(unknown)).to_numpy()
    if not survives.any():
        return table
    columns = [name for name in ("label", "individual") if name in points.table and name in table]
    return table.assign(**{name: merged(table[name], points.table[name], survives) for name in columns})


def merged(names: pd.Series, others: pd.Series, where: np.ndarray) -> pd.Categorical:
    """Some names with others in these rows, as categories."""
    both = union_categoricals([_as_categories(column) for column in (names, others)])
    return both.take(np.arange(len(names)) + len(names) * where)


def _as_categories(names: pd.Series) -> pd.Categorical:
    codes, categories = pd.factorize(names)
    return pd.Categorical.from_codes(codes, pd.Index([str(name) for name in categories], dtype=object))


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
    if not named.any() and "tracks" in posterior.children:
        lines.append("No markers are placed as the model's are: check that it was fitted on this marker set.")
    elif not named.any():
        lines.append("If there is one, check that the model is of this kind of body, seen from the same side.")
    elif len(never := marginals["part"].values[~seen.any(("individual", "frame")).values]):
        lines.append(f"Never found: {', '.join(never)}.")
    if named.any() and "tracks" in posterior.children:
        lines += _of_trial(posterior)
    if scene.get("bodies", 1) != 1 and named.any():
        lines.append(f"There are {scene['bodies']} individuals.")
    if "view_probability" in marginals and named.any():
        views = marginals["view_probability"].weighted(marginals["present"]).mean(("individual", "frame"))
        lines.append(f"The view is {views.idxmax().item()} in {views.max().item():.0%} of them.")
    if any(scene.get("mirrored") or ()):
        axes = " and ".join(compress("xy", scene["mirrored"]))
        lines.append(f"It is mirrored in {axes}, so left and right may be exchanged.")
    if scene.get("unit", 1) != 1:
        lines.append(f"Its lengths are {scene['unit']:g} times the model's.")
    if unusable := int((~_scored(posterior)).sum()):
        lines.append(f"{unusable:,} rows lack a coordinate or velocity.")
    return lines


def _of_trial(posterior: xr.DataTree) -> list[str]:
    """What a person should check, the most valuable first."""
    tracks = group(posterior, "tracks")
    chances = tracks["chance"].values.sum(1)
    coverage = tracks["coverage"].values
    parts = np.append(tracks["part"].values, NO_PART)
    chances = np.column_stack([chances, 1 - chances.sum(1)])
    lines = []
    if (tracks["mirrored"] > 0.5).any():
        lines.append(
            "The trial is a mirror image of the model, as when two axes are exchanged; the names allow for it."
        )
    if spares := int(((chances[:, -1] > 0.5) & (tracks["worn"].values > 0.5) & (coverage > 0.5)).sum()):
        lines.append(f"Markers that are worn but not in the model: {spares}.")
    if "doubted" in tracks and tracks["doubted"].any():
        names = sorted(set(parts[tracks["said"].values[tracks["doubted"].values]]))
        lines.append(f"These names are kept, but their markers do not lie as they should: {', '.join(names)}.")
    stakes = (1 - chances.max(1)) * coverage
    rivals = [
        sorted(parts[np.argsort(-chances[track])[:2]]) for track in np.argsort(-stakes) if stakes[track] > 1 - SURE
    ]
    questions = list(
        dict.fromkeys(
            f"{second} or {first}" if first == NO_PART else f"{first} or {second}" for first, second in rivals
        )
    )
    if questions:
        more = f"; and {len(questions) - MOST_QUESTIONS} more" * (len(questions) > MOST_QUESTIONS)
        lines.append(f"To check: {'; '.join(questions[:MOST_QUESTIONS])}{more}.")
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
        # The table has the same columns for every model, so one without phases is said to be in the first.
        phases = state["phase_probability"].values if "phase_probability" in state else np.ones((len(filled), 1))
        columns = {"log_odds": state["log_odds"].values, "phase": pd.array(phases.argmax(1), "Int64")}
        columns["phase_probability"] = phases.max(1).round(6)
        columns |= {f"centroid_{axis}": state["centroid"].sel(axis=axis).values for axis in state["axis"].values}
        if "view_probability" in state:
            columns["view"] = state["view_probability"].idxmax("view").values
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
    """The tracklets whose verdict is under 90% sure, those with the most expected mistakes first."""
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
        others.max(1) > 1 - chances.sum(1) - spans["verdict"].eq(NO_PART), parts[others.argmax(1)], NO_PART
    )
    mistakes = (spans["last_frame"] - spans["first_frame"] + 1) * (1 - spans["probability"])
    return spans.iloc[(-mistakes).argsort(kind="stable")].reset_index(drop=True)


def _doubtful_points(posterior: xr.DataTree) -> pd.DataFrame:
    labels = group(posterior, "labels")
    rows = np.flatnonzero(_scored(posterior) & (labels["probability"].values < DOUBT))
    table = pd.DataFrame({name: labels[name].values[rows] for name in ("label", "probability", "tracklet")})
    table["label"] = table["label"].replace("", NO_PART)
    return table.astype({"probability": float}).assign(
        frame=group(posterior, "observed_data")["point_frame"].values[rows]
    )


def _scored(posterior: xr.DataTree) -> np.ndarray:
    return group(posterior, "labels")["tracklet"].values >= 0
