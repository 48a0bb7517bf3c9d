"""A labeled trial under review."""

import json
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.commands.outputs import Job, Writer
from pgm_motion.data.delimited_writer import write_delimited
from pgm_motion.data.formats.companions import ANSWERS_SUFFIX, FILLED_SUFFIX
from pgm_motion.data.formats.registry import format_to_write
from pgm_motion.data.readers import read
from pgm_motion.data.recording import POSITIONS, Recording
from pgm_motion.data.writers import write
from pgm_motion.errors import InputError, attempt
from pgm_motion.models.body.restoring import model_of
from pgm_motion.models.body.results.filling import fill_gaps, modelled_points
from pgm_motion.models.body.results.plots import view_of
from pgm_motion.models.body.results.questions import questions
from pgm_motion.models.body.reviewed import inferred_again, is_unanswered, observed_in, relabeled, verdicts_of
from pgm_motion.models.body.tracklets.answers import edited, kept_among, read_answers
from pgm_motion.models.body.trial import labels_whole_trials
from pgm_motion.posterior.groups import by_individual, group
from pgm_motion.posterior.labels import NO_PART, findings
from pgm_motion.review.item import Item, records
from pgm_motion.review.spans import Names, Renaming

BINS = 400  # of a timeline
MOST_QUESTIONS = 50


class Trial(Item):
    """`session` has all trials under review, whose answers this one gains from if they are of the same person."""

    kind = "markers"

    def __init__(self, path: Path, posterior: xr.DataTree, session: Sequence[Item]) -> None:
        super().__init__(path, path.with_name(path.stem + ANSWERS_SUFFIX))
        self.first = posterior
        self.session = session
        self.fitted = model_of(posterior)
        self._inferred: dict[bool, tuple[str, xr.DataTree]] = {}

    @cached_property
    def recording(self) -> Recording:
        return observed_in(self.first)

    def doubt(self) -> float:
        posterior = self.posterior() if len(self.answers()) else self._inferred.get(True, ("", self.first))[1]
        return float(1 - group(posterior, "labels")["probability"].mean())

    def answers(self) -> pd.DataFrame:
        return read_answers(self.answers_path)

    def posterior(self) -> xr.DataTree:
        return edited(self._reasoned(with_peers=True), self.recording, self.answers())

    def _reasoned(self, *, with_peers: bool) -> xr.DataTree:
        others = [item for item in self.session if isinstance(item, Trial) and item is not self and with_peers]
        peers = others if labels_whole_trials(self.fitted) else []
        if all(is_unanswered(trial.first, trial.answers()) for trial in (self, *peers)):
            self._inferred.pop(with_peers, None)
            return self.first
        key = "".join(kept_among(trial.answers()).to_csv() for trial in (self, *peers))
        if self._inferred.get(with_peers, ("",))[0] != key:
            theirs = [trial._reasoned(with_peers=False) for trial in peers]
            self._inferred[with_peers] = key, inferred_again(self.fitted, self.first, self.answers(), theirs)
        return self._inferred[with_peers][1]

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
        parts = self.fitted.parts
        verdicts = labels[[name for name in labels if name != "kept"]].to_dataframe().iloc[self._rows]
        piece = verdicts.groupby(list(verdicts), sort=False).ngroup().to_numpy()  # an edit cuts a tracklet
        example = self._rows[np.unique(piece, return_index=True)[1]]
        part = pd.Index(parts).get_indexer(labels["label"].values[example])
        individual = labels["individual"].values[example] if "individual" in labels else 0
        frame = self.recording.table["frame"].to_numpy()[self._rows]
        frames = np.unique(frame)
        asked = questions(posterior).head(MOST_QUESTIONS)
        point = np.empty(len(self.recording.table), int)
        point[self._rows] = np.arange(len(self._rows))
        return {
            "parts": parts,
            "individuals": by_individual(posterior).sizes["individual"],
            "edges": self.fitted.bones,
            "reach": self.fitted.radius * json.loads(posterior.attrs["scene"])["unit"],
            "fps": self.recording.fps or 30,
            "frames": frames,
            "start": np.append(frame.searchsorted(frames), len(frame)),
            "tracklet": np.ascontiguousarray(piece),
            "name": np.where(part < 0, -1, individual * len(parts) + part),
            "doubt": 1 - labels["probability"].values[example],
            "timeline": _timeline(part[piece], frames.searchsorted(frame), len(parts)),
            "questions": records(asked.assign(point=point[asked["row"]])),
            "summary": findings(posterior),
        }

    def answer(self, given: dict[str, Any]) -> None:
        label = given["label"]
        if label not in (*self.fitted.parts, NO_PART):
            raise InputError(f"the model has no marker {label!r}")
        if not 0 <= given["point"] < len(self._rows):
            raise InputError("there is no such point")
        named = Names(self.posterior(), self._rows)
        individual = str(int(given.get("individual") or 0)) if "individual" in group(self.first, "labels") else ""
        spanned = named.in_span(*given["span"]) if given.get("span") else named.own_reach(given["point"])
        changes = named.renaming(given["point"], (individual, label), spanned)
        if given.get("swap"):
            holder = named.holder((individual, label), given["point"])
            changes += named.renaming(holder, named.of(given["point"]), spanned)
        self.add(*map(self._row, changes))

    def _row(self, renaming: Renaming) -> dict[str, Any]:
        point, (individual, label), until = renaming
        row = self.recording.table.iloc[self._rows[point]]
        place = {axis: float(row[axis]) for axis in POSITIONS[: self.fitted.dimensions]}
        return {"frame": int(row["frame"]), **place, "individual": individual, "label": label, "until": until}

    def save(self, writer: Writer) -> list[Path]:
        """Beside the labeled trial, with all that it held; or as a table, if that cannot be found."""
        attrs = self.first.attrs
        labeled = Path(os.path.normpath(self.path.parent / attrs.get("labeled", Path(attrs["source"]).name)))
        is_found = labeled.is_file() and not isinstance(attempt(format_to_write, labeled), InputError)
        beside = labeled if is_found else self.path.with_suffix(".csv")
        path = beside.with_name(f"{self.path.stem}.reviewed{beside.suffix}")
        points = verdicts_of(self.posterior())
        points = relabeled(read(labeled), points) if is_found else points
        outputs = {"points": path}
        if seconds := attrs.get("filled_seconds"):
            points = fill_gaps(points, seconds)
            outputs |= (
                {"filled": path.with_name(path.name + FILLED_SUFFIX)} if format_to_write(path).holds_markers else {}
            )
        with writer.writing(Job([self.path], outputs), [labeled]) as scratch:
            write(points, scratch["points"])
            if "filled" in scratch:
                write_delimited(modelled_points(points), scratch["filled"])
        return list(outputs.values())


def _timeline(part: np.ndarray, frame: np.ndarray, parts: int) -> np.ndarray:
    """(part, bin): the share of frames in which some point has that name."""
    is_named = np.zeros((parts + 1, frame.max(initial=0) + 1))
    is_named[part, frame] = 1
    starts = np.arange(0, is_named.shape[1], 1 + is_named.shape[1] // BINS)
    return (np.add.reduceat(is_named[:-1], starts, axis=1) / np.diff(starts, append=is_named.shape[1])).round(2)
