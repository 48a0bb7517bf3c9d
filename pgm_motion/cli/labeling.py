"""The work of `label`: all of a file's outputs appear, or none."""

from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pgm_motion as pgm
from pgm_motion.data.delimited import write_delimited
from pgm_motion.data.files import check_outputs, replacing, write_netcdf
from pgm_motion.errors import InputError
from pgm_motion.models import FittedBody, Scene


class Outputs(NamedTuple):
    points: Path
    scores: Path | None
    posterior: Path | None


def label_file(
    model: Path, file: Path, outputs: Outputs, recipe: str, scene: Scene, fps: float | None, seed: int
) -> str:
    """Label one file, and return a line that says what was found."""
    check_outputs([path for path in outputs if path], [model, file, Path(recipe)])
    fitted = pgm.load(model)
    if not isinstance(fitted, FittedBody):
        raise InputError(f"{model} is a posterior, not a model")
    recording = pgm.read(file, fps=fps)
    posterior = pgm.infer(
        fitted, recording, recipe=recipe, scene=scene, draws=None if outputs.posterior else 0, seed=seed
    )
    table = pgm.posterior.labeled_points(posterior, recording)
    with ExitStack() as stack:
        write_delimited(table, stack.enter_context(replacing(outputs.points)))
        if outputs.scores:
            write_delimited(pgm.posterior.frame_scores(posterior), stack.enter_context(replacing(outputs.scores)))
        if outputs.posterior:
            write_netcdf(posterior, stack.enter_context(replacing(outputs.posterior)))
    named = table["frame"][table["label"] != ""]
    found = f"{len(named):,} of {len(table):,} points named, in {named.nunique():,} of {len(recording.frames):,} frames"
    unit = Scene.model_validate_json(posterior.attrs["scene"]).unit
    return f"Wrote {outputs.points}: {found}." + (f" Its lengths are {unit:g} times the model's." if unit != 1 else "")
