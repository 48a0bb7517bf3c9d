"""A body model with its learned parameters."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import networkx as nx
import numpy as np
import xarray as xr

from pgm_motion.data.files import PathLike, stamp, write_netcdf
from pgm_motion.data.recording import Recording, feature_names
from pgm_motion.models.body import Body
from pgm_motion.models.scene import Frames, Scene
from pgm_motion.ops.families import Displays, Families, build_families, global_loadings
from pgm_motion.ops.graphs import Parents, directed
from pgm_motion.ops.mixture import Mixture
from pgm_motion.ops.seeds import Pairs, build_pairs

if TYPE_CHECKING:
    from pgm_motion.models.program import BodyProgram

ANYWHERE = 30.0  # a deviation, in body radii, beside which the body's own are negligible


@dataclass(frozen=True, eq=False)
class FittedBody:
    """What `fit` learns, in the unit of its training data.

    `mixture` holds each phase's Gaussian over centred poses, flattened part by part, given the scale and speed.
    `parents` is the graph, as indices of `parts`. `variation` is the prior deviation of the scale and of the speed.
    `history` is EM's mean log density at each iteration.
    """

    declaration: Body
    parts: list[str]
    dimensions: int
    mixture: Mixture
    parents: Parents
    variation: tuple[float, float]
    history: tuple[float, ...] = ()

    def __repr__(self) -> str:
        phases, invariance = len(self.mixture.weight), self.declaration.invariance
        return f"<FittedBody: {len(self.parts)} parts in {self.dimensions}D, {phases} phases, {invariance} invariance>"

    @property
    def means(self) -> np.ndarray:
        """The mean poses, as (phase, part, feature)."""
        return self.mixture.mean.reshape(len(self.mixture.weight), len(self.parts), -1)

    @property
    def features(self) -> list[str]:
        return feature_names(self.dimensions, self.means.shape[-1] > self.dimensions)

    @property
    def graph(self) -> nx.DiGraph:
        """An edge from each parent to its child, by name."""
        return nx.relabel_nodes(directed(self.parents), dict(enumerate(self.parts)))

    @cached_property
    def spread(self) -> np.ndarray:
        """The root mean square of each feature over parts and phases: the body's extent, and its speed."""
        variance = self.mixture.covariance.diagonal(0, 1, 2).reshape(self.means.shape)
        return np.sqrt(self.mixture.weight @ (self.means**2 + variance).mean(1))

    @property
    def radius(self) -> float:
        return float(np.linalg.norm(self.spread[: self.dimensions]))

    def global_variance(self, centroid_sd: np.ndarray | float) -> np.ndarray:
        """The prior variances of the centroid's axes, the scale and the speed, for (..., axis) deviations."""
        deviations = np.empty((*np.shape(centroid_sd)[:-1], self.dimensions + 2))
        deviations[..., :-2], deviations[..., -2:] = centroid_sd, self.variation
        return deviations**2

    def marginal_covariance(self, centroid_sd: np.ndarray | float) -> np.ndarray:
        """Each phase's covariance with the globals integrated out."""
        loading = global_loadings(self.means, self.dimensions).reshape(*self.mixture.mean.shape, -1)
        return self.mixture.covariance + loading * self.global_variance(centroid_sd) @ loading.mT

    @cached_property
    def pairs(self) -> Pairs:
        return build_pairs(self.means, self.marginal_covariance(ANYWHERE * self.radius))

    def families(self, scene: Scene, invariance: str | None = None) -> Families:
        """The families in a scene. Under local invariance each integrates over globals of its own."""
        mixture, loading = self.mixture, global_loadings(self.means, self.dimensions)
        if (invariance or self.declaration.invariance) == "local":
            centroid_sd = np.array(scene.centroid_sd or np.array(scene.window) / np.sqrt(12))
            mixture, loading = mixture._replace(covariance=self.marginal_covariance(centroid_sd)), 0 * loading
        return build_families(mixture, loading, self.parents, scene.detection_rates(self.parts))

    def displays(self, frames: Frames, scene: Scene, *, bursts: bool = False) -> Displays:
        """Put frames in a complete scene. The result is in the model's unit.

        With `bursts`, a frame has at least the clutter that its number of points proves.
        """
        assert scene.clutter is not None
        points = frames.points / (scene.unit or 1.0)
        positions = points[:, : self.dimensions]
        origin = frames.mean(positions) if scene.centre is None else np.tile(scene.centre, (len(frames), 1))
        positions -= np.repeat(origin, frames.counts, axis=0)
        if scene.centroid_sd is None:
            # The middle of a few visible parts can lie a body's extent from its centroid.
            least = self.spread[: self.dimensions] * 2 / np.sqrt(np.maximum(frames.counts, 4))[:, None]
            deviation = np.maximum(frames.deviation(positions) * (scene.reach or 1.0), least)
        else:
            deviation = np.tile(scene.centroid_sd, (len(frames), 1))
        rate = np.maximum(scene.clutter, (frames.counts - len(self.parts)) * bursts)
        log_clutter = np.repeat(np.log(rate), frames.counts) + scene.log_clutter_density(points[:, self.dimensions :])
        return Displays(frames.start, points, log_clutter, self.global_variance(deviation), rate, origin)

    def program(self, scene: Scene | None = None, *, relaxed: bool = False) -> "BodyProgram":
        """The model as a Pyro program. What the scene leaves out is as in `usual_scene`."""
        from pgm_motion.models.program import BodyProgram  # importing Pyro takes seconds

        return BodyProgram(self, (scene or Scene()).over(self.usual_scene()), relaxed=relaxed)

    def simulate(self, frames: int, scene: Scene | None = None, *, seed: int = 0) -> Recording:
        """Draw unrelated displays from the Pyro program, with their true labels."""
        return self.program(scene).simulate(frames, seed)

    def usual_scene(self) -> Scene:
        """A display five radii wide around a body that is mostly visible, with two clutter points to a part."""
        velocities = self.means[..., self.dimensions :].reshape(self.means[..., 0].size, -1).T
        reach = self.spread[self.dimensions :]
        return Scene(
            presence=0.5,
            detection=0.9,
            clutter=2 * len(self.parts),
            window=(5 * self.radius,) * self.dimensions,
            clutter_velocity=[(v.min() - r, v.max() + r) for v, r in zip(velocities, reach, strict=True)] or None,
            centre=(0.0,) * self.dimensions,
            centroid_sd=(0.5 * self.radius,) * self.dimensions,
            unit=1.0,
        )

    def save(self, path: PathLike) -> None:
        """Write the model as NetCDF, for `pgm_motion.load`."""
        write_netcdf(stamp(xr.DataTree(self.to_dataset()), "body"), path)

    def to_dataset(self) -> xr.Dataset:
        shape = self.means.shape
        edges = nx.to_numpy_array(directed(self.parents), dtype=np.int8).T
        variables = {
            "weight": ("phase", self.mixture.weight),
            "mean": (("phase", "part", "feature"), self.means),
            "covariance": (
                ("phase", "part", "feature", "other_part", "other_feature"),
                self.mixture.covariance.reshape(*shape, *shape[1:]),
            ),
            "is_parent": (("part", "other_part"), edges),
            "scale_sd": self.variation[0],
            "speed_sd": self.variation[1],
            "log_density": ("iteration", np.array(self.history, float)),
        }
        attrs = {"declaration": self.declaration.model_dump_json()}
        return xr.Dataset(variables, {"part": self.parts, "feature": self.features}, attrs)

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> Self:
        mean = dataset["mean"].to_numpy().reshape(dataset.sizes["phase"], -1)
        covariance = dataset["covariance"].to_numpy().reshape(*mean.shape, -1)
        return cls(
            declaration=Body(**json.loads(dataset.attrs["declaration"])),
            parts=[str(name) for name in dataset["part"].to_numpy()],
            dimensions=3 if "z" in dataset["feature"] else 2,
            mixture=Mixture(dataset["weight"].to_numpy(), mean, covariance),
            parents=tuple(tuple(np.flatnonzero(row).tolist()) for row in dataset["is_parent"].to_numpy()),
            variation=(float(dataset["scale_sd"]), float(dataset["speed_sd"])),
            history=tuple(dataset["log_density"].to_numpy().tolist()),
        )
