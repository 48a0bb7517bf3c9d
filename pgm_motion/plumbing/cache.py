"""What is kept between runs, by the content that it came from. It is safe to delete."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

from pgm_motion.plumbing.files import replacing

MOST_BYTES = 2 * 2**30  # in each of the cache's folders
MOST_FILES = 100_000
SLACK = 0.1  # of a limit: a folder is listed once in a run, and again each time that this much has been added
_room_left: dict[Path, Counter[str]] = {}


def cache_folder() -> Path:
    return Path(os.environ.get("PGM_MOTION_CACHE") or user_cache_path("pgm-motion"))


@contextmanager
def keeping(path: Path) -> Iterator[Path]:
    """Write a file of the cache, as `replacing` does, and drop the oldest in its folder that are past the limits."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with replacing(path) as scratch:
        yield scratch
        size = scratch.stat().st_size
    room = _room_left.setdefault(path.parent, Counter())
    room.subtract({"files": 1, "bytes": size})
    if min(room.values()) < 0:
        _room_left[path.parent] = Counter(files=int(SLACK * MOST_FILES), bytes=int(SLACK * MOST_BYTES))
        with suppress(FileNotFoundError):  # another process got there first
            _drop_oldest(path.parent)


def _drop_oldest(folder: Path) -> None:
    files = [entry for entry in os.scandir(folder) if entry.is_file()]
    files.sort(key=lambda entry: entry.stat().st_mtime, reverse=True)
    total = 0
    for number, entry in enumerate(files):
        total += entry.stat().st_size
        if total > MOST_BYTES or number >= MOST_FILES:
            Path(entry.path).unlink()
