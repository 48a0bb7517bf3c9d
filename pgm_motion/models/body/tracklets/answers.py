"""A person's answers about a trial's points, in a small table beside its results. Each is a kept label."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from pgm_motion.data.notes import read_sheet, require
from pgm_motion.data.recording import POSITIONS, Recording
from pgm_motion.errors import InputError
from pgm_motion.posterior.labels import NO_PART

ANSWERED_COLUMN = "answered"  # which marks the rows that a person was asked about
NEAR = 1e-3  # of a frame's extent: an answer finds its point by its place, which a format may have rounded


def read_answers(path: Path) -> pd.DataFrame:
    """Rows of `frame`, the point's place, `individual`, `label` and the number of the `answer` that gave them."""
    columns = ["frame", *POSITIONS, "individual", "label", "answer"]
    if not path.is_file():
        return pd.DataFrame(columns=columns)
    table, name = read_sheet(path, {column: column for column in columns}, [*columns[:4], "answer"])
    require(table, name, ["frame", "x", "y", "label"])
    return table.reindex(columns=columns).fillna({"individual": ""}).astype({"frame": int}).reset_index(drop=True)


def with_answers(recording: Recording, answers: pd.DataFrame, *, keeps_labels: bool) -> Recording:
    """The recording with the answers as its labels; and with its own, where those are kept and no answer differs."""
    table = recording.table
    label = recording.labels.copy() if keeps_labels else np.full(len(table), "", object)
    has_subjects = keeps_labels and "individual" in table
    subject = table["individual"].to_numpy(object, copy=True) if has_subjects else np.full(len(table), "", object)
    is_answered = np.zeros(len(table), bool)
    axes = list(POSITIONS[: recording.dimensions])
    for _, answer in answers.iterrows():
        rows = np.flatnonzero(table["frame"].to_numpy() == answer["frame"])
        places = table[axes].iloc[rows].to_numpy(float)
        misses = np.nan_to_num(np.linalg.norm(places - answer[axes].to_numpy(float), axis=1), nan=np.inf)
        if not len(rows) or misses.min() > NEAR * np.nanmax(np.abs(places)):
            raise InputError(f"{recording.name} has no point in frame {answer['frame']} where an answer names one")
        rivals = (label[rows] == answer["label"]) & (subject[rows] == answer["individual"])
        label[rows[rivals & (answer["label"] != NO_PART)]] = ""
        label[rows[misses.argmin()]] = answer["label"]
        subject[rows[misses.argmin()]] = answer["individual"]
        is_answered[rows[misses.argmin()]] = True
    return replace(recording, table=table.assign(label=label, individual=subject, **{ANSWERED_COLUMN: is_answered}))
