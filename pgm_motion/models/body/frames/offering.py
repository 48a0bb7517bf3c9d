"""The labelings that a search finds, as candidates for the general kernel."""

import numpy as np
from scipy.special import logit

from pgm_motion.inference.chains.candidates import Candidates
from pgm_motion.models.body.displays import Displays
from pgm_motion.models.body.fitted_body import FittedBody
from pgm_motion.models.body.frames.recipe import Problem, Search
from pgm_motion.models.scene import CompleteScene

MOST_CANDIDATES = 48  # of a frame
FLATTENING = 0.8  # of their scores, since the model that weighs them may be another than the body's own
WIDENING = 1.1


def candidates_in(fitted: FittedBody, scene: CompleteScene, displays: Displays, frames: np.ndarray) -> Candidates:
    """For each of these frames: its likeliest labelings, and then no body, in each of any phases."""
    displays = displays.take(np.isin(np.arange(len(displays.origin)), frames))
    families = fitted.families(scene)
    found = Search().find(Problem(fitted, families, families, displays))
    ranked = np.lexsort((-found.score, found.frame))
    first = np.searchsorted(found.frame, np.arange(len(displays.origin) + 1))
    place = first[:-1, None] + np.arange(MOST_CANDIDATES)
    row = ranked[np.minimum(place, first[1:, None] - 1)]
    weights = fitted.weights if fitted.has_globals else np.ones(1)

    def joined(with_body: np.ndarray, without: np.ndarray | float) -> np.ndarray:
        return np.concatenate([with_body, np.broadcast_to(without, (len(row), len(weights), *with_body.shape[2:]))], 1)

    score = np.where(place < first[1:, None], found.score[row], -np.inf)
    log_weight = FLATTENING * joined(score, np.log(weights) - logit(scene.presence))
    values = {"present": joined(np.ones(row.shape), 0)}
    values |= {f"label_{name}": joined(found.labels[row, part] + 1, 0) for part, name in enumerate(fitted.parts)}
    if not fitted.has_globals:
        return Candidates(log_weight, values, {})
    values["phase"] = joined(found.phase[row], np.arange(len(weights)))
    mean = joined(found.mean[row], 0)
    deviation = WIDENING * np.sqrt(joined(found.covariance.diagonal(0, 1, 2)[row], displays.variance[:, None]))
    values |= {"centroid": mean[..., :-2], "scale": 1 + mean[..., -2], "speed": 1 + mean[..., -1]}
    deviations = {"centroid": deviation[..., :-2], "scale": deviation[..., -2], "speed": deviation[..., -1]}
    return Candidates(log_weight, values, deviations)
