"""Opening a saved body, of whichever invariance."""

import xarray as xr

from pgm_motion.models.body.fitted import FittedBody, header_of
from pgm_motion.models.body.gaussian.fitted import GaussianBody
from pgm_motion.models.body.rigid.fitted import RigidBody


def restore(dataset: xr.Dataset) -> FittedBody:
    """The fitted model that `to_dataset` stored."""
    rigid = header_of(dataset)[0].invariance == "rigid"
    return RigidBody.from_dataset(dataset) if rigid else GaussianBody.from_dataset(dataset)
