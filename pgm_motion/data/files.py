"""Writing files without losing any."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from pgm_motion.errors import InputError

PathLike = str | os.PathLike


def check_outputs(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    """Refuse, before any work, outputs that would replace an input, each other or a folder."""
    seen: set[Path] = set()
    for output in outputs:
        if output.exists() and any(given.exists() and output.samefile(given) for given in inputs):
            raise InputError(f"{output} is an input; write the result to another file")
        if output.resolve() in seen:
            raise InputError(f"two outputs would be written to {output}")
        if output.exists() and not output.is_file():
            raise InputError(f"{output} is not a regular file; give a file name")
        seen.add(output.resolve())


def distinct_stem(file: Path, files: Sequence[Path]) -> str:
    """A file's name without its suffix, unless another has the same, as one trial in two formats does."""
    stems = [Path(each.name.removesuffix(".gz")).stem for each in (file, *files)]
    return stems[0] if stems.count(stems[0]) == 2 else file.name


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path of the same name, which replaces `path` only if the block succeeds."""
    target = Path(path).resolve()
    check_outputs([target], [])
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=target.parent, prefix=_scratch_prefix(target)) as folder:
        scratch = Path(folder) / target.name
        yield scratch
        scratch.replace(target)


def sweep(path: Path) -> None:
    """Remove the scratch folders that a killed writer of this path left behind."""
    for folder in path.resolve().parent.glob(f"{_scratch_prefix(path.resolve())}*"):
        shutil.rmtree(folder, ignore_errors=True)


def _scratch_prefix(target: Path) -> str:
    return f".pgm-motion-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:12]}-"
