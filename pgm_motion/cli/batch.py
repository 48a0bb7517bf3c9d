"""Many files: one bad file stops no other, and a batch that is run again does only what is left."""

import hashlib
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from pgm_motion import progress
from pgm_motion.data.cache import cache_folder, digest, keeping
from pgm_motion.data.files import sweep
from pgm_motion.errors import InputError
from pgm_motion.workers import clustered, for_workers, spread

Result = TypeVar("Result")
Job = tuple[Path, Sequence[Path | None]]  # a file and its outputs, the first of which is never None
Work = Callable[[Path, Any], str]
_one_at_a_time = threading.Lock()


def attempt(work: Callable[..., Result], *arguments: object) -> Result | InputError:
    try:
        return work(*arguments)
    except (InputError, OSError) as error:
        return InputError(str(error))


def run_batch(work: Work, jobs: Sequence[Job], settings: str) -> Iterator[str | InputError]:
    """Yield each file's line or error. `settings` stands for all that decides the outputs, except the file itself."""
    if len(jobs) == 1:  # its frames are spread instead
        with progress.shown():
            outcome = attempt(work, *jobs[0])
        yield outcome
        return
    resumable = partial(attempt, _resume, work, settings)
    if not clustered():
        for job in jobs:
            with progress.shown():
                outcome = resumable(job)
            yield outcome
        return
    sent = [(for_workers(file), [path and for_workers(path) for path in outputs]) for file, outputs in jobs]
    for outcome, messages in spread(partial(_on_worker, resumable), sent):
        for message in messages:
            warnings.warn(message, stacklevel=1)
        yield outcome


def _on_worker(work: Callable[[Job], Result], job: Job) -> tuple[Result, list[str]]:
    """A file's work uses all of the worker's cores, and its warnings must not mingle with another's."""
    with _one_at_a_time, warnings.catch_warnings(record=True) as caught:
        return work(job), [str(each.message) for each in caught]


def _resume(work: Work, settings: str, job: Job) -> str:
    """Skip the work if a receipt shows that these very outputs came from this content, with these settings."""
    file, outputs = job[0], [path for path in job[1] if path]
    source = repr((version("pgm-motion"), settings, file.name, digest(file), [str(path.resolve()) for path in outputs]))
    receipt = cache_folder() / "receipts" / hashlib.sha256(source.encode()).hexdigest()
    with suppress(OSError, InputError):
        if receipt.read_text() == " ".join(map(digest, outputs)):
            return f"Kept {outputs[0]}: it is up to date."
    line = work(*job)
    for path in outputs:
        sweep(path)
    with suppress(OSError), keeping(receipt) as scratch:
        scratch.write_text(" ".join(map(digest, outputs)))
    return line
