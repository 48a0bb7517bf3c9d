"""Declarations: a TOML table and its Python class are one schema, with one-line errors."""

import tomllib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pgm_motion.errors import InputError, suggest
from pgm_motion.models.priors import Prior
from pgm_motion.plumbing.files import PathLike


class Declaration(BaseModel):
    """Immutable, validated settings."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __init__(self, /, **settings: Any) -> None:
        fields = type(self).model_fields
        if unknown := [key for key in settings if key not in fields]:
            raise InputError(f"unknown key {unknown[0]!r}; {suggest(unknown[0], fields)}")
        try:
            super().__init__(**settings)
        except ValidationError as error:
            first = max(error.errors(), key=lambda problem: len(problem["loc"]))
            cause = first["msg"].removeprefix("Value error, ")
            key = first["loc"][:1]
            if key == ("priors",) and len(first["loc"]) > 1:
                raise InputError(f"priors: {first['loc'][1]}: {cause}") from None
            raise InputError(f"{key[0]} = {settings.get(str(key[0]))!r}: {cause}" if key else cause) from None

    def but(self, **changes: Any) -> Self:
        """The same settings with some changed, validated again."""
        return type(self)(**self.model_dump() | changes)


class Model(Declaration):
    """The declaration of a model. `kind` names its family, its table in TOML and its word in `pgm-motion fit`.

    Attributes:
        priors: For any of its parameters, a Pyro distribution, or that as text, or the value at which it is fixed.
    """

    kind: ClassVar[str]
    priors: dict[str, Prior] = Field(default={})


Kind = TypeVar("Kind", bound=Declaration)


def from_toml(path: PathLike, kinds: Sequence[str], class_of: Callable[[str], type[Kind]]) -> Kind:
    """Read a file with one table, whose name is one of `kinds` and picks its class."""
    try:
        tables = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        if len(tables) != 1 or not isinstance(settings := next(iter(tables.values())), dict):
            raise InputError(f"put all the keys under one table, such as [{kinds[0]}]")
        if (name := next(iter(tables))) not in kinds:
            raise InputError(f"unknown table [{name}]; {suggest(name, kinds)}")
        return class_of(name)(**settings)
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except (InputError, tomllib.TOMLDecodeError, UnicodeError) as error:
        raise InputError(f"{path}: {error}") from None


def chosen(what: str, choice: PathLike, kinds: Mapping[str, type[Kind]]) -> Kind:
    """The settings in a TOML file, or the defaults of the kind with this name."""
    name = str(choice)
    if name.lower().endswith(".toml"):
        return from_toml(choice, list(kinds), kinds.__getitem__)
    if name.lower() not in kinds:
        raise InputError(f"unknown {what} {name!r}; {suggest(name, kinds)}")
    return kinds[name.lower()]()
