"""How every command writes: all of a job's files or none, and over nothing but its own work on the same input."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

from pgm_motion.commands.receipts import Inputs, Receipt, ReceiptBook
from pgm_motion.errors import InputError
from pgm_motion.plumbing.files import check_outputs, digest, replace_together, scratch_for, sweep

Paths = Mapping[str, Path]  # a job's outputs by their roles, the main one first
_STANDS_ALONE = "posterior"  # it holds its own model and data, so it is never out of date


class Job(NamedTuple):
    """The `outputs` belong to the `sources`. `stale` are side files that would no longer describe them.

    A job that `sets_aside` does not stop at another input's result, but gives that its input's name.
    """

    sources: Sequence[Path]
    outputs: Paths
    stale: Sequence[Path] = ()
    sets_aside: bool = False

    @property
    def source(self) -> Path:
        return self.sources[0]

    @property
    def main_output(self) -> Path:
        return next(iter(self.outputs.values()))


class Writer:
    """The outputs of one run of a `command`."""

    def __init__(self, command: str, overwrite: bool) -> None:
        self.overwrite = overwrite
        self.receipts = ReceiptBook(command)

    @contextmanager
    def writing(self, job: Job, also_read: Sequence[Path] = ()) -> Iterator[Paths]:
        """Refuse at once what cannot be written, and yield scratch paths that replace the outputs on success."""
        check_outputs([*job.outputs.values(), *filter(Path.is_file, job.stale)], [*job.sources, *also_read])
        self.check(job)
        sweep(job.outputs.values())
        with staging(job.outputs) as scratch:
            yield scratch
            self.commit(job, scratch)

    def check(self, job: Job) -> None:
        if self.overwrite:
            return
        sources = Inputs(job.sources)
        for path in filter(Path.exists, [*job.outputs.values(), *job.stale]):
            receipt = self.receipts.of_untouched(path)
            if receipt is None and path not in job.stale:
                raise InputError(
                    f"kept {path}: `{self.receipts.command}` did not write it, or it has been changed since; "
                    "name another output, or give --overwrite to replace it"
                )
            if (stranger := sources.stranger_in(receipt)) and not job.sets_aside:
                raise InputError(
                    f"kept {path}: it is the result of {stranger}; "
                    "name another output, or give --overwrite to replace it"
                )

    def commit(self, job: Job, scratch: Paths, origin: str = "") -> None:
        """Move the files into place, and remove those that they outdate. `origin` stands for all that decided them."""
        self.check(job)  # someone may have edited one while the work ran
        if job.sets_aside and not self.overwrite:
            self._set_aside(job)
        left_over = self._left_over(job)
        still_hold = bool(left_over) and digest(job.main_output) == digest(next(iter(scratch.values())))
        outdated = [*(() if still_hold else left_over.values()), *job.stale]
        stale = list({path.resolve(): path for path in outdated if path.is_file()}.values())
        removed = [path for path in stale if self.overwrite or self.receipts.of_untouched(path)]
        replace_together({path: scratch[role] for role, path in job.outputs.items()}, removed)
        holding = {role: path for role, path in left_over.items() if still_hold and role not in job.outputs}
        together = {**job.outputs, **holding}
        places = {role: str(path.resolve()) for role, path in together.items()}
        receipt = Receipt(origin, Inputs(job.sources).marks, places)
        for path in job.outputs.values():
            self.receipts.keep(path, receipt)
        for path in filter(Path.exists, stale):
            warnings.warn(f"kept {path}, though it is out of date; --overwrite removes it", stacklevel=2)

    def _set_aside(self, job: Job) -> None:
        for path in job.outputs.values():
            if stranger := Inputs(job.sources).stranger_in(self.receipts.of_untouched(path)):
                stems = (f"{path.stem}.{Path(stranger).stem}{f'.{n}' if n else ''}" for n in count())
                aside = next(free for free in map(path.with_stem, stems) if not free.exists())
                path.rename(aside)
                warnings.warn(f"{path} was the result of {stranger}, and is now {aside}", stacklevel=2)

    def _left_over(self, job: Job) -> Paths:
        """The side files that came with the main output as it is now, and that this job does not write again."""
        written = [path.resolve() for path in job.outputs.values()]
        earlier = {
            role: Path(name)
            for receipt in self.receipts.of_existing([job.main_output])
            for role, name in receipt.outputs.items()
            if role != _STANDS_ALONE and Path(name) not in written and not _is_renamed(job, role, Path(name))
        }
        return {
            role: path
            for role, path in earlier.items()
            if any(receipt.main_output == written[0] for receipt in self.receipts.of_existing([path]))
        }


def _is_renamed(job: Job, role: str, earlier: Path) -> bool:
    """Who gives a side file a new name means to keep both."""
    return role in job.outputs and job.outputs[role].name != earlier.name


@contextmanager
def staging(outputs: Paths) -> Iterator[Paths]:
    with ExitStack() as stack:
        yield {role: stack.enter_context(scratch_for(path)) for role, path in outputs.items()}
