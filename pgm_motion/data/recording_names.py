"""Which recording a name means, in a table of labels or groups, or as a video's."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from pgm_motion.data.formats.companions import second_copies
from pgm_motion.data.spelling import caseless, folded
from pgm_motion.errors import InputError, suggest
from pgm_motion.plumbing.folders import VIDEO_SUFFIXES, absolute, stem_of

_VIDEO = "|".join(map(re.escape, sorted(VIDEO_SUFFIXES)))
_TRACKS = r"\.(?:csv|tsv|txt|h5|hdf5|slp|nwb|nc|c3d|trc|bvh|json)(?:\.gz)?"
_TRACKED_IN = (  # each takes the video's stem from the stem of a tracker's output, in lower case
    re.compile(r".+?\.\d{3}_(.+)\.analysis"),  # SLEAP's export from a project: labels.v001.000_cage.analysis
    re.compile(rf"(.+?)(?:{_VIDEO})?(?:\.\d{{6}}_\d{{6}})?(?:\.predictions|\.tracked|\.analysis)+"),  # SLEAP
    re.compile(r"(.+)(?:dlc_|deepcut_).+"),  # DeepLabCut: cageDLC_resnet50_...
    re.compile(r"(.+?)(?:_superanimal_.+|dlc)"),
    re.compile(rf"(.+?)(?:{_VIDEO})(?:\..+)?"),
)
_SAYS_NOTHING = {"..", "video", "videos", "movie", "movies", "media"}  # as a folder, of which recording is meant
_TELLING_FOLDERS = 3  # the nearest of a video's: those further up differ between machines
_MOST_SUGGESTED = 20


class _WrittenPath(NamedTuple):
    folders: tuple[str, ...]
    file: str
    is_absolute: bool

    @classmethod
    def of(cls, text: str) -> "_WrittenPath":
        path = PureWindowsPath(caseless(text))  # which takes either kind of slash
        folders = path.parent.parts[bool(path.anchor) :]
        telling = tuple(folded(folder) for folder in folders if folder not in _SAYS_NOTHING)
        return cls(telling, path.name, bool(path.anchor))


class _Index:
    """Sources by a name and by each of their folders, so that a study of namesakes is not searched through."""

    def __init__(self) -> None:
        self._sources: dict[tuple[str, str], list[str]] = defaultdict(list)

    def add(self, key: str, name: _WrittenPath, source: str) -> None:
        for folder in {"", *name.folders}:
            self._sources[key, folder].append(source)

    def find(self, key: str, folders: Iterable[str] = ()) -> list[str]:
        """All that are in each of these folders, and perhaps others."""
        return min((self._sources.get((key, folder), []) for folder in ("", *folders)), key=len)


class SourceFinder:
    """Finds among `sources`, by path, by file name, or by the name of the video that one was tracked in."""

    def __init__(self, sources: Sequence[str], sheet: str) -> None:
        copies = second_copies(map(Path, sources))
        self.sheet = sheet
        self.names = {source: _WrittenPath.of(str(absolute(Path(source)))) for source in sources}
        self.all_folders = {folder for name in self.names.values() for folder in name.folders}
        self.by_file = _Index()
        self.by_stem = _Index()
        for source, name in self.names.items():
            self.by_file.add(name.file, name, source)
            for stem in () if Path(source) in copies else set(_stems(name.file)):
                self.by_stem.add(stem, name, source)

    def sources_of(self, typed_names: Iterable[str]) -> dict[str, str]:
        """The recording that each name means. Files in two different folders cannot both be one recording's."""
        meant = {typed: self._source_of(typed) for typed in dict.fromkeys(typed_names)}
        first_meaning: dict[tuple[str, str], str] = {}
        for typed, source in meant.items():
            name = _WrittenPath.of(typed)
            if not name.folders:
                continue
            rival = first_meaning.setdefault((source, name.file), typed)
            if _WrittenPath.of(rival).folders[-1] != name.folders[-1]:
                raise InputError(
                    f"{self.sheet}: both {rival!r} and {typed!r} would mean {source}; is one of them missing?"
                )
        return meant

    def candidates(self, typed: str) -> list[str]:
        """The recordings that fit a name best."""
        wanted = _WrittenPath.of(typed)
        stem = re.sub(rf"(?:{_VIDEO}|{_TRACKS})$", "", wanted.file)
        known = self.all_folders.intersection(wanted.folders[-_TELLING_FOLDERS:])
        for namesakes in (self.by_file.find(wanted.file, known), self.by_stem.find(stem, known)):
            if wanted.is_absolute and _is_a_recording_here(typed):
                namesakes = [
                    source for source in namesakes if Path(source).resolve().parent == Path(typed).resolve().parent
                ]
            fitting = [source for source in namesakes if self._may_be(wanted, self.names[source])]
            if fitting:
                nearness = [_nearness(wanted, self.names[source]) for source in fitting]
                nearest = max(nearness)
                return [source for source, near in zip(fitting, nearness, strict=True) if near == nearest]
        return []

    def _source_of(self, typed: str) -> str:
        if typed in self.names:
            return typed
        match self.candidates(typed):
            case [source]:
                return source
            case [first, second, *_]:
                raise InputError(f"{self.sheet}: {typed!r} could be {first} or {second}; write one of those")
        raise InputError(f"{self.sheet}: {typed!r} is none of the recordings; {self._hint(typed)}")

    def _hint(self, typed: str) -> str:
        wanted = _WrittenPath.of(typed)
        namesakes = self.by_stem.find(stem_of(PureWindowsPath(wanted.file)))
        if namesakes:
            return f"{namesakes[0]} is in another folder; write that if it is the one"
        return suggest(typed, [Path(source).name for source in islice(self.names, _MOST_SUGGESTED)])

    def _may_be(self, wanted: _WrittenPath, name: _WrittenPath) -> bool:
        """A whole path is often another machine's, so its folders need only not speak against the recording."""
        if not wanted.is_absolute:
            remaining = iter(name.folders)
            return all(folder in remaining for folder in wanted.folders)
        foreign = set(wanted.folders[-_TELLING_FOLDERS:]) - set(name.folders)
        own = set(name.folders[-_TELLING_FOLDERS:]) - set(wanted.folders)
        is_renumbered = not set(map(_unnumbered, foreign)).isdisjoint(map(_unnumbered, own))
        return not is_renumbered and foreign.isdisjoint(self.all_folders)


def _is_a_recording_here(typed: str) -> bool:
    return bool(re.search(f"{_TRACKS}$", typed.lower())) and Path(typed).is_file()


def _stems(file: str) -> Iterator[str]:
    stem = stem_of(PureWindowsPath(file))
    yield stem
    yield from islice((found[1] for pattern in _TRACKED_IN if (found := pattern.fullmatch(stem))), 1)


def _nearness(wanted: _WrittenPath, name: _WrittenPath) -> tuple[int, bool]:
    shared = len(set(wanted.folders) & set(name.folders))
    return shared, bool(wanted.folders) and wanted.folders[-1:] == name.folders[-1:]


def _unnumbered(folder: str) -> str:
    return re.sub(r"\d+", "0", folder)
