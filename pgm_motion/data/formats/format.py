"""What a file format provides."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pgm_motion.data.recording import Recording
from pgm_motion.errors import InputError


@dataclass(frozen=True)
class Format:
    """A kind of file that holds a recording.

    Attributes:
        suffixes: In lower case, such as ".c3d". A format whose recordings are folders has none.
        read: Takes the path, and the frame rate that the user gave or None. The recording gets an `fps` only if the
            file states one; `pgm.read` checks the two against each other.
        recognises: Tells its files by their content from others with the same suffix.
        write: Writes a recording to a scratch path, which is then moved into place.
        holds_markers: Whether it has a place only for named 3D positions, with a unit, and not for other columns.
    """

    suffixes: tuple[str, ...]
    read: Callable[[Path, float | None], Recording]
    recognises: Callable[[Path], bool] | None = None
    write: Callable[[Recording, Path], None] | None = None
    holds_markers: bool = False


@contextmanager
def opening(path: Path, kind: str, failures: tuple[type[Exception], ...] = (Exception,)) -> Iterator[None]:
    """Other packages fail in ways of their own, on a damaged file and on one that they do not expect."""
    try:
        yield
    except InputError:
        raise
    except failures as error:
        raise InputError(f"{path} could not be read as {kind}: {error}") from error
