"""The commands for movemes. Each imports what it needs when it runs, so that `--help` is instant."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from pgm_motion import progress
from pgm_motion.commands.console import finish
from pgm_motion.commands.options import Device, Fps, Output, Overwrite, Posterior, Scheduler, Seed, Tables, path_option
from pgm_motion.commands.outputs import Job, Writer
from pgm_motion.commands.places import file_in
from pgm_motion.errors import InputError
from pgm_motion.files import digest


def segment(
    model: Annotated[Path, typer.Argument(help="A model from `fit movemes`.")],
    files: Annotated[list[Path], typer.Argument(help="Poses or channels, or a folder of them.")],
    output: Tables,
    bouts: Annotated[str | None, path_option("Also write a row for each run of a moveme.")] = None,
    ask: Annotated[str | None, path_option("Also list the spans whose labels would teach most.")] = None,
    posterior: Posterior = None,
    fps: Fps = None,
    device: Device = "cpu",
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Say which moveme and action each frame belongs to."""
    from pgm_motion.commands.batch import plan, run_batch
    from pgm_motion.models.family import open_model
    from pgm_motion.models.movemes.segmenting import segment_file, usual_names
    from pgm_motion.workers import check_cpu

    check_cpu(device, "segmenting")
    work = partial(segment_file, open_model(model, "segment"), fps)
    writer = Writer("segment", overwrite)
    jobs = plan(writer, files, {"table": output, "bouts": bouts, "posterior": posterior, "ask": ask}, usual_names)
    finish(run_batch(writer, work, jobs, [model], f"{digest(model)} {fps}"), scheduler)


def compare(
    model: Annotated[Path, typer.Argument(help="A model from `fit movemes`.")],
    files: Annotated[list[Path], typer.Argument(help="The study's recordings, or a folder of them.")],
    groups: Annotated[Path, typer.Option(metavar="TABLE", help="Each recording's file, group and perhaps animal.")],
    output: Annotated[
        str, path_option("The table of differences. The other tables and the report go beside it.", "-o", "--output")
    ],
    fps: Fps = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Say which movemes are used more by one group of animals than by another."""
    from pgm_motion.data.delimited_writer import write_delimited
    from pgm_motion.data.netcdf import write_netcdf
    from pgm_motion.models.family import family_of, open_model
    from pgm_motion.models.movemes.study import comparing, page
    from pgm_motion.posterior.report import write_page

    fitted = open_model(model, "segment")
    path = file_in(output, "comparison.csv")
    beside = {"usage": ".usage.csv", "transitions": ".transitions.csv", "posterior": ".nc", "page": ".html"}
    outputs = {"differences": path} | {role: path.with_name(path.stem + ending) for role, ending in beside.items()}
    recordings = family_of(fitted.declaration).find(files)
    sources = [source for source in recordings if source.resolve() != groups.resolve()]
    with (
        Writer("compare", overwrite).writing(Job(files, outputs), [model, groups, *sources]) as scratch,
        progress.shown(),
    ):
        study = comparing.compare(fitted, sources, groups, fps=fps, seed=seed)
        for role in ("differences", "usage", "transitions"):
            write_delimited(getattr(study, role), scratch[role])
        write_netcdf(study.posterior, scratch["posterior"])
        write_page(page.study_page(study), study.posterior, scratch["page"])
    typer.echo(f"Wrote {path} and {outputs['page']}: {page.verdict(study)}")


def rename(
    model: Annotated[Path, typer.Argument(help="A model from `fit`.")],
    names: Annotated[list[str], typer.Argument(metavar="OLD=NEW...", help="Movemes that get one name are merged.")],
    output: Output,
    overwrite: Overwrite = False,
) -> None:
    """Name or merge a model's movemes, or name a body's parts."""
    from pgm_motion.models.family import open_model

    fitted = open_model(model)
    if not hasattr(fitted, "rename"):
        raise InputError(f"{model} is a model of {fitted.declaration.kind}, which has nothing to name")
    pairs = [[side.strip() for side in typed.split("=", 1)] for typed in names]
    if bad := [typed for typed, pair in zip(names, pairs, strict=True) if len(pair) < 2 or not all(pair)]:
        raise InputError(f"{bad[0]!r} should be an old name and a new one, as in 3=rear")
    renamed = fitted.rename(dict(pairs))
    path = file_in(output, model.name)
    with Writer("rename", overwrite).writing(Job([model], {"model": path})) as scratch:
        renamed.save(scratch["model"])
    typer.echo(f"Wrote {path}: {renamed.describe()}.")


def movies(
    model: Annotated[Path, typer.Argument(help="A model from `fit movemes`.")],
    file: Annotated[Path, typer.Argument(help="Keypoints. Of several individuals, the first is shown.")],
    video: Annotated[Path, typer.Option(help="The video that they were tracked in.")],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FOLDER", help="For a movie of each moveme.")],
    fps: Fps = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a grid movie of each moveme's bouts."""
    from urllib.parse import quote

    from pgm_motion.data.series import read_series
    from pgm_motion.models.family import open_model
    from pgm_motion.models.movemes.grids import write_grids
    from pgm_motion.models.movemes.results import bouts, segment_tree

    fitted = open_model(model, "segment")
    series = read_series(file, fps=fps)[0]
    runs = bouts(segment_tree(fitted, [series], 0, 0))
    paths = {name: output / f"moveme_{quote(name, ' ')}.mp4" for name in runs["moveme"].unique()}
    if not paths:
        raise InputError(f"{file}: no frame shows the model's animal")
    earlier = [path for path in sorted(output.glob("moveme_*.mp4")) if path not in paths.values()]
    job = Job([file], paths, earlier)
    with Writer("movies", overwrite).writing(job, [model, video]) as scratch, progress.shown():
        write_grids(fitted.encoder, series, runs, video, scratch)
    typer.echo(f"Wrote {len(paths)} movies to {output}.")
