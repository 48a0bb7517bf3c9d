"""Opening a saved body, of whichever invariance."""

from dataclasses import replace

import xarray as xr

from pgm_motion.models.body.fitted import FittedBody
from pgm_motion.models.body.frames.gaussian.fitted import GaussianBody
from pgm_motion.models.body.frames.rigid.fitted import RigidBody
from pgm_motion.models.body.lapses import Lapses
from pgm_motion.models.fitted import saved_settings
from pgm_motion.posterior.groups import group


def restore(tree: xr.DataTree) -> FittedBody:
    kind = RigidBody if saved_settings(tree)["invariance"] == "rigid" else GaussianBody
    lapses = Lapses(**{name: float(tree[name]) for name in Lapses._fields if name in tree})
    return replace(kind.from_tree(tree), lapses=lapses)


def model_of(posterior: xr.DataTree) -> FittedBody:
    group(posterior, "labels")  # which says so if it is not of a body
    return restore(posterior.children["model"])
