"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

import atexit
import gc
import io
import sys
import warnings
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import pgm_motion as pgm
from pgm_motion.commands.console import complain, finish
from pgm_motion.commands.listing import COMMANDS
from pgm_motion.commands.options import (
    ArenaFile,
    Device,
    Fps,
    Output,
    Overwrite,
    Posterior,
    Scheduler,
    Seed,
    Tables,
    Units,
    Up,
)
from pgm_motion.commands.outputs import Job, Writer
from pgm_motion.commands.places import Wish, file_in, placed
from pgm_motion.errors import InputError
from pgm_motion.models import KINDS
from pgm_motion.plumbing import progress
from pgm_motion.plumbing.files import digest
from pgm_motion.plumbing.folders import stem_of

app = typer.Typer(
    help="Make sense of moving points: which is which body part, and how sure that is.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def fit(
    model: Annotated[str, typer.Argument(metavar="KIND|DECLARATION.toml", help=f"The model: {', '.join(KINDS)}, ...")],
    files: Annotated[list[Path], typer.Argument(help="Recordings or a folder; for clips, DIR/<class>/<clip>.")],
    output: Output,
    parts: Annotated[int | None, typer.Option(help="Learn this many parts, with no need of labels.")] = None,
    markers: Annotated[
        str | None, typer.Option(metavar="A,B,...", help="Use only the points with these names.")
    ] = None,
    leave_out: Annotated[str | None, typer.Option(metavar="A,B,...", help="Use all points but these.")] = None,
    marker_set: Annotated[
        str | None,
        typer.Option(metavar="FILE|NAME", help="A VSK, VST, OpenSim or TOML file; plug-in-gait, cgm2 or oxford-foot."),
    ] = None,
    appearance: Annotated[bool, typer.Option("--appearance", help="Learn what a body's parts look like.")] = False,
    labels: Annotated[Path | None, typer.Option(metavar="TABLE", help="Labeled bouts of behaviours to learn.")] = None,
    keypoints: Annotated[str | None, typer.Option(metavar="A,B,...", help="Use only these keypoints.")] = None,
    least_confidence: Annotated[float | None, typer.Option(help="Below it, a keypoint is missing.")] = None,
    up: Up = None,
    arena: ArenaFile = None,
    recipe: Annotated[
        str | None, typer.Option(metavar="em|svi|nuts|TOML", help="One best estimate, or the parameters' posterior.")
    ] = None,
    posterior: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Also write that posterior, for ArviZ.")
    ] = None,
    fps: Fps = None,
    seed: Seed = 0,
    device: Device = "cpu",
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Learn a model from recordings."""
    from pgm_motion.cli.fit_checks import check_model_name, names_of, with_options
    from pgm_motion.data.netcdf import write_netcdf
    from pgm_motion.models.family import family_of
    from pgm_motion.models.from_toml import declaration_of
    from pgm_motion.plumbing.workers import check_cpu, cluster

    check_cpu(device, "fitting")
    if parts and markers:
        raise InputError("--parts learns without names, so it cannot go with --markers")
    declaration = with_options(
        declaration_of(model),
        parts=parts or names_of(markers),
        leave_out=names_of(leave_out),
        marker_set=marker_set,
        appearance=appearance or None,
        labels=labels,
        keypoints=names_of(keypoints),
        least_confidence=least_confidence,
        up=up,
        arena=arena,
    )
    family = family_of(declaration)
    chosen = family.checked_recipe(declaration, recipe)
    if posterior and not (chosen and chosen.gives_draws):
        raise InputError("--posterior needs --recipe svi or nuts")
    path = file_in(output, f"{Path(model).stem}.nc")
    outputs = {"model": path} | ({"posterior": posterior} if posterior else {})
    for each in outputs.values():
        check_model_name(each)
    sources = [source for source in family.find(files) if not labels or source.resolve() != labels.resolve()]
    inputs = [
        Path(model),
        labels or Path(model),
        Path(marker_set or model),
        arena or Path(model),
        Path(recipe or model),
        *sources,
        *(inner for source in sources for inner in source.glob("*/**/*")),
    ]
    job = Job(files, outputs)
    with Writer("fit", overwrite).writing(job, inputs) as scratch, progress.shown(), cluster(scheduler):
        fitted = family.learn(declaration, family.training_data(sources, fps), chosen, seed)
        fitted.save(scratch["model"])
        if posterior:
            write_netcdf(fitted.posterior, scratch["posterior"])
    typer.echo(f"Wrote {path}: {fitted.describe()}.\n{fitted.remarks()}".strip())


for name, command in COMMANDS.items():
    app.command(name)(command)


@app.command()
def infer(
    model: Annotated[Path, typer.Argument(help="A model of any kind, from `fit`.")],
    files: Annotated[list[Path], typer.Argument(help="Recordings, or a folder of them.")],
    output: Tables,
    posterior: Posterior = None,
    recipe: Annotated[str | None, typer.Option(metavar="NAME|TOML", help="Another way to infer it.")] = None,
    fps: Fps = None,
    seed: Seed = 0,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Apply any model and write its main table."""
    from pgm_motion.cli.infer_file import infer_file, usual_names
    from pgm_motion.commands.batch import plan, run_batch
    from pgm_motion.models.family import open_model

    work = partial(infer_file, open_model(model), recipe, fps, seed)
    settings = digest(Path(recipe)) if recipe and Path(recipe).is_file() else recipe
    writer = Writer("infer", overwrite)
    jobs = plan(writer, files, {"table": output, "posterior": posterior}, usual_names)
    finish(run_batch(writer, work, jobs, [model], f"{digest(model)} {settings} {fps} {seed}"), scheduler)


