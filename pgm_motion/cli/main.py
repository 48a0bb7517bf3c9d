"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

import atexit
import gc
import sys
import warnings
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import pgm_motion as pgm
from pgm_motion import progress
from pgm_motion.errors import InputError

app = typer.Typer(
    help="Make sense of moving points: which is which body part, and how sure that is.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Output = Annotated[Path, typer.Option("-o", "--output", help="The file to write; an earlier one is replaced.")]
Fps = Annotated[float | None, typer.Option(help="Frames a second, for files without times.")]
Overlay = Annotated[Path | None, typer.Option(help="Also write the video with the result drawn on it, as .mp4.")]
Device = Annotated[str, typer.Option(metavar="cpu|cuda", help="For the recipes of `label` that pass messages.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Spread the work over this Dask cluster.")]
Posterior = Annotated[Path | None, typer.Option(help="Also write the posterior, as NetCDF.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]


@app.command()
def demo(
    output: Annotated[Path, typer.Option("-o", "--output", help="The folder to write to.")] = Path("pgm-motion-demo"),
    seed: Seed = 0,
) -> None:
    """Fit and label a simulated walker, print the accuracy, and draw the result."""
    from pgm_motion.cli.demo import run_demo

    with progress.shown():
        lines = run_demo(output, seed)
    typer.echo("\n".join(lines))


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
) -> None:
    """Learn a model from recordings."""
    from pgm_motion.cli.fitting import declaration_of, training_data
    from pgm_motion.inference.recipe import check_cpu

    check_cpu(device, "fitting")
    declaration = declaration_of(model, parts)
    with progress.shown():
        data = training_data(declaration, files, fps, output, Path(model))
        fitted = pgm.fit(declaration, data, seed=seed, scheduler=scheduler)
    fitted.save(output)
    typer.echo(f"Wrote {output}: {fitted.describe()}.")


@app.command()
def label(
    model: Annotated[Path, typer.Argument(help="A model from `fit body`.")],
    files: Annotated[list[Path], typer.Argument(help="Recordings, or a folder of them.")],
    output: Annotated[Path, typer.Option("-o", "--output", help="A .csv, .c3d or .trc; a folder for several files.")],
    scores: Annotated[Path | None, typer.Option(help="Also write each frame's log odds, phase and centroid.")] = None,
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
    seed: Seed = 0,
    device: Device = "cpu",
    scheduler: Scheduler = None,
) -> None:
    """Say which point is which part."""
    from pgm_motion.api import checked_recipe
    from pgm_motion.cli.batch import run_batch
    from pgm_motion.cli.labeling import Labeler, Outputs
    from pgm_motion.data.cache import digest

    scene = pgm.models.Scene(
        detection=detection, clutter=clutter, bodies=bodies, unit=unit, likeness=None if appearance else 0
    )
    fitted = _load(model, pgm.models.FittedBody | pgm.models.FittedConstellation, "a body")
    labeler = Labeler(
        fitted, checked_recipe(fitted, recipe, scene, device), scene, single_frames, fill_gaps, fps, seed, video
    )
    jobs = labeler.plan(files, Outputs(output, scores, posterior, overlay), [model, Path(recipe), video or model])
    _finish(run_batch(labeler.label, jobs, f"{digest(model)} {labeler}"), scheduler)


@app.command()
def segment(
    model: Annotated[Path, typer.Argument(help="A model from `fit movemes`.")],
    files: Annotated[list[Path], typer.Argument(help="Poses or channels, or a folder of them.")],
    output: Annotated[Path, typer.Option("-o", "--output", help="A table; a folder for several files.")],
    bouts: Annotated[Path | None, typer.Option(help="Also write a row for each run of a moveme.")] = None,
    posterior: Posterior = None,
    fps: Fps = None,
    device: Device = "cpu",
    scheduler: Scheduler = None,
) -> None:
    """Say which moveme and action each frame belongs to."""
    from pgm_motion.cli.batch import run_batch
    from pgm_motion.cli.segmenting import plan, segment_file
    from pgm_motion.data.cache import digest
    from pgm_motion.inference.recipe import check_cpu

    check_cpu(device, "segmenting")
    work = partial(segment_file, _load(model, pgm.models.FittedMovemes, "movemes"), fps)
    _finish(run_batch(work, plan(files, (output, bouts, posterior), model), f"{digest(model)} {fps}"), scheduler)


@app.command()
def classify(
    model: Annotated[Path, typer.Argument(help="A model from `fit actions`.")],
    videos: Annotated[list[str], typer.Argument(help="Videos from a still camera, or a folder of them.")],
    output: Output,
    timeline: Annotated[Path | None, typer.Option(help="Also write what happens where, about every second.")] = None,
    posterior: Posterior = None,
    overlay: Overlay = None,
    seed: Seed = 0,
    device: Device = "cpu",
    scheduler: Scheduler = None,
) -> None:
    """Say which action each clip shows."""
    from pgm_motion.cli.classifying import classify_clips
    from pgm_motion.inference.recipe import check_cpu

    check_cpu(device, "classifying")
    fitted = _load(model, pgm.models.FittedActions, "actions")
    _finish(classify_clips(fitted, model, videos, (output, timeline, posterior, overlay), seed), scheduler)


@app.command()
def track(
    video: Annotated[Path, typer.Argument(help="A video from a still camera.")],
    output: Annotated[Path, typer.Option("-o", "--output", help="A points table.")],
    detector: Annotated[str, typer.Option(metavar="ltk|harris|forstner|boxes", help="What to look for.")] = "ltk",
    points: Annotated[int, typer.Option(help="The most points in a frame.")] = 60,
    background: Annotated[bool, typer.Option("--background", help="Keep points on the background too.")] = False,
    size: Annotated[int, typer.Option(help="Shrink larger pictures to this many pixels for the search.")] = 640,
) -> None:
    """Find points in a video, with their velocities and colours."""
    from pgm_motion.data.delimited_writer import write_delimited
    from pgm_motion.data.files import check_outputs
    from pgm_motion.vision.tracking import Tracker

    check_outputs([output], [video])
    with progress.shown():
        write_delimited(Tracker(detector, points, background, size).tables(video), output)
    typer.echo(f"Wrote {output}.")


@app.command()
def convert(
    file: Annotated[Path, typer.Argument(help="Any recording.")],
    output: Annotated[Path, typer.Option("-o", "--output", help="A points table, or a .c3d or .trc.")],
    fps: Fps = None,
) -> None:
    """Write a recording in another format."""
    from pgm_motion.data.files import check_outputs

    check_outputs([output], [file])
    recording = pgm.read(file, fps=fps)
    pgm.write(recording, output)
    typer.echo(f"Wrote {output}: {len(recording.table):,} points in {len(recording.frames):,} frames.")


@app.command()
def report(
    posterior: Annotated[Path, typer.Argument(help="From a command's --posterior, or saved from Python.")],
    output: Output,
) -> None:
    """Write a web page with the verdict, the diagnostics, the doubtful frames and the plots."""
    from xarray import DataTree

    from pgm_motion.data.files import check_outputs

    check_outputs([output], [posterior])
    loaded = pgm.load(posterior)
    if not isinstance(loaded, DataTree):
        raise InputError(f"{posterior} is a model; write a posterior with --posterior")
    pgm.posterior.write_report(loaded, output)
    typer.echo(f"Wrote {output}.")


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
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
            app()
    except (InputError, OSError) as error:
        _complain("error", error)
        sys.exit(1)
