"""Many files: one bad file stops no other, and a batch that is run again does only what is left."""

import hashlib
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from pathlib import Path

from pgm_motion.commands.outputs import Job, Paths, Writer, staging
from pgm_motion.commands.places import Options, Wish, placed_together
from pgm_motion.data.formats.companions import covariates_beside
from pgm_motion.data.formats.registry import recordings_in
from pgm_motion.errors import InputError, attempt
from pgm_motion.plumbing import progress
from pgm_motion.plumbing.files import check_outputs, digest, sweep
from pgm_motion.plumbing.folders import distinct_stems
from pgm_motion.plumbing.workers import clustered, for_workers, spread

Work = Callable[[Path, Paths], str]  # writes a file's outputs, and says what it found
Outcome = str | InputError
_one_at_a_time = threading.Lock()


def plan(
    writer: Writer, sources: Sequence[Path], options: Options, usual_names: Callable[[Path, str], Mapping[str, str]]
) -> list[Job]:
    """A job for each recording. For several files, the options name folders.

    `usual_names` takes a file and its stem, and gives each role's name in a folder.
    """
    folders = {Path(text).resolve() for text in options.values() if text is not None}
    places = recordings_in(sources, partial(_is_result, writer, folders))
    is_single = list(places) == list(dict.fromkeys(sources)) and len(places) == 1
    wishes = [
        Wish([source], usual_names(source, stem.name), stem.parent)
        for source, stem in zip(places, distinct_stems(list(places.values())), strict=True)
    ]
    return placed_together(writer, [wish.choices(options, is_single) for wish in wishes])


def _is_result(writer: Writer, folders: set[Path], path: Path) -> bool:
    """Results that are kept among the recordings are not searched for more."""
    return not folders.isdisjoint(path.resolve().parents) and writer.receipts.once_wrote(path)


def run_batch(
    writer: Writer,
    work: Work,
    jobs: Sequence[Job],
    inputs: Sequence[Path],
    settings: str,
    prepare: Callable[[], Work] | None = None,
) -> Iterator[Outcome]:
    """Yield each file's line or error. `settings` stands for all that decides the outputs, except the file itself.

    `prepare` makes the work anew, if there proves to be any.
    """
    outputs = [path for job in jobs for path in job.outputs.values()]
    check_outputs(outputs, [*(path for job in jobs for path in (job.source, covariates_beside(job.source))), *inputs])
    sweep(outputs)
    origins = {job.source: _origin(job, settings) if len(jobs) > 1 else "" for job in jobs}
    left = []
    for job in jobs:
        origin = origins[job.source]
        receipts = map(writer.receipts.of_untouched, job.outputs.values())
        if origin and all(receipt and receipt.origin == origin for receipt in receipts):
            yield f"Kept {job.main_output}: it is up to date."
        elif refusal := attempt(writer.check, job):
            yield refusal
        else:
            left.append(job)
    for job, scratch, outcome in _staged_work(prepare() if prepare and left else work, left):
        if isinstance(outcome, InputError):
            yield outcome
        elif refusal := attempt(writer.commit, job, scratch, origins[job.source]):
            yield refusal
        else:
            yield f"Wrote {job.main_output}: {outcome}"


def _origin(job: Job, settings: str) -> str:
    beside = covariates_beside(job.source)
    content = attempt(digest, job.source), attempt(digest, beside) if beside.is_file() else ""
    facts = version("pgm-motion"), settings, job.source.name, str(content), list(job.outputs)
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _staged_work(work: Work, jobs: Sequence[Job]) -> Iterator[tuple[Job, Paths, Outcome]]:
    """Do each job into scratch files, which last until the next is asked for. A cluster works a few ahead."""
    started: deque[tuple[ExitStack, Paths]] = deque()

    def tasks() -> Iterator[tuple[Path, Paths]]:
        for job in jobs:
            stack = ExitStack()
            scratch = stack.enter_context(staging(job.outputs))
            started.append((stack, scratch))
            yield for_workers(job.source), scratch

    outcomes = _on_cluster(work, tasks()) if clustered() and len(jobs) > 1 else _here(work, tasks())
    try:
        for job, outcome in zip(jobs, outcomes, strict=True):
            stack, scratch = started.popleft()
            with stack:
                yield job, scratch, outcome
    finally:
        for stack, _ in started:
            stack.close()


def _here(work: Work, tasks: Iterable[tuple[Path, Paths]]) -> Iterator[Outcome]:
    for task in tasks:
        with progress.shown():
            outcome = attempt(work, *task)
        yield outcome


def _on_cluster(work: Work, tasks: Iterable[tuple[Path, Paths]]) -> Iterator[Outcome]:
    for outcome, messages in spread(partial(_on_worker, work), tasks):
        for message in messages:
            warnings.warn(message, stacklevel=1)
        yield outcome


def _on_worker(work: Work, task: tuple[Path, Paths]) -> tuple[Outcome, list[str]]:
    """A file's work uses all of the worker's cores, and its warnings must not mingle with another's."""
    with _one_at_a_time, warnings.catch_warnings(record=True) as caught:
        return attempt(work, *task), [str(warning.message) for warning in caught]