@app.command()
def track(
    video: Annotated[Path, typer.Argument(help="A video from a still camera.")],
    output: Annotated[str, typer.Option("-o", "--output", metavar="PATH", help="A points table.")],
    detector: Annotated[str, typer.Option(metavar="ltk|harris|forstner|boxes", help="What to look for.")] = "ltk",
    points: Annotated[int, typer.Option(help="The most points in a frame.")] = 60,
    background: Annotated[bool, typer.Option("--background", help="Keep points on the background too.")] = False,
    size: Annotated[int, typer.Option(help="Shrink larger pictures to this many pixels for the search.")] = 640,
    overwrite: Overwrite = False,
) -> None:
    """Find points in a video, with their velocities and colours."""
    from pgm_motion.data.delimited_writer import write_delimited
    from pgm_motion.vision.tracking import Tracker

    writer = Writer("track", overwrite)
    job = placed(writer, {"points": output}, Wish([video], {"points": f"{video.stem}.csv"}))
    with writer.writing(job) as scratch, progress.shown():
        write_delimited(Tracker(detector, points, background, size).tables(video), scratch["points"])
    typer.echo(f"Wrote {job.main_output}.")


@app.command()
def convert(
    file: Annotated[Path, typer.Argument(help="Any recording.")],
    output: Annotated[str, typer.Option("-o", "--output", metavar="PATH", help="A points table, or a .c3d or .trc.")],
    fps: Fps = None,
    units: Units = None,
    y_up_from: Annotated[
        str | None, typer.Option(metavar="AXIS", help="Turn this axis, such as z, into y, which is up in OpenSim.")
    ] = None,
    unlabeled: Annotated[bool, typer.Option(help="Keep the points that have no name.")] = True,
    overwrite: Overwrite = False,
) -> None:
    """Write a recording in another format."""
    from pgm_motion.data.formats.companions import FILLED_SUFFIX
    from pgm_motion.data.formats.registry import format_to_write

    writer = Writer("convert", overwrite)
    job = placed(writer, {"points": output}, Wish([file], {"points": f"{stem_of(file)}.csv"}))
    path = job.main_output
    format_to_write(path)
    with writer.writing(job._replace(stale=[path.with_name(path.name + FILLED_SUFFIX)])) as scratch:
        recording = pgm.read(file, fps=fps)
        pgm.write(recording, scratch["points"], units=units, y_up_from=y_up_from, unlabeled=unlabeled)
    points = len(recording.table) if unlabeled else (recording.labels != "").sum()
    typer.echo(f"Wrote {path}: {points:,} points in {len(recording.frames):,} frames.")


@app.command()
def report(
    posterior: Annotated[Path, typer.Argument(help="From a command's --posterior, or saved from Python.")],
    output: Output,
    overwrite: Overwrite = False,
) -> None:
    """Write a web page with the verdict, what to check, the plots and the diagnostics. A review's answers count."""
    from xarray import DataTree

    loaded = pgm.load(posterior)
    if not isinstance(loaded, DataTree):
        raise InputError(f"{posterior} is a model; write a posterior with --posterior")
    if loaded.attrs.get("kind") == "body":
        from pgm_motion.models.body.reviewed import Reviewed

        loaded = Reviewed(posterior, loaded, draws=None).posterior()
    writer = Writer("report", overwrite)
    job = placed(writer, {"page": output}, Wish([posterior], {"page": f"{posterior.stem}.html"}))
    with writer.writing(job) as scratch:
        pgm.posterior.write_report(loaded, scratch["page"])
    typer.echo(f"Wrote {job.main_output}.")


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # which torch's optimisers import, and which would list its objects as leaks
        gc.freeze()


def main() -> None:
    """Run a command. What a user can mend ends in one line, with no traceback."""
    # Searching the imported modules for garbage would take a fifth of a short command's time.
    gc.set_threshold(200_000)
    atexit.register(_skip_last_collection)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # redirected on Windows, it would take only its code page's letters
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain("warning", message)
            app()
    except (InputError, OSError) as error:
        complain("error", error)
        sys.exit(1)
    except MemoryError:
        complain("error", "there is not enough memory; split the recording, or use fewer at once")
        sys.exit(1)
