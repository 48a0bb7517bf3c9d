"""Choosing how to label a recording: a trial of markers as a whole, and all else frame by frame."""

import warnings
from collections.abc import Sequence

import xarray as xr

from pgm_motion.data.recording import Recording
from pgm_motion.models.body.fitted import FittedBody
from pgm_motion.models.body.frames.labeling import label_recording
from pgm_motion.models.body.frames.recipe import Recipe
from pgm_motion.models.body.frames.verdicts import LabelUse
from pgm_motion.models.body.markers.labeling import label_trial, labels_whole_trials
from pgm_motion.models.body.markers.sharing import Peer
from pgm_motion.models.body.results.tree import body_tree
from pgm_motion.models.body.results.trial_tree import trial_tree
from pgm_motion.models.scene import Scene

OF_TRIALS = {"bodies", "unit", "likeness"}  # the scene's settings that a trial's program has a use for


def infer_body(
    fitted: FittedBody,
    recording: Recording,
    *,
    recipe: Recipe,
    given: Scene,
    single_frames: bool,
    use: LabelUse,
    peers: Sequence[Peer],
    draws: int | None,
    seed: int,
) -> xr.DataTree:
    trial = None
    if labels_whole_trials(fitted) and not single_frames:
        trial = label_trial(fitted, recording, given, use, peers, seed)
    if trial:
        if unused := sorted(set(given.model_dump(exclude_none=True)) - OF_TRIALS):
            warnings.warn(f"a whole trial infers its own {unused[0]}; that setting is for single frames", stacklevel=2)
        return trial_tree(trial, recipe, draws, seed)
    labeling = label_recording(
        fitted, recording, recipe, given, single_frames=single_frames, use=use, draws=draws, seed=seed
    )
    return body_tree(labeling, recipe, seed)
