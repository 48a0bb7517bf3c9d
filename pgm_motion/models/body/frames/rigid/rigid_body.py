"""A fitted body with rigid invariance."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xarray as xr

from pgm_motion.data.frames import Frames
from pgm_motion.errors import InputError
from pgm_motion.models.body.body_declaration import Body
from pgm_motion.models.body.displays import Displays
from pgm_motion.models.body.fitted_body import FittedBody, header_of
from pgm_motion.models.body.frames.rigid.rigid_families import USUAL_TOLERANCE, RigidFamilies, Tolerance, build_rigid
from pgm_motion.models.body.frames.rigid.rigid_search import search_rigid
from pgm_motion.models.body.frames.rigid.shape import Shape, learn_shape
from pgm_motion.models.body.graphs import Parents
from pgm_motion.models.body.hypotheses import Effort, Hypotheses
from pgm_motion.models.scene import CompleteScene, Scene
from pgm_motion.ops.indices import MISSING

if TYPE_CHECKING:
    from pgm_motion.models.body.frames.frame_program import BodyProgram

BOX = 2.0  # radii: the side of the region around a body in which ghost markers appear
KEPT_POSES = 120
NEW_POSE = 0.01  # radii by which some marker must have moved, for a further pose to be kept
BLOCK = 12  # frames. Each block starts with a full search, which ends any drift
SHAPE_DIMS = {
    "order": ("order_number", "step"),
    "neighbours": ("order_number", "part", "neighbour"),
    "rivals": ("part", "rival"),
    "mean": ("order_number", "part", "subset", "local"),
    "scatter": ("order_number", "part", "subset", "local", "other_local"),
    "leverage": ("order_number", "part", "subset", "local", "other_local"),
}


def radius_of(poses: np.ndarray) -> float:
    """The root-mean-square distance of (pose, part, axis) positions from their pose's middle."""
    return float(np.sqrt(np.nanmean(((poses - np.nanmean(poses, axis=1, keepdims=True)) ** 2).sum(-1))))


def _distinct(poses: np.ndarray) -> list[int]:
    """Some rows from all through the poses. Of a static trial, a few will do."""
    least = NEW_POSE * radius_of(poses)
    kept = [0]
    for row in np.linspace(0, len(poses) - 1, KEPT_POSES).astype(int):
        if (np.linalg.norm(poses[row] - poses[kept[-1]], axis=1) > least).any():
            kept.append(row)
    return kept


@lru_cache(maxsize=4)  # neighbouring blocks of frames share a placement
def _families(body: "RigidBody", tolerance: Tolerance, rates: tuple[float, ...], volume: float) -> RigidFamilies:
    noise, stretch, bend = tolerance
    return build_rigid(body.shape, noise * body.radius, stretch, bend, np.array(rates), volume)


@dataclass(frozen=True, eq=False, repr=False)
class RigidBody(FittedBody):
    """`shape` labels a frame. `poses` is a small, centred and shuffled sample of training."""

    passes_messages = False
    shape: Shape
    poses: np.ndarray

    @classmethod
    def learn(cls, declaration: Body, parts: list[str], poses: np.ndarray) -> Self:
        """From (pose, part, axis) positions, with NaN for missing ones."""
        poses = poses - np.nanmean(poses, axis=1, keepdims=True)
        showing_each = (~np.isnan(poses[..., 0])).argmax(0)
        kept = np.union1d(_distinct(poses), showing_each)
        sample = np.random.default_rng(0).permutation(poses[kept]).astype(np.float32)
        return cls(declaration, parts, poses.shape[-1], learn_shape(poses, 0.008 * radius_of(poses)), sample)

    @property
    def typical_poses(self) -> np.ndarray:
        """The most complete training pose."""
        return self.poses[[np.isnan(self.poses).sum((1, 2)).argmin()]]

    @cached_property
    def reference(self) -> np.ndarray:
        """The pose in which a placement's offsets are given."""
        return self.typical_poses[0].astype(float)

    @cached_property
    def spread(self) -> np.ndarray:
        return np.full(self.dimensions, radius_of(self.poses) / np.sqrt(self.dimensions))

    @property
    def edges(self) -> Parents:
        """Those of the first order."""
        return tuple(tuple(row[row != MISSING].tolist()) for row in self.shape.neighbours[0, :, : self.dimensions])

    @property
    def bones(self) -> Parents:
        """The nearer of its parents."""
        return tuple(family[:2] for family in self.edges)

    def search(
        self, families: RigidFamilies, displays: Displays, tracklet: np.ndarray | None, effort: Effort
    ) -> Hypotheses:
        return search_rigid(families, displays, tracklet, effort.beam, effort.margin)

    def search_block(self, beam: int) -> int:
        return BLOCK

    def usual_scene(self) -> CompleteScene:
        box = (BOX * self.radius,) * self.dimensions
        return Scene(clutter=2, window=box, tolerance=USUAL_TOLERANCE).over(super().usual_scene())

    def families(self, scene: CompleteScene) -> RigidFamilies:
        rates = tuple(scene.detection_rates(self.parts))
        return _families(self, scene.tolerance or USUAL_TOLERANCE, rates, float(np.prod(np.array(scene.window))))

    def displays(self, frames: Frames, scene: CompleteScene, *, bursts: bool = False) -> Displays:
        """`bursts` is ignored: a frame's further points say nothing of the clutter near the body."""
        points = np.array(frames.points, float, order="C") / scene.unit
        rate = self._clutter_rate(frames, scene, False)
        zeros = np.zeros((len(frames), self.dimensions))
        log_clutter = np.repeat(np.log(rate), frames.counts) + scene.log_clutter_density(points[:, :0])
        log_rival = np.broadcast_to(log_clutter[:, None], (len(points), len(self.parts)))
        return Displays(frames.start, points, log_clutter, zeros, rate, zeros, log_rival)

    def _program(self, scene: CompleteScene, relaxed: bool, means: Any) -> "BodyProgram":
        from pgm_motion.models.body.frames.rigid.rigid_program import RigidProgram

        if means is not None:
            raise InputError("a rigid body has no mean pose to replace")
        return RigidProgram(self, scene, relaxed=relaxed)

    def _variables(self) -> dict[str, Any]:
        learned = {name: (dims, getattr(self.shape, name)) for name, dims in SHAPE_DIMS.items()}
        return learned | {"poses": (("pose", "part", "feature"), self.poses)}

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> Self:
        dataset = tree.to_dataset()
        shape = Shape(*(np.ascontiguousarray(dataset[name].transpose(*dims)) for name, dims in SHAPE_DIMS.items()))
        indices = np.concatenate([array.ravel() for array in shape[:3]])
        if indices.min() < MISSING or indices.max() >= dataset.sizes["part"]:  # the kernels do not check
            raise ValueError("its graph names a part that it does not have")
        return cls(*header_of(tree), shape, dataset["poses"].to_numpy())
