"""Summing out whether a frame's body is behind something, which hides its parts together."""

from typing import Any

import numpy as np
from scipy.special import expit, logit

from pgm_motion.models.body.displays import Displays
from pgm_motion.models.body.fitted_body import FittedBody
from pgm_motion.models.body.frames.recipe import Problem, Recipe
from pgm_motion.models.body.frames.summary import FrameDraws, Summary
from pgm_motion.models.scene import CompleteScene
from pgm_motion.ops.indices import MISSING

NEGLIGIBLE = 1e-3  # the chance that a body which was found is occluded, under which its frame is not searched again


class RecipeInScene:
    """A recipe for one body in one scene, with the families of a body in view and of one that is occluded."""

    def __init__(self, recipe: Recipe, fitted: FittedBody, scene: CompleteScene) -> None:
        self.recipe = recipe
        self.fitted = fitted
        self.scene = scene
        self.in_view = self._families(scene)
        self.occluded = self._families(scene.occluded()) if scene.occlusion else self.in_view

    def run(self, displays: Displays, tracklet: np.ndarray | None, draws: int, rng: np.random.Generator) -> Summary:
        several = self.scene.bodies > 1
        weights = self.scene.count_weights(self.fitted.parts)
        summary = self.recipe.run(Problem(self.fitted, *self.in_view, displays, tracklet, several, weights), draws, rng)
        if not self.scene.occlusion:
            return summary
        log_prior_odds = logit(self.scene.occlusion)
        again = (summary.log_odds < 0) | (self._log_ratio(summary.best) + log_prior_odds > np.log(NEGLIGIBLE))
        if again.any():
            problem = Problem(self.fitted, *self.occluded, displays.take(again), None, several)
            behind = self.recipe.run(problem, draws, rng)
            behind = behind._replace(log_odds=behind.log_odds + log_prior_odds)
            _mix(summary, behind, again, np.diff(displays.start), rng)
        return summary._replace(log_odds=summary.log_odds + np.log1p(-self.scene.occlusion))

    def _families(self, scene: CompleteScene) -> tuple[Any, Any]:
        families = self.fitted.families(scene)
        return families, self.fitted.placing(scene) or families

    def _log_ratio(self, labels: np.ndarray) -> np.ndarray:
        """Of each frame's body showing just these parts, if it is occluded against if it is in view."""
        in_view = self.scene.detection_rates(self.fitted.parts)
        occluded = self.scene.occluded().detection_rates(self.fitted.parts)
        return np.log(np.where(labels != MISSING, occluded / in_view, (1 - occluded) / (1 - in_view))).sum(1)


def _mix(summary: Summary, other: Summary, chosen: np.ndarray, counts: np.ndarray, rng: np.random.Generator) -> None:
    """Add to the chosen frames of a summary, in place, another set of labelings of those frames."""
    share = expit(other.log_odds - summary.log_odds[chosen])[:, None]
    points = chosen.repeat(counts)
    summary.log_odds[chosen] = np.logaddexp(summary.log_odds[chosen], other.log_odds)
    summary.marginal[points] += share.repeat(counts[chosen], 0) * (other.marginal - summary.marginal[points])
    summary.phase[chosen] += share * (other.phase - summary.phase[chosen])
    gap = other.mean - summary.mean[chosen]
    variance = (1 - share) * (summary.deviation[chosen] ** 2 + share * gap**2) + share * other.deviation**2
    summary.mean[chosen] += share * gap
    summary.deviation[chosen] = np.sqrt(variance)
    summary.best[chosen] = np.where(share > 0.5, other.best, summary.best[chosen])
    summary.converged[chosen] &= other.converged
    frame, chain, draw = np.nonzero(rng.random(other.draws.phase.shape) < share[..., None])
    for name in FrameDraws._fields:
        drawn = getattr(other.draws, name)[frame, chain, draw]
        getattr(summary.draws, name)[np.flatnonzero(chosen)[frame], chain, draw] = drawn
