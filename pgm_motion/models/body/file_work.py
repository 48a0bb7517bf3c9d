"""The work of `label` and `audit` on one file."""

import os
import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.commands.outputs import Job, Paths
from pgm_motion.data.delimited_writer import write_delimited
from pgm_motion.data.formats.companions import ANSWERS_SUFFIX
from pgm_motion.data.formats.registry import FORMATS, format_to_write, suffix_of
from pgm_motion.data.netcdf import write_netcdf
from pgm_motion.data.readers import read
from pgm_motion.data.recording import Recording
from pgm_motion.data.units import with_units
from pgm_motion.data.writers import write
from pgm_motion.errors import InputError, attempt
from pgm_motion.models.body.auditing import MOST_LISTED, audit
from pgm_motion.models.body.fitted_body import FittedBody
from pgm_motion.models.body.markers.marker_body import MarkerBody
from pgm_motion.models.body.markers.session import Peer, peers_in, record_lent
from pgm_motion.models.body.results.disagreements import disagreements
from pgm_motion.models.body.results.filling import FillRequest, filled, modelled_points, wishes_in, with_filled_list
from pgm_motion.models.body.tracklets.answers import (
    answers_beside,
    edited,
    kept_among,
    read_answers,
    read_answers_about,
    with_answers,
)
from pgm_motion.models.family import family_of
from pgm_motion.models.fitted import Fitted
from pgm_motion.models.labeled.labels import NO_PART, findings, frame_scores, labeled_recording, merged
from pgm_motion.plumbing import progress
from pgm_motion.plumbing.workers import for_workers, spread
from pgm_motion.posterior.groups import group


def usual_names(source: Path, stem: str) -> dict[str, str]:
    """A trial keeps its format, if that can be written."""
    keeps_format = source.is_file() and not isinstance(attempt(format_to_write, source), InputError)
    return {
        "points": source.name if keeps_format else f"{stem}.csv",
        "scores": f"{stem}.scores.csv",
        "posterior": f"{stem}.nc",
        "overlay": f"{stem}.mp4",
    }


def audit_file(fitted: FittedBody, fps: float | None, seed: int, file: Path, outputs: Paths) -> str:
    spans = audit(fitted, read(file, fps=fps), seed=seed)
    write_delimited(spans, outputs["spans"])
    return _doubted(spans) or "No name is in doubt."


def _doubted(spans: pd.DataFrame) -> str:
    if spans.empty:
        return ""
    label, start, stop, suggested = spans.iloc[0, :4]
    longest = f"{label} in frames {start} to {stop - 1}, which looks like {suggested or 'no part'}"
    return f"The input's names are doubted in {len(spans):,} span(s), the longest {longest}."


def _way_between(scratch: Path, other: Path) -> str:
    """From where one scratch file will lie to where the other will. A far one has only its name."""
    folder, target = scratch.parents[1], other.parents[1] / other.name
    shared = next((above for above in (folder, *folder.parents[:2]) if target.is_relative_to(above)), None)
    return Path(os.path.relpath(target, folder)).as_posix() if shared else other.name


def _replaced(posterior: xr.DataTree, recording: Recording) -> str:
    """The input's names that the model does not know, and whose points it has named."""
    unknown = set(recording.parts) - {*group(posterior, "marginals")["part"].values, NO_PART}
    given = group(posterior, "labels")["label"].values
    if not unknown or not len(rows := np.flatnonzero(recording.table["label"].isin(unknown) & (given != ""))):
        return ""
    pairs = pd.DataFrame({"before": recording.table["label"].iloc[rows].astype(str), "after": given[rows]})
    changes = [f"{before} by {after}" for before, after in pairs.value_counts().index]
    more = f", and {len(changes) - MOST_LISTED} more" * (len(changes) > MOST_LISTED)
    return f"Names that the model does not know were replaced: {', '.join(changes[:MOST_LISTED])}{more}."


class ModelFile(NamedTuple):
    """A model by its file's name, with the settings that its family has checked."""

    name: str
    fitted: Fitted
    settings: dict[str, Any]


