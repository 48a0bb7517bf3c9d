"""The models that a TOML file can declare, and that a NetCDF file can hold."""

from collections.abc import Callable
from typing import TypeAlias

import xarray as xr

from pgm_motion.files import PathLike
from pgm_motion.models.actions import Actions, FittedActions
from pgm_motion.models.body import Body
from pgm_motion.models.constellation import Constellation, FittedConstellation
from pgm_motion.models.fitted import FittedBody, header_of
from pgm_motion.models.gaussian import GaussianBody
from pgm_motion.models.movemes import FittedMovemes, Movemes
from pgm_motion.models.rigid import RigidBody
from pgm_motion.models.schema import from_toml
from pgm_motion.models.switching import FittedSwitching

Declared: TypeAlias = Body | Movemes | Constellation | Actions
Fitted: TypeAlias = FittedBody | FittedSwitching | FittedMovemes | FittedConstellation | FittedActions
MODELS: dict[str, type[Declared]] = {
    "body": Body,
    "movemes": Movemes,
    "actions": Actions,
    "constellation": Constellation,
}
FITTED: dict[str, Callable[[xr.DataTree], Fitted]] = {
    "body": lambda tree: restore(tree.to_dataset()),
    "switching": lambda tree: FittedSwitching.from_dataset(tree.to_dataset()),
    "movemes": FittedMovemes.from_tree,
    "constellation": FittedConstellation.from_tree,
    "actions": FittedActions.from_tree,
}


def declare(path: PathLike) -> Declared:
    """Read a model's declaration from TOML. The name of its table, such as `[body]`, says which model it is."""
    return from_toml(path, MODELS)


def restore(dataset: xr.Dataset) -> FittedBody:
    """The fitted model that `to_dataset` stored."""
    rigid = header_of(dataset)[0].invariance == "rigid"
    return RigidBody.from_dataset(dataset) if rigid else GaussianBody.from_dataset(dataset)
