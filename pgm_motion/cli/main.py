"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

import atexit
import gc
import io
import sys
import warnings
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import pgm_motion as pgm
from pgm_motion import progress
from pgm_motion.commands.outputs import Writer, file_in
from pgm_motion.errors import InputError

app = typer.Typer(
    help="Make sense of moving points: which is which body part, and how sure that is.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Output = Annotated[str, typer.Option("-o", "--output", metavar="PATH", help="The file to write, or a folder/ for it.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Also replace files that this command did not write, or that were changed.")
]
Units = Annotated[
    str | None, typer.Option(metavar="mm|cm|m", help="What the input's lengths are in, if C3D or TRC needs it said.")
]
Fps = Annotated[float | None, typer.Option(help="Frames a second, for files without times.")]
Overlay = Annotated[str | None, typer.Option(metavar="PATH", help="Also draw the result on the video, as .mp4.")]
Device = Annotated[str, typer.Option(metavar="cpu|cuda", help="For the recipes of `label` that pass messages.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Spread the work over this Dask cluster.")]
Posterior = Annotated[str | None, typer.Option(metavar="PATH", help="Also write the posterior, as NetCDF.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]


@app.command()
def demo(
    output: Annotated[Path, typer.Option("-o", "--output", help="The folder to write to.")] = Path("pgm-motion-demo"),
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Fit and label a simulated walker, print the accuracy, and draw the result."""
    from pgm_motion.demo import FILES, PICTURES, run_demo

    with Writer("demo", overwrite).writing({name: output / name for name in FILES}, []) as scratch, progress.shown():
        lines = run_demo(scratch, seed)
    typer.echo("\n".join([*lines, f"Wrote {', '.join(PICTURES)} and the data to {output}"]))


@app.command()
def fit(
    model: Annotated[str, typer.Argument(metavar="body|movemes|actions|DECLARATION.toml", help="The model to fit.")],
    files: Annotated[
        list[Path], typer.Argument(help="Recordings, or a folder of them; for actions, DIR/<action>/<clip>.")
    ],
    output: Output,
    parts: Annotated[int | None, typer.Option(help="Learn a body of this many parts, with no need of labels.")] = None,
    fps: Fps = None,
    seed: Seed = 0,
    device: Device = "cpu",
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Learn a model from recordings."""
    from pgm_motion.cli.fitting import check_model_name, declaration_of, training_data, training_files
    from pgm_motion.workers import check_cpu

    check_cpu(device, "fitting")
    declaration = declaration_of(model, parts)
    path = file_in(output, f"{Path(model).stem}.nc")
    check_model_name(path)
    inputs = training_files(declaration, files)
    with Writer("fit", overwrite).writing({"model": path}, [*inputs, Path(model)]) as scratch, progress.shown():
        data = training_data(declaration, files, inputs, fps)
        fitted = pgm.fit(declaration, data, seed=seed, scheduler=scheduler)
        fitted.save(scratch["model"])
    typer.echo(f"Wrote {path}: {fitted.describe()}.")


@app.command()
def label(
    model: Annotated[Path, typer.Argument(help="A model from `fit body`.")],
    files: Annotated[list[Path], typer.Argument(help="Recordings, or a folder of them.")],
    output: Annotated[
        str, typer.Option("-o", "--output", metavar="PATH", help="A .csv, .c3d or .trc; a folder for several files.")
    ],
    scores: Annotated[
        str | None, typer.Option(metavar="PATH", help="Also write each frame's log odds, phase and centroid.")
    ] = None,
    posterior: Posterior = None,
    recipe: Annotated[str, typer.Option(metavar="NAME|FILE.toml", help="How to infer.")] = "search",
    single_frames: Annotated[bool, typer.Option("--single-frames", help="The frames are unrelated.")] = False,
    fill_gaps: Annotated[float, typer.Option(metavar="SECONDS", min=0, help="Fill gaps up to this long.")] = 0,
    bodies: Annotated[int | None, typer.Option(help="The most bodies in a frame, if you know it.")] = None,
    detection: Annotated[float | None, typer.Option(help="The chance that a part is seen, if you know it.")] = None,
    clutter: Annotated[float | None, typer.Option(help="Clutter points in a frame, if you know it.")] = None,
    unit: Annotated[float | None, typer.Option(help="The file's lengths over the model's, if you know it.")] = None,
    appearance: Annotated[bool, typer.Option(help="Use what the points look like, if the model knows.")] = True,
    video: Annotated[Path | None, typer.Option(help="The video that the points are from, for --overlay.")] = None,
    overlay: Overlay = None,
    fps: Fps = None,
    units: Units = None,
    seed: Seed = 0,
    device: Device = "cpu",
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Say which point is which part."""
    from pgm_motion.api import checked_recipe
    from pgm_motion.commands.batch import plan, run_batch
    from pgm_motion.files import digest
    from pgm_motion.models.body.labeler import Labeler, usual_names

    scene = pgm.models.Scene(
        detection=detection, clutter=clutter, bodies=bodies, unit=unit, likeness=None if appearance else 0
    )
    fitted = _load(model, pgm.models.FittedBody | pgm.models.FittedConstellation, "a body")
    chosen = checked_recipe(fitted, recipe, scene, device)
    labeler = Labeler(fitted, chosen, scene, single_frames, fill_gaps, fps, units, seed, video)
    writer = Writer("label", overwrite)
    outputs = {"points": output, "scores": scores, "posterior": posterior, "overlay": overlay}
    jobs = labeler.completed(plan(writer, files, outputs, usual_names))
    inputs = [model, Path(recipe), video or model]
    _finish(run_batch(writer, labeler.label, jobs, inputs, f"{digest(model)} {labeler}"), scheduler)


@app.command()
def segment(
    model: Annotated[Path, typer.Argument(help="A model from `fit movemes`.")],
    files: Annotated[list[Path], typer.Argument(help="Poses or channels, or a folder of them.")],
    output: Annotated[str, typer.Option("-o", "--output", metavar="PATH", help="A table; a folder for several files.")],
    bouts: Annotated[
        str | None, typer.Option(metavar="PATH", help="Also write a row for each run of a moveme.")
    ] = None,
    posterior: Posterior = None,
    fps: Fps = None,
    device: Device = "cpu",
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Say which moveme and action each frame belongs to."""
    from pgm_motion.commands.batch import plan, run_batch
    from pgm_motion.files import digest
    from pgm_motion.models.movemes.command import segment_file, usual_names
    from pgm_motion.workers import check_cpu

    check_cpu(device, "segmenting")
    work = partial(segment_file, _load(model, pgm.models.FittedMovemes, "movemes"), fps)
    writer = Writer("segment", overwrite)
    jobs = plan(writer, files, {"table": output, "bouts": bouts, "posterior": posterior}, usual_names)
    _finish(run_batch(writer, work, jobs, [model], f"{digest(model)} {fps}"), scheduler)


@app.command()
def classify(
    model: Annotated[Path, typer.Argument(help="A model from `fit actions`.")],
    videos: Annotated[list[str], typer.Argument(help="Videos from a still camera, or a folder of them.")],
    output: Output,
    timeline: Annotated[
        str | None, typer.Option(metavar="PATH", help="Also write what happens where, about every second.")
    ] = None,
    posterior: Posterior = None,
    overlay: Overlay = None,
    seed: Seed = 0,
    device: Device = "cpu",
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Say which action each clip shows."""
    from pgm_motion.models.actions.command import classify_clips
    from pgm_motion.workers import check_cpu

    check_cpu(device, "classifying")
    fitted = _load(model, pgm.models.FittedActions, "actions")
    outputs = {"table": output, "timeline": timeline, "posterior": posterior, "overlay": overlay}
    _finish(classify_clips(Writer("classify", overwrite), fitted, model, videos, outputs, seed), scheduler)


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

    path = file_in(output, f"{video.stem}.csv")
    with Writer("track", overwrite).writing({"points": path}, [video]) as scratch, progress.shown():
        write_delimited(Tracker(detector, points, background, size).tables(video), scratch["points"])
    typer.echo(f"Wrote {path}.")


@app.command()
def convert(
    file: Annotated[Path, typer.Argument(help="Any recording.")],
    output: Annotated[str, typer.Option("-o", "--output", metavar="PATH", help="A points table, or a .c3d or .trc.")],
    fps: Fps = None,
    units: Units = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a recording in another format."""
    from pgm_motion.data.formats.registry import format_to_write

    path = file_in(output, f"{Path(file.name.removesuffix('.gz')).stem}.csv")
    format_to_write(path)
    with Writer("convert", overwrite).writing({"points": path}, [file]) as scratch:
        recording = pgm.read(file, fps=fps)
        pgm.write(recording, scratch["points"], units=units)
    typer.echo(f"Wrote {path}: {len(recording.table):,} points in {len(recording.frames):,} frames.")


@app.command()
def report(
    posterior: Annotated[Path, typer.Argument(help="From a command's --posterior, or saved from Python.")],
    output: Output,
    overwrite: Overwrite = False,
) -> None:
    """Write a web page with the verdict, the diagnostics, the doubtful frames and the plots."""
    from xarray import DataTree

    loaded = pgm.load(posterior)
    if not isinstance(loaded, DataTree):
        raise InputError(f"{posterior} is a model; write a posterior with --posterior")
    path = file_in(output, f"{posterior.stem}.html")
    with Writer("report", overwrite).writing({"page": path}, [posterior]) as scratch:
        pgm.posterior.write_report(loaded, scratch["page"])
    typer.echo(f"Wrote {path}.")


def _load(path: Path, kind: Any, name: str) -> Any:
    if not isinstance(fitted := pgm.load(path), kind):
        what = "a posterior" if hasattr(fitted, "children") else "another kind of model"
        raise InputError(f"{path} is not a model of {name}, but {what}")
    return fitted


def _finish(outcomes: Iterable[str | InputError], scheduler: str | None) -> None:
    """Print each as it comes. One bad file does not stop the others, but the command then fails."""
    from pgm_motion.workers import cluster

    failed = False
    with cluster(scheduler):
        for outcome in outcomes:
            if isinstance(outcome, InputError):
                _complain("error", outcome)
                failed = True
            else:
                typer.echo(outcome)
    raise typer.Exit(failed)


def _complain(kind: str, message: object) -> None:
    typer.echo(f"{kind}: {' '.join(str(message).split())}", err=True)


def main() -> None:
    """Run a command. What a user can mend ends in one line, with no traceback."""
    # Searching the imported modules for garbage would take a fifth of a short command's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # redirected on Windows, it would take only its code page's letters
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
            app()
    except (InputError, OSError) as error:
        _complain("error", error)
        sys.exit(1)
    except MemoryError:
        _complain("error", "there is not enough memory; split the recording, or use fewer at once")
        sys.exit(1)
