"""Finding clips in folders."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from pgm_motion.data.files import PathLike
from pgm_motion.errors import InputError

SUFFIXES = (
    ".avi",
    ".mp4",
    ".m4v",
    ".mov",
    ".mkv",
    ".webm",
    ".mpg",
    ".mpeg",
    ".mts",
    ".ts",
    ".wmv",
    ".flv",
    ".ogv",
    ".3gp",
    ".gif",
)


def clips_by_action(folder: PathLike) -> dict[str, list[str]]:
    """The clips in each folder of this one, by its name."""
    if not Path(folder).is_dir():
        raise InputError(f"{folder} is not a folder; actions are learned from DIR/<action>/<clip>")
    for stray in (each for each in _inside(Path(folder)) if not each.is_dir()):
        warnings.warn(f"{stray} is in no action's folder, so it is left out", stacklevel=2)
    return {each.name: clips_in([each]) for each in _inside(Path(folder)) if each.is_dir()}


def clips_in(paths: Sequence[PathLike]) -> list[str]:
    """These paths as they were given, each once, with a folder replaced by the clips in it and in its folders."""
    found: list[str] = []
    for path in paths:
        if not Path(path).is_dir():
            found.append(str(path))
            continue
        files = [file for each in _inside(Path(path)) for file in (_inside(each) if each.is_dir() else [each])]
        for stray in (each for each in files if each.suffix.lower() not in SUFFIXES):
            warnings.warn(f"{stray} is not a video, so it is left out", stacklevel=2)
        if not (clips := [str(each) for each in files if each.suffix.lower() in SUFFIXES]):
            raise InputError(f"{path} holds no clips")
        found += clips
    return list(dict.fromkeys(found))


def _inside(folder: Path) -> list[Path]:
    return [each for each in sorted(folder.iterdir()) if not each.name.startswith(".")]
