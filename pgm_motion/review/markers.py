"""A labeled trial under review."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import KDTree

from pgm_motion.api import infer
from pgm_motion.data.formats.registry import format_to_write
from pgm_motion.data.readers import read
from pgm_motion.data.recording import POSITIONS, Recording
from pgm_motion.data.writers import write
from pgm_motion.errors import InputError, attempt
from pgm_motion.models.body.answers import ENDING, NEAR, read_answers, with_answers
from pgm_motion.models.body.restoring import model_of
from pgm_motion.models.body.results.plots import view_of
from pgm_motion.models.body.results.questions import questions
from pgm_motion.models.body.trial.labeling import labels_whole_trials
from pgm_motion.posterior.groups import by_individual, group
from pgm_motion.posterior.labels import NO_PART, findings, labeled_recording, merged
from pgm_motion.review.item import WRITER, Item, records

BINS = 400  # of a timeline
MOST_QUESTIONS = 50


class Trial(Item):
    """`session` has all trials under review, whose answers this one gains from if they are of the same person."""

    kind = "markers"

    def __init__(self, path: Path, posterior: xr.DataTree, session: Sequence[Item]) -> None:
        super().__init__(path, path.with_name(path.stem + ENDING))
        self.first = posterior
        self.session = session
        self.fitted = model_of(posterior)
        self._inferred: dict[bool, tuple[str, xr.DataTree]] = {}

    @cached_property
    def recording(self) -> Recording:
        """The posterior's points. Names that were kept when it was made stay so, as those that it is certain of."""
        observed = group(self.first, "observed_data")
        table = pd.DataFrame(observed["points"].values, columns=observed["feature"].values)
        table = table.assign(frame=observed["point_frame"].values)
        labels = group(self.first, "labels")
        if "kept" in labels:
            table["label"] = np.where(labels["kept"], np.where(labels["label"] == "", NO_PART, labels["label"]), "")
            table["individual"] = labels["individual"].values.astype(str) if "individual" in labels else ""
        marginals = group(self.first, "marginals")
        steps = np.diff(marginals["time"]) / np.diff(marginals["frame"]) if "time" in marginals.coords else []
        return Recording(table, self.first.attrs["source"], float(1 / np.median(steps)) if len(steps) else None)

    def doubt(self) -> float:
        posterior = self._inferred.get(True, ("", self.first))[1]
        return float(1 - group(posterior, "labels")["probability"].mean())

    def answers(self) -> pd.DataFrame:
        return read_answers(self.answers_path)

    def posterior(self, *, with_peers: bool = True) -> xr.DataTree:
        others = [item for item in self.session if isinstance(item, Trial) and item is not self and with_peers]
        peers = [trial for trial in others if labels_whole_trials(self.fitted) and len(trial.answers())]
        answers = self.answers()
        if not peers and answers.empty:
            self._inferred.pop(with_peers, None)
            return self.first
        key = "".join(trial.answers().to_csv() for trial in (self, *peers))
        if self._inferred.get(with_peers, ("",))[0] != key:
            self._inferred[with_peers] = key, self._infer(self.recording, answers, peers)
        return self._inferred[with_peers][1]

    def _infer(self, recording: Recording, answers: pd.DataFrame, peers: "list[Trial]") -> xr.DataTree:
        scene = {"unit": json.loads(self.first.attrs["scene"])["unit"]}
        settings: dict[str, Any] = {
            "peers": [trial.posterior(with_peers=False) for trial in peers] or None,
            "keep_labels": True,
        }
        return infer(self.fitted, with_answers(recording, answers, keeps_labels=True), draws=0, scene=scene, **settings)

    @cached_property
    def _rows(self) -> np.ndarray:
        """Those that have a place, by frame."""
        rows = np.flatnonzero(group(self.first, "labels")["tracklet"].values >= 0)
        return rows[self.recording.table["frame"].to_numpy()[rows].argsort(kind="stable")]

    def arrays(self) -> bytes:
        """Each point's x, y and up."""
        axes = self.fitted.dimensions
        places = self.recording.table[list(POSITIONS[:axes])].to_numpy()[self._rows]
        if axes == 2:
            return np.insert(places, 1, 0, axis=1).astype("<f4").tobytes()
        named = group(self.first, "labels")["label"].values[self._rows] != ""
        up = view_of(self.fitted, places[named], self.recording.table["frame"].to_numpy()[self._rows][named])[1]
        return np.roll(places, 2 - up, axis=1).astype("<f4").tobytes()

    def state(self) -> dict[str, Any]:
        posterior = self.posterior()
        labels = group(posterior, "labels")
        marginals = by_individual(posterior)
        parts = self.fitted.parts
        tracklet = labels["tracklet"].values[self._rows]
        example = self._rows[np.unique(tracklet, return_index=True)[1]]
        part = pd.Index(parts).get_indexer(labels["label"].values[example])
        individual = labels["individual"].values[example] if "individual" in labels else 0
        frame = self.recording.table["frame"].to_numpy()[self._rows]
        frames = np.unique(frame)
        asked = questions(posterior).head(MOST_QUESTIONS)
        point = np.empty(len(self.recording.table), int)
        point[self._rows] = np.arange(len(self._rows))
        seen = 1 - marginals["missing"].min("individual").coarsen(frame=1 + len(frames) // BINS, boundary="pad").mean()
        return {
            "parts": parts,
            "individuals": marginals.sizes["individual"],
            "edges": self.fitted.bones,
            "reach": self.fitted.radius * json.loads(posterior.attrs["scene"])["unit"],
            "fps": self.recording.fps or 30,
            "frames": frames,
            "start": np.append(frame.searchsorted(frames), len(frame)),
            "tracklet": np.unique(tracklet, return_inverse=True)[1],
            "name": np.where(part < 0, -1, individual * len(parts) + part),
            "doubt": 1 - labels["probability"].values[example],
            "timeline": np.ascontiguousarray(seen.transpose("part", "frame").values.round(2)),
            "questions": records(asked.assign(point=point[asked["row"]])),
            "summary": findings(posterior),
        }

    def answer(self, given: dict[str, Any]) -> None:
        label = given["label"]
        if label not in (*self.fitted.parts, NO_PART):
            raise InputError(f"the model has no marker {label!r}")
        if not 0 <= given["point"] < len(self._rows):
            raise InputError("there is no such point")
        point = self.recording.table.iloc[self._rows[given["point"]]]
        place = {axis: float(point[axis]) for axis in POSITIONS[: self.fitted.dimensions]}
        individual = str(int(given.get("individual", 0))) if "individual" in group(self.first, "labels") else ""
        self.add({"frame": int(point["frame"]), **place, "individual": individual, "label": label})

    def save(self) -> list[Path]:
        """With all that the labeled trial held, if that lies beside the posterior; and otherwise as a table."""
        labeled = self.path.with_name(Path(self.first.attrs["source"]).name)
        is_beside = labeled.is_file() and not isinstance(attempt(format_to_write, labeled), InputError)
        path = self.path.with_name(f"{self.path.stem}.reviewed{labeled.suffix if is_beside else '.csv'}")
        points = self.recording
        verdicts = labeled_recording(
            self.posterior(), replace(points, table=points.table.filter(["frame", *POSITIONS]))
        )
        with WRITER.writing({"points": path}, [labeled, self.path]) as scratch:
            write(_relabeled(read(labeled), verdicts) if is_beside else verdicts, scratch["points"])
        return [path]


def _relabeled(labeled: Recording, verdicts: Recording) -> Recording:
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
