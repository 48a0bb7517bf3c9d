"""Behaviours that a person has taught."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr

from pgm_motion.models.movemes.encoder import Encoder, Steps
from pgm_motion.models.movemes.markov import Profiles
from pgm_motion.models.movemes.teaching.descriptors import descriptors
from pgm_motion.models.movemes.teaching.trees import Trees, scores


@dataclass(frozen=True, eq=False)
class Behaviours:
    """A chain with a state for each behaviour. It observes a step's log likelihood under each, which trees work out
    from the step's descriptors.
    """

    names: list[str]
    trees: Trees
    chain: Profiles

    def shares(self, encoder: Encoder, steps: Steps) -> np.ndarray:
        """(step, behaviour) probabilities."""
        values = descriptors(encoder, steps)
        self.trees.check(values.shape[1], len(self.names))
        return self.chain.shares(scores(self.trees, values, len(self.names)), steps.known)

    def to_dataset(self) -> xr.Dataset:
        learned = {name: (("tree", "node")[: array.ndim], array) for name, array in self.trees._asdict().items()}
        return self.chain.to_dataset().assign(learned | {"names": ("state", self.names)})

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> Self:
        names = [str(name) for name in dataset["names"].values]
        return cls(names, Trees(*(dataset[name].values for name in Trees._fields)), Profiles.from_dataset(dataset))
