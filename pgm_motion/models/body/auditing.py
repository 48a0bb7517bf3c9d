"""Doubting the names that a recording comes with."""

import pandas as pd

from pgm_motion.data.readers import RecordingLike, read
from pgm_motion.errors import InputError
from pgm_motion.models.body.body_inference import infer_body
from pgm_motion.models.body.fitted_body import FittedBody
from pgm_motion.models.body.frames.recipe import Search
from pgm_motion.models.body.results.disagreements import disagreements
from pgm_motion.models.scene import Scene

MOST_LISTED = 5


def audit(fitted: FittedBody, recording: RecordingLike, *, seed: int = 0) -> pd.DataFrame:
    """Which of a labeled recording's names are probably wrong.

    Each row doubts the frames from `start` up to `stop` of one `label`, with the `probability` that it is wrong there.
    `suggested` is the better name, or empty if the point is no part.
    """
    if not isinstance(fitted, FittedBody):
        raise InputError(f"audit takes a fitted body, not a {type(fitted).__name__}")
    points = read(recording)
    if not set(points.parts) & set(fitted.parts):
        raise InputError(f"{points.name} has none of the model's names, so there is nothing to audit; use `label`")
    posterior = infer_body(
        fitted,
        points,
        recipe=Search(),
        given=Scene(),
        single_frames=False,
        keeps_names=False,
        peers=(),
        draws=0,
        seed=seed,
    )
    return disagreements(posterior, points)
