"""Opening a saved body, of whichever invariance."""

import xarray as xr

from pgm_motion.models.body.fitted import FittedBody
from pgm_motion.models.body.gaussian.fitted import GaussianBody
from pgm_motion.models.body.rigid.fitted import RigidBody
from pgm_motion.models.fitted import saved_settings
from pgm_motion.posterior.groups import group


def restore(tree: xr.DataTree) -> FittedBody:
    return (RigidBody if saved_settings(tree)["invariance"] == "rigid" else GaussianBody).from_tree(tree)


def model_of(posterior: xr.DataTree) -> FittedBody:
    group(posterior, "labels")  # which says so if it is not of a body
    return restore(posterior.children["model"])
