"""The commands for movemes. Each imports what it needs when it runs, so that `--help` is instant."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from pgm_motion.commands.console import finish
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
    Up,
    path_option,
)
from pgm_motion.commands.outputs import Job, Writer
from pgm_motion.commands.places import file_in
from pgm_motion.errors import InputError
from pgm_motion.plumbing import progress
from pgm_motion.plumbing.files import check_outputs, digest


def segment(
    model: Annotated[Path, typer.Argument(help="A model from `fit movemes`.")],
    files: Annotated[list[Path], typer.Argument(help="Poses or channels, or a folder of them.")],
    output: Tables,
    bouts: Annotated[str | None, path_option("Also write a row for each run of a moveme.")] = None,
    ask: Annotated[str | None, path_option("Also list the spans whose labels would teach most.")] = None,
    zones: Annotated[str | None, path_option("Also write the time, entries and distance in each zone.")] = None,
    posterior: Posterior = None,
    arena: ArenaFile = None,
    up: Up = None,
    fps: Fps = None,
    device: Device = "cpu",
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Say which moveme and action each frame belongs to."""
    from pgm_motion.commands.batch import plan, run_batch
    from pgm_motion.models.movemes.segmenting import segment_file, usual_names
    from pgm_motion.plumbing.workers import check_cpu

    check_cpu(device, "segmenting")
    work = partial(segment_file, _opened(model, arena), fps, up)
    writer = Writer("segment", overwrite)
    outputs = {"table": output, "bouts": bouts, "posterior": posterior, "ask": ask, "zones": zones}
    jobs = plan(writer, files, outputs, usual_names)
    inputs = [model, arena] if arena else [model]
    finish(run_batch(writer, work, jobs, inputs, f"{' '.join(map(digest, inputs))} {fps} {up}"), scheduler)


def _opened(model: Path, arena: Path | None) -> Any:
    from pgm_motion.models.family import open_model

    fitted = open_model(model, "segment")
    return fitted.within(arena) if arena else fitted


def compare(
    groups: Annotated[Path, typer.Option(metavar="TABLE", help="Each recording's file, group and perhaps animal.")],
    output: Annotated[
        str, path_option("The table of differences. The other tables and the report go beside it.", "-o", "--output")
    ],
    model: Annotated[Path | None, typer.Argument(help="A model from `fit movemes`.")] = None,
    files: Annotated[list[Path] | None, typer.Argument(help="The study's recordings, or a folder of them.")] = None,
    bouts: Annotated[Path | None, typer.Option(metavar="TABLE", help="Compare these bouts, with no model.")] = None,
    reference: Annotated[str | None, typer.Option(metavar="GROUP", help="Compare the others with this one.")] = None,
    covariates: Annotated[
        str | None, typer.Option(metavar="A,B,...", help="Adjust for only these of the sheet's further columns.")
    ] = None,
    bin_seconds: Annotated[float | None, typer.Option(help="Compare time bins of this length.")] = None,
    arena: ArenaFile = None,
    fps: Fps = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Say whether groups of animals differ, and in which movemes, transitions, behaviours and zones."""
    from pgm_motion.data.formats.registry import recordings_in
    from pgm_motion.models.movemes.study import comparing, of_bouts, study_page

    if bool(model or arena) if bouts else not files:
        raise InputError("give a model and its recordings, or else --bouts alone")
    names = None if covariates is None else [name for name in map(str.strip, covariates.split(",")) if name]
    settings: Any = {"fps": fps, "reference": reference, "covariates": names, "bin_seconds": bin_seconds, "seed": seed}
    sources = [source for source in recordings_in(files or []) if source.resolve() != groups.resolve()] if files else []
    inputs = [groups, *sources, *filter(None, (model, arena))]
    possible = study_page.paths_beside(file_in(output, "comparison.csv"))
    writer = Writer("compare", overwrite)
    job = Job(files or [Path(str(bouts))], possible)
    check_outputs(list(possible.values()), [*job.sources, *inputs])
    writer.check(job)
    with progress.shown():
        if model:
            study = comparing.compare(_opened(model, arena), sources, groups, **settings)
        else:
            study = of_bouts.compare_bouts(job.source, groups, **settings)
    with writer.writing(
        job._replace(outputs={role: possible[role] for role in study_page.roles_of(study)}), inputs
    ) as scratch:
        study_page.write_study(study, scratch)
    typer.echo(
        "\n".join(
            [*study_page.verdicts(study), f"Wrote {job.main_output}, with {possible['page']} and more beside it."]
        )
    )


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
    from pgm_motion.models.movemes.moveme_inference import segment_tree
    from pgm_motion.models.movemes.moveme_results import bouts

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
