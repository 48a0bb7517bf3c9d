"""The work of `label` on one file."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pgm_motion.commands.batch import Job
from pgm_motion.commands.outputs import Paths
from pgm_motion.data.delimited_writer import write_delimited
from pgm_motion.data.formats.registry import FILLED_SUFFIX, format_to_write
from pgm_motion.data.netcdf import write_netcdf
from pgm_motion.data.readers import read
from pgm_motion.data.units import with_units
from pgm_motion.data.writers import write
from pgm_motion.errors import InputError, attempt
from pgm_motion.models.body.results.filling import fill_gaps
from pgm_motion.models.family import family_of
from pgm_motion.models.fitted import Fitted
from pgm_motion.posterior.labels import findings, frame_scores, labeled_recording


def usual_names(source: Path, stem: str) -> dict[str, str]:
    """A trial keeps its format, if that can be written."""
    keeps_format = source.is_file() and not isinstance(attempt(format_to_write, source), InputError)
    return {
        "points": source.name if keeps_format else f"{stem}.csv",
        "scores": f"{stem}.scores.csv",
        "posterior": f"{stem}.nc",
        "overlay": f"{stem}.mp4",
    }


@dataclass(frozen=True)
class Labeler:
    """`settings` are those that the model's family has checked."""

    fitted: Fitted
    settings: dict[str, Any]
    fill_gaps: float
    fps: float | None
    units: str | None
    seed: int
    video: Path | None

    def __post_init__(self) -> None:
        """Refuse here whatever would fail for every file."""
        if self.fill_gaps and self.settings.get("single_frames", True):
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

    def label(self, file: Path, outputs: Paths) -> str:
        """Label one file, and say what was found."""
        holds_markers = format_to_write(outputs["points"]).holds_markers
        recording = with_units(read(file, fps=self.fps), self.units)
        draws = None if "posterior" in outputs else 0
        family = family_of(self.fitted.declaration)
        posterior = family.infer(self.fitted, recording, draws=draws, seed=self.seed, **self.settings)
        labeled = labeled_recording(posterior, recording)
        line = " ".join(findings(posterior))
        if "scores" in outputs:
            write_delimited(frame_scores(posterior), outputs["scores"])
        if "posterior" in outputs:
            write_netcdf(posterior, outputs["posterior"])
        if self.video:
            from pgm_motion.models.presenting import write_overlay  # Matplotlib is slow to import

            write_overlay(posterior, self.video, outputs["overlay"])
        if holds_markers:
            labeled = replace(labeled, table=labeled.table.assign(tracklet=posterior["labels"]["tracklet"].values))
        del posterior
        if self.fill_gaps:
            labeled = fill_gaps(labeled, self.fill_gaps)
            modelled = labeled.table[labeled.table["modelled"] == 1]
            line += f" Filled in {len(modelled):,} more."
            if "filled" in outputs:
                write_delimited(modelled.filter(["frame", "individual", "label", *"xyz", "sd"]), outputs["filled"])
        if not holds_markers and not recording.capture and recording.fps == self.fps:
            labeled = replace(labeled, fps=None)  # the input had no times, so the table gains none
        write(labeled, outputs["points"])
        return line

    def _with_filled(self, job: Job) -> Job:
        points = job.outputs["points"]
        if not format_to_write(points).holds_markers:
            return job
        filled = points.with_name(points.name + FILLED_SUFFIX)
        return (
            job._replace(outputs={**job.outputs, "filled": filled}) if self.fill_gaps else job._replace(stale=(filled,))
        )
