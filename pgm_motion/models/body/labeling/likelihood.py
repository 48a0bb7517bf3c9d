"""The pointwise likelihood of a body's program, for ArviZ."""

import numpy as np
import torch

from pgm_motion.models.body.labeling.recipe import Problem, Search
from pgm_motion.models.body.program import BodyProgram, Observed


def body_log_likelihood(program: BodyProgram, observed: Observed) -> np.ndarray:
    """Each frame's log likelihood, with all of its latent sites summed out by the default search."""
    problem = Problem(program.fitted, program.families, program.families, observed.displays)
    log_odds = Search().run(problem, 0, np.random.default_rng(0)).log_odds
    presence = torch.tensor(program.scene.presence, dtype=torch.float64)
    return (observed.without_body + torch.logaddexp((-presence).log1p(), presence.log() + log_odds)).numpy()
