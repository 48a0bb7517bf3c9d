"""The known formats, and which of them a file is in."""

from collections.abc import Sequence
from pathlib import Path

from pgm_motion.data.formats.companions import is_companion, second_copies
from pgm_motion.data.formats.format import Format
from pgm_motion.errors import InputError
from pgm_motion.plumbing.folders import Test, find_files
from pgm_motion.plumbing.plugins import Registry

_MODULES = ("trc", "vicon", "motive", "qualisys", "deeplabcut", "movement", "openpose", "bvh", "nwb")
FORMATS = Registry[Format](
    "pgm_motion.formats",
    {
        "table": "pgm_motion.data.formats.table_format:FORMAT",
        **{name: f"pgm_motion.data.formats.{name}:FORMAT" for name in _MODULES},
        "c3d": "pgm_motion.data.formats.c3d.c3d_format:FORMAT",
        "sleap": "pgm_motion.data.formats.sleap:PROJECT",
        "sleap-analysis": "pgm_motion.data.formats.sleap:ANALYSIS",
    },
)


def suffix_of(path: Path) -> str:
    """In lower case, and without any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def known_format(path: Path) -> Format | None:
    """A format that recognises the content comes before one that takes every file with its suffix."""
    if path.is_dir():
        candidates = [format_ for format_ in FORMATS.values() if not format_.suffixes]
    else:
        candidates = [format_ for format_ in FORMATS.values() if suffix_of(path) in format_.suffixes]
    candidates.sort(key=lambda format_: format_.recognises is None)
    return next((format_ for format_ in candidates if not format_.recognises or format_.recognises(path)), None)


def format_of(path: Path) -> Format:
    """That of a file which the user has named. With a suffix that no format has, it is taken for a table."""
    if not path.exists():
        raise InputError(f"{path}: no such file")
    if known := known_format(path):
        return known
    if not path.is_file():
        raise InputError(f"{path} is a folder, not a file")
    tried = [name for name, format_ in FORMATS.items() if suffix_of(path) in format_.suffixes]
    if tried and suffix_of(path) != ".txt":
        raise InputError(f"{path} holds no tracks in a layout that is read here ({', '.join(tried)})")
    return FORMATS["table"]


def format_to_write(path: Path) -> Format:
    """By the name alone. Only tables are gzipped."""
    writable = {suffix: format_ for format_ in FORMATS.values() if format_.write for suffix in format_.suffixes}
    table = FORMATS["table"]
    chosen = table if suffix_of(path) in ("", ".txt") else writable.get(suffix_of(path))
    if chosen is None or (path.suffix.lower() == ".gz" and chosen is not table):
        raise InputError(f"{path}: that format cannot be written; use {', '.join(writable)}")
    return chosen


def is_recording(path: Path) -> bool:
    """For a search of folders. A file that is too damaged to tell counts, so that reading it says why."""
    try:
        return known_format(path) is not None
    except (InputError, OSError):
        return True


def recordings_in(paths: Sequence[Path], is_result: Test = lambda _: False) -> dict[Path, Path]:
    """As `find_files` gives them, without the files that only go with recordings."""
    places = find_files(paths, is_recording, "recording", lambda path: is_result(path) or is_companion(path))
    copies = second_copies(places)
    return {path: place for path, place in places.items() if path not in copies}
