"""Measurements at points, such as colours or descriptors: whitening them, and their density as clutter."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import logsumexp, softmax

from pgm_motion.ops.em import run_em
from pgm_motion.ops.gaussian import LOG_TWO_PI

MOST_LEARNED_FROM = 8000
LEAST_VARIANCE = 0.05  # of a whitened look, so that no look rules a point out
# a broad component, so that what is like nothing cannot favour a part
ODD_SHARE = 0.02  # of clutter that looks like nothing in training
ODD_VARIANCE = 4.0  # of those looks, whitened
_DIMS = {
    "centre": ("measurement",),
    "basis": ("measurement", "look"),
    "weight": ("kind",),
    "mean": ("kind", "look"),
    "variance": ("kind", "look"),
}


def log_normal(looks: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The (point, component) log densities of diagonal Gaussians, by matrix products."""
    constant = (mean**2 / variance + np.log(variance) + LOG_TWO_PI).sum(1)
    return looks @ (mean / variance).T - 0.5 * (looks**2 @ (1 / variance).T + constant)


class Looks(NamedTuple):
    """A whitening, whose results are called looks, and a diagonal Gaussian mixture over the looks of clutter."""

    centre: np.ndarray
    basis: np.ndarray
    weight: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def learn(
        cls, values: np.ndarray, size: int, kinds: int, rng: np.random.Generator, clutter: np.ndarray | None = None
    ) -> Self:
        """Keep up to `size` principal components of (point, measurement) values. `clutter` is a mask of the points."""
        kept = rng.permutation(len(values))[:MOST_LEARNED_FROM]
        sample = values[kept].astype(float)
        # Measurements that all fit may be in different units, and then none should hide the others.
        scale = np.maximum(sample.std(0), 1e-12) if sample.shape[1] <= size else np.ones(sample.shape[1])
        spread, axes = np.linalg.eigh(np.atleast_2d(np.cov((sample - sample.mean(0)) / scale, rowvar=False, bias=True)))
        used = np.flatnonzero(spread >= 1e-6 * spread[-1])[::-1][:size]
        basis = axes[:, used] / np.sqrt(np.maximum(spread[used], 1e-12)) / scale[:, None]
        looks = ((sample - sample.mean(0)) @ basis)[
            clutter[kept] if clutter is not None and clutter[kept].any() else ...
        ]
        mean = rng.choice(looks, int(np.clip(len(looks) // 50, 1, kinds)), replace=False)

        def step(mixture: tuple[np.ndarray, ...]) -> tuple[tuple[np.ndarray, ...], float]:
            joint = np.log(mixture[0]) + log_normal(looks, *mixture[1:])
            shares = softmax(joint, axis=1)
            counts = shares.sum(0)[:, None] + 1  # with one more point, spread like all of them
            mean = shares.T @ looks / counts
            variance = np.maximum((shares.T @ looks**2 + 1) / counts - mean**2, LEAST_VARIANCE)
            return (counts[:, 0] / counts.sum(), mean, variance), float((joint.max(1) - np.log(shares.max(1))).mean())

        start: tuple[np.ndarray, ...] = np.full(len(mean), 1 / len(mean)), mean, np.ones_like(mean)
        weight, mean, variance = run_em(step, start, iterations=25, tolerance=0.01).parameters
        mean = np.pad(mean, ((0, 1), (0, 0)))
        variance = np.pad(variance, ((0, 1), (0, 0)), constant_values=ODD_VARIANCE)
        return cls(sample.mean(0), basis, np.append((1 - ODD_SHARE) * weight, ODD_SHARE), mean, variance)

    def encode(self, values: np.ndarray) -> np.ndarray:
        return (values - self.centre) @ self.basis

    def decode(self, looks: np.ndarray) -> np.ndarray:
        return looks @ np.linalg.pinv(self.basis) + self.centre

    def log_clutter(self, looks: np.ndarray) -> np.ndarray:
        return logsumexp(np.log(self.weight) + log_normal(looks, self.mean, self.variance), axis=1)

    def variables(self) -> dict[str, Any]:
        """The arrays with their dimensions' names, for saving."""
        return {f"looks_{name}": (dims, getattr(self, name)) for name, dims in _DIMS.items()}

    @classmethod
    def from_variables(cls, saved: Any) -> Self:
        return cls(*(np.asarray(saved[f"looks_{name}"].transpose(*dims)) for name, dims in _DIMS.items()))
