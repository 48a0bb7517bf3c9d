"""Movemes and the actions above them (Fanti chapter 5): the declaration, and the dictionary that fitting returns."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import xarray as xr

from pgm_motion.data.netcdf import stamp, write_netcdf
from pgm_motion.errors import InputError
from pgm_motion.files import PathLike
from pgm_motion.models.movemes.codewords import Codewords
from pgm_motion.models.movemes.declaration import Movemes
from pgm_motion.models.movemes.encoder import Encoder, Steps
from pgm_motion.models.movemes.markov import Grouping, Phases, Profiles

LEVELS = ("moveme", "action", "activity")


@dataclass(frozen=True, eq=False)
class FittedMovemes:
    """A dictionary of movemes, with the groupings above it.

    `names` has a name for each learned moveme; those that share one are merged. `agreement` is the mean adjusted mutual
    information between the kept fit's movemes and the other restarts', and NaN if there were none.
    """

    declaration: Movemes
    encoder: Encoder
    dictionary: Profiles | Codewords
    groupings: list[Grouping]
    names: list[str]
    agreement: float

    def describe(self) -> str:
        counts = len(set(self.names)), *(each.classes for each in self.groupings)
        return ", ".join(
            f"{count} {level}" for count, level in zip(counts, ("movemes", "actions", "activities"), strict=False)
        )

    def __repr__(self) -> str:
        return f"<FittedMovemes: {self.describe()}>"

    def rename(self, names: Mapping[int | str, str]) -> "FittedMovemes":
        """Give movemes names. Those that get the same name are merged; the actions do not change."""
        wanted = {str(old): new for old, new in names.items()}
        if unknown := wanted.keys() - set(self.names):
            raise InputError(f"there is no moveme {min(unknown)!r}")
        return replace(self, names=[wanted.get(name, name) for name in self.names])

    def movemes(self, steps: Steps) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """For the body and any limbs: each step's learned moveme, and (step, moveme) probabilities."""
        if isinstance(self.dictionary, Codewords):
            return {limb: (shares.argmax(1), shares) for limb, shares in self.dictionary.decode(steps.posture).items()}
        return {"body": self.dictionary.decode(self.encoder.features(steps), steps.known)}

    def save(self, path: PathLike) -> None:
        """Write the model as NetCDF, for `pgm_motion.load`."""
        own = (
            self.dictionary.to_datasets()
            if isinstance(self.dictionary, Codewords)
            else {"chain": self.dictionary.to_dataset()}
        )
        groups = own | {"encoder": self.encoder.to_dataset(), "names": xr.Dataset({"names": ("moveme", self.names)})}
        tree = xr.DataTree.from_dict(
            groups | {level: each.to_dataset() for level, each in zip(LEVELS[1:], self.groupings, strict=False)}
        )
        tree.attrs.update(declaration=self.declaration.model_dump_json(), agreement=self.agreement)
        write_netcdf(stamp(tree, "movemes"), path)

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> Self:
        declaration, groups = (
            Movemes(**json.loads(tree.attrs["declaration"])),
            {n: c.to_dataset() for n, c in tree.children.items()},
        )
        chain = Phases if declaration.method == "phases" else Profiles
        dictionary = (
            Codewords.from_datasets(groups)
            if declaration.method == "codewords"
            else chain.from_dataset(groups["chain"])
        )
        groupings = [Grouping.from_dataset(groups[level]) for level in LEVELS[1:] if level in groups]
        names = [str(name) for name in groups["names"]["names"].values]
        return cls(
            declaration,
            Encoder.from_dataset(groups["encoder"]),
            dictionary,
            groupings,
            names,
            float(tree.attrs["agreement"]),
        )
