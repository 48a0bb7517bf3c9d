"""Where results go. Those that would meet another input's in a folder go to a subfolder, named after their own."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pgm_motion.commands.outputs import Job, Writer
from pgm_motion.commands.receipts import Inputs
from pgm_motion.plumbing.folders import absolute

Options = Mapping[str, str | None]  # each role's path as it was typed, if it was


def names_a_folder(output: str) -> bool:
    """As typed: a `Path` would have lost the final slash."""
    return output.endswith(("/", os.sep)) or Path(output).is_dir()


def file_in(output: str, usual_name: str) -> Path:
    """The file that an option names, or the usual one in the folder that it names."""
    return Path(output, usual_name) if names_a_folder(output) else Path(output)


class Wish(NamedTuple):
    """The outputs of some `sources`: each role's usual name, and the subfolder in which the sources were found."""

    sources: Sequence[Path]
    names: Mapping[str, str]
    within: Path = Path()

    def choices(self, options: Options, is_single: bool) -> list[Job]:
        """In the folders themselves, and then under more and more of the sources' own path."""
        first = absolute(self.sources[0])
        above = (first if first.is_dir() else first.parent).parts[1:]
        above = above[: len(above) - len(self.within.parts)]
        typed = {role: text for role, text in options.items() if text is not None}
        in_folders = {role for role, text in typed.items() if not is_single or names_a_folder(text)}
        jobs = []
        for depth in range(len(above) + 1):
            subfolder = Path(*above[len(above) - depth :], self.within)
            outputs = {
                role: Path(text, subfolder, self.names[role]) if role in in_folders else Path(text)
                for role, text in typed.items()
            }
            jobs.append(Job(self.sources, outputs))
        return jobs


def placed(writer: Writer, options: Options, wish: Wish) -> Job:
    """The one job of a command, whose options may name files."""
    return placed_together(writer, [wish.choices(options, is_single=True)])[0]


def placed_together(writer: Writer, choices: Sequence[Sequence[Job]]) -> list[Job]:
    """One of each job's choices: where its results are already, and for the others the first that is free for all."""
    owners = [[_owner(writer, job) for job in jobs] for jobs in choices]
    earlier = [own.index("same") if "same" in own else None for own in owners]
    waiting = [own for own, depth in zip(owners, earlier, strict=True) if depth is None]
    depths = range(max(filter(None, earlier), default=0), min(map(len, owners)))
    free = next((depth for depth in depths if not any(own[depth] for own in waiting)), 0)
    return [jobs[free if depth is None else depth] for jobs, depth in zip(choices, earlier, strict=True)]


def _owner(writer: Writer, job: Job) -> str | None:
    """Whether the files that stand in this job's way are of the "same" input or of "another"."""
    receipts = writer.receipts.of_existing(job.outputs.values())
    if not receipts:
        return None
    return "another" if any(map(Inputs(job.sources).stranger_in, receipts)) else "same"
