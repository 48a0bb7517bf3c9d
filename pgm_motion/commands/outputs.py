"""How every command writes: all of a job's files or none, and over nothing but its own untouched work.

A receipt in the cache says that a command wrote some content to some path. Without one, a file is the user's.
"""

import hashlib
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pgm_motion.cache import cache_folder, keeping
from pgm_motion.errors import InputError
from pgm_motion.files import check_outputs, digest, scratch_for, sweep

Paths = Mapping[str, Path]  # a job's outputs by their roles, the main one first


def names_a_folder(output: str) -> bool:
    """As typed: a `Path` would have lost the final slash."""
    return output.endswith(("/", os.sep)) or Path(output).is_dir()


def file_in(output: str, usual_name: str) -> Path:
    """The file that an option names, or the usual one in the folder that it names."""
    return Path(output, usual_name) if names_a_folder(output) else Path(output)


@dataclass(frozen=True)
class Writer:
    """The outputs of one run of a `command`."""

    command: str
    overwrite: bool

    @contextmanager
    def writing(self, outputs: Paths, inputs: Sequence[Path]) -> Iterator[Paths]:
        """Refuse at once what cannot be written, and yield scratch paths that replace the outputs on success."""
        check_outputs(list(outputs.values()), inputs)
        self.check(outputs)
        sweep(outputs.values())
        with staging(outputs) as scratch:
            yield scratch
            self.commit(scratch, outputs)

    def check(self, outputs: Paths) -> None:
        for path in outputs.values():
            if path.exists() and not self.overwrite and self.origin(path) is None:
                raise InputError(
                    f"kept {path}: `{self.command}` did not write it, or it has been changed since; "
                    "give --overwrite to replace it"
                )

    def commit(self, scratch: Paths, outputs: Paths, origin: str = "") -> None:
        """Move the files into place, the main one last. `origin` stands for all that decided their content."""
        self.check(outputs)  # someone may have edited one while the work ran
        for role, path in reversed(list(outputs.items())):
            with suppress(OSError), keeping(self._receipt(path, scratch[role])) as receipt:
                receipt.write_text(origin)
            with suppress(OSError), keeping(self._receipt(path, None)) as receipt:
                receipt.touch()
            scratch[role].replace(path.resolve())

    def remove_stale(self, path: Path) -> None:
        """Remove a side file of an earlier run, which no longer describes its neighbour."""
        if not path.is_file():
            return
        if self.overwrite or self.origin(path) is not None:
            path.unlink()
        else:
            warnings.warn(f"kept {path}, though it is out of date; --overwrite removes it", stacklevel=2)

    def origin(self, path: Path) -> str | None:
        """What `commit` was told, if the file is still as this command wrote it."""
        try:
            return self._receipt(path, path).read_text()
        except (OSError, InputError):
            return None

    def once_wrote(self, path: Path) -> bool:
        """Whatever has become of the file since."""
        return self._receipt(path, None).exists()

    def _receipt(self, path: Path, content: Path | None) -> Path:
        key = repr((self.command, str(path.resolve()), content and digest(content)))
        return cache_folder() / "receipts" / hashlib.sha256(key.encode()).hexdigest()


@contextmanager
def staging(outputs: Paths) -> Iterator[Paths]:
    with ExitStack() as stack:
        yield {role: stack.enter_context(scratch_for(path)) for role, path in outputs.items()}
