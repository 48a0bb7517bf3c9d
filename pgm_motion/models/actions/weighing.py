"""From a clip's matches to what it shows: the numbers of `ActionProgram`, and its exact posterior in NumPy."""

import tomllib
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import xarray as xr
from scipy.special import gammaln, log_softmax, logsumexp, softmax

MEASURES = ("score", "resemblance")
KINSHIPS = np.arange(11) / 10  # of a motion to an action. The last is that of the action itself
CLARITIES = np.array([0.0, 0.25, 0.5, 0.65, 0.8, 1.0, 1.25])  # of a clip in one measure, against those in training
CLARITY_PAIRS = np.array(list(product(CLARITIES, repeat=len(MEASURES))))
SPOILED = 0.1  # the share of clips whose measures have any clarities, as with noise or a low frame rate
FREEDOM = 8.0
UNTAUGHT = 3.0  # how many of the taught actions all the others together are as likely as
LEAST_SPAN = 0.1  # of a measure's deviation over all training matches
USUAL_KINSHIP = 0.1  # between the Weizmann actions. It counts as one more pair of the taught ones
KINSHIP_POOLING = 9.0  # other actions' worth of belief that an action's kinship is that of all
DOUBTFUL_KINSHIP = 0.6  # at which the program is about evenly in doubt


class ActionPriors(NamedTuple):
    kinship_ratio: float  # of an unknown motion's usual kinship to an action, over that between the taught ones
    score_floor: float  # the deviation at no kinship, as a share of the span, at the usual kinship
    resemblance_floor: float
    score_noise: float  # and what it gains, as a share of the expected gain
    resemblance_noise: float
    pooling: float  # clips' worth of belief that an action's span is the others'
    clarity_width: float


PRIORS = ActionPriors(**tomllib.loads(Path(__file__).with_name("priors.toml").read_text()))


