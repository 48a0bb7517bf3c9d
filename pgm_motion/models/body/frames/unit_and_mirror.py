"""A recording's unit and mirror, against a model's: their prior, and their posterior in `temporal.framed`.

The frames of one person err alike. So the framing, like a tracklet's name, is that of any one frame that has a body.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

import numpy as np
import xarray as xr
from scipy.special import logsumexp, softmax

from pgm_motion.models.body.frames.zooms import nearest_unit
from pgm_motion.models.scene import Scene

SAME_UNIT = 0.8
OTHER_UNIT = 0.01  # each power of ten, or inches
OTHER_ZOOM = 0.00125  # each of some eighty steps between those
MIRRORED = 0.1  # each axis


class UnitAndMirror(NamedTuple):
    unit: float
    mirrored: tuple[bool, bool] | None

    def over(self, given: Scene) -> Scene:
        return Scene(unit=self.unit, mirrored=self.mirrored).over(given)

    @property
    def prior(self) -> float:
        other = OTHER_UNIT if np.isclose(self.unit, nearest_unit(self.unit), rtol=1e-6, atol=0) else OTHER_ZOOM
        axes = [MIRRORED if is_turned else 1 - MIRRORED for is_turned in self.mirrored or ()]
        return float(np.prod([SAME_UNIT if self.unit == 1 else other, *axes]))


class FramingPosterior(NamedTuple):
    """Those that a search has met. All others count as showing no body."""

    options: list[UnitAndMirror]
    log_odds: np.ndarray  # (sampled frame, framing), of a body against clutter alone

    @classmethod
    def weighed(cls, options: Iterable[UnitAndMirror], log_odds: Callable[[UnitAndMirror], np.ndarray]) -> Self:
        distinct = list(dict.fromkeys(options))
        if len(distinct) == 1:
            return cls(distinct, np.zeros((1, 1)))
        return cls(distinct, np.column_stack([log_odds(framing) for framing in distinct]).astype(float))

    @property
    def prior(self) -> np.ndarray:
        return np.array([framing.prior for framing in self.options])

    @property
    def log_evidence(self) -> np.ndarray:
        """Of each frame, against clutter alone, with or without a body at even odds."""
        return np.logaddexp(0, logsumexp(self.log_odds, axis=1, b=self.prior))

    def probability(self) -> np.ndarray:
        return softmax(logsumexp(self.log_odds - self.log_evidence[:, None], axis=0) + np.log(self.prior))

    def ranked(self) -> list[UnitAndMirror]:
        """The likeliest first."""
        return [self.options[number] for number in np.argsort(-self.probability(), kind="stable")]

    def to_dataset(self) -> xr.Dataset:
        units, mirrors = zip(*self.options, strict=True)
        variables: dict[str, tuple] = {
            "unit": ("framing", list(units)),
            "probability": ("framing", self.probability()),
            "log_odds": (("sampled_frame", "framing"), self.log_odds),
        }
        if mirrors[0]:
            variables["mirrored"] = ("framing", "axis"), np.array(mirrors)
        return xr.Dataset(variables)

    @classmethod
    def from_dataset(cls, saved: xr.Dataset) -> Self:
        units = saved["unit"].values.tolist()
        mirrors = [(x, y) for x, y in saved["mirrored"].values.tolist()] if "mirrored" in saved else [None] * len(units)
        return cls(list(map(UnitAndMirror, units, mirrors)), saved["log_odds"].values)
