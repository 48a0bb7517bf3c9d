"""Finding the files of a study in its folders, and naming their results."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from pgm_motion.errors import InputError

Test = Callable[[Path], bool]


def find_files(sources: Sequence[Path], is_wanted: Test, kind: str, is_ignored: Test | None = None) -> dict[Path, Path]:
    """These paths, each once, with a folder replaced by the wanted files in it and below it.

    Each comes with its place: its path within that folder, or within what all share if places would otherwise clash.
    A warning names the files that were not wanted. Hidden and ignored ones are passed over.
    """
    places: dict[Path, Path] = {}
    for source in sources:
        if not source.is_dir() or is_wanted(source):
            places.setdefault(source, Path(_absolute(source).name))
            continue
        inside = dict(_walk(source, is_wanted, is_ignored, {source.resolve()}))
        if skipped := [str(path.relative_to(source)) for path, wanted in inside.items() if not wanted]:
            warnings.warn(f"skipped in {source}, as no {kind}: {', '.join(skipped)}", stacklevel=2)
        if not any(inside.values()):
            raise InputError(f"{source} holds no {kind}")
        places |= {path: path.relative_to(source) for path, wanted in inside.items() if wanted}
    if len(set(places.values())) == len(places):
        return places
    shared = os.path.commonpath([Path(*_absolute(path).parent.parts[1:]) for path in places])
    return {path: Path(*_absolute(path).parts[1:]).relative_to(shared) for path in places}


def distinct_stems(places: Sequence[Path]) -> list[Path]:
    """Each without its suffix, unless another would then be the same, as with one trial in two formats."""
    stems = [place.with_name(Path(place.name.removesuffix(".gz")).stem) for place in places]
    counts = Counter(str(stem).casefold() for stem in stems)
    return [stem if counts[str(stem).casefold()] == 1 else place for stem, place in zip(stems, places, strict=True)]


def _absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))


def _walk(folder: Path, is_wanted: Test, is_ignored: Test | None, visited: set[Path]) -> Iterator[tuple[Path, bool]]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or (is_ignored and is_ignored(path)):
            continue
        wanted = is_wanted(path)
        if wanted or not path.is_dir():
            yield path, wanted
        elif path.resolve() not in visited:  # a link may lead back
            visited.add(path.resolve())
            yield from _walk(path, is_wanted, is_ignored, visited)
