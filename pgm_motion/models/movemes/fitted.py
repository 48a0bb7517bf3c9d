"""Movemes and the actions above them (Fanti chapter 5): the dictionary that fitting returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from pgm_motion.data.series import Series
from pgm_motion.errors import InputError
from pgm_motion.models.fitted import Fitted, saved_settings
from pgm_motion.models.movemes.codewords import Codewords
from pgm_motion.models.movemes.declaration import Movemes
from pgm_motion.models.movemes.encoder import Encoder, Steps
from pgm_motion.models.movemes.markov import Grouping, Phases, Profiles

LEVELS = ("moveme", "action", "activity")


@dataclass(frozen=True, eq=False, repr=False)
class FittedMovemes(Fitted):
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
        counts = len(set(self.names)), *(grouping.classes for grouping in self.groupings)
        return ", ".join(
            f"{count} {level}" for count, level in zip(counts, ("movemes", "actions", "activities"), strict=False)
        )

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

    def program(self) -> Callable[..., Any]:
        """The Pyro program of the movemes. Call it with `observe(series)`, or with a number of steps."""
        return self.dictionary.program

    def observe(self, series: Series) -> Any:
        """One individual, in the form that the program takes."""
        import torch  # importing it takes seconds

        return torch.as_tensor(self._observed(self.encoder.steps(series)))

    def simulate(self, steps: int, /, *, seed: int = 0) -> Series:
        """Draw postures at the model's own rate, of a body that stays in one place."""
        from pgm_motion.models.sites import seeded

        with seeded(seed):
            drawn = self.program()(steps).numpy()
        encoder = self.encoder
        posture = drawn if isinstance(self.dictionary, Codewords) else encoder.posture_of(drawn)
        values = posture.reshape(steps, *encoder.template.shape) * encoder.size + encoder.template
        return Series(values, encoder.names, 0, encoder.rate, "the simulation")

    def sample(self, steps: Steps, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """(draw, step) movemes, and each step's log likelihood given the steps before it."""
        return self.dictionary.sample(self._observed(steps), steps.known, count, rng)

    def _observed(self, steps: Steps) -> np.ndarray:
        return steps.posture if isinstance(self.dictionary, Codewords) else self.encoder.features(steps)

    def parameters(self) -> xr.DataTree:
        dictionary = (
            self.dictionary.to_datasets()
            if isinstance(self.dictionary, Codewords)
            else {"chain": self.dictionary.to_dataset()}
        )
        groups = dictionary | {
            "encoder": self.encoder.to_dataset(),
            "names": xr.Dataset({"names": ("moveme", self.names)}),
        }
        tree = xr.DataTree.from_dict(
            groups | {level: grouping.to_dataset() for level, grouping in zip(LEVELS[1:], self.groupings, strict=False)}
        )
        tree.attrs.update(agreement=self.agreement)
        return tree

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> Self:
        declaration = Movemes(**saved_settings(tree))
        groups = {n: c.to_dataset() for n, c in tree.children.items()}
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
