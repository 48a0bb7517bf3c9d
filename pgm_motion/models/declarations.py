"""The models that a TOML file can declare, and that a NetCDF file can hold."""

import xarray as xr

from pgm_motion.data.files import PathLike
from pgm_motion.models.body import Body
from pgm_motion.models.fitted import FittedBody, header_of
from pgm_motion.models.gaussian import GaussianBody
from pgm_motion.models.movemes import Movemes
from pgm_motion.models.rigid import RigidBody
from pgm_motion.models.schema import from_toml

MODELS: dict[str, type[Body | Movemes]] = {"body": Body, "movemes": Movemes}


def declare(path: PathLike) -> Body | Movemes:
    """Read a model's declaration from TOML. The name of its table, such as `[body]`, says which model it is."""
    return from_toml(path, MODELS)


def restore(dataset: xr.Dataset) -> FittedBody:
    """The fitted model that `to_dataset` stored."""
    rigid = header_of(dataset)[0].invariance == "rigid"
    return RigidBody.from_dataset(dataset) if rigid else GaussianBody.from_dataset(dataset)
