"""The work of `fit`: which model, and what to learn it from."""

from pathlib import Path
from typing import Any

import pgm_motion as pgm
from pgm_motion import progress
from pgm_motion.data.files import check_outputs
from pgm_motion.data.readers import recordings_in
from pgm_motion.errors import InputError, suggest
from pgm_motion.models import Actions, Body, Movemes
from pgm_motion.models.declarations import MODELS, Declared


def declaration_of(model: str, parts: int | None) -> Declared:
    declared, named = model.lower().endswith(".toml"), [name for name in MODELS if name != "constellation"]
    if not declared and model not in named:
        raise InputError(f"unknown model {model!r}; {suggest(model, named)} (or give a .toml declaration)")
    declaration = pgm.declare(model) if declared else MODELS[model].model_validate({})
    if parts is not None and not isinstance(declaration, Body):
        raise InputError("--parts is for `fit body`")
    return declaration if parts is None else declaration.but(parts=parts)


def training_data(declaration: Declared, sources: list[Path], fps: float | None, output: Path, model: Path) -> Any:
    protected = [model] * (model.suffix.lower() == ".toml")
    if isinstance(declaration, Actions):
        if len(sources) > 1:
            raise InputError("actions are learned from one folder, as DIR/<action>/<clip>")
        check_outputs([output], [*sources[0].glob("*/*"), *sources[0].glob("*/*/*"), *protected])
        return sources[0]
    files, read = recordings_in(sources), pgm.read_series if isinstance(declaration, Movemes) else pgm.read
    check_outputs([output], [*files, *protected])
    return [read(file, fps=fps) for file in progress.steps(files, "Reading", len(files))]
