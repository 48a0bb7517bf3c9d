"""C3D, as a format."""

from pgm_motion.data.formats.c3d.c3d_reader import read_c3d
from pgm_motion.data.formats.c3d.c3d_writer import write_c3d
from pgm_motion.data.formats.format import Format

FORMAT = Format((".c3d",), read_c3d, write=write_c3d, holds_markers=True)
