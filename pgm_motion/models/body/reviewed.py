"""A labeled recording, inferred again with a person's answers."""

import json
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import KDTree

from pgm_motion.data.formats.companions import ANSWERS_SUFFIX, FILLED_SUFFIX
from pgm_motion.data.netcdf import read_netcdf
from pgm_motion.data.recording import POSITIONS, Recording
from pgm_motion.errors import InputError, attempt
from pgm_motion.models.body.body_inference import infer_body
from pgm_motion.models.body.frames.recipe_names import RECIPES
from pgm_motion.models.body.markers.session import Peer, peers_in
from pgm_motion.models.body.restoring import model_of
from pgm_motion.models.body.results.shown import points_in
from pgm_motion.models.body.tracklets.answers import (
    NEAR,
    answers_beside,
    edited,
    kept_among,
    read_answers,
    read_answers_about,
    with_answers,
)
from pgm_motion.models.labeled.labels import NO_PART, labeled_recording, merged
from pgm_motion.models.scene import Scene
from pgm_motion.posterior.groups import group


def observed_in(posterior: xr.DataTree) -> Recording:
    """The posterior's points. The input's names that were kept stay so. Answers do not, since they can be undone."""
    table = points_in(posterior)
    labels = group(posterior, "labels")
    if "kept" in labels:
        is_kept = labels["kept"] & ~labels["answered"] if "answered" in labels else labels["kept"]
        table["label"] = np.where(is_kept, np.where(labels["label"] == "", NO_PART, labels["label"]), "")
        table["individual"] = labels["individual"].values.astype(str) if "individual" in labels else ""
    marginals = group(posterior, "marginals")
    steps = np.diff(marginals["time"]) / np.diff(marginals["frame"]) if "time" in marginals.coords else []
    rate = posterior.attrs.get("rate") or (1 / np.median(steps) if len(steps) else 0)  # format 2 has only times
    return Recording(table, posterior.attrs["source"], float(rate) or None)


class Loan(NamedTuple):
    """What a trial gives to the others of its folder."""

    parts: list[str]
    is_answered: bool
    peers: list[Peer]


NO_LOAN = Loan([], False, [])


class Reviewed:
    """A saved posterior, inferred again as `label` would infer it with the answers that lie in its folder."""

    def __init__(
        self, path: Path, first: xr.DataTree, opened: "dict[Path, Reviewed] | None" = None, draws: int | None = 0
    ) -> None:
        """`opened` has the trials under review, which this one joins."""
        self.path = path
        self.draws = draws
        self.first = first
        self.fitted = model_of(first)
        self.recording = observed_in(first)
        self._opened = {} if opened is None else opened
        self._opened[path] = self
        self._memo: dict = {}
        self._loans: dict[Path, tuple[str, Loan]] = {}
        self._reasoned: tuple[object, xr.DataTree] = None, first
        self._inferring = threading.Lock()

    def answers(self) -> pd.DataFrame:
        return read_answers_about(answers_beside(self.path), self.fitted.parts)

    def posterior(self) -> xr.DataTree:
        return edited(self.reasoned(), self.recording, self.answers())

    def reasoned(self) -> xr.DataTree:
        """With the answers that are kept labels, in place of the first posterior's own."""
        others = self._others() if self._has_answers_around() else []
        loans = self._loans_of(others)
        if not self._is_answered() and not any(loan.is_answered for loan in loans):
            return self.first
        said = [_said_in(self.path), *(self._loans[path][0] for path in others if self._loans[path][1].peers)]
        if self._reasoned[0] != said:
            self._reasoned = said, self._infer([peer for loan in loans for peer in loan.peers])
        return self._reasoned[1]

    def prepare(self) -> None:
        """Find what no answer changes, so that the first is as quick as the others."""
        if "tracks" in self.first.children and not self._memo:
            self._infer([peer for loan in self._loans_of(self._others()) for peer in loan.peers])

    def _is_answered(self) -> bool:
        """Whether the model had an answer, or has one now to reason from."""
        return not kept_among(self.answers()).empty or "answered" in group(self.first, "labels")

    def _has_answers_around(self) -> bool:
        return any(any(folder.glob(f"*{ANSWERS_SUFFIX}")) for folder in {path.parent for path in self._opened})

    def _others(self) -> list[Path]:
        around = {*self._opened, *self.path.parent.glob("*.nc")} - {self.path}
        return sorted(around) if "tracks" in self.first.children else []

    def _loans_of(self, paths: list[Path]) -> list[Loan]:
        return [loan for loan in map(self._loan_of, paths) if loan.parts == self.fitted.parts]

    def _loan_of(self, path: Path) -> Loan:
        """A trial that is not under review is let go again."""
        other = self._opened.get(path)
        loans = other._loans if other else self._loans
        said = _said_in(path)
        if path not in loans or loans[path][0] != said:
            loan = attempt(other._loan) if other else attempt(_loan_in, path)
            loans[path] = said, NO_LOAN if isinstance(loan, InputError) else loan  # which its own review will say
        self._loans[path] = loans[path]
        return loans[path][1]

    def _loan(self) -> Loan:
        is_answered = self._is_answered()
        alone = self._infer([]) if is_answered else self.first
        return Loan(self.fitted.parts, is_answered, peers_in(alone, self.fitted.parts))

    def _infer(self, peers: Sequence[Peer]) -> xr.DataTree:
        """A posterior of format 2 does not say what was asked for."""
        attrs = self.first.attrs
        unit = {"unit": json.loads(attrs["scene"])["unit"]}
        asked = {"given": {}, "single_frames": False, "seed": 0} | json.loads(attrs.get("asked", "{}"))
        with self._inferring:
            return infer_body(
                self.fitted,
                with_answers(self.recording, self.answers(), keeps_labels=True),
                recipe=RECIPES[attrs["recipe"]](**json.loads(attrs["recipe_settings"])),
                given=Scene(**asked["given"] | unit),
                single_frames=asked["single_frames"],
                keeps_names=True,
                peers=peers,
                draws=self.draws,
                seed=asked["seed"],
                memo=self._memo,
            )


