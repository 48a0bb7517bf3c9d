"""A rigid body in 3D, whose distances hold through a recording, so that a trial can be labeled as a whole."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr

from pgm_motion.data.netcdf import stamp
from pgm_motion.models.body.fitted_body import header_of
from pgm_motion.models.body.frames.rigid.rigid_body import SHAPE_DIMS, RigidBody
from pgm_motion.models.body.markers.sets import MarkerSet, recognised
from pgm_motion.models.body.markers.template import Template
from pgm_motion.ops.distances import pair_distances

SPACINGS = 2.5  # from a marker to the nearest other, that make up the radius of a person's legs


def rigid_class(dimensions: int) -> type[RigidBody]:
    return MarkerBody if dimensions == 3 else RigidBody


@dataclass(frozen=True, eq=False, repr=False)
class MarkerBody(RigidBody):
    """A trial is labeled by its `poses` and its `markers`, and a lone frame as by any rigid body."""

    markers: MarkerSet = field(default=MarkerSet(), kw_only=True)  # what is known of its parts

    @cached_property
    def reach(self) -> float:
        """The length that a trial's program calls a radius. On a body of few markers, their spacing sets it."""
        distances = pair_distances(self.poses)[0] + np.diag(np.full(len(self.parts), np.inf))
        return max(self.radius, SPACINGS * float(np.nanmedian(np.nanmin(distances, axis=1))))

    @cached_property
    def template(self) -> Template:
        return Template.of(self.poses / self.reach, self.parts, self.markers)

    def rename(self, names: Mapping[str, str]) -> Self:
        renamed = super().rename(names)
        return replace(renamed, markers=self.markers.renamed(dict(zip(self.parts, renamed.parts, strict=True))))

    def parameters(self) -> xr.DataTree:
        tree = super().parameters()
        tree.attrs["markers"] = self.markers.model_dump_json()
        return tree

    def poses_tree(self) -> xr.DataTree:
        """The model without its `shape`, which is a hundred times the size of the rest."""
        return stamp(xr.DataTree(self.to_tree().to_dataset().drop_vars(SHAPE_DIMS)), "body")

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> Self:
        declaration, parts, _ = header_of(tree)
        markers = MarkerSet(**json.loads(tree.attrs["markers"])) if "markers" in tree.attrs else recognised(parts)
        if "order" in tree.data_vars:
            return replace(super().from_tree(tree), markers=markers)
        poses = tree["poses"].to_numpy()  # a trial's posterior holds only what labeled it
        return replace(cls.learn(declaration, parts, poses), poses=poses, markers=markers)
