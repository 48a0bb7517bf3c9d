"""A labeled recording, inferred again with a person's answers."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import KDTree

from pgm_motion.data.formats.companions import ANSWERS_SUFFIX
from pgm_motion.data.netcdf import read_netcdf
from pgm_motion.data.recording import POSITIONS, Recording
from pgm_motion.errors import InputError
from pgm_motion.models.body.fitted import FittedBody
from pgm_motion.models.body.frames.recipe import Search
from pgm_motion.models.body.inferring import infer_body
from pgm_motion.models.body.markers.session import peers_in
from pgm_motion.models.body.restoring import model_of
from pgm_motion.models.body.tracklets.answers import NEAR, edited, kept_among, read_answers, with_answers
from pgm_motion.models.scene import Scene
from pgm_motion.posterior.groups import group
from pgm_motion.posterior.labels import NO_PART, labeled_recording, merged


def observed_in(posterior: xr.DataTree) -> Recording:
    """The posterior's points. The input's names that were kept stay so. Answers do not, since they can be undone."""
    observed = group(posterior, "observed_data")
    table = pd.DataFrame(observed["points"].values, columns=observed["feature"].values)
    table = table.assign(frame=observed["point_frame"].values)
    labels = group(posterior, "labels")
    if "kept" in labels:
        is_kept = labels["kept"] & ~labels["answered"] if "answered" in labels else labels["kept"]
        table["label"] = np.where(is_kept, np.where(labels["label"] == "", NO_PART, labels["label"]), "")
        table["individual"] = labels["individual"].values.astype(str) if "individual" in labels else ""
    marginals = group(posterior, "marginals")
    steps = np.diff(marginals["time"]) / np.diff(marginals["frame"]) if "time" in marginals.coords else []
    return Recording(table, posterior.attrs["source"], float(1 / np.median(steps)) if len(steps) else None)


def inferred_again(
    fitted: FittedBody, first: xr.DataTree, answers: pd.DataFrame, peers: Sequence[xr.DataTree]
) -> xr.DataTree:
    """With the answers that are kept labels, in place of the `first` posterior's own."""
    return infer_body(
        fitted,
        with_answers(observed_in(first), answers, keeps_labels=True),
        recipe=Search(),
        given=Scene(unit=json.loads(first.attrs["scene"])["unit"]),
        single_frames=False,
        keeps_names=True,
        peers=[peer for other in peers for peer in peers_in(other, fitted.parts)],
        draws=0,
        seed=0,
    )


def is_unanswered(first: xr.DataTree, answers: pd.DataFrame) -> bool:
    """Whether the model had no answer to reason from, and has none now."""
    return kept_among(answers).empty and "answered" not in group(first, "labels")


def verdicts_of(posterior: xr.DataTree) -> Recording:
    points = observed_in(posterior)
    return labeled_recording(posterior, replace(points, table=points.table.filter(["frame", *POSITIONS])))


def as_reviewed(labeled: Recording, path: Path) -> Recording:
    """A labeled file, with any answers that `review` left beside it."""
    answers = read_answers(path.with_name(path.stem + ANSWERS_SUFFIX))
    if answers.empty:
        return labeled
    if not path.with_suffix(".nc").is_file():
        raise InputError(f"{path} has answers beside it, but not the posterior that they are about; put that back")
    first = read_netcdf(path.with_suffix(".nc"))
    inferred = first if is_unanswered(first, answers) else inferred_again(model_of(first), first, answers, ())
    return relabeled(labeled, verdicts_of(edited(inferred, observed_in(first), answers)))


def relabeled(labeled: Recording, verdicts: Recording) -> Recording:
    """A file's points are in another order than the posterior's, and may be rounded. Filled ones are dropped."""
    table = labeled.table[labeled.table["modelled"] != 1] if "modelled" in labeled.table else labeled.table
    axes = list(POSITIONS[: labeled.dimensions])
    table = table.dropna(subset=axes)
    ours = verdicts.table.dropna(subset=axes)
    apart = 10 * np.abs(ours[axes].to_numpy()).max()
    places, wanted = (np.column_stack([apart * (t["frame"] - t["frame"].min()), t[axes]]) for t in (ours, table))
    misses, rows = KDTree(places).query(wanted)
    if misses.max() > NEAR * apart:
        raise InputError(f"{labeled.name} no longer has this posterior's points; move it away to save a table")
    ours = ours.iloc[rows].set_axis(table.index)
    is_known = table["label"].isin(ours["label"].cat.categories) | (ours["label"] != "")
    table = table.assign(label=merged(table["label"], ours["label"], is_known.to_numpy()))
    if "individual" in table:
        body = (
            ours["individual"].astype(str)
            if "individual" in ours
            else (ours["label"] != "").map({True: "0", False: ""})
        )
        subjects = table["individual"].astype(str)
        usual = subjects[subjects != ""].groupby(body).agg(lambda names: names.mode()[0]).drop("", errors="ignore")
        table = table.assign(individual=body.map(usual).fillna(body).where(is_known, subjects))
    return replace(
        labeled, table=table.assign(**({"probability": ours["probability"]} if "probability" in table else {}))
    )
