"""Declaring a model by its name, or in a TOML file."""

from pgm_motion.errors import InputError, suggest
from pgm_motion.models.family import FAMILIES
from pgm_motion.models.schema import Model, from_toml
from pgm_motion.plumbing.files import PathLike


def declare(path: PathLike) -> Model:
    """Read a model's declaration from TOML. The name of its table, such as `[body]`, says which model it is."""
    return from_toml(path, list(FAMILIES), lambda kind: FAMILIES[kind].declaration)


def declaration_of(model: str) -> Model:
    """That of a TOML file, or the default of a kind."""
    if model.lower().endswith(".toml"):
        return declare(model)
    if model not in FAMILIES:
        raise InputError(f"unknown model {model!r}; {suggest(model, FAMILIES)} (or give a .toml declaration)")
    declaration = FAMILIES[model].declaration
    if required := [name for name, field in declaration.model_fields.items() if field.is_required()]:
        raise InputError(f"a model of {model} has no default for {required[0]!r}; give a .toml declaration")
    return declaration()
