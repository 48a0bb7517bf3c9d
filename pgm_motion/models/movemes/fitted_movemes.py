"""Movemes and the actions above them (Fanti chapter 5): the dictionary that fitting returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import xarray as xr

from pgm_motion.data.notes import Sheet
from pgm_motion.data.series import Series
from pgm_motion.errors import InputError
from pgm_motion.models.family import family_of
from pgm_motion.models.fitted import Fitted, saved_settings
from pgm_motion.models.movemes.arena import Arena
from pgm_motion.models.movemes.codewords import Codewords
from pgm_motion.models.movemes.encoder import Encoder
from pgm_motion.models.movemes.markov import Decoded, Grouping, Seed
from pgm_motion.models.movemes.moveme_declaration import Movemes
from pgm_motion.models.movemes.phases import Committee
from pgm_motion.models.movemes.profiles import Profiles
from pgm_motion.models.movemes.stepping import Steps
from pgm_motion.models.movemes.teaching.behaviours import Behaviours
from pgm_motion.models.movemes.tilting import LearnedTilts, Tilt
from pgm_motion.models.origin import Origin
from pgm_motion.plumbing.files import PathLike

LEVELS = ("moveme", "action", "activity")


@dataclass(frozen=True, eq=False, repr=False)
class FittedMovemes(Fitted):
    """A dictionary of movemes, with the groupings above it.

    `names` has a name for each learned moveme; those that share one are merged. `agreement` is the mean adjusted mutual
    information between the kept fit's movemes and its rivals', and NaN if there were none.
    """

    declaration: Movemes
    encoder: Encoder
    dictionary: Profiles | Committee | Codewords
    groupings: list[Grouping]
    names: list[str]
    agreement: float
    behaviours: Behaviours | None = None
    tilting: LearnedTilts | None = None
    origin: Origin = field(default=Origin(), kw_only=True)

    def describe(self) -> str:
        counts = len(set(self.names)), *(grouping.classes for grouping in self.groupings)
        words = [f"{count} {level}" for count, level in zip(counts, ("movemes", "actions", "activities"), strict=False)]
        return ", ".join(words + ([f"{len(self.behaviours.names)} taught behaviours"] if self.behaviours else []))

    def remarks(self) -> str:
        return self.behaviours.summary() if self.behaviours else ""

    def rename(self, names: Mapping[int | str, str]) -> "FittedMovemes":
        """Give movemes names. Those that get the same name are merged; the actions do not change."""
        wanted = {str(old): new for old, new in names.items()}
        if unknown := wanted.keys() - set(self.names):
            raise InputError(f"there is no moveme {min(unknown)!r}")
        renamed = [wanted.get(name, name) for name in self.names]
        return replace(self, names=renamed, origin=self.origin.relabeled("moveme", renamed))

    def within(self, arena: Arena | PathLike) -> "FittedMovemes":
        """The same model, for recordings with these zones. One that was taught from zones needs the same names."""
        declaration = self.declaration.but(arena=arena)
        assert declaration.arena
        taught = self.behaviours.zones if self.behaviours else []
        if list(declaration.arena.zones)[: len(taught)] != taught:
            raise InputError(f"the behaviours were taught with the zones {', '.join(taught)}; list those first")
        return replace(self, declaration=declaration, encoder=replace(self.encoder, arena=declaration.arena))

    def teach(self, recordings: Any, labels: Sheet) -> "FittedMovemes":
        """The same movemes, with the behaviours that a table of labeled bouts shows in these recordings.

        The bouts add to those that it was taught before. Those of known behaviours replace any on the same
        frames, and a table of only new behaviours may overlap them all.
        """
        from pgm_motion.models.movemes.teaching.teaching import teach  # LightGBM is slow to import

        read = family_of(self.declaration).training_data(recordings, None)
        series = [individual for recording in read for individual in recording]
        return replace(self, behaviours=teach(self.encoder, series, labels, self.behaviours))

    def movemes(self, steps: Steps, draws: int = 0, seed: Seed = 0, tilts: Sequence[Tilt] = ()) -> dict[str, Decoded]:
        """The posterior of the learned movemes, for the "body" and any limbs. Each tilt gives a share of it."""
        dictionary = self.dictionary
        if isinstance(dictionary, Codewords):
            return dictionary.infer(steps.posture, draws, seed)
        observed = self.encoder.observed(steps)
        if not tilts or not isinstance(dictionary, Profiles):
            return {"body": dictionary.infer(observed, draws, seed)}
        rng = np.random.default_rng(seed)
        variants = (dictionary.infer(observed, -(-draws // len(tilts)), rng, tilt) for tilt in tilts)
        return {"body": Decoded.mixed(variants, draws, are_given_data=bool(self.declaration.individuals))}

    def program(self, tilts: Sequence[Tilt] = ()) -> Callable[..., Any]:
        """The Pyro program of the movemes. Call it with `observe(series)`, or with a number of steps.

        Without `tilts`, its transitions are those of all training recordings, whatever their covariates.
        """
        return partial(self.dictionary.program, tilts=tilts) if tilts else self.dictionary.program  # type: ignore[call-arg]

    def observe(self, series: Series) -> Any:
        """One individual, in the form that the program takes."""
        return self.given(self.encoder.steps(series))

    def given(self, steps: Steps) -> Any:
        import torch  # importing it takes seconds

        return (
            torch.as_tensor(steps.posture) if isinstance(self.dictionary, Codewords) else self.encoder.observed(steps)
        )

    def simulate(self, steps: int, /, *, seed: int = 0) -> Series:
        """Draw postures at the model's own rate, of a body that stays in one place."""
        from pgm_motion.models.sites import seeded

        with seeded(seed):
            drawn = self.program()(steps).numpy()
        encoder = self.encoder
        posture = drawn if isinstance(self.dictionary, Codewords) else encoder.posture_of(drawn)
        values = posture.reshape(steps, *encoder.template.shape) * encoder.size + encoder.template
        return Series(values, encoder.names, 0, encoder.rate, "the simulation")

    def parameters(self) -> xr.DataTree:
        groups = self.dictionary.to_datasets()
        groups |= {"encoder": self.encoder.to_dataset(), "names": xr.Dataset({"names": ("moveme", self.names)})}
        groups |= {level: grouping.to_dataset() for level, grouping in zip(LEVELS[1:], self.groupings, strict=False)}
        groups |= self.behaviours.to_datasets() if self.behaviours else {}
        groups |= {"tilting": self.tilting.to_dataset()} if self.tilting else {}
        tree = xr.DataTree.from_dict(groups)
        tree.attrs.update(agreement=self.agreement)
        return tree

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> Self:
        declaration = Movemes(**saved_settings(tree))
        groups = {name: child.to_dataset() for name, child in tree.children.items()}
        dictionary: Profiles | Committee | Codewords
        if "profiles" in groups:
            dictionary = Profiles.from_dataset(groups["profiles"])
        else:
            dictionary = (Codewords if declaration.method == "codewords" else Committee).from_datasets(groups)
        return cls(
            declaration,
            Encoder.from_dataset(groups["encoder"], declaration),
            dictionary,
            [Grouping.from_dataset(groups[level]) for level in LEVELS[1:] if level in groups],
            [str(name) for name in groups["names"]["names"].values],
            float(tree.attrs["agreement"]),
            Behaviours.from_datasets(groups) if "behaviours" in groups else None,
            LearnedTilts.from_dataset(groups["tilting"]) if "tilting" in groups else None,
        )
