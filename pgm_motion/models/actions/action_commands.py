"""The command `classify`. It imports what it needs when it runs, so that `--help` is instant."""

from pathlib import Path
from typing import Annotated

import typer

from pgm_motion.commands.console import finish
from pgm_motion.commands.options import Device, Output, Overlay, Overwrite, Posterior, Scheduler, Seed, path_option
from pgm_motion.commands.outputs import Writer


def classify(
    model: Annotated[Path, typer.Argument(help="A model from `fit actions`.")],
    videos: Annotated[list[str], typer.Argument(help="Videos from a still camera, or a folder of them.")],
    output: Output,
    timeline: Annotated[str | None, path_option("Also write what happens where, about every second.")] = None,
    posterior: Posterior = None,
    overlay: Overlay = None,
    seed: Seed = 0,
    device: Device = "cpu",
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Say which action each clip shows."""
    from pgm_motion.models.actions.classifying import classify_clips
    from pgm_motion.models.family import open_model
    from pgm_motion.plumbing.workers import check_cpu

    check_cpu(device, "classifying")
    fitted = open_model(model, "classify")
    outputs = {"table": output, "timeline": timeline, "posterior": posterior, "overlay": overlay}
    finish(classify_clips(Writer("classify", overwrite), fitted, model, videos, outputs, seed), scheduler)
