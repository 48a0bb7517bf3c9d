"""Movemes and the actions above them (Fanti chapter 5): the dictionary that fitting returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from pgm_motion.data.notes import Sheet
from pgm_motion.data.series import Series
from pgm_motion.errors import InputError
from pgm_motion.models.family import family_of
from pgm_motion.models.fitted import Fitted, saved_settings
from pgm_motion.models.movemes.codewords import Codewords
from pgm_motion.models.movemes.declaration import Movemes
from pgm_motion.models.movemes.encoder import Encoder, Steps
from pgm_motion.models.movemes.markov import Grouping, Phases, Profiles
from pgm_motion.models.movemes.teaching.behaviours import Behaviours

LEVELS = ("moveme", "action", "activity")


class Rival(NamedTuple):
    """A fit to part of the data."""

    chain: Profiles
    counterpart: np.ndarray  # of each of its movemes, among those of the kept fit


@dataclass(frozen=True, eq=False, repr=False)
class FittedMovemes(Fitted):
    """A dictionary of movemes, with the groupings above it.

    `names` has a name for each learned moveme; those that share one are merged. `agreement` is the mean adjusted mutual
    information between the kept fit's movemes and its rivals', and NaN if there were none.
    """

    declaration: Movemes
    encoder: Encoder
    dictionary: Profiles | Codewords
    groupings: list[Grouping]
    names: list[str]
    agreement: float
    rivals: list[Rival] = field(default_factory=list)
    behaviours: Behaviours | None = None

    def describe(self) -> str:
        counts = len(set(self.names)), *(grouping.classes for grouping in self.groupings)
        taught = f", {len(self.behaviours.names)} taught behaviours" if self.behaviours else ""
        return (
            ", ".join(
                f"{count} {level}" for count, level in zip(counts, ("movemes", "actions", "activities"), strict=False)
            )
            + taught
        )

    def rename(self, names: Mapping[int | str, str]) -> "FittedMovemes":
        """Give movemes names. Those that get the same name are merged; the actions do not change."""
        wanted = {str(old): new for old, new in names.items()}
        if unknown := wanted.keys() - set(self.names):
            raise InputError(f"there is no moveme {min(unknown)!r}")
        return replace(self, names=[wanted.get(name, name) for name in self.names])

    def teach(self, recordings: Any, labels: Sheet) -> "FittedMovemes":
        """The same movemes, with the behaviours that a table of labeled bouts shows in these recordings."""
        from pgm_motion.models.movemes.teaching.learning import fit_behaviours  # scikit-learn is slow to import

        read = family_of(self.declaration).training_data(recordings, None)
        return replace(
            self,
            behaviours=fit_behaviours(
                self.encoder, [individual for recording in read for individual in recording], labels
            ),
        )

    def movemes(self, steps: Steps) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """For the body and any limbs: each step's learned moveme, and (step, moveme) probabilities over all fits."""
        if isinstance(self.dictionary, Codewords):
            return {limb: (shares.argmax(1), shares) for limb, shares in self.dictionary.decode(steps.posture).items()}
        features = self.encoder.features(steps)
        path, shares = self.dictionary.decode(features, steps.known)
        for chain, counterpart in self.rivals:
            shares += chain.shares(features, steps.known) @ np.eye(shares.shape[1])[counterpart]
        return {"body": (path, shares / (1 + len(self.rivals)))}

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
        for number, (rival, counterpart) in enumerate(self.rivals):
            groups[f"rival_{number}"] = rival.to_dataset().assign(counterpart=("moveme", counterpart))
        if self.behaviours:
            groups["behaviours"] = self.behaviours.to_dataset()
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
        rivals = [dataset for name, dataset in groups.items() if name.startswith("rival_")]
        return cls(
            declaration,
            Encoder.from_dataset(groups["encoder"]),
            dictionary,
            groupings,
            names,
            float(tree.attrs["agreement"]),
            [Rival(chain.from_dataset(rival), rival["counterpart"].values) for rival in rivals],
            Behaviours.from_dataset(groups["behaviours"]) if "behaviours" in groups else None,
        )
