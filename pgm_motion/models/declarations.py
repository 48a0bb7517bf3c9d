"""The models that a TOML file can declare, and that a NetCDF file can hold."""

from collections.abc import Callable
from typing import TypeAlias

import xarray as xr

from pgm_motion.files import PathLike
from pgm_motion.models.actions.declaration import Actions
from pgm_motion.models.actions.fitted import FittedActions
from pgm_motion.models.body.declaration import Body
from pgm_motion.models.body.fitted import FittedBody
from pgm_motion.models.body.restoring import restore
from pgm_motion.models.constellation.declaration import Constellation
from pgm_motion.models.constellation.fitted import FittedConstellation
from pgm_motion.models.movemes.declaration import Movemes
from pgm_motion.models.movemes.fitted import FittedMovemes
from pgm_motion.models.schema import from_toml
from pgm_motion.models.switching.fitted import FittedSwitching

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
