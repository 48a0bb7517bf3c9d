"""The packages that only some users need."""

import sys
from importlib import import_module
from importlib.metadata import requires
from importlib.util import find_spec
from typing import Any

from pgm_motion.errors import InputError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import a module of an extra, or give the command that installs it where this program runs."""
    try:
        return import_module(module)
    except ImportError:
        raise InputError(f"{purpose} needs the extra '{extra}'; run: {_install_command(extra)}") from None


def _install_command(extra: str) -> str:
    """It names the extra's own packages, so that it works in any folder and without the clone."""
    marked = (line.partition(";") for line in requires("pgm-motion") or ())
    packages = " ".join(f'"{package.strip()}"' for package, _, marker in marked if extra in marker)
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    return f"{python} -m pip install {packages}" if find_spec("pip") else f"uv pip install --python {python} {packages}"
