"""Writing files without losing any."""

import errno
import hashlib
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pgm_motion.errors import InputError

PathLike = str | os.PathLike
_SCRATCH = ".pgm-motion-"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_outputs(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    """Refuse, before any work, outputs that would replace an input, each other or a folder."""
    protected = {_identity(path) for path in inputs if path.exists()}
    planned: set[str] = set()
    for output in outputs:
        if output.exists() and _identity(output) in protected:
            raise InputError(f"{output} is an input; write the result to another file")
        if output.exists() and not output.is_file():
            raise InputError(f"{output} is not a regular file; give a file name")
        if blocking := [folder for folder in output.parents if folder.is_file()]:
            raise InputError(f"{blocking[0]} is a file, so it cannot be the folder of {output}")
        name = str(output.resolve()).casefold()  # as on Windows and macOS
        if name in planned:
            raise InputError(f"two outputs would be written to {output}")
        planned.add(name)


def _identity(path: Path) -> tuple[int, int] | Path:
    """The same under every name and link of a file. Some network drives give no file a number."""
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


@contextmanager
def scratch_for(path: PathLike) -> Iterator[Path]:
    """Yield a path of the same name in a hidden folder beside it, which is removed afterwards."""
    target = Path(path).resolve()
    check_outputs([target], [])
    # Not tempfile's folder: that is private, and on Windows a file keeps the permissions of where it was made.
    folder = target.parent / f"{_scratch_prefix(target)}{secrets.token_hex(4)}"
    folder.mkdir(parents=True)
    try:
        yield folder / Path(path).name
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path of the same name, which replaces `path` only if the block succeeds."""
    if os.fspath(path).endswith(("/", os.sep)):
        raise InputError(f"{path} is a folder; give a file name")
    with scratch_for(path) as scratch:
        try:
            yield scratch
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            shown = Path(*(part for part in Path(path).parts if not part.startswith(_SCRATCH)))
            raise OSError(error.errno, os.strerror(error.errno), str(shown)) from error
        scratch.replace(Path(path).resolve())


def replace_together(scratches: Mapping[Path, Path], removed: Sequence[Path] = ()) -> None:
    """Move each scratch file onto its path, the first of them last, and remove some others: all of it, or nothing."""
    main, *others = scratches
    with ExitStack() as cleanup, ExitStack() as undo:
        try:
            for path in (*removed, *others):
                target = path.resolve() if path in scratches else path
                if target.exists():
                    aside = cleanup.enter_context(scratch_for(target))
                    target.replace(aside)
                    undo.callback(aside.replace, target)
                if path in scratches:
                    scratches[path].replace(target)
                    undo.callback(target.unlink)
            path = main
            scratches[main].replace(main.resolve())
        except PermissionError as error:
            raise InputError(f"{path} cannot be replaced, so nothing was changed; is it open in a program?") from error
        undo.pop_all()


def sweep(paths: Iterable[Path]) -> None:
    """Remove the scratch folders that killed writers of these paths left behind."""
    targets = {path.resolve() for path in paths}
    prefixes = {target.parent / _scratch_prefix(target) for target in targets}
    for parent in {target.parent for target in targets}:
        for folder in parent.glob(f"{_SCRATCH}*"):
            if parent / f"{folder.name.rpartition('-')[0]}-" in prefixes:
                shutil.rmtree(folder, ignore_errors=True)


def digest(path: PathLike) -> str:
    """The SHA-256 of a file, or of those of a folder's files."""
    path = Path(path)
    if path.is_dir():
        inside = [(file.name, digest(file)) for file in sorted(path.iterdir()) if file.is_file()]
        return hashlib.sha256(repr(inside).encode()).hexdigest()
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _scratch_prefix(target: Path) -> str:
    return f"{_SCRATCH}{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:12]}-"
