"""Choosing how to label a recording: a trial of markers as a whole, and all else frame by frame."""

import json
from collections.abc import Sequence
from dataclasses import replace

import xarray as xr

from pgm_motion.data.recording import Recording
from pgm_motion.errors import InputError
from pgm_motion.models.body.fitted_body import FittedBody
from pgm_motion.models.body.frames.frame_by_frame import label_recording
from pgm_motion.models.body.frames.recipe import Recipe
from pgm_motion.models.body.markers.marker_body import MarkerBody
from pgm_motion.models.body.markers.session import Peer
from pgm_motion.models.body.results.frames_tree import body_tree
from pgm_motion.models.body.results.trial_tree import trial_tree
from pgm_motion.models.body.trial import TrialJob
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
    memo: dict | None = None,
) -> xr.DataTree:
    """A `memo` keeps what later calls on the same points can use. The tree records how to infer it again."""
    asked = {"given": given.model_dump(exclude_none=True), "single_frames": single_frames, "seed": seed}
    trial = None
    if isinstance(fitted, MarkerBody) and not single_frames:
        job = TrialJob(fitted, recording, given, keeps_names, peers, min(draws or USUAL_DRAWS, MOST_DRAWS), seed)
        trial = (job if memo is None else replace(job, memo=memo)).label()
    if trial:
        if unused := sorted(set(given.model_dump(exclude_none=True)) - OF_TRIALS):
            raise InputError(f"{recording.name}: a whole trial infers its own {unused[0]}; that is for single frames")
        tree = trial_tree(trial, recipe, with_draws=draws != 0)
    else:
        labeling = label_recording(
            fitted,
            recording,
            recipe,
            given,
            single_frames=single_frames,
            keeps_names=keeps_names,
            draws=draws,
            seed=seed,
        )
        tree = body_tree(labeling, recipe, seed)
    tree.attrs["asked"] = json.dumps(asked)
    tree.attrs |= {"rate": rate} if (rate := recording.rate()) else {}
    return tree
