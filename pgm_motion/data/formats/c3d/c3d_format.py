"""C3D, as a format."""

from pgm_motion.data.formats.c3d.reader import read_c3d
from pgm_motion.data.formats.c3d.writer import write_c3d
from pgm_motion.data.formats.format import Format

FORMAT = Format((".c3d",), read_c3d, write=write_c3d, holds_markers=True)
