"""Telling apart the formats that are kept in HDF5."""

from collections.abc import Callable
from pathlib import Path

import h5py

from pgm_motion.data.formats.format import opening

SUFFIXES = (".h5", ".hdf5")


def holds(test: Callable[[h5py.File], bool]) -> Callable[[Path], bool]:
    """A format's test of the content, from one of the open file."""

    def recognises(path: Path) -> bool:
        with opening(path, "HDF5"), h5py.File(path) as file:
            return test(file)

    return recognises