def _loan_in(path: Path) -> Loan:
    saved = read_netcdf(path)
    return Reviewed(path, saved)._loan() if {"tracks", "labels"} <= set(saved.children) else NO_LOAN


def _said_in(posterior: Path) -> str:
    """The answers that a model reasons from, as text. Those about movemes have none."""
    answers = attempt(read_answers, answers_beside(posterior))
    return "" if isinstance(answers, InputError) else kept_among(answers).drop(columns="answer").to_csv(index=False)


def verdicts_of(posterior: xr.DataTree) -> Recording:
    points = observed_in(posterior)
    return labeled_recording(posterior, replace(points, table=points.table.filter(["frame", *POSITIONS])))


def as_reviewed(labeled: Recording, path: Path) -> Recording:
    """A labeled file, with any answers that `review` left beside it."""
    if read_answers(answers_beside(path)).empty:
        return labeled
    saved = path.with_suffix(".nc")
    if not saved.is_file():
        raise InputError(f"{path} has answers beside it, but not the posterior that they are about; put that back")
    return relabeled(labeled, verdicts_of(Reviewed(saved, read_netcdf(saved)).posterior()), path)


def relabeled(labeled: Recording, verdicts: Recording, path: Path) -> Recording:
    """A file's points are in another order than the posterior's, and may be rounded. Filled ones are dropped."""
    table = labeled.table[labeled.table["modelled"] != 1] if "modelled" in labeled.table else labeled.table
    axes = list(POSITIONS[: labeled.dimensions])
    table = table.dropna(subset=axes)
    ours = verdicts.table.dropna(subset=axes)
    apart = 10 * np.abs(ours[axes].to_numpy()).max()
    places, wanted = (np.column_stack([apart * (t["frame"] - t["frame"].min()), t[axes]]) for t in (ours, table))
    misses, rows = KDTree(places).query(wanted)
    listed = path.with_name(path.name + FILLED_SUFFIX)
    if listed.is_file() and "modelled" not in labeled.table:  # its format cannot mark them, but they match worst
        measured = np.sort(misses.argsort()[: len(misses) - len(pd.read_csv(listed))])
        table, misses, rows = table.iloc[measured], misses[measured], rows[measured]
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
