"""From a clip's matches to what it shows: the numbers of `ActionProgram`, and its exact posterior in NumPy."""

import tomllib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import xarray as xr
from scipy.special import gammaln, log_softmax, logsumexp

MEASURES = ("score", "resemblance")
KINSHIPS = np.arange(11) / 10  # of a motion to an action. The last is that of the action itself
CLARITIES = np.array([0.5, 0.65, 0.8, 1.0, 1.25])  # of a clip, against those in training
FREEDOM = 8.0
UNTAUGHT = 3.0  # how many of the taught actions all the others together are as likely as
LEAST_SPAN = 0.1  # of a measure's deviation over all training matches
DOUBTFUL_KINSHIP = 0.6  # at which the program is about evenly in doubt


class ActionPriors(NamedTuple):
    kinship_decay: float  # of the log chance of another motion's kinship
    score_floor: float  # the deviation at no kinship, as a share of the actions' mean span
    resemblance_floor: float
    score_noise: float  # and what it gains, as a share of the expected gain
    resemblance_noise: float
    pooling: float  # clips' worth of belief that an action's span is the others'
    clarity_width: float  # of its logarithm
    resemblance_clarity: float  # the power of the clarity that counts in a resemblance


PRIORS = ActionPriors(**tomllib.loads(Path(__file__).with_name("priors.toml").read_text()))


@dataclass(frozen=True, eq=False)
class Scale:
    """`base` is each measure's value for unrelated motion, and `span` what each action's own clips gain over that.

    A measure without a span, as resemblance is in a model of format 1, is left out.
    """

    base: np.ndarray  # (measure,)
    span: np.ndarray  # (action, measure)
    priors: ActionPriors = PRIORS

    @classmethod
    def learn(cls, matches: np.ndarray, truth: np.ndarray, priors: ActionPriors = PRIORS) -> Self:
        """From the (clip, action, measure) matches of training clips, each of which was held out."""
        is_own = truth[:, None] == np.arange(matches.shape[1])
        clips = is_own.sum(0)[:, None]
        base = np.median(matches[~is_own], axis=0)
        gain = np.einsum("ca,cam->am", is_own, matches) / clips - base
        span = (clips * gain + priors.pooling * gain.mean(0)) / (clips + priors.pooling)
        return cls(base, np.maximum(span, LEAST_SPAN * matches.std((0, 1))), priors)

    @classmethod
    def from_dataset(cls, saved: xr.Dataset) -> Self:
        """Formats 1 and 2 have only the `least` evidence of a taught action: its score plus `worth` of resemblance."""
        if "span" in saved:
            return cls(saved["base"].values, saved["span"].values)
        whole = np.abs(saved["least"].values) / DOUBTFUL_KINSHIP
        if "worth" not in saved:
            return cls(np.zeros(2), np.outer(whole, [1, 0]))
        return cls(np.zeros(2), np.column_stack([whole, whole / saved["worth"].values]) / 2)

    def variables(self) -> dict[str, tuple]:
        return {"base": ("measure", self.base), "span": (("action", "measure"), self.span)}

    @property
    def is_used(self) -> np.ndarray:
        return self.span.min(0) > 0

    @property
    def log_shown(self) -> np.ndarray:
        """The prior of each action, and last of an untaught one."""
        return np.log(np.append(np.ones(len(self.span)), UNTAUGHT) / (len(self.span) + UNTAUGHT))

    @cached_property
    def log_kinship(self) -> np.ndarray:
        return log_softmax(-self.priors.kinship_decay * KINSHIPS[:-1])

    @cached_property
    def log_clarity(self) -> np.ndarray:
        return log_softmax(-((np.log(CLARITIES) / self.priors.clarity_width) ** 2) / 2)

    @property
    def shares(self) -> np.ndarray:
        """(clarity, kinship, measure): of an action's span, that a clip is expected to gain."""
        return (CLARITIES[:, None] ** [1, self.priors.resemblance_clarity])[:, None] * KINSHIPS[:, None]

    @property
    def noises(self) -> np.ndarray:
        """The floor of each measure's deviation, as a share of the mean span; and its growth with the gain."""
        priors = self.priors
        return np.array(
            [[priors.score_floor, priors.resemblance_floor], [priors.score_noise, priors.resemblance_noise]]
        )

    def log_joint(self, matches: np.ndarray) -> np.ndarray:
        """(clip, shown), of (clip, action, measure) matches and each action or, last, an untaught one."""
        gain = (self.shares[:, :, None] * self.span)[..., self.is_used]
        floor, growth = self.noises[:, self.is_used]
        deviation = floor * self.span.mean(0)[self.is_used] + growth * gain
        errors = ((matches - self.base)[:, None, None, :, self.is_used] - gain) / deviation
        log_peak = gammaln((FREEDOM + 1) / 2) - gammaln(FREEDOM / 2) - np.log(np.sqrt(FREEDOM * np.pi) * deviation)
        density = (log_peak - (FREEDOM + 1) / 2 * np.log1p(errors**2 / FREEDOM)).sum(-1)
        other = logsumexp(density[:, :, :-1] + self.log_kinship[:, None], axis=2)  # (clip, clarity, action)
        ratios = np.pad(density[:, :, -1] - other, ((0, 0), (0, 0), (0, 1)))
        return logsumexp(ratios + (other.sum(2) + self.log_clarity)[..., None], axis=1) + self.log_shown

    def log_odds_of_a_class(self, matches: np.ndarray) -> np.ndarray:
        log_joint = self.log_joint(matches)
        return logsumexp(log_joint[:, :-1], axis=1) - log_joint[:, -1]
