"""The NetCDF container of models and posteriors."""

import hashlib
import io
import json
from pathlib import Path

import numpy as np
import xarray as xr

from pgm_motion.errors import InputError
from pgm_motion.plumbing.files import PathLike, replacing

FORMAT_VERSION = 3
SMALL = 1000  # values: compressing fewer would cost more than it saves
_CHECKSUM = "pgm_motion_sha256"


def stamp(tree: xr.DataTree, kind: str) -> xr.DataTree:
    """Mark a tree with its kind and format version, so that `read_netcdf` knows it however it was saved."""
    tree.attrs.update(pgm_motion_kind=kind, pgm_motion_format=FORMAT_VERSION)
    if kind != "posterior":  # which users may well add to
        tree.attrs[_CHECKSUM] = checksum(tree)
    return tree


def checksum(tree: xr.DataTree) -> str:
    """Of a model's names, shapes and values. HDF5 does not notice a changed array, and kernels trust their input."""
    total = hashlib.sha256()
    for node in sorted(tree.subtree, key=lambda node: node.path):
        dataset = node.to_dataset(inherit=False)
        named = {str(name): variable.values for name, variable in dataset.variables.items()}
        for name, value in sorted(
            (named | {f"@{key}": attribute for key, attribute in dataset.attrs.items() if key != _CHECKSUM}).items()
        ):
            array = np.asarray(value)
            numbers = array.dtype.kind in "biuf"
            content = (
                np.nan_to_num(array.astype("<f8"), nan=-1e308).tobytes()
                if numbers
                else json.dumps(array.ravel().tolist()).encode()
            )
            total.update(json.dumps([node.path, name, array.shape]).encode() + content)
    return total.hexdigest()


def write_netcdf(tree: xr.DataTree, path: PathLike) -> None:
    """Save a model or a posterior atomically. It is packed in memory, since HDF5 crashes when a write fails."""
    packed = io.BytesIO()
    tree.to_netcdf(packed, engine="h5netcdf", encoding={node.path: _packing(node) for node in tree.subtree})
    with replacing(path) as scratch:
        scratch.write_bytes(packed.getbuffer())


def _packing(node: xr.DataTree) -> dict[str, dict]:
    """Large arrays are compressed. Names must be written as characters for that."""
    large = {str(name): array for name, array in node.to_dataset(inherit=False).data_vars.items() if array.size > SMALL}
    compressed = {"zlib": True, "complevel": 1, "shuffle": True}
    return {name: compressed | ({"dtype": "S1"} if array.dtype.kind in "OU" else {}) for name, array in large.items()}


def read_netcdf(path: PathLike) -> xr.DataTree:
    """Load a model or a posterior whole. No code in the file is run."""
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file")
    try:
        with Path(path).open("rb") as file, xr.open_datatree(file, engine="h5netcdf") as tree:
            for variable in (array for node in tree.subtree for array in node.variables.values()):
                variable.load()  # `tree.load` skips a variable that has a group's name
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise InputError(f"{path} is not a model or posterior file, or it is truncated or damaged") from error
    if not isinstance(tree.attrs.get("pgm_motion_kind"), str) or not isinstance(
        tree.attrs.get("pgm_motion_format"), np.integer
    ):
        raise InputError(f"{path} was not written by pgm_motion")
    if tree.attrs["pgm_motion_format"] > FORMAT_VERSION:
        raise InputError(f"{path} has format version {tree.attrs['pgm_motion_format']}; upgrade pgm_motion to open it")
    if tree.attrs["pgm_motion_kind"] != "posterior" and tree.attrs.get(_CHECKSUM) != checksum(tree):
        raise InputError(f"{path} is a damaged model file: it has changed since it was saved")
    return tree
