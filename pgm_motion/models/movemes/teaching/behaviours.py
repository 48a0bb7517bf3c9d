"""Behaviours that a person has taught."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr

from pgm_motion.models.movemes.encoder import Encoder, Steps
from pgm_motion.models.movemes.markov import Profiles
from pgm_motion.models.movemes.teaching.descriptors import descriptors


@dataclass(frozen=True, eq=False)
class Behaviours:
    """A chain with a state for each behaviour. It observes a step's log likelihood under each, which is linear in the
    step's descriptors.
    """

    names: list[str]
    weights: np.ndarray  # (descriptor, behaviour)
    bias: np.ndarray
    chain: Profiles

    def shares(self, encoder: Encoder, steps: Steps) -> np.ndarray:
        """(step, behaviour) probabilities."""
        return self.chain.shares(descriptors(encoder, steps) @ self.weights + self.bias, steps.known)

    def to_dataset(self) -> xr.Dataset:
        learned = {"weights": (("descriptor", "state"), self.weights), "bias": ("state", self.bias)}
        return self.chain.to_dataset().assign(learned | {"names": ("state", self.names)})

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> Self:
        names = [str(name) for name in dataset["names"].values]
        return cls(names, dataset["weights"].values, dataset["bias"].values, Profiles.from_dataset(dataset))
