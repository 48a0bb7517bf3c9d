"""Movemes as smoothed phases (Fanti 5.3)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from scipy.ndimage import convolve1d

from pgm_motion.models.movemes.encoder import SeenFeatures
from pgm_motion.models.movemes.markov import Decoded, GaussianChain, Seed
from pgm_motion.ops.hmm import sample_path

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, eq=False)
class Phases(GaussianChain):
    """Steps are independent. A step's moveme is the phase of one that a triangle draws, up to `reach` steps off."""

    reach: int

    @property
    def triangle(self) -> np.ndarray:
        heights = 1 + self.reach - np.abs(np.arange(-self.reach, self.reach + 1))
        return heights / heights.sum()

    def infer(self, observed: np.ndarray, seen: np.ndarray, draws: int = 0, seed: Seed = 0) -> Decoded:
        rng = np.random.default_rng(seed)
        _, independent, phases, log_likelihood = super().infer(observed, seen, draws, rng)
        shares = self.smoothed(independent)
        near = np.arange(len(seen)) - self.reach + rng.choice(len(self.triangle), phases.shape, p=self.triangle)
        drawn = np.take_along_axis(phases, near.clip(0, len(seen) - 1), 1)
        return Decoded(shares.argmax(1), shares, drawn, log_likelihood)

    def smoothed(self, shares: np.ndarray) -> np.ndarray:
        return convolve1d(shares, self.triangle, axis=0, mode="nearest")

    def program(self, observed: "Tensor | int", seen: np.ndarray | None = None) -> "Tensor":
        import pyro  # importing it takes seconds
        import torch

        with pyro.plate("steps", observed if isinstance(observed, int) else len(observed)):
            near = pyro.distributions.Categorical(torch.as_tensor(self.triangle))
            pyro.sample("near", near, infer={"enumerate": "parallel"})
        return super().program(observed, seen)


@dataclass(frozen=True, eq=False)
class Committee:
    """Dense chains that count alike, whatever the recording. The first gives the verdicts and the program.

    Phases are a committee of one. Models that were saved in formats 1 and 2 have a chain for each of their fits.
    """

    chains: list[GaussianChain]
    counterparts: list[np.ndarray]  # for each but the first: each of its movemes' among the first's

    @property
    def classes(self) -> int:
        return self.chains[0].classes

    def infer(self, observed: SeenFeatures, draws: int = 0, seed: Seed = 0) -> Decoded:
        rng = np.random.default_rng(seed)
        first, *others = self.chains
        decoded = first.infer(observed.features, observed.seen, draws, rng)
        for number, (chain, counterpart) in enumerate(zip(others, self.counterparts, strict=True), 1):
            own = decoded.draws[number :: len(self.chains)]
            rival = chain.infer(observed.features, observed.seen, len(own), rng)
            decoded.shares[:] += rival.shares @ np.eye(self.classes, dtype=np.float32)[counterpart]
            own[:] = counterpart[rival.draws]
        decoded.shares[:] /= len(self.chains)
        if not isinstance(first, Phases):
            decoded.verdict[:] = first.best_path(observed.features, observed.seen)
        return decoded

    def as_modelled(self, observed: SeenFeatures) -> np.ndarray:
        return observed.features

    def replicate(self, observed: SeenFeatures, tilt: object, rng: np.random.Generator) -> np.ndarray:
        """The features of a new run of the first chain, which has no tilt."""
        chain = self.chains[0]
        nothing = np.ones((len(observed.seen), len(chain.initial)))
        states = sample_path(nothing, chain.initial, chain.transition, rng.random(len(nothing)))
        return rng.normal(chain.mean[states], np.sqrt(chain.variance[states]))

    def to_datasets(self) -> dict[str, xr.Dataset]:
        rivals = enumerate(zip(self.chains[1:], self.counterparts, strict=True))
        return {"chain": self.chains[0].to_dataset()} | {
            f"rival_{number}": chain.to_dataset().assign(counterpart=("moveme", counterpart))
            for number, (chain, counterpart) in rivals
        }

    @classmethod
    def from_datasets(cls, groups: dict[str, xr.Dataset]) -> "Committee":
        kind = Phases if "reach" in groups["chain"] else GaussianChain
        rivals = [dataset for name, dataset in groups.items() if name.startswith("rival_")]
        chains = [kind.from_dataset(dataset) for dataset in (groups["chain"], *rivals)]
        return cls(chains, [rival["counterpart"].values for rival in rivals])

    def program(self, observed: "Tensor | SeenFeatures | int") -> "Tensor":
        import torch  # importing it takes seconds

        if isinstance(observed, SeenFeatures):
            return self.chains[0].program(torch.as_tensor(observed.features).double(), observed.seen)
        return self.chains[0].program(observed)
