"""Summing out whether a frame's body is behind something, which hides its parts together."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from pgm_motion.data.frames import Frames
from pgm_motion.models.body.labeling.summary import Draws, Summary
from pgm_motion.models.scene import MOST_DETECTION, CompleteScene
from pgm_motion.ops.indices import MISSING

NEGLIGIBLE = 1e-3  # the chance that a body which was found is occluded, under which its frame is not searched again


def over_occlusion(
    infer: Callable[[Frames, bool], Summary],
    frames: Frames,
    scene: CompleteScene,
    parts: list[str],
    rng: np.random.Generator,
) -> Summary:
    """`infer` gives the posterior of some frames, given whether their bodies are occluded."""
    summary = infer(frames, False)
    if not scene.occlusion:
        return summary
    is_seen = summary.best != MISSING
    in_view, occluded = (each.detection_rates(parts).clip(max=MOST_DETECTION) for each in (scene, scene.occluded()))
    ratio = np.where(is_seen, occluded / in_view, (1 - occluded) / (1 - in_view))
    log_prior_odds = np.log(scene.occlusion) - np.log1p(-scene.occlusion)
    again = (summary.log_odds < 0) | (np.log(ratio).sum(1) + log_prior_odds > np.log(NEGLIGIBLE))
    if again.any():
        behind = infer(frames.take(np.flatnonzero(again)), True)
        _mix(summary, behind._replace(log_odds=behind.log_odds + log_prior_odds), again, frames.counts, rng)
    return summary._replace(log_odds=summary.log_odds + np.log1p(-scene.occlusion))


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
    for name in Draws._fields:
        drawn = getattr(other.draws, name)[frame, chain, draw]
        getattr(summary.draws, name)[np.flatnonzero(chosen)[frame], chain, draw] = drawn
