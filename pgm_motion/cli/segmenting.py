"""The work of `segment`: one file or many, each with all of its outputs or none."""

from contextlib import ExitStack
from pathlib import Path

import pgm_motion as pgm
from pgm_motion.data.delimited_writer import write_delimited
from pgm_motion.data.files import check_outputs, distinct_stem, replacing
from pgm_motion.data.netcdf import write_netcdf
from pgm_motion.data.readers import recordings_in
from pgm_motion.models import FittedMovemes

Outputs = tuple[Path | None, ...]  # the table, the bouts and the posterior
_SUFFIXES = (".csv", ".bouts.csv", ".nc")


def plan(sources: list[Path], outputs: Outputs, model: Path) -> list[tuple[Path, Outputs]]:
    """Each file with its outputs. For several files, or a folder of them, the outputs name folders."""
    files, jobs = recordings_in(sources), []
    for file in files:
        stem = distinct_stem(file, files)
        inside = tuple(folder and folder / f"{stem}{suffix}" for folder, suffix in zip(outputs, _SUFFIXES, strict=True))
        jobs.append((file, outputs if files == sources[:1] else inside))
    check_outputs([path for _, own in jobs for path in own if path], [*files, model])
    return jobs


def segment_file(fitted: FittedMovemes, fps: float | None, file: Path, outputs: Outputs) -> str:
    posterior = pgm.infer(fitted, pgm.read_series(file, fps=fps))
    table, runs = pgm.posterior.segment_table(posterior), pgm.posterior.bouts(posterior)
    with ExitStack() as stack:
        for path, write, content in zip(
            outputs, (write_delimited, write_delimited, write_netcdf), (table, runs, posterior), strict=True
        ):
            if path:
                write(content, stack.enter_context(replacing(path)))
    counts = f"{table['moveme'].nunique()} movemes, of {runs['seconds'].median():.2g} s typically"
    return f"Wrote {outputs[0]}: {counts}, in {table['action'].nunique()} action(s)."
