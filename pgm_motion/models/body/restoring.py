"""Opening a saved body, of whichever invariance."""

from dataclasses import replace

import xarray as xr

from pgm_motion.models.body.fitted_body import FittedBody, header_of
from pgm_motion.models.body.frames.gaussian.gaussian_body import GaussianBody
from pgm_motion.models.body.lapses import Lapses
from pgm_motion.models.body.markers.marker_body import rigid_class
from pgm_motion.posterior.groups import group


def restore(tree: xr.DataTree) -> FittedBody:
    declaration, _, dimensions = header_of(tree)
    kind = rigid_class(dimensions) if declaration.invariance == "rigid" else GaussianBody
    lapses = Lapses(**{name: float(tree[name]) for name in Lapses._fields if name in tree})
    return replace(kind.from_tree(tree), lapses=lapses)


def model_of(posterior: xr.DataTree) -> FittedBody:
    group(posterior, "labels")  # which says so if it is not of a body
    return restore(posterior.children["model"])
