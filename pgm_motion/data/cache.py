"""What is kept between runs, by the content that it came from. All of it can be made again."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

from pgm_motion.data.files import PathLike, replacing
from pgm_motion.errors import InputError

MOST_BYTES, MOST_FILES = 2 * 2**30, 20_000  # of each kind


def cache_folder() -> Path:
    return Path(os.environ.get("PGM_MOTION_CACHE") or user_cache_path("pgm-motion"))


def digest(path: PathLike) -> str:
    """The SHA-256 of a file, or of those of a folder's files."""
    if Path(path).is_dir():
        inside = [(each.name, digest(each)) for each in sorted(Path(path).iterdir()) if each.is_file()]
        return hashlib.sha256(repr(inside).encode()).hexdigest()
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file")
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def keeping(path: Path) -> Iterator[Path]:
    """Write a file of the cache, as `replacing` does, and drop the oldest of its kind that are past the limits."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with replacing(path) as scratch:
        yield scratch
    with suppress(FileNotFoundError):  # another process got there first
        files = [
            (each.stat().st_mtime, each.stat().st_size, each.path) for each in os.scandir(path.parent) if each.is_file()
        ]
        total = 0
        for number, (_, size, name) in enumerate(sorted(files, reverse=True)):
            if (total := total + size) > MOST_BYTES or number >= MOST_FILES:
                Path(name).unlink()
