"""How much each measure differs: a hierarchical linear model in which the animal is the unit.

A measure has a mean for each group and a slope for each covariate, with flat priors, so that no estimate shrinks. Its
variance, and its animals' share of that, are drawn from those of its kind. Means, slopes and variances are conjugate,
so the program sums them out, and they are drawn afterwards.
"""

from typing import NamedTuple

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import MCMC
from scipy.special import ndtri, stdtr, stdtrit

from pgm_motion.errors import InputError
from pgm_motion.inference.mcmc import SamplePropagation
from pgm_motion.models.movemes.study.design import LOG_ODDS_OF_SHARES, NO_VARIANCE, LeastSquares
from pgm_motion.models.sites import ENUMERATE, seeded
from pgm_motion.posterior.groups import CHAINS

WARM_UP = 60
DRAWS = 150  # of each chain
THINNING = 5  # of those, in a mixture
REFINEMENTS = 3  # of a quantile
SHARE_SPREAD = 1.5  # of the measures' log odds about their kind's


class Pooled(NamedTuple):
    """Draws of what the measures have in common, chain after chain."""

    typical_variance: np.ndarray  # (draw, kind)
    alikeness: np.ndarray  # (draw, kind): the shape of the gamma distribution of the measures' precisions
    usual_share: np.ndarray | None = None  # (draw, kind), as log odds, if an animal has several rows


class Effects(NamedTuple):
    """Given each draw of the pooled sites, a measure's coefficients are Student-t."""

    centre: np.ndarray  # (draw, measure, predictor)
    covariance: np.ndarray  # (draw, measure, predictor, predictor)
    shape: np.ndarray  # (draw, measure), of its precision
    rate: np.ndarray

    def drawn(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients, and the (draw, measure) deviation between animals."""
        deviation = np.sqrt(self.rate / rng.gamma(self.shape))
        noise = np.linalg.cholesky(self.covariance) @ rng.standard_normal((*self.centre.shape, 1))
        return self.centre + deviation[..., None] * noise[..., 0], deviation

    def student(self, contrast: np.ndarray) -> "Students":
        centre, covariance, shape, rate = (values[::THINNING] for values in self)
        return Students(centre @ contrast, np.sqrt(covariance @ contrast @ contrast * rate / shape), 2 * shape)


class Students(NamedTuple):
    """For each measure, an even mixture along the first axis."""

    centre: np.ndarray
    scale: np.ndarray
    freedom: np.ndarray

    def below(self, value: np.ndarray | float) -> np.ndarray:
        return stdtr(self.freedom, (value - self.centre) / self.scale).mean(0)

    def quantile(self, share: float) -> np.ndarray:
        """By rescaling the distance from the middle, since the normal score is nearly in proportion to that."""
        middle = self.centre.mean(0)
        reach = stdtrit(self.freedom.mean(0), share) * np.sqrt((self.scale**2).mean(0) + self.centre.var(0))
        for _ in range(REFINEMENTS):
            reach *= ndtri(share) / ndtri(self.below(middle + reach))
        return middle + reach


def program(fits: LeastSquares, kind: np.ndarray, kinds: int) -> None:
    """`fits` are of measures that are scaled to a variance of about one, and `kind` has each one's number."""
    one = torch.ones((), dtype=torch.float64)
    with pyro.plate("kinds", kinds):
        typical = pyro.sample("typical_variance", dist.LogNormal(0 * one, 2.0))
        alikeness = pyro.sample("alikeness", dist.LogNormal(one.log1p(), 1.0))
        usual_share = pyro.sample("usual_share", dist.Normal(0 * one, 2.0)) if fits.squares.shape[1] > 1 else None
    with pyro.plate("measures", len(kind)):
        measure = torch.arange(len(kind))
        share = torch.zeros_like(measure)
        if usual_share is not None:
            share = pyro.sample("share", dist.Categorical(logits=_share_logits(usual_share)[kind]), infer=ENUMERATE)
        squares, log_volume = (torch.as_tensor(values)[measure, share] for values in (fits.squares, fits.log_volume))
        rate = alikeness * typical
        shape = alikeness[kind] + torch.as_tensor(fits.freedom) / 2
        before = alikeness * rate.log() - alikeness.lgamma()
        after = shape * (rate[kind] + squares / 2).log() - shape.lgamma()
        pyro.factor("residuals", before[kind] - after - log_volume / 2)


def pooled_draws(fits: LeastSquares, kind: np.ndarray, seed: int) -> Pooled:
    varies = fits.squares[:, 0] > NO_VARIANCE
    if not varies.any():
        raise InputError("the animals of each group are exactly alike, so there is nothing to judge a difference by")
    kernel = SamplePropagation(program, sum_out=["share"] * (fits.squares.shape[1] > 1))
    chains = []
    with seeded(seed):
        for _ in range(CHAINS):
            mcmc = MCMC(kernel, num_samples=DRAWS, warmup_steps=WARM_UP, disable_progbar=True)
            mcmc.run(LeastSquares(*(values[varies] for values in fits)), kind[varies], int(kind.max()) + 1)
            chains.append(mcmc.get_samples())
    drawn = [name for name in Pooled._fields if name in chains[0]]
    return Pooled(*(np.concatenate([chain[name].numpy() for chain in chains]) for name in drawn))


def effects_given(pooled: Pooled, fits: LeastSquares, kind: np.ndarray, rng: np.random.Generator) -> Effects:
    shape = pooled.alikeness[:, kind] + fits.freedom / 2
    rates = (pooled.alikeness * pooled.typical_variance)[:, kind, None] + fits.squares / 2
    log_odds = -shape[..., None] * np.log(rates) - fits.log_volume / 2
    if pooled.usual_share is not None:
        log_odds += _share_logits(torch.as_tensor(pooled.usual_share)).numpy()[:, kind]
    share = (log_odds + rng.gumbel(size=log_odds.shape)).argmax(2)
    measure = np.arange(len(kind))
    rate = np.take_along_axis(rates, share[..., None], 2)[..., 0]
    return Effects(fits.coefficients[measure, share], fits.covariance[measure, share], shape, rate)


def _share_logits(usual: torch.Tensor) -> torch.Tensor:
    return -(((torch.as_tensor(LOG_ODDS_OF_SHARES) - usual[..., None]) / SHARE_SPREAD) ** 2) / 2