def _subjects(table: pd.DataFrame, model: str) -> pd.Series:
    """Bodies that have only numbers, or nothing, get their model's name."""
    subjects = table["individual"].astype(object).fillna("") if "individual" in table else pd.Series("", table.index)
    named = subjects.map({name: f"{model}{name}" if not name or name.isdigit() else name for name in subjects.unique()})
    return named.where(table["label"] != "", "")


@dataclass(frozen=True)
class FileWorker:
    """The first model labels all points, and each further one those that are left."""

    models: tuple[ModelFile, ...]
    fill_gaps: float
    fps: float | None
    units: str | None
    seed: int
    video: Path | None
    answers: dict[Path, Path] = field(default_factory=dict)  # of each trial that has been reviewed
    peers: dict[Path, list[Peer]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Refuse here whatever would fail for every file."""
        if self.fill_gaps and self.models[0].settings.get("single_frames", True):
            raise InputError("gaps cannot be filled between unrelated frames; drop --single-frames or --fill-gaps")

    def completed(self, jobs: list[Job]) -> list[Job]:
        """Check the outputs' names, and add the list of modelled points beside formats with no place for it."""
        overlay = jobs[0].outputs.get("overlay")
        if bool(self.video) != bool(overlay) or (self.video and len(jobs) > 1):
            raise InputError("--video and --overlay go together, and with one file of points")
        if overlay:
            from pgm_motion.vision.video import check_video_name  # FFmpeg is slow to load

            check_video_name(overlay)
        return [self._with_filled(job) for job in jobs]

    def among(self, files: list[Path]) -> "FileWorker":
        """Look at each of a session's trials first, so that a person's trials can share their tracks."""
        first = self.models[0]
        if len(files) < 2 or not isinstance(first.fitted, MarkerBody) or first.settings["single_frames"]:
            return self
        with progress.shown(), warnings.catch_warnings(action="ignore"):  # not in the threads, which would race
            surveys = progress.steps(spread(self._survey, map(for_workers, files)), "Looking at all trials", len(files))
            return replace(self, peers=dict(zip(map(for_workers, files), surveys, strict=True)))

    def _survey(self, file: Path) -> list[Peer]:
        """What is wrong with a file is said when its turn comes."""
        posterior = attempt(lambda: self._answered(file, read(file, fps=self.fps), 0))
        return [] if isinstance(posterior, InputError) else peers_in(posterior, self.models[0].fitted.parts)  # type: ignore[attr-defined]

    def _infer(self, model: ModelFile, recording: Recording, draws: int | None, **further: Any) -> xr.DataTree:
        family = family_of(model.fitted.declaration)
        return family.apply(model.fitted, recording, draws=draws, seed=self.seed, **model.settings | further)

    def _answered(self, file: Path, recording: Recording, draws: int | None, **further: Any) -> xr.DataTree:
        first = self.models[0]
        if file not in self.answers:
            return self._infer(first, recording, draws, **further)
        answers = read_answers_about(self.answers[file], first.fitted.parts)  # type: ignore[attr-defined]
        if kept_among(answers).empty:
            return edited(self._infer(first, recording, draws, **further), recording, answers)
        answered = with_answers(recording, answers, keeps_labels=first.settings["keeps_names"])
        return edited(self._infer(first, answered, draws, **further, keeps_names=True), recording, answers)

    def with_answers_to(self, jobs: list[Job]) -> "FileWorker":
        """Those that `review` left beside a job's outputs."""
        beside = [(job.source, answers_beside(path)) for job in jobs for path in job.outputs.values()]
        return replace(self, answers={for_workers(source): path.resolve() for source, path in beside if path.is_file()})

    def companions_of(self, jobs: list[Job]) -> list[Job]:
        """The trials beside these, with results in the same folders, that have answers or kept names to lend."""
        sources = {job.source.resolve() for job in jobs}
        folders = {(job.source.parent, path.parent) for job in jobs for path in job.outputs.values()}
        readable = {suffix for format_ in FORMATS.values() for suffix in format_.suffixes} - {".nc"}
        companions = {}
        for inputs, results in sorted(folders):
            for source in sorted(filter(Path.is_file, inputs.iterdir())):
                answers = results / (source.stem + ANSWERS_SUFFIX)
                labeled = results / usual_names(source, source.stem)["points"]
                has_kept_names = self.models[0].settings.get("keeps_names") and labeled.is_file() and labeled != source
                is_trial = suffix_of(source) in readable and source.resolve() not in sources
                if (
                    is_trial
                    and (answers.is_file() or has_kept_names)
                    and (source not in companions or answers.is_file())
                ):
                    companions[source] = Job([source], {"points": labeled})
        return list(companions.values())

    def _with_another(self, labeled: Recording, recording: Recording, model: ModelFile) -> tuple[Recording, str]:
        """Its bodies are subjects of their own, named after it unless the input names them."""
        taken = {part for other in self.models[: self.models.index(model)] for part in other.fitted.parts}  # type: ignore[attr-defined]
        is_left = ~labeled.table["label"].isin(taken).to_numpy()
        if not is_left.any():
            return labeled, f"No points are left for {model.name}."
        left = replace(recording, table=recording.table[is_left])
        posterior = self._infer(model, left, 0)
        more = labeled_recording(posterior, left).table.set_axis(np.flatnonzero(is_left)).reindex(labeled.table.index)
        is_named = more["label"].isin(model.fitted.parts).to_numpy()  # type: ignore[attr-defined]
        subjects = _subjects(labeled.table, self.models[0].name)
        table = labeled.table.assign(
            label=merged(labeled.table["label"], more["label"], is_named),
            individual=merged(subjects, _subjects(more, model.name), is_named),
            probability=more["probability"].where(is_named, labeled.table["probability"]),
        )
        return replace(labeled, table=table), f"By {model.name}: {findings(posterior)[0]}"

    def label(self, file: Path, outputs: Paths) -> str:
        """Label one file, and say what was found."""
        holds_markers = format_to_write(outputs["points"]).holds_markers
        recording = with_units(read(file, fps=self.fps), self.units)
        draws = None if "posterior" in outputs else 0
        peers = [peer for other, bodies in self.peers.items() if other != file for peer in bodies]
        posterior = self._answered(file, recording, draws, **({"peers": peers} if peers else {}))
        labeled = labeled_recording(posterior, recording)
        lines = [*findings(posterior), _doubted(disagreements(posterior, recording)), _replaced(posterior, recording)]
        for model in self.models[1:]:
            labeled, finding = self._with_another(labeled, recording, model)
            lines.append(finding)
        line = " ".join(filter(None, lines))
        if "scores" in outputs:
            write_delimited(frame_scores(posterior), outputs["scores"])
        if "posterior" in outputs:
            posterior.attrs |= {"labeled": _way_between(outputs["posterior"], outputs["points"])}
            posterior.attrs |= {"filled_seconds": self.fill_gaps}
            if file in self.peers:
                record_lent(posterior, self.peers[file])
            write_netcdf(posterior, outputs["posterior"])
        if self.video:
            from pgm_motion.models.presenting import write_overlay  # Matplotlib is slow to import

            write_overlay(posterior, self.video, outputs["overlay"])
        if holds_markers:
            labeled = replace(labeled, table=labeled.table.assign(tracklet=posterior["labels"]["tracklet"].values))
        del posterior
        if wishes := self._wishes(file):
            labeled = filled(labeled, wishes)
            modelled = modelled_points(labeled)
            line += f" Filled in {len(modelled):,} more."
            if "filled" in outputs:
                write_delimited(modelled, outputs["filled"])
        if not holds_markers and not recording.capture and recording.fps == self.fps:
            labeled = replace(labeled, fps=None)  # the input had no times, so the table gains none
        write(labeled, outputs["points"])
        return line

    def _wishes(self, file: Path) -> list[FillRequest]:
        return wishes_in(read_answers(self.answers[file]) if file in self.answers else None, self.fill_gaps)

    def _with_filled(self, job: Job) -> Job:
        return with_filled_list(job, is_filled=bool(self._wishes(for_workers(job.source))))
