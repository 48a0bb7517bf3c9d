"""Choosing how to label a recording: a trial of markers as a whole, and all else frame by frame."""

from collections.abc import Sequence

import xarray as xr

from pgm_motion.data.recording import Recording
from pgm_motion.errors import InputError
from pgm_motion.models.body.fitted import FittedBody
from pgm_motion.models.body.frames.labeling import label_recording
from pgm_motion.models.body.frames.recipe import Recipe
from pgm_motion.models.body.markers.session import Peer
from pgm_motion.models.body.results.tree import body_tree
from pgm_motion.models.body.results.trial_tree import trial_tree
from pgm_motion.models.body.trial import TrialJob, labels_whole_trials
from pgm_motion.models.scene import Scene
from pgm_motion.posterior.groups import USUAL_DRAWS

MOST_DRAWS = 100 * USUAL_DRAWS
OF_TRIALS = {"bodies", "unit", "likeness"}  # the scene's settings that a trial's program has a use for


def infer_body(
    fitted: FittedBody,
    recording: Recording,
    *,
    recipe: Recipe,
    given: Scene,
    single_frames: bool,
    keeps_names: bool,
    peers: Sequence[Peer],
    draws: int | None,
    seed: int,
) -> xr.DataTree:
    trial = None
    if labels_whole_trials(fitted) and not single_frames:
        trial = TrialJob(
            fitted, recording, given, keeps_names, peers, min(draws or USUAL_DRAWS, MOST_DRAWS), seed
        ).label()
    if trial:
        if unused := sorted(set(given.model_dump(exclude_none=True)) - OF_TRIALS):
            raise InputError(f"{recording.name}: a whole trial infers its own {unused[0]}; that is for single frames")
        return trial_tree(trial, recipe, with_draws=draws != 0)
    labeling = label_recording(
        fitted, recording, recipe, given, single_frames=single_frames, keeps_names=keeps_names, draws=draws, seed=seed
    )
    return body_tree(labeling, recipe, seed)
