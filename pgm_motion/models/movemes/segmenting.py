"""The work of `segment` on one file."""

from pathlib import Path

from pgm_motion.commands.outputs import Paths
from pgm_motion.data.delimited_writer import write_delimited
from pgm_motion.data.netcdf import write_netcdf
from pgm_motion.data.series import read_series
from pgm_motion.models.family import family_of
from pgm_motion.models.movemes.fitted_movemes import FittedMovemes
from pgm_motion.models.movemes.moveme_results import bouts, segment_table, spans_to_label
from pgm_motion.models.movemes.zones import zone_table


def usual_names(source: Path, stem: str) -> dict[str, str]:
    side_tables = {role: f"{stem}.{role}.csv" for role in ("bouts", "ask", "zones")}
    return {"table": f"{stem}.csv", "posterior": f"{stem}.nc"} | side_tables


def segment_file(fitted: FittedMovemes, fps: float | None, up: str | None, file: Path, outputs: Paths) -> str:
    series = read_series(file, fps=fps, up=up)
    posterior = family_of(fitted.declaration).apply(fitted, series, draws=None if "posterior" in outputs else 0, seed=0)
    table = segment_table(posterior)
    runs = bouts(posterior)
    write_delimited(table, outputs["table"])
    if "bouts" in outputs:
        write_delimited(runs, outputs["bouts"])
    if "ask" in outputs:
        write_delimited(spans_to_label(posterior), outputs["ask"])
    if "zones" in outputs:
        write_delimited(zone_table(posterior), outputs["zones"])
    if "posterior" in outputs:
        write_netcdf(posterior, outputs["posterior"])
    if runs.empty:
        return "no frame shows the model's animal."
    unknown = table["moveme"].isna().mean()
    movemes = f"{table['moveme'].nunique()} movemes, of {runs['seconds'].median():.2g} s typically"
    return (
        f"{movemes}, in {table['action'].nunique()} action(s)."
        + f" {unknown:.1%} of the frames have no verdict." * bool(unknown)
    )
