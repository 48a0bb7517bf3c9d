"""The work of `fit`: which model, and what to learn it from."""

from pathlib import Path
from typing import Any

import pgm_motion as pgm
from pgm_motion import progress
from pgm_motion.data.formats.registry import FORMATS, recordings_in, suffix_of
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


def check_model_name(output: Path) -> None:
    """`fit body -o *.c3d` takes the first trial for the output."""
    others = {suffix for format_ in FORMATS.values() for suffix in format_.suffixes} - {".nc"}
    if suffix_of(output) in others and output.exists():
        raise InputError(
            f"kept {output}: it is named as a recording, and even --overwrite puts no model there; use .nc"
        )


def training_files(declaration: Declared, sources: list[Path]) -> list[Path]:
    if not isinstance(declaration, Actions):
        return list(recordings_in(sources))
    if len(sources) > 1:
        raise InputError("actions are learned from one folder, as DIR/<action>/<clip>")
    return [path for path in sources[0].rglob("*/*") if path.is_file()]


def training_data(declaration: Declared, sources: list[Path], files: list[Path], fps: float | None) -> Any:
    if isinstance(declaration, Actions):
        return sources[0]
    read = pgm.read_series if isinstance(declaration, Movemes) else pgm.read
    return [read(file, fps=fps) for file in progress.steps(files, "Reading", len(files))]