@dataclass(frozen=True, eq=False)
class Scale:
    """`base` is each measure's value for unrelated motion, and `span` what each action's own clips gain over that.

    A measure without a span, as resemblance is in a model of format 1, is left out.
    """

    base: np.ndarray  # (measure,)
    span: np.ndarray  # (action, measure)
    kinship: np.ndarray  # (action,), the usual one of the other taught actions to it
    priors: ActionPriors = PRIORS
    variants: np.ndarray | None = None  # (variant, action, measure), draws of the span

    @classmethod
    def learn(cls, matches: np.ndarray, truth: np.ndarray, priors: ActionPriors = PRIORS) -> Self:
        """From the (clip, action, measure) matches of training clips, each of which was held out."""
        is_own = truth[:, None] == np.arange(matches.shape[1])
        clips = is_own.sum(0)[:, None]
        base = np.median(matches[~is_own], axis=0)
        gain = np.einsum("ca,cam->am", is_own, matches) / clips - base
        span = (clips * gain + priors.pooling * gain.mean(0)) / (clips + priors.pooling)
        span = np.maximum(span, LEAST_SPAN * matches.std((0, 1)))
        shares = np.einsum("cs,cam->sam", is_own / clips.T, matches - base) / np.where(span > 0, span, np.inf)
        actions = len(span)
        totals = shares.mean(2).clip(0, 1).sum(0, where=~np.eye(actions, dtype=bool))
        usual = (totals.sum() + USUAL_KINSHIP) / (actions * (actions - 1) + 1)
        return cls(base, span, (totals + KINSHIP_POOLING * usual) / (actions - 1 + KINSHIP_POOLING), priors)

    @classmethod
    def from_dataset(cls, saved: xr.Dataset) -> Self:
        """Formats 1 and 2 have only the `least` evidence of a taught action: its score plus `worth` of resemblance."""
        if "span" in saved:
            variants = saved["span_variants"].values if "span_variants" in saved else None
            return cls(saved["base"].values, saved["span"].values, saved["kinship"].values, variants=variants)
        whole = np.abs(saved["least"].values) / DOUBTFUL_KINSHIP
        kinship = np.full(len(whole), USUAL_KINSHIP)
        if "worth" not in saved:
            return cls(np.zeros(2), np.outer(whole, [1, 0]), kinship)
        return cls(np.zeros(2), np.column_stack([whole, whole / saved["worth"].values]) / 2, kinship)

    def variables(self) -> dict[str, tuple]:
        drawn = {} if self.variants is None else {"span_variants": (("variant", "action", "measure"), self.variants)}
        return drawn | {
            "base": ("measure", self.base),
            "span": (("action", "measure"), self.span),
            "kinship": ("action", self.kinship),
        }

    @property
    def spans(self) -> np.ndarray:
        """(variant, action, measure), all equally likely."""
        return self.span[None] if self.variants is None else self.variants

    @property
    def is_used(self) -> np.ndarray:
        return self.span.min(0) > 0

    @property
    def log_shown(self) -> np.ndarray:
        """The prior of each action, and last of an untaught one."""
        return np.log(np.append(np.ones(len(self.span)), UNTAUGHT) / (len(self.span) + UNTAUGHT))

    @cached_property
    def log_kinship(self) -> np.ndarray:
        """(action, kinship)."""
        return log_softmax(-KINSHIPS[:-1] / (self.priors.kinship_ratio * self.kinship[:, None]), axis=1)

    @cached_property
    def log_clarity(self) -> np.ndarray:
        """Of each row of `CLARITY_PAIRS`. In a clip that is not spoiled, both are near one."""
        usual = softmax(-(((CLARITY_PAIRS - 1) / self.priors.clarity_width) ** 2).sum(1) / 2)
        return np.log((1 - SPOILED) * usual + SPOILED / len(CLARITY_PAIRS))

    @property
    def noises(self) -> np.ndarray:
        """The floor of each measure's deviation, as a share of the span; and its growth with the gain."""
        priors = self.priors
        floors = np.sqrt(self.kinship.mean() / USUAL_KINSHIP) * np.array([priors.score_floor, priors.resemblance_floor])
        return np.array([floors, [priors.score_noise, priors.resemblance_noise]])

    def log_joint(self, matches: np.ndarray) -> np.ndarray:
        """(clip, shown), of (clip, action, measure) matches and each action or, last, an untaught one."""
        return logsumexp([self._log_joint_at(span, matches) for span in self.spans], axis=0) - np.log(len(self.spans))

    def _log_joint_at(self, span: np.ndarray, matches: np.ndarray) -> np.ndarray:
        gain = np.outer(CLARITIES, KINSHIPS)[..., None, None] * span
        floor, growth = self.noises
        deviation = np.where(self.is_used, floor * span + growth * gain, 1.0)
        errors = ((matches - self.base)[:, None, None] - gain) / deviation
        log_peak = gammaln((FREEDOM + 1) / 2) - gammaln(FREEDOM / 2) - np.log(np.sqrt(FREEDOM * np.pi) * deviation)
        by_measure = np.where(self.is_used, log_peak - (FREEDOM + 1) / 2 * np.log1p(errors**2 / FREEDOM), 0.0)
        density = by_measure[:, :, None, ..., 0] + by_measure[:, None, ..., 1]
        density = density.reshape(len(matches), len(CLARITY_PAIRS), *gain.shape[1:3])
        other = logsumexp(density[:, :, :-1] + self.log_kinship.T, axis=2)  # (clip, both clarities, action)
        ratios = np.pad(density[:, :, -1] - other, ((0, 0), (0, 0), (0, 1)))
        return logsumexp(ratios + (other.sum(2) + self.log_clarity)[..., None], axis=1) + self.log_shown

    def log_odds_of_a_class(self, matches: np.ndarray) -> np.ndarray:
        log_joint = self.log_joint(matches)
        return logsumexp(log_joint[:, :-1], axis=1) - log_joint[:, -1]
