"""The command `segment`. It imports what it needs when it runs, so that `--help` is instant."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from pgm_motion.commands.console import finish
from pgm_motion.commands.options import Device, Fps, Overwrite, Posterior, Scheduler, Tables, path_option
from pgm_motion.commands.outputs import Writer
from pgm_motion.files import digest


def segment(
    model: Annotated[Path, typer.Argument(help="A model from `fit movemes`.")],
    files: Annotated[list[Path], typer.Argument(help="Poses or channels, or a folder of them.")],
    output: Tables,
    bouts: Annotated[str | None, path_option("Also write a row for each run of a moveme.")] = None,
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
    jobs = plan(writer, files, {"table": output, "bouts": bouts, "posterior": posterior}, usual_names)
    finish(run_batch(writer, work, jobs, [model], f"{digest(model)} {fps}"), scheduler)
