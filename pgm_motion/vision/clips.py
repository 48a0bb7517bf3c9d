"""Finding clips in folders."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from pgm_motion.errors import InputError
from pgm_motion.plumbing.files import PathLike
from pgm_motion.plumbing.folders import VIDEO_SUFFIXES, find_files


def clips_by_action(folder: PathLike) -> dict[str, list[str]]:
    """The clips in each folder of this one, by its name."""
    if not Path(folder).is_dir():
        raise InputError(f"{folder} is not a folder; actions are learned from DIR/<action>/<clip>")
    inside = [path for path in sorted(Path(folder).iterdir()) if not path.name.startswith(".")]
    for stray in (path for path in inside if not path.is_dir()):
        warnings.warn(f"{stray} is in no action's folder, so it is left out", stacklevel=2)
    return {path.name: clips_in([path]) for path in inside if path.is_dir()}


def clips_in(paths: Sequence[PathLike]) -> list[str]:
    """These paths as they were given, each once, with a folder replaced by the clips in it and below it."""
    spelled = {Path(path): str(path) for path in paths}
    return [spelled.get(clip, str(clip)) for clip in find_files(list(spelled), _is_clip, "video", _is_our_movie)]


def _is_clip(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES and not path.is_dir()


def _is_our_movie(path: Path) -> bool:
    from pgm_motion.vision.video import is_result  # FFmpeg is slow to load

    return _is_clip(path) and is_result(path)
