"""A study's linear algebra: what its groups and covariates explain of a measure, and what is left.

A row is an animal in one condition. Two rows of one animal have a correlation, its `share` of the variance.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import null_space
from scipy.special import expit

from pgm_motion.models.movemes.study.plan import StudyPlan

LOG_ODDS_OF_SHARES = np.linspace(-3, 6, 10)
NO_VARIANCE = 1e-12  # such a measure says nothing of the others


class LeastSquares(NamedTuple):
    """Generalised least squares for some measures, at each share."""

    coefficients: np.ndarray  # (measure, share, predictor)
    covariance: np.ndarray  # (measure, share, predictor, predictor), for a variance of one
    squares: np.ndarray  # (measure, share), of the residuals
    log_volume: np.ndarray  # (measure, share): the log determinant of the residuals' correlation
    freedom: np.ndarray  # (measure,): the number of residuals; zero if the measure is too seldom defined


class GroupProfile(NamedTuple):
    """Measures along axes of equal variance: a contrast of groups, and then the residuals."""

    vectors: np.ndarray  # (axis, measure)
    shuffled: np.ndarray  # (draw, axis): where the contrast points after each shuffle


class Design(NamedTuple):
    predictors: np.ndarray  # (row, predictor): one for each group, and then the covariates about their means
    animal: np.ndarray  # (row,)
    shares: np.ndarray  # those to consider

    @classmethod
    def of(cls, plan: StudyPlan) -> tuple["Design", np.ndarray]:
        """Also returns each recording's row."""
        members = plan.recordings["group"].to_numpy()[:, None] == np.array(plan.groups, object)
        animal = pd.factorize(plan.recordings["animal"])[0]
        conditions, row = np.unique(np.column_stack([animal, members, plan.covariates]), axis=0, return_inverse=True)
        predictors = conditions[:, 1:].astype(float)
        predictors[:, len(plan.groups) :] -= predictors[:, len(plan.groups) :].mean(0)
        is_repeated = len(conditions) > animal.max() + 1
        shares = expit(LOG_ODDS_OF_SHARES) if is_repeated else np.zeros(1)
        return cls(predictors, conditions[:, 0].astype(int), shares), row

    def residuals(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Uncorrelated (residual, measure) contrasts that no predictor moves, and their (residual, share) variances."""
        basis = null_space(self.predictors.T)
        repeats, turn = np.linalg.eigh(basis.T @ (self.animal[:, None] == self.animal) @ basis)
        return (basis @ turn).T @ values, 1 + np.outer(repeats - 1, self.shares)

    def shuffles(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """(draw, row) orders in which animals with as many rows have changed places, and so have the rows of each."""
        rows_of_animal = np.bincount(self.animal)[self.animal]
        row_lots, animal_lots = rng.random((2, count, len(self.animal)))
        dealt = np.lexsort((row_lots, animal_lots[:, self.animal], np.tile(rows_of_animal, (count, 1))))
        return dealt[:, np.lexsort((self.animal, rows_of_animal)).argsort()]

    def profile(self, values: np.ndarray, contrast: np.ndarray, shuffles: np.ndarray) -> GroupProfile:
        """Of (row, measure) values, at the middle one of the shares that are likeliest if the groups are alike.

        No shuffle changes that share. One fitted to the residuals alone would leave the contrast standing out.
        """
        alike = self._replace(predictors=self.predictors @ null_space(contrast[None]))._complete_fits(values)
        misfit = alike.freedom * np.log(alike.squares + NO_VARIANCE) + alike.log_volume
        share = int(np.median(misfit.argmin(1))) if len(misfit) else 0
        own = self._replace(shares=self.shares[[share]])
        each_row = np.eye(len(self.animal))
        fits = own._complete_fits(each_row)
        error = np.sqrt(fits.covariance[0] @ contrast @ contrast)
        residuals, variances = own.residuals(each_row)
        axes = np.vstack([fits.coefficients[:, 0] @ contrast / error, residuals / np.sqrt(variances)])
        difference = self.predictors @ fits.covariance[0] @ contrast  # as it shows in the rows
        return GroupProfile(axes @ values, difference[shuffles] @ axes.T)

    def fits(self, values: np.ndarray) -> LeastSquares:
        """Of (row, measure) values. A measure's rows with NaN are left out."""
        shape = values.shape[1], len(self.shares)
        count = self.predictors.shape[1]
        fits = LeastSquares(
            np.full((*shape, count), np.nan),
            np.tile(np.eye(count), (*shape, 1, 1)),
            np.zeros(shape),
            np.zeros(shape),
            np.zeros(shape[0]),
        )
        patterns, pattern = np.unique(np.isfinite(values.T), axis=0, return_inverse=True)
        for number, rows in enumerate(patterns):
            own = Design(self.predictors[rows], self.animal[rows], self.shares)
            if rows.sum() > count and np.linalg.matrix_rank(own.predictors) == count:
                for whole, part in zip(fits, own._complete_fits(values[rows][:, pattern == number]), strict=True):
                    whole[pattern == number] = part
        return fits

    def _complete_fits(self, values: np.ndarray) -> LeastSquares:
        identity = np.eye(len(self.animal))
        correlation = identity + self.shares[:, None, None] * ((self.animal[:, None] == self.animal) - identity)
        weighted = np.linalg.solve(correlation, self.predictors[None])
        covariance = np.linalg.inv(self.predictors.T @ weighted)
        residuals, variances = self.residuals(values)
        return LeastSquares(
            (covariance @ weighted.mT @ values).transpose(2, 0, 1),
            covariance,
            residuals.T**2 @ (1 / variances),
            np.log(variances).sum(0),
            np.array(len(residuals)),
        )
