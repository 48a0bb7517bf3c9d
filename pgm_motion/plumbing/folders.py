"""Finding the files of a study in its folders, and naming their results."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePath

from pgm_motion.errors import InputError

Test = Callable[[Path], bool]
_VIDEO_KINDS = "avi mp4 m4v mov mkv webm mpg mpeg mts m2ts ts wmv flv ogv 3gp gif h264"
VIDEO_SUFFIXES = {f".{kind}" for kind in _VIDEO_KINDS.split()}


def find_files(sources: Sequence[Path], is_wanted: Test, kind: str, is_ignored: Test) -> dict[Path, Path]:
    """These paths, each once, with a folder replaced by the wanted files in it and below it.

    Each comes with its place: its path within that folder, or within what all share if places would otherwise clash.
    A warning names the files that were not wanted. Hidden and ignored ones are passed over; so are ignored ones
    among several paths, which a shell's `*` brings in.
    """
    places: dict[Path, Path] = {}
    meant = [source for source in sources if len(sources) == 1 or source.is_dir() or not is_ignored(source)]
    if not meant and sources:
        raise InputError(f"{sources[0]} and the others are results or sheets, and no {kind}")
    for source in meant:
        if not source.is_dir() or is_wanted(source):
            places.setdefault(source, Path(absolute(source).name))
            continue
        inside = dict(_walk(source, is_wanted, is_ignored, {source.resolve()}))
        if skipped := [str(path.relative_to(source)) for path, wanted in inside.items() if not wanted]:
            warnings.warn(f"skipped in {source}, as no {kind}: {', '.join(skipped)}", stacklevel=2)
        if not any(inside.values()):
            raise InputError(f"{source} holds no {kind}")
        places |= {path: path.relative_to(source) for path, wanted in inside.items() if wanted}
    if len(set(places.values())) == len(places):
        return places
    shared = os.path.commonpath([Path(*absolute(path).parent.parts[1:]) for path in places])
    return {path: Path(*absolute(path).parts[1:]).relative_to(shared) for path in places}


def stem_of(path: PurePath) -> str:
    """The name without its suffix, and without any `.gz`."""
    return PurePath(path.name.removesuffix(".gz")).stem


def distinct_stems(places: Sequence[Path]) -> list[Path]:
    """Each without its suffix, unless another would then be the same, as with one trial in two formats."""
    stems = [place.with_name(stem_of(place)) for place in places]
    counts = Counter(str(stem).casefold() for stem in stems)
    return [stem if counts[str(stem).casefold()] == 1 else place for stem, place in zip(stems, places, strict=True)]


def absolute(path: Path) -> Path:
    """Links are not followed, so the folders keep the names by which the user knows them."""
    return Path(os.path.normpath(path.absolute()))


def _walk(folder: Path, is_wanted: Test, is_ignored: Test, visited: set[Path]) -> Iterator[tuple[Path, bool]]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or is_ignored(path):
            continue
        wanted = is_wanted(path)
        if wanted or not path.is_dir():
            yield path, wanted
        elif path.resolve() not in visited:  # a link may lead back
            visited.add(path.resolve())
            yield from _walk(path, is_wanted, is_ignored, visited)
