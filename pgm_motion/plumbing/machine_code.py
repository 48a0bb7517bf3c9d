"""Where a module's compiled kernels are kept between runs.

Numba checks only a kernel's own file, though its machine code holds that of its callees and their constants too. So
the folder is named after the source of the module and of all that it imports from this package.
"""

import hashlib
import os
import re
import shutil
import time
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile

from pgm_motion.plumbing.cache import cache_folder

UNUSED_SECONDS = 30 * 24 * 3600  # after which another version's code is dropped; it may belong to another environment
_IMPORT = re.compile(rb"^\s*(?:from|import) (pgm_motion[\w.]*)", re.MULTILINE)


@cache
def folder_for(module: str) -> str | None:
    """None if it cannot be written to."""
    root = Path(os.environ.get("NUMBA_CACHE_DIR") or cache_folder()) / "kernels"
    folder = root / f"{module.rpartition('.')[2]}-{_fingerprint(module)}"
    try:
        if not folder.exists():
            folder.mkdir(parents=True, exist_ok=True)
            _drop_unused(root)
        TemporaryFile(dir=folder).close()
        folder.touch()
    except OSError:
        return None
    return str(folder)


def lacks_machine_code(module: str) -> bool:
    """Whether none of its kernels has been kept, though they could be."""
    folder = folder_for(module)
    return folder is not None and not any(Path(folder).rglob("*.nbi"))


def _fingerprint(module: str) -> str:
    reached = [module]
    for name in reached:
        imported = {match.decode() for match in _IMPORT.findall(_source(name))}
        reached += sorted(imported - set(reached))
    return hashlib.sha256(b"".join(map(_source, reached))).hexdigest()[:16]


@cache
def _source(module: str) -> bytes:
    path = Path(__file__).parents[1].joinpath(*module.split(".")[1:])
    return (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_bytes()


def _drop_unused(root: Path) -> None:
    for folder in root.iterdir():
        if folder.stat().st_mtime < time.time() - UNUSED_SECONDS:
            shutil.rmtree(folder, ignore_errors=True)
