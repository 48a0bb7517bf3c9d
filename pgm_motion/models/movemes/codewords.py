"""Movemes as clusters of codewords (Fanti 5.4.2 to 5.4.4), for the whole body and for each limb."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import xarray as xr
from scipy.ndimage import uniform_filter1d
from scipy.special import logsumexp, softmax

from pgm_motion.models.movemes.alignment import energy_cuts, similarities
from pgm_motion.models.movemes.markov import Decoded, Seed
from pgm_motion.models.switching.fitted_switching import DIMS
from pgm_motion.models.switching.smoothing import run_smoother
from pgm_motion.ops.gpb2 import System, run_filter
from pgm_motion.plumbing.workers import in_parallel

if TYPE_CHECKING:
    from torch import Tensor

SHARPNESS = 20.0  # turns similarities into shares, which rank the movemes and are not calibrated


class Dictionary(NamedTuple):
    """A limb's movemes, each known by a few of its codewords."""

    columns: np.ndarray  # the limb's coordinates
    descriptors: np.ndarray  # (step, column), of the exemplars end to end
    cuts: np.ndarray
    owner: np.ndarray  # (exemplar,), its moveme, ascending


def cut(coordinates: np.ndarray, steps: float) -> np.ndarray:
    """Cut where the coordinates are stillest, into lengths from half to one and a half times the typical one."""
    mean, square = (uniform_filter1d(values, 5, axis=0, mode="nearest") for values in (coordinates, coordinates**2))
    shortest = max(1, round(steps / 2))
    return energy_cuts(np.sqrt((square - mean**2).clip(0)).mean(1), shortest, max(2 * shortest, round(1.5 * steps)))


def compressed(coordinates: np.ndarray, power: float) -> np.ndarray:
    """The path from the same start whose speeds are these to this power."""
    velocities = np.diff(coordinates, axis=0, prepend=coordinates[:1])
    return coordinates[:1] + (np.sign(velocities) * np.abs(velocities) ** power).cumsum(0)


@dataclass(frozen=True, eq=False)
class Codewords:
    """`relative` turns a posture into each part's coordinates from its parent, which each have a scalar `System`."""

    relative: np.ndarray
    systems: list[System]
    steps: float
    dictionaries: dict[str, Dictionary]  # by limb; the whole body is "body"
    power: float = 1.0  # to which each coordinate's speed is raised, so that slow motions have regimes too

    def descriptors(self, coordinates: np.ndarray) -> np.ndarray:
        """Each coordinate's likeliest regime at each step, as its velocity's rank, in halves (5.6)."""

        def one(column: int) -> np.ndarray:
            system = self.systems[column]
            path = compressed(coordinates[:, [column]], self.power)
            regime = run_smoother(system, run_filter(system, path)[0])[0].regime
            return system.drift[:, 0].argsort().argsort()[regime.argmax(1)] / 2

        return np.stack(list(in_parallel(one, range(len(self.systems)))), 1)

    def evidence(self, posture: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """For each limb: its codewords' lengths, and how well each suits each moveme, in nats."""
        coordinates = posture.astype(float) @ self.relative
        descriptors = self.descriptors(coordinates)
        by_limb = {}
        for limb, (columns, exemplars, exemplar_cuts, owner) in self.dictionaries.items():
            cuts = cut(coordinates[:, columns], self.steps)
            similar = similarities(np.ascontiguousarray(descriptors[:, columns]), cuts, exemplars, exemplar_cuts)
            nearest = np.maximum.reduceat(similar, np.flatnonzero(np.diff(owner, prepend=-1)), axis=1)
            by_limb[limb] = np.diff(cuts), SHARPNESS * nearest
        return by_limb

    def infer(self, posture: np.ndarray, draws: int = 0, seed: Seed = 0) -> dict[str, Decoded]:
        """For each limb. A step has its share of its codeword's evidence."""
        rng = np.random.default_rng(seed)
        by_limb = {}
        for limb, (lengths, scores) in self.evidence(posture).items():
            drawn = (scores + rng.gumbel(size=(draws, *scores.shape))).argmax(-1)
            evidence = (logsumexp(scores, axis=1) - np.log(scores.shape[1])) / lengths
            word = np.arange(len(lengths)).repeat(lengths)
            by_limb[limb] = Decoded.empty(len(word), scores.shape[1], draws)
            by_limb[limb].fill(slice(None), softmax(scores, axis=1)[word], drawn[:, word], evidence[word])
        return by_limb

    def program(self, posture: "Tensor | int") -> "Tensor":
        """Each codeword has a `moveme`, and a factor for its likeness. A simulation plays a moveme's first exemplar."""
        import pyro  # importing it takes seconds
        import torch

        body = self.dictionaries["body"]
        scores = (
            torch.empty(0) if isinstance(posture, int) else torch.as_tensor(self.evidence(posture.numpy())["body"][1])
        )
        with pyro.plate("codewords", posture if isinstance(posture, int) else len(scores)) as word:
            prior = pyro.distributions.Categorical(torch.ones(body.owner.max() + 1).double())
            moveme = pyro.sample("moveme", prior, infer={"enumerate": "parallel"})
            if len(scores):
                pyro.factor("likeness", scores[word, moveme])
        return torch.as_tensor(self._played(moveme.numpy())[:posture]) if isinstance(posture, int) else posture

    def _played(self, movemes: np.ndarray) -> np.ndarray:
        """The postures that follow from each exemplar's velocities, starting at the mean."""
        body = self.dictionaries["body"]
        speeds = np.sort([system.drift[:, 0] for system in self.systems], axis=1)
        velocities = speeds[np.arange(len(speeds)), (2 * body.descriptors).astype(int)]
        words = np.split(np.sign(velocities) * np.abs(velocities) ** (1 / self.power), body.cuts[1:-1])
        coordinates = np.concatenate([words[exemplar].cumsum(0) for exemplar in body.owner.searchsorted(movemes)])
        return coordinates @ np.linalg.pinv(self.relative)

    def to_datasets(self) -> dict[str, xr.Dataset]:
        systems = {
            name: (("column", *dims), [getattr(system, name) for system in self.systems]) for name, dims in DIMS.items()
        }
        shared = xr.Dataset(
            systems | {"relative": (("coordinate", "column"), self.relative), "steps": self.steps, "power": self.power}
        )
        dims = [("column",), ("step", "column"), ("cut",), ("exemplar",)]
        return {"codewords": shared} | {
            f"limb_{number}": xr.Dataset(
                dict(zip(dictionary._fields, zip(dims, dictionary, strict=True), strict=True)), attrs={"limb": limb}
            )
            for number, (limb, dictionary) in enumerate(self.dictionaries.items())
        }

    @classmethod
    def from_datasets(cls, groups: dict[str, xr.Dataset]) -> Self:
        shared = groups["codewords"]
        limbs = [groups[f"limb_{n}"] for n in range(sum(g.startswith("limb_") for g in groups))]
        systems = [System(*arrays) for arrays in zip(*(shared[name].values for name in DIMS), strict=True)]
        dictionaries = {
            limb.attrs["limb"]: Dictionary(*(limb[name].values for name in Dictionary._fields)) for limb in limbs
        }
        return cls(
            shared["relative"].values, systems, float(shared["steps"]), dictionaries, float(shared.get("power", 1))
        )
