"""A package's public names, which its stub file lists. Each is imported when it is first used."""

import ast
from collections.abc import Callable
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path
from typing import Any


def lazy_exports(package: str, file: str) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """Its `__getattr__`, `__dir__` and `__all__`.

    Users find a name by what it does, as in `pgm.posterior.bouts`, while its code lives with its model. So a stub may
    list a name from any folder; the package's own modules still import nothing from there.
    """
    statements = ast.parse(Path(file).with_suffix(".pyi").read_text()).body
    imports = [statement for statement in statements if isinstance(statement, ast.ImportFrom)]
    homes = {
        alias.name: resolve_name("." * statement.level + (statement.module or ""), package)
        for statement in imports
        for alias in statement.names
    }

    def get(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        if homes[name] == package:
            return import_module(f"{package}.{name}")
        return getattr(import_module(homes[name]), name)

    return get, lambda: sorted(homes), sorted(homes)
