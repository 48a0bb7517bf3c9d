"""What `fit` checks before it reads anything."""

from pathlib import Path

from pgm_motion.data.formats.registry import FORMATS, suffix_of
from pgm_motion.errors import InputError
from pgm_motion.models.schema import Model


def with_options(declaration: Model, **options: object) -> Model:
    """An option changes the setting of its name, and is refused by a model that has none."""
    given = {name: value for name, value in options.items() if value is not None}
    if unknown := [name for name in given if name not in type(declaration).model_fields]:
        raise InputError(f"--{unknown[0].replace('_', '-')} does not apply to a model of {declaration.kind}")
    return declaration.but(**given)


def names_of(typed: str | None) -> list[str] | None:
    return None if typed is None else [name.strip() for name in typed.split(",") if name.strip()]


def check_model_name(output: Path) -> None:
    """`fit KIND -o *.c3d` takes the first trial for the output."""
    of_recordings = {suffix for format_ in FORMATS.values() for suffix in format_.suffixes} - {".nc"}
    if suffix_of(output) in of_recordings and output.exists():
        raise InputError(f"kept {output}: it is named as a recording, so even --overwrite puts no model there; use .nc")
