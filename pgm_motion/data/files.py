"""Writing files without losing any, and the NetCDF container of models and posteriors."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import xarray as xr

from pgm_motion.errors import InputError

FORMAT_VERSION = 1
PathLike = str | os.PathLike


def check_outputs(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    """Refuse, before any work, outputs that would replace an input, each other or a folder."""
    seen: set[Path] = set()
    for output in outputs:
        if output.exists() and any(given.exists() and output.samefile(given) for given in inputs):
            raise InputError(f"{output} is an input; write the result to another file")
        if output.resolve() in seen:
            raise InputError(f"two outputs would be written to {output}")
        if output.exists() and not output.is_file():
            raise InputError(f"{output} is not a regular file; give a file name")
        seen.add(output.resolve())


def distinct_stem(file: Path, files: Sequence[Path]) -> str:
    """A file's name without its suffix, unless another has the same, as one trial in two formats does."""
    stems = [Path(each.name.removesuffix(".gz")).stem for each in (file, *files)]
    return stems[0] if stems.count(stems[0]) == 2 else file.name


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path of the same name, which replaces `path` only if the block succeeds."""
    target = Path(path).resolve()
    check_outputs([target], [])
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=target.parent, prefix=_scratch_prefix(target)) as folder:
        scratch = Path(folder) / target.name
        yield scratch
        scratch.replace(target)


def sweep(path: Path) -> None:
    """Remove the scratch folders that a killed writer of this path left behind."""
    for folder in path.resolve().parent.glob(f"{_scratch_prefix(path.resolve())}*"):
        shutil.rmtree(folder, ignore_errors=True)


def _scratch_prefix(target: Path) -> str:
    return f".pgm-motion-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:12]}-"


def stamp(tree: xr.DataTree, kind: str) -> xr.DataTree:
    """Mark a tree with its kind and format version, so that `read_netcdf` knows it however it was saved."""
    tree.attrs.update(pgm_motion_kind=kind, pgm_motion_format=FORMAT_VERSION)
    return tree


def write_netcdf(tree: xr.DataTree, path: PathLike) -> None:
    """Save a model or a posterior atomically."""
    with replacing(path) as scratch:
        tree.to_netcdf(scratch, engine="h5netcdf")


def read_netcdf(path: PathLike) -> xr.DataTree:
    """Load a model or a posterior whole. No code in the file is run."""
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file")
    try:
        with xr.open_datatree(path, engine="h5netcdf") as opened:
            tree = opened.load()
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise InputError(f"{path} is not a model or posterior file, or it is truncated or damaged") from error
    if "pgm_motion_kind" not in tree.attrs:
        raise InputError(f"{path} was not written by pgm_motion")
    if tree.attrs["pgm_motion_format"] > FORMAT_VERSION:
        raise InputError(f"{path} has format version {tree.attrs['pgm_motion_format']}; upgrade pgm_motion to open it")
    return tree
