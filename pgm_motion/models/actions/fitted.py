"""The action recogniser (Filipovych and Ribeiro 4.2): for each action, a constellation of dynamics and poses."""

import json
from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr

from pgm_motion.data.netcdf import stamp, write_netcdf
from pgm_motion.files import PathLike
from pgm_motion.models.actions.declaration import Actions
from pgm_motion.models.constellation.fitted import FittedConstellation

NO_ACTION, NO_CLASS = "no action", "like no class"
RESERVED = (NO_ACTION, NO_CLASS, "file", "action", "start", "stop", "x", "y", "time")  # the tables' own words


@dataclass(frozen=True, eq=False, repr=False)
class FittedActions:
    """Attributes:
    constellations: One for each action. They share their whitenings and clutter.
    temperature: By which scores are divided to give probabilities.
    least: For each action, the score below which a clip is too unlike it.
    """

    declaration: Actions
    names: list[str]
    constellations: list[FittedConstellation]
    temperature: float
    least: np.ndarray

    def __repr__(self) -> str:
        return f"<FittedActions: {self.describe()}>"

    def describe(self) -> str:
        return f"{len(self.names)} actions ({', '.join(self.names)})"

    def save(self, path: PathLike) -> None:
        write_netcdf(stamp(self.to_tree(), "actions"), path)

    def to_tree(self) -> xr.DataTree:
        variables = {"least": ("action", self.least), "temperature": ((), self.temperature)}
        root = xr.Dataset(variables, {"action": self.names}, {"declaration": self.declaration.model_dump_json()})
        return xr.DataTree(root, {f"action_{n}": each.to_tree() for n, each in enumerate(self.constellations)})

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> Self:
        saved, declaration = tree.to_dataset(), Actions(**json.loads(tree.attrs["declaration"]))
        names = [str(name) for name in saved["action"].values]
        each = [FittedConstellation.from_tree(tree.children[f"action_{n}"]) for n in range(len(names))]
        return cls(declaration, names, each, float(saved["temperature"]), saved["least"].values)
