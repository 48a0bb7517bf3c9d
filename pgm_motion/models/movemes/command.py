"""The work of `segment` on one file."""

from pathlib import Path

import pgm_motion as pgm
from pgm_motion.commands.outputs import Paths
from pgm_motion.data.delimited_writer import write_delimited
from pgm_motion.data.netcdf import write_netcdf
from pgm_motion.models import FittedMovemes


def usual_names(source: Path, stem: str) -> dict[str, str]:
    return {"table": f"{stem}.csv", "bouts": f"{stem}.bouts.csv", "posterior": f"{stem}.nc"}


def segment_file(fitted: FittedMovemes, fps: float | None, file: Path, outputs: Paths) -> str:
    posterior = pgm.infer(fitted, pgm.read_series(file, fps=fps))
    table = pgm.posterior.segment_table(posterior)
    bouts = pgm.posterior.bouts(posterior)
    write_delimited(table, outputs["table"])
    if "bouts" in outputs:
        write_delimited(bouts, outputs["bouts"])
    if "posterior" in outputs:
        write_netcdf(posterior, outputs["posterior"])
    movemes = f"{table['moveme'].nunique()} movemes, of {bouts['seconds'].median():.2g} s typically"
    return f"{movemes}, in {table['action'].nunique()} action(s)."
