"""A person's answers about a trial's points, in a small table beside its results.

One with a frame `until` is an edit of those frames alone, or with seconds to `fill`, a wish to have their gaps filled.
Any other is a kept label, which the model reasons from.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.data.formats.companions import ANSWERS_SUFFIX
from pgm_motion.data.notes import read_sheet, remembered, require, with_columns
from pgm_motion.data.recording import POSITIONS, Recording
from pgm_motion.errors import InputError, suggest
from pgm_motion.models.labeled.labels import NO_PART
from pgm_motion.posterior.groups import group

COLUMNS = ["frame", *POSITIONS, "individual", "label", "answer", "until", "fill", "was"]
TEXTS = ["individual", "label", "was"]
EVERY_PART = "(all)"  # whose gaps are to be filled
ANSWERED_COLUMN = "answered"  # which marks the rows that a person was asked about
NEAR = 1e-3  # of a frame's extent: an answer finds its point by its place, which a format may have rounded


@remembered
def read_answers(path: Path) -> pd.DataFrame:
    """Rows of `frame`, the point's place, `individual`, `label`, the number of their `answer`, `until` and `fill`."""
    if not path.is_file():
        return pd.DataFrame(columns=COLUMNS)
    numeric = [column for column in COLUMNS if column not in TEXTS]
    table, name = read_sheet(path, {column: column for column in COLUMNS}, numeric)
    require(table, name, ["frame", "label"])
    fills = table.reindex(columns=COLUMNS)["fill"].notna()
    require(table[~fills], name, ["x", "y"])
    require(table[fills], name, ["until"] * bool(fills.any()))
    table = with_columns(table, COLUMNS, TEXTS)
    table = table.astype({"frame": int}).reset_index(drop=True)
    table.attrs["name"] = name
    return table


def read_answers_about(path: Path, parts: list[str]) -> pd.DataFrame:
    """With each label as the model spells it."""
    answers = read_answers(path)
    known = [*parts, NO_PART, EVERY_PART]
    spelled = {name.casefold(): name for name in known}
    labels = [label if label in known else spelled.get(label.casefold()) for label in answers["label"]]
    if None in labels:
        unknown = answers["label"].iloc[labels.index(None)]
        raise InputError(f"{path}: the model has no marker {unknown!r}; {suggest(unknown, parts)}")
    if odd := [name for name in answers["individual"] if name and not name.isdecimal()]:
        raise InputError(f"{path}: an individual is a number, as the review shows it, and not {odd[0]!r}")
    return answers.assign(label=labels)


def answers_beside(path: Path) -> Path:
    return path.with_name(path.stem + ANSWERS_SUFFIX)


def kept_among(answers: pd.DataFrame) -> pd.DataFrame:
    return answers[answers["until"].isna()]


def with_answers(recording: Recording, answers: pd.DataFrame, *, keeps_labels: bool) -> Recording:
    """The recording with the answers as its labels; and with its own, where those are kept and no answer differs."""
    table = recording.table
    label = recording.labels.copy() if keeps_labels else np.full(len(table), "", object)
    has_subjects = keeps_labels and "individual" in table
    subject = table["individual"].to_numpy(object, copy=True) if has_subjects else np.full(len(table), "", object)
    is_answered = np.zeros(len(table), bool)
    for _, answer in kept_among(answers).iterrows():
        rows = np.flatnonzero(table["frame"].to_numpy() == answer["frame"])
        row = row_of(answer, recording, answers.attrs["name"])
        rivals = (label[rows] == answer["label"]) & (subject[rows] == answer["individual"])
        label[rows[rivals & (answer["label"] != NO_PART)]] = ""
        label[row] = answer["label"]
        subject[row] = answer["individual"]
        is_answered[row] = True
    return replace(recording, table=table.assign(label=label, individual=subject, **{ANSWERED_COLUMN: is_answered}))


def edited(posterior: xr.DataTree, recording: Recording, answers: pd.DataFrame) -> xr.DataTree:
    """With the edits made to its `labels`, in order. A point that has such a name in those frames loses it,
    and is in doubt.
    """
    renamings = answers[answers["fill"].isna()]
    if renamings["until"].isna().all():
        return posterior
    before = group(posterior, "labels")
    labels = before.copy(data={name: values.values.copy() for name, values in before.items()})
    label, probability, tracklet = (labels[name].values for name in ("label", "probability", "tracklet"))
    individual = labels["individual"].values if "individual" in labels else np.zeros(len(label), int)
    is_answered = labels["answered"].values if "answered" in labels else np.zeros(len(label), bool)
    frame = recording.table["frame"].to_numpy()
    for _, answer in renamings.iterrows():
        own = np.flatnonzero(tracklet == tracklet[row_of(answer, recording, answers.attrs["name"])])
        name, body = ("", -1) if answer["label"] == NO_PART else (answer["label"], int(answer["individual"] or 0))
        if pd.isna(answer["until"]):  # the model has followed it, so it only takes back an earlier edit
            own = own[is_answered[own] & (before["label"].values[own] == name)]
        else:
            own = own[(answer["frame"] <= frame[own]) & (frame[own] <= answer["until"])]
        beside = np.flatnonzero(np.isin(frame, frame[own]))
        rivals = beside[(label[beside] != "") & (label[beside] == name) & (individual[beside] == body)]
        label[rivals], individual[rivals], probability[rivals] = "", -1, 0
        label[own], individual[own], probability[own], is_answered[own] = name, body, 1, True
    result = posterior.copy()
    result["labels"] = labels.assign(answered=("point", is_answered))
    return result


def row_of(answer: Any, recording: Recording, sheet: str) -> int:
    axes = list(POSITIONS[: recording.dimensions])
    rows = np.flatnonzero(recording.table["frame"].to_numpy() == answer["frame"])
    places = recording.table[axes].iloc[rows].to_numpy(float)
    misses = np.nan_to_num(np.linalg.norm(places - [answer[axis] for axis in axes], axis=1), nan=np.inf)
    if not len(rows) or misses.min() > NEAR * np.nanmax(np.abs(places)):
        raise InputError(
            f"{recording.name} has no point in frame {answer['frame']} where {sheet} names one; if the trial was "
            "cropped or changed since its review, delete that row of the answers, or move that file away"
        )
    return int(rows[misses.argmin()])
