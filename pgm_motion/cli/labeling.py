"""The work of `label`: one file or many, each with all of its outputs or none."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import pgm_motion as pgm
from pgm_motion.data.delimited_writer import write_delimited
from pgm_motion.data.files import check_outputs, distinct_stem, replacing
from pgm_motion.data.netcdf import write_netcdf
from pgm_motion.data.readers import READERS, recordings_in
from pgm_motion.data.writers import MARKER_WRITERS, check_writable
from pgm_motion.errors import InputError
from pgm_motion.inference.recipe import Recipe
from pgm_motion.models import FittedBody, FittedConstellation, Scene
from pgm_motion.posterior.tables import findings


class Outputs(NamedTuple):
    points: Path
    scores: Path | None
    posterior: Path | None
    overlay: Path | None = None
    filled: Path | None = None  # the modelled points with their uncertainty, which C3D and TRC have no place for


@dataclass(frozen=True)
class Labeler:
    fitted: FittedBody | FittedConstellation
    recipe: Recipe
    scene: Scene
    single_frames: bool
    fill_gaps: float
    fps: float | None
    seed: int
    video: Path | None

    def __post_init__(self) -> None:
        """Refuse here whatever would fail for every file."""
        if self.fill_gaps and (self.single_frames or isinstance(self.fitted, FittedConstellation)):
            raise InputError("gaps cannot be filled between unrelated frames; drop --single-frames or --fill-gaps")

    def plan(self, sources: list[Path], outputs: Outputs, protected: list[Path]) -> list[tuple[Path, Outputs]]:
        """Each file with its outputs. For several files, or a folder of them, the outputs name folders."""
        files = recordings_in(sources)
        if bool(self.video) != bool(outputs.overlay) or (self.video and files != sources[:1]):
            raise InputError("--video and --overlay go together, and with one file of points")
        if outputs.overlay:
            from pgm_motion.vision.video import check_video_name  # FFmpeg is slow to load

            check_video_name(outputs.overlay)
        jobs = (
            [(files[0], outputs)]
            if files == sources[:1]
            else [(file, _in_folders(file, files, outputs)) for file in files]
        )
        if self.fill_gaps:
            jobs = [(file, _with_filled(own)) for file, own in jobs]
        check_outputs([path for _, own in jobs for path in own if path], [*files, *protected])
        check_writable(jobs[0][1].points)
        return jobs

    def label(self, file: Path, paths: Sequence[Any]) -> str:
        """Label one file, and return a line that says what was found."""
        outputs = Outputs(*paths)
        recording, draws = pgm.read(file, fps=self.fps), None if outputs.posterior else 0
        options = {"recipe": self.recipe, "scene": self.scene, "single_frames": self.single_frames, "seed": self.seed}
        posterior = pgm.infer(self.fitted, recording, draws=draws, **options)  # type: ignore[arg-type]
        labeled = pgm.posterior.labeled_recording(posterior, recording)
        line = f"Wrote {outputs.points}: {' '.join(findings(posterior))}"
        with ExitStack() as stack:
            if outputs.scores:
                write_delimited(pgm.posterior.frame_scores(posterior), stack.enter_context(replacing(outputs.scores)))
            if outputs.posterior:
                write_netcdf(posterior, stack.enter_context(replacing(outputs.posterior)))
            if outputs.overlay and self.video:
                pgm.posterior.write_overlay(posterior, self.video, stack.enter_context(replacing(outputs.overlay)))
            if outputs.points.suffix.lower() in MARKER_WRITERS:
                labeled = replace(labeled, table=labeled.table.assign(tracklet=posterior["labels"]["tracklet"].values))
            del posterior
            if self.fill_gaps:
                labeled = pgm.posterior.fill_gaps(labeled, self.fill_gaps)
                modelled = labeled.table[labeled.table["modelled"] == 1]
                line += f" Filled in {len(modelled):,} more."
                if outputs.filled:
                    kept = modelled.filter(["frame", "individual", "label", "x", "y", "z", "sd"])
                    write_delimited(kept, stack.enter_context(replacing(outputs.filled)))
            if recording.fps == self.fps and outputs.points.suffix.lower() not in MARKER_WRITERS:
                labeled = replace(labeled, fps=None)  # the input had no times, so the table gains none
            pgm.write(labeled, stack.enter_context(replacing(outputs.points)))
        return line


def _in_folders(file: Path, files: list[Path], folders: Outputs) -> Outputs:
    stem, suffix = distinct_stem(file, files), file.suffix.lower()
    keeps_format = file.is_file() and (suffix in MARKER_WRITERS or suffix not in READERS)
    return Outputs(
        folders.points / (file.name if keeps_format else f"{stem}.csv"),
        folders.scores and folders.scores / f"{stem}.scores.csv",
        folders.posterior and folders.posterior / f"{stem}.nc",
    )


def _with_filled(outputs: Outputs) -> Outputs:
    needed = outputs.points.suffix.lower() in MARKER_WRITERS
    return outputs._replace(filled=outputs.points.with_name(f"{outputs.points.name}.filled.csv") if needed else None)
