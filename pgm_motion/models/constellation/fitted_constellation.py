"""Constellations in multiple projection spaces (Filipovych and Ribeiro 2 and 3): as fitted."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.data.recording import Recording
from pgm_motion.errors import InputError
from pgm_motion.models.constellation.constellation_declaration import Constellation, Points
from pgm_motion.models.constellation.messages import Cloud, Part
from pgm_motion.models.fitted import Fitted, saved_settings
from pgm_motion.models.origin import Origin
from pgm_motion.ops.looks import Looks

if TYPE_CHECKING:
    from pgm_motion.models.constellation.constellation_program import ConstellationProgram


def as_cloud(
    points: Points, instances: int, looks: Looks, augmented: int, deviation: np.ndarray
) -> tuple[Cloud, np.ndarray]:
    """Also returns which of the points each of the cloud's is. Clutter is taken as even over each instance's extent."""
    known = ~np.isnan(points.places).all(0)
    places = np.nan_to_num(points.places)
    order = np.lexsort((places[:, -1], points.instance))
    instance = points.instance[order]
    table = pd.DataFrame(places[order])
    is_free = np.arange(places.shape[1]) < places.shape[1] - augmented
    log_rates = []
    for keys, axes in (([instance], known), ([instance, *places[order].T[~is_free]], known & is_free)):
        groups = table.groupby(keys)
        variance = ((table - groups.transform("mean")) ** 2).groupby(instance).transform("mean").to_numpy()
        volume = 0.5 * np.log(12 * (variance + deviation**2))[:, axes].sum(1)
        log_rates.append(np.log(groups[0].transform("size").to_numpy(float)) - volume)
    white = looks.encode(points.values[order])
    start = np.searchsorted(instance, np.arange(instances + 1))
    return Cloud(
        start, np.ascontiguousarray(places[order]), white, np.array(log_rates) + looks.log_clutter(white)
    ), order


@dataclass(frozen=True, eq=False, repr=False)
class FittedConstellation(Fitted):
    """`looks` has one whitening for each space. The root's variance makes its peak density one over `extent`."""

    declaration: Constellation
    looks: list[Looks]
    parts: list[Part]
    deviation: np.ndarray
    origin: Origin = field(default=Origin(), kw_only=True)

    def describe(self) -> str:
        return f"{len(self.parts)} parts in {len({part.model for part in self.parts})} partial models"

    @property
    def names(self) -> list[str]:
        """Each part's space, the number of its partial model, and its own number in that."""
        spaces = list(self.declaration.spaces)
        within = pd.Series(0, range(len(self.parts))).groupby(self.models).cumcount()
        return [f"{spaces[part.space]}_{part.model}_{n}" for part, n in zip(self.parts, within, strict=True)]

    @property
    def models(self) -> np.ndarray:
        return np.array([part.model for part in self.parts])

    @property
    def places(self) -> np.ndarray:
        """(part, axis): where each is expected, from the root."""
        places = np.zeros((len(self.parts), len(self.deviation)))
        for number, part in enumerate(self.parts[1:], 1):
            places[number] = places[part.parent] + part.offset
        return places

    @property
    def extent(self) -> np.ndarray:
        """(axis,): of the box in which the root may be anywhere."""
        return np.sqrt(2 * np.pi * self.parts[0].variance)

    def clouds(self, points: Sequence[Points], instances: int) -> list[tuple[Cloud, np.ndarray]]:
        if (axes := points[0].places.shape[1]) != len(self.deviation):
            raise InputError(f"the points are {axes}D, but the model is {len(self.deviation)}D")
        for part in {part.space: part for part in reversed(self.parts)}.values():
            if (
                len(coordinates := points[part.space].places)
                and (np.isnan(coordinates[0]) != np.isinf(part.variance)).any()
            ):
                name = list(self.declaration.spaces)[part.space]
                raise InputError(
                    f"the points of {name!r} must have the coordinates that they had in training, and no more"
                )
        per_space = zip(points, self.looks, self.declaration.spaces.values(), strict=True)
        return [
            as_cloud(space_points, instances, looks, space.augmented, self.deviation)
            for space_points, looks, space in per_space
        ]

    def program(self, *, relaxed: bool = False) -> "ConstellationProgram":
        from pgm_motion.models.constellation.constellation_program import (
            ConstellationProgram,  # importing Pyro takes seconds
        )

        return ConstellationProgram(self, relaxed)

    def simulate(self, frames: int, /, *, clutter: int = 10, seed: int = 0) -> Recording:
        """Run the program forwards. About half of the frames hold the constellation."""
        return self.program().simulate(frames, seed, clutter=clutter)

    def parameters(self) -> xr.DataTree:
        def column(name: str, parts: Sequence[Part]) -> np.ndarray:
            return np.array([getattr(part, name) for part in parts])

        variables: dict[str, Any] = {name: ("part", column(name, self.parts)) for name in _SCALARS}
        variables |= {name: (("part", "axis"), column(name, self.parts)) for name in ("offset", "variance")}
        groups = {"/": xr.Dataset(variables | {"deviation": ("axis", self.deviation)})}
        for number, looks in enumerate(self.looks):
            members = [part for part in self.parts if part.space == number]
            size = looks.basis.shape[1]
            learned = {f"part_{name}": (("member", "look"), column(name, members).reshape(-1, size)) for name in _LOOKS}
            groups[f"space_{number}"] = xr.Dataset(looks.variables() | learned)
        return xr.DataTree.from_dict(groups)

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> Self:
        declaration = Constellation(**saved_settings(tree))
        saved = tree.to_dataset()
        spaces = [tree.children[f"space_{number}"].to_dataset() for number in range(len(declaration.spaces))]
        looks = [zip(*(space[f"part_{name}"].values for name in _LOOKS), strict=True) for space in spaces]
        parts: list[Part] = []
        for space, model, parent, detection, offset, variance in zip(
            *(saved[name].values for name in (*_SCALARS, "offset", "variance")), strict=True
        ):
            if not (0 <= parent < len(parts) or not parts) or offset.shape != saved["deviation"].shape:
                raise ValueError("its tree is broken")  # the kernels do not check
            look, spread = next(looks[space])
            parts.append(Part(int(space), int(model), int(parent), offset, variance, look, spread, float(detection)))
        return cls(declaration, [Looks.from_variables(space) for space in spaces], parts, saved["deviation"].values)


_SCALARS = ("space", "model", "parent", "detection")
_LOOKS = ("look", "look_variance")
