"""Movemes and the actions above them (Fanti chapter 5): the declaration, and the dictionary that fitting returns."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import xarray as xr
from pydantic import Field, model_validator

from pgm_motion.data.netcdf import stamp, write_netcdf
from pgm_motion.errors import InputError
from pgm_motion.files import PathLike
from pgm_motion.models.chains import Grouping, Phases, Profiles
from pgm_motion.models.codewords import Codewords
from pgm_motion.models.encoder import Encoder, Steps
from pgm_motion.models.schema import Declaration

LEVELS = ("moveme", "action", "activity")


class Movemes(Declaration):
    """Recurring atomic motions, and the actions that they make up, to be found without labels.

    Attributes:
        method: "joint" learns the segmentation and a profile HMM for each moveme together (5.5). "phases" smooths a
            mixture (5.3). "codewords" cuts and clusters the limb model's descriptors (5.4).
        duration: A moveme's typical length, in seconds.
        movemes: The most movemes. By default it grows with the amount of data, up to 40.
        action_duration: An action's typical length, in seconds.
        activity_duration: If given, actions are grouped in turn into activities of about this many seconds.
        limbs: For "codewords", each limb's parts from its root to its tip. By default they are found from the data.
        restarts: How many fits to make, of which the likeliest is kept.
    """

    method: Literal["joint", "phases", "codewords"] = "joint"
    duration: float = Field(default=0.4, gt=0, le=60)
    movemes: int | None = Field(default=None, ge=1, le=100)
    action_duration: float = Field(default=4.0, gt=0)
    activity_duration: float | None = Field(default=None, gt=0)
    limbs: dict[str, tuple[str, ...]] | None = None
    restarts: int = Field(default=4, ge=1, le=100)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.limbs is not None and self.method != "codewords":
            raise ValueError('limbs applies only to method = "codewords"')
        if bad := [
            limb for limb, chain in (self.limbs or {}).items() if len(set(chain)) < max(len(chain), 2) or limb == "body"
        ]:
            raise ValueError(f"limbs: {bad[0]!r} needs two or more different parts, and a name other than 'body'")
        return self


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
