"""What a command remembers of the files that it wrote. Receipts are in the cache; without one, a file is the user's."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pgm_motion.errors import InputError, attempt
from pgm_motion.plumbing.cache import cache_folder, keeping
from pgm_motion.plumbing.files import digest


class Receipt(NamedTuple):
    origin: str  # stands for all that decided the content
    sources: dict[str, tuple[str, int]]  # each input that the output belongs to, with its digest and its folder's inode
    outputs: dict[str, str]  # of the whole job, by role, the main one first

    @property
    def main_output(self) -> Path:
        return Path(next(iter(self.outputs.values())))


class Inputs:
    """The files and folders whose result a job writes. Models and settings are not among them."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = {path.resolve() for path in paths}

    @cached_property
    def marks(self) -> dict[str, tuple[str, int]]:
        return {str(path): _mark_of(path) for path in sorted(self.paths)}

    def stranger_in(self, receipt: Receipt | None) -> str | None:
        """An input of the receipt that is none of these."""
        earlier = receipt.sources.items() if receipt else ()
        return next((name for name, mark in earlier if not self._includes(Path(name), *mark)), None)

    def _includes(self, path: Path, content: str, folder: int) -> bool:
        """A file may have been edited, or moved. One that is new in a new folder of the old name is another."""
        if path in self.paths:
            return folder == _folder_number(path) or content == self.marks[str(path)][0]
        if not self.paths.isdisjoint(path.parents):
            return True
        folders = [its_folder for its_content, its_folder in self.marks.values() if content and content == its_content]
        return folder in folders or (bool(folders) and not path.exists())


def _mark_of(path: Path) -> tuple[str, int]:
    """What is wrong with an input is said when it is read."""
    content = attempt(digest, path) if path.is_file() else ""
    return content if isinstance(content, str) else "", _folder_number(path)


def _folder_number(path: Path) -> int:
    return path.parent.stat().st_ino if path.parent.exists() else 0


class ReceiptBook:
    """Each file has two: one under its path, and one under its path and content."""

    def __init__(self, command: str) -> None:
        self.command = command

    def keep(self, path: Path, receipt: Receipt) -> None:
        for place in (self._place(path, path), self._place(path, None)):
            with suppress(OSError), keeping(place) as scratch:
                scratch.write_text(json.dumps(receipt))

    def of_untouched(self, path: Path) -> Receipt | None:
        """If the file is still as this command wrote it."""
        return self._read(path, path)

    def of_existing(self, paths: Iterable[Path]) -> list[Receipt]:
        """The last of each of these files that is there, whoever has changed it since."""
        receipts = [self._read(path, None) for path in paths if path.is_file()]
        return [receipt for receipt in receipts if receipt]

    def once_wrote(self, path: Path) -> bool:
        return self._place(path, None).exists()

    def _read(self, path: Path, content: Path | None) -> Receipt | None:
        try:
            return Receipt(*json.loads(self._place(path, content).read_text()))
        except (OSError, InputError, json.JSONDecodeError):
            return None

    def _place(self, path: Path, content: Path | None) -> Path:
        key = repr((self.command, str(path.resolve()), content and digest(content)))
        return cache_folder() / "receipts" / hashlib.sha256(key.encode()).hexdigest()
