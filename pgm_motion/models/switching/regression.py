"""Linear regression in several regimes, whose coefficients and noise are each fixed, shared or each regime's own."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import scipy  # which loads `stats` only if it is used

Sharing = Literal["fixed", "shared", "learned"]
STRENGTH = 0.01  # steps' worth of belief in the prior coefficients


class Regression(NamedTuple):
    coefficients: np.ndarray  # (regime, output, input)
    noise: np.ndarray  # (regime, output, output)


class RegressionPrior(NamedTuple):
    """Independent normals around `centre`'s coefficients, and an inverse Wishart whose mean is its noise."""

    centre: Regression
    precision: np.ndarray  # (output, input)

    @classmethod
    def around(cls, centre: Regression, input_squares: np.ndarray, output_variance: np.ndarray) -> "RegressionPrior":
        return cls(centre, STRENGTH * input_squares / output_variance[:, None])


def regress(
    moments: np.ndarray,
    counts: np.ndarray,
    noise: np.ndarray,
    prior: RegressionPrior,
    columns: Sequence[Sharing],
    noise_sharing: Sharing,
    rng: np.random.Generator | None = None,
) -> Regression:
    """Update the coefficients given the `noise`, and then the noise: to their modes or, with `rng`, by Gibbs draws.

    `moments` is each regime's sum of z z' over `counts` steps, where z is the inputs and then the outputs. `columns`
    says how each input's coefficients are shared. What is fixed stays at the prior's centre.
    """
    regimes, outputs, inputs = prior.centre.coefficients.shape
    coefficients = prior.centre.coefficients.copy()
    modes = np.tile(columns, outputs)
    cell = np.arange(outputs * inputs)
    index = np.where(modes == "learned", np.arange(1, regimes + 1)[:, None] * cell.size, 0) + cell
    free = modes != "fixed"
    if free.any():
        used, index = np.unique(index[:, free], return_inverse=True)
        index = index.reshape(regimes, -1)
        precision = np.diag(prior.precision.ravel()[used % cell.size])
        pull = np.zeros(len(used))
        for unknowns, sums, weight, centre in zip(index, moments, np.linalg.inv(noise), coefficients, strict=True):
            precision[np.ix_(unknowns, unknowns)] += np.kron(weight, sums[:inputs, :inputs])[np.ix_(free, free)]
            pull[unknowns] += (weight @ (sums[inputs:, :inputs] - centre @ sums[:inputs, :inputs])).ravel()[free]
        if rng is not None:
            pull += np.linalg.cholesky(precision) @ rng.normal(size=len(pull))
        coefficients.reshape(regimes, -1)[:, free] += np.linalg.solve(precision, pull)[index]
    if noise_sharing == "fixed":
        return Regression(coefficients, prior.centre.noise)
    residual = np.concatenate([-coefficients, np.broadcast_to(np.eye(outputs), (regimes, outputs, outputs))], 2)
    scatter = residual @ moments @ residual.mT
    if noise_sharing == "shared":
        scatter = scatter.sum(0, keepdims=True)
        counts = counts.sum(keepdims=True)
    scatter = (scatter + scatter.mT) / 2 + prior.centre.noise[: len(scatter)]
    freedom = counts + outputs + 2
    if rng is None:
        updated = scatter / (freedom + outputs + 1)[:, None, None]
    else:
        updated = np.array(
            [scipy.stats.invwishart.rvs(*pair, random_state=rng) for pair in zip(freedom, scatter, strict=True)]
        )
    return Regression(coefficients, np.broadcast_to(updated.reshape(scatter.shape), noise.shape).copy())
