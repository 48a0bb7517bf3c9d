"""The commands `label` and `audit`. Each imports what it needs when it runs, so that `--help` is instant."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from pgm_motion.commands.console import finish
from pgm_motion.commands.options import (
    Device,
    Fps,
    Overlay,
    Overwrite,
    Posterior,
    Scheduler,
    Seed,
    Tables,
    path_option,
)
from pgm_motion.commands.outputs import Writer
from pgm_motion.plumbing.files import digest


def label(
    model: Annotated[Path, typer.Argument(help="A model from `fit body`.")],
    files: Annotated[list[Path], typer.Argument(help="Recordings, or a folder of them.")],
    output: Annotated[str, path_option("A .csv, .c3d or .trc; a folder for several files.", "-o", "--output")],
    scores: Annotated[str | None, path_option("Also write each frame's log odds, phase and centroid.")] = None,
    posterior: Posterior = None,
    recipe: Annotated[
        str | None, typer.Option(metavar="NAME|FILE.toml", help="How to infer; by default, search.")
    ] = None,
    single_frames: Annotated[bool, typer.Option("--single-frames", help="The frames are unrelated.")] = False,
    keep_labels: Annotated[bool, typer.Option("--keep-labels", help="The names in the input are right.")] = False,
    also: Annotated[
        list[Path] | None, typer.Option(metavar="MODEL", help="Another model, for the points that are left.")
    ] = None,
    fill_gaps: Annotated[float, typer.Option(metavar="SECONDS", min=0, help="Fill gaps up to this long.")] = 0,
    bodies: Annotated[int | None, typer.Option(help="The most bodies in a frame, if you know it.")] = None,
    detection: Annotated[float | None, typer.Option(help="The chance that a part is seen, if you know it.")] = None,
    clutter: Annotated[float | None, typer.Option(help="Clutter points in a frame, if you know it.")] = None,
    appearance: Annotated[bool, typer.Option(help="Use what the points look like, if the model knows.")] = True,
    video: Annotated[Path | None, typer.Option(help="The video that the points are from, for --overlay.")] = None,
    overlay: Overlay = None,
    fps: Fps = None,
    units: Annotated[
        list[str] | None,
        typer.Option(
            "--units",
            "--unit",
            metavar="mm|cm|m|RATIO",
            help="What the input's lengths are in, if C3D or TRC needs it said; or their ratio to the model's.",
        ),
    ] = None,
    seed: Seed = 0,
    device: Device = "cpu",
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Say which point is which part."""
    from pgm_motion.commands.batch import plan, run_batch
    from pgm_motion.data.units import name_and_ratio
    from pgm_motion.models.body.file_work import FileWorker, ModelFile, usual_names
    from pgm_motion.models.family import family_of, open_model

    named, unit = name_and_ratio(units or [])
    known = {"detection": detection, "clutter": clutter, "bodies": bodies, "unit": unit}
    scene = {name: value for name, value in known.items() if value is not None} | (
        {} if appearance else {"likeness": 0}
    )
    given = {
        "recipe": recipe,
        "scene": scene or None,
        "single_frames": single_frames,
        "keep_labels": keep_labels or None,
        "device": device,
    }
    paths = [model, *(also or ())]
    opened = [open_model(path, "label") for path in paths]
    models = tuple(
        ModelFile(path.stem, fitted, family_of(fitted.declaration).checked_settings(fitted, given))
        for path, fitted in zip(paths, opened, strict=True)
    )
    labeler = FileWorker(models, fill_gaps, fps, named, seed, video)
    writer = Writer("label", overwrite)
    outputs = {"points": output, "scores": scores, "posterior": posterior, "overlay": overlay}
    jobs = plan(writer, files, outputs, usual_names)
    session = jobs + labeler.companions_of(jobs)
    labeler = labeler.with_answers_to(session)
    jobs = labeler.completed(jobs)
    inputs = [*paths, Path(recipe or model), video or model]
    sources = [job.source for job in session]
    # A correction carries over to the other trials.
    deciding = [*paths, *labeler.answers.values(), *filter(Path.is_file, sources if keep_labels else ())]
    settings = f"{[digest(path) for path in deciding]} {labeler}"
    finish(run_batch(writer, labeler.label, jobs, inputs, settings, lambda: labeler.among(sources).label), scheduler)


def audit(
    model: Annotated[Path, typer.Argument(help="A model from `fit body`.")],
    files: Annotated[list[Path], typer.Argument(help="Labeled recordings, or a folder of them.")],
    output: Tables,
    fps: Fps = None,
    seed: Seed = 0,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Say which of a recording's names are probably wrong, over which frames, and what they should be."""
    from pgm_motion.commands.batch import plan, run_batch
    from pgm_motion.models.body.file_work import audit_file
    from pgm_motion.models.family import open_model

    writer = Writer("audit", overwrite)
    jobs = plan(writer, files, {"spans": output}, lambda _, stem: {"spans": f"{stem}.audit.csv"})
    work = partial(audit_file, open_model(model, "label"), fps, seed)
    finish(run_batch(writer, work, jobs, [model], f"{digest(model)} {fps} {seed}"), scheduler)
