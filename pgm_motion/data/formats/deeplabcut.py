"""DeepLabCut's HDF5 file: a pandas table, whose own reader would run any code that is pickled in it."""

import io
import pickle
from itertools import count, takewhile
from pathlib import Path
from typing import NoReturn

import h5py
import numpy as np
import pandas as pd

from pgm_motion.data.formats import hdf5
from pgm_motion.data.formats.format import Format, opening
from pgm_motion.data.recording import Recording
from pgm_motion.data.tables import from_table
from pgm_motion.errors import InputError


class _PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"its column names hold the object {module}.{name}; export it as CSV")


def read_deeplabcut(path: Path, fps: float | None) -> Recording:
    with opening(path, "a DeepLabCut file"), h5py.File(path) as file:
        groups = _tables_in(file)
        if len(groups) > 1:
            raise InputError(f"{path} holds several tables; save the tracks in a file of their own")
        index, columns = _read_frame(groups[0])
        table = pd.DataFrame(columns, index if len(index) and index.dtype.kind == "i" else None)
    return from_table(table, str(path), fps)


def _tables_in(file: h5py.File) -> list[h5py.Group]:
    return [group for group in file.values() if "pandas_type" in group.attrs]


def _read_frame(group: h5py.Group) -> tuple[np.ndarray, dict[tuple[str, ...], np.ndarray]]:
    """The rows' index, and each column by its levels."""
    if "table" in group:
        table = group["table"][()]
        index = table["index"]
        kinds = group["table"].attrs
        blocks = [(_PlainData(io.BytesIO(kinds[f"{name}_kind"])).load(), table[name]) for name in table.dtype.names[1:]]
    else:
        index = group["axis1"][()] if "axis1" in group else np.empty(0)
        blocks = [
            (_levels(group, f"block{n}_items"), group[f"block{n}_values"][()]) for n in range(group.attrs["nblocks"])
        ]
    return index, {
        tuple(name): column for names, values in blocks for name, column in zip(names, values.T, strict=True)
    }


def _levels(group: h5py.Group, key: str) -> list[tuple[str, ...]]:
    numbers = takewhile(lambda number: f"{key}_level{number}" in group, count())
    levels = [group[f"{key}_level{n}"][()][group[f"{key}_label{n}"][()]] for n in numbers]
    return [
        tuple(cell.decode() if isinstance(cell, bytes) else str(cell) for cell in cells)
        for cells in zip(*levels, strict=True)
    ]


FORMAT = Format(hdf5.SUFFIXES, read_deeplabcut, hdf5.holds(lambda file: bool(_tables_in(file))))
