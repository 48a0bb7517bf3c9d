"""What the search of single frames says of a trial's tracks. It knows how limbs lie, if training showed them move."""

import numpy as np

from pgm_motion.data.frames import Frames
from pgm_motion.models.body.frames.blocks import run_recipe
from pgm_motion.models.body.frames.recipe import Search
from pgm_motion.models.body.frames.rigid.fitted import RigidBody
from pgm_motion.models.body.frames.rigid.scenes import TOLERANCES
from pgm_motion.models.body.markers.template import Template
from pgm_motion.models.scene import Scene
from pgm_motion.ops.indices import MISSING

FRAMES = 6
WHOLE = 0.85  # of the parts or of the tracks: a frame that names fewer has lost a limb, and is not heeded
DOUBTED = 0.1  # the likelihood of a name that no frame gives, beside one that all do
MOVING = 0.03  # radii: the usual spread of a distance in training, above which that showed how the body moves


def frame_hints(fitted: RigidBody, poses: np.ndarray) -> np.ndarray:
    """(hint, track) parts, or MISSING, from a few of these (frame, track, axis) poses in radii."""
    seen = np.isfinite(poses[..., 0])
    stretches = np.array_split(np.arange(len(poses)), min(FRAMES, len(poses)))
    chosen = [stretch[seen[stretch].sum(1).argmax()] for stretch in stretches]
    frame, track = np.nonzero(seen[chosen])
    start = np.searchsorted(frame, np.arange(len(chosen) + 1))
    frames = Frames(start, fitted.reach * poses[chosen][frame, track], track)
    scene = Scene(detection=0.85, clutter=1.0, tolerance=TOLERANCES[2]).over(fitted.usual_scene())
    best = run_recipe(Search(), fitted, frames, scene, bursts=False).summary.best
    hints = np.full((len(chosen), poses.shape[1]), MISSING)
    hint, part = np.nonzero(best != MISSING)
    hints[hint, track[start[hint] + best[hint, part]]] = part
    return hints


def hinted_labels(hints: np.ndarray, template: Template) -> np.ndarray:
    """(track, part + 1) log likelihoods: the frames' names as one noisy observation, however many frames agree."""
    tracks = hints.shape[1]
    parts = len(template.distance)
    whole = hints[(hints != MISSING).sum(1) >= WHOLE * min(parts, tracks)]
    if np.nanmedian(template.variance) < MOVING**2 or not len(whole):
        return np.zeros((tracks, parts + 1))
    shares = (whole[..., None] == np.arange(parts + 1)).sum(0) / len(hints)
    return np.log1p(shares / DOUBTED)
