"""What every fitted model has."""

import json
from abc import ABC, abstractmethod
from copy import copy
from typing import Any, Self

import xarray as xr

from pgm_motion.data.netcdf import stamp, write_netcdf
from pgm_motion.errors import InputError
from pgm_motion.models.origin import Origin
from pgm_motion.models.schema import Model
from pgm_motion.plumbing.files import PathLike


class Fitted(ABC):
    """A declared model with its learned parameters."""

    declaration: Model
    origin = Origin()

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.describe()}>"

    @property
    def posterior(self) -> xr.DataTree:
        """Of the parameters, as an ArviZ tree. The recipes "svi" and "nuts" give one."""
        if self.origin.posterior is None:
            raise InputError('this model has no posterior: that takes a free parameter, and the recipe "nuts" or "svi"')
        return self.origin.posterior

    def with_origin(self, origin: Origin) -> Self:
        same = copy(self)
        object.__setattr__(same, "origin", origin)  # most are frozen
        return same

    @abstractmethod
    def describe(self) -> str:
        """What was learned, in a few words."""

    def remarks(self) -> str:
        """What `fit` has to say beyond that, in lines."""
        return ""

    @abstractmethod
    def program(self) -> Any:
        """The model as a Pyro program, at these parameters."""

    @abstractmethod
    def simulate(self, size: int, /, *, seed: int = 0) -> Any:
        """Draw this many frames or steps from the program."""

    def save(self, path: PathLike) -> None:
        """Write the model as NetCDF, for `pgm_motion.load`."""
        tree = self.to_tree()
        tree.update(self.origin.groups())
        tree = xr.DataTree.from_dict(tree.to_dict())  # as it is read again: with no coordinate that a parent has too
        write_netcdf(stamp(tree, self.declaration.kind), path)

    def to_tree(self) -> xr.DataTree:
        tree = self.parameters()
        tree.attrs["declaration"] = self.declaration.model_dump_json()
        return tree

    @abstractmethod
    def parameters(self) -> xr.DataTree:
        """All that was learned, as named arrays."""

    @classmethod
    @abstractmethod
    def from_tree(cls, tree: xr.DataTree) -> Self:
        """Undo `to_tree`."""


def saved_settings(tree: xr.DataTree) -> dict[str, Any]:
    """Those of a saved model's declaration."""
    return json.loads(tree.attrs["declaration"])
