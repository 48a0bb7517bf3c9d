"""The work of `infer` on one file."""

from pathlib import Path

import pgm_motion as pgm
from pgm_motion.commands.outputs import Paths
from pgm_motion.data.delimited_writer import write_delimited
from pgm_motion.data.netcdf import write_netcdf
from pgm_motion.models.family import family_of
from pgm_motion.models.fitted import Fitted


def usual_names(source: Path, stem: str) -> dict[str, str]:
    return {"table": f"{stem}.csv", "posterior": f"{stem}.nc"}


def infer_file(fitted: Fitted, recipe: str | None, fps: float | None, seed: int, file: Path, outputs: Paths) -> str:
    family = family_of(fitted.declaration)
    posterior = pgm.infer(fitted, family.read(file, fps), recipe=recipe, seed=seed)
    table = family.table(posterior)
    write_delimited(table, outputs["table"])
    if "posterior" in outputs:
        write_netcdf(posterior, outputs["posterior"])
    return f"{len(table):,} rows."
