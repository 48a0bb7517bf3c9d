"""Tables of points or poses as delimited text, those of DeepLabCut, SLEAP and Anipose among them."""

from pathlib import Path

from pgm_motion.data.delimited import read_delimited
from pgm_motion.data.delimited_writer import write_delimited
from pgm_motion.data.formats.format import Format
from pgm_motion.data.recording import Recording
from pgm_motion.data.table_columns import canonical, numeric_among, stacked_header
from pgm_motion.data.tables import from_table


def read_table(path: Path, fps: float | None) -> Recording:
    return from_table(read_delimited(path, canonical, numeric_among, stacked_header), str(path), fps)


def write_table(recording: Recording, path: Path) -> None:
    """A row for each point, with its time if the frame rate is known."""
    table = recording.table
    if "time" not in table and recording.fps:
        times = recording.start_time() + (table["frame"] - recording.span[0]) / recording.fps
        table = table.assign(time=times.round(9))
    write_delimited(table, path)


FORMAT = Format((".csv", ".tsv"), read_table, write=write_table)
