"""The action recogniser (Filipovych and Ribeiro 4.2): for each action, a constellation of dynamics and poses."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import xarray as xr
from pydantic import Field, model_validator

from pgm_motion.data.netcdf import stamp, write_netcdf
from pgm_motion.files import PathLike
from pgm_motion.models.constellation import MAX_PARTS, Constellation, FittedConstellation, Points, Space
from pgm_motion.models.schema import Declaration

if TYPE_CHECKING:
    from pgm_motion.vision.projections import Projections

DEVIATION = (4.0, 4.0, 2.0)  # scaled pixels, and frames
REACH = (40.0, 60.0, 10.0)
KINDS = 16
NO_ACTION, NO_CLASS = "no action", "like no class"
RESERVED = (NO_ACTION, NO_CLASS, "file", "action", "start", "stop", "x", "y", "time")  # the tables' own words


class Actions(Declaration):
    """A constellation for each action, on features of video.

    Attributes:
        dynamics_parts: In the star of spatio-temporal interest points. Zero leaves dynamics out.
        pose_parts: In each star on single frames. Zero leaves poses out.
        pose_offsets: The frames, at 25 a second from the dynamics' landmark, at which pose stars start.
        constrained: See `Constellation`, as for `guided`, `pruning` and `restarts`.
    """

    dynamics_parts: int = Field(default=12, ge=0, le=MAX_PARTS)
    pose_parts: int = Field(default=6, ge=0, le=MAX_PARTS)
    pose_offsets: tuple[float, ...] = Field(default=(-8, -4, 0, 4, 8), min_length=1, max_length=32)
    constrained: bool = True
    guided: bool = True
    pruning: bool = True
    restarts: int = Field(default=3, ge=1, le=100)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.dynamics_parts + self.pose_parts:
            raise ValueError("dynamics_parts and pose_parts cannot both be zero")
        return self

    def constellation(self) -> Constellation:
        """Without dynamics, one point of a pose is the landmark that the poses are tied to."""
        spaces = {"dynamics" if self.dynamics_parts else "landmark": Space(parts=self.dynamics_parts or 1, kinds=KINDS)}
        if self.pose_parts:
            spaces["pose"] = Space(parts=self.pose_parts, augmented=1, offsets=self.pose_offsets, kinds=KINDS)
        switches = self.model_dump(include={"constrained", "guided", "pruning", "restarts"})
        return Constellation(spaces=spaces, deviation=DEVIATION, reach=REACH, iterations=4, **switches)

    def points(self, clips: Sequence["Projections"]) -> list[Points]:
        """Each space's points. A clip is two instances: as it is, and then mirrored."""
        found = []
        for name in self.constellation().spaces:
            pairs = [
                (clip.dynamics, clip.flow) if name == "dynamics" else (clip.poses, clip.gradients) for clip in clips
            ]
            instance = np.arange(2 * len(clips)).repeat(np.repeat([len(places) for places, _ in pairs], 2))
            places = np.vstack([places * (side, 1, 1) for places, _ in pairs for side in (1.0, -1.0)])
            found.append(Points(instance, places, np.vstack([view for _, values in pairs for view in values])))
        return found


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
