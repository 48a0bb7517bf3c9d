"""A pandas table in HDF5, as DeepLabCut saves it. pandas' own reader would run any code that is pickled in the file."""

import io
import pickle
from itertools import count, takewhile
from typing import NoReturn

import h5py
import numpy as np


class _PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"its column names hold the object {module}.{name}; export it as CSV")


def read_frame(group: h5py.Group) -> tuple[np.ndarray, dict[tuple[str, ...], np.ndarray]]:
    """The rows' index, and each column by its levels."""
    if "table" in group:
        table = group["table"][()]
        index, kinds = table["index"], group["table"].attrs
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
