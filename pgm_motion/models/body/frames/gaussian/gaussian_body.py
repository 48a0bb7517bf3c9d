"""A fitted body with global or local invariance: a Gaussian for each phase."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import networkx as nx
import numpy as np
import xarray as xr

from pgm_motion.data.frames import Frames
from pgm_motion.data.recording import POSITIONS, Recording
from pgm_motion.errors import InputError
from pgm_motion.models.body.displays import Displays
from pgm_motion.models.body.fitted_body import FittedBody, header_of
from pgm_motion.models.body.frames.gaussian.appearance import Appearance
from pgm_motion.models.body.frames.gaussian.beliefs import rescore
from pgm_motion.models.body.frames.gaussian.clumps import log_neighbour_density
from pgm_motion.models.body.frames.gaussian.gaussian_families import Families, build_families, global_loadings
from pgm_motion.models.body.frames.gaussian.gaussian_search import search
from pgm_motion.models.body.frames.gaussian.mixture import Mixture
from pgm_motion.models.body.frames.gaussian.seeds import Pairs, build_pairs
from pgm_motion.models.body.frames.gaussian.structure import GraphTrace
from pgm_motion.models.body.frames.zooms import unit_by_extent
from pgm_motion.models.body.graphs import Parents, directed
from pgm_motion.models.body.hypotheses import Effort, Hypotheses
from pgm_motion.models.body.tracklets.linking import with_velocities
from pgm_motion.models.scene import CompleteScene, Scene

if TYPE_CHECKING:
    from pgm_motion.models.body.frames.frame_program import BodyProgram

MOST_HYPOTHESES = 2**16  # in one block of frames
CLUMP = (0.4, 0.2)  # of the body's radius, and of its speed
ANYWHERE = 30.0  # a deviation, in body radii, beside which the body's own are negligible


@dataclass(frozen=True, eq=False, repr=False)
class GaussianBody(FittedBody):
    """Attributes:
    mixture: Each phase's Gaussian over centred poses, flattened part by part, given the scale and speed.
    parents: The graph, as indices of `parts`.
    variation: The prior deviations of the scale and of the speed.
    transition: The phases' Markov chain, from one training frame to the next.
    fps: The training frames' rate, or NaN if it is unknown.
    history: At each iteration of EM, the mean log density or, without labels, the mean log ratio against clutter.
    appearance: What the parts look like, if that was learned.
    detection: How often each part was seen in training, if the labels were learned too.
    graph_trace: The search for the graph, if it was by MCMC.
    view_of_phase: The chance of each declared view in each phase.
    """

    passes_messages = True
    mixture: Mixture
    parents: Parents
    variation: tuple[float, float]
    transition: np.ndarray
    fps: float = np.nan
    history: tuple[float, ...] = ()
    appearance: Appearance | None = None
    detection: np.ndarray | None = None
    graph_trace: GraphTrace | None = None
    view_of_phase: np.ndarray | None = None

    @property
    def weights(self) -> np.ndarray:
        return self.mixture.weight

    @property
    def means(self) -> np.ndarray:
        """A centred pose for each phase, as (phase, part, feature)."""
        return self.mixture.mean.reshape(len(self.weights), len(self.parts), -1)

    @property
    def typical_poses(self) -> np.ndarray:
        return self.means

    @property
    def edges(self) -> Parents:
        return self.parents

    @cached_property
    def spread(self) -> np.ndarray:
        variance = self.mixture.covariance.diagonal(0, 1, 2).reshape(self.means.shape)
        return np.sqrt(self.weights @ (self.means**2 + variance).mean(1))

    @cached_property
    def pairs(self) -> Pairs:
        return build_pairs(self.means, self.marginal_covariance(ANYWHERE * self.radius))

    def pose_covariance(self, phase: int) -> np.ndarray:
        """(part, feature, part, feature), about that phase's mean."""
        shape = self.means.shape[1:]
        return self.mixture.covariance[phase].reshape(*shape, *shape)

    def completed(self, recording: Recording, given: Scene) -> Recording:
        if len(self.features) == self.dimensions:
            return recording
        positions = Frames.of(recording, list(POSITIONS[: self.dimensions]))
        return with_velocities(recording, self.radius * (given.unit or unit_by_extent(self, positions)))

    def search(self, families: Families, displays: Displays, tracklet: np.ndarray | None, effort: Effort) -> Hypotheses:
        return search(families, self.pairs, displays, *effort)

    def search_block(self, beam: int) -> int:
        return int(np.clip(MOST_HYPOTHESES // beam, 1, 128))

    def placing(self, scene: CompleteScene) -> Families | None:
        return self.families(scene, "global") if self.declaration.invariance == "local" else None

    def with_beliefs(self, placing: Families, displays: Displays, hypotheses: Hypotheses) -> Hypotheses:
        """Give hypotheses of a local model, which has no centroid, the beliefs that a global one would have."""
        believed = rescore(placing, displays, hypotheses.frame, hypotheses.labels, hypotheses.phase)
        return believed._replace(score=hypotheses.score)

    def transition_at(self, fps: float | None) -> np.ndarray:
        """The phases' chain from one frame to the next at this frame rate."""
        whole, share = divmod(self.fps / fps if fps and np.isfinite(self.fps) else 1.0, 1)
        partial = (1 - share) * np.eye(len(self.weights)) + share * self.transition
        return np.linalg.matrix_power(self.transition, int(whole)) @ partial

    def global_variance(self, centroid_sd: np.ndarray | float) -> np.ndarray:
        """The prior variances of the centroid's axes, the scale and the speed, for (..., axis) deviations."""
        deviations = np.empty((*np.shape(centroid_sd)[:-1], self.dimensions + 2))
        deviations[..., :-2] = centroid_sd
        deviations[..., -2:] = self.variation
        return deviations**2

    def marginal_covariance(self, centroid_sd: np.ndarray | float) -> np.ndarray:
        """Each phase's covariance with the globals integrated out."""
        loading = global_loadings(self.means, self.dimensions).reshape(*self.mixture.mean.shape, -1)
        return self.mixture.covariance + loading * self.global_variance(centroid_sd) @ loading.mT

    def families(self, scene: CompleteScene, invariance: str | None = None) -> Families:
        """Under local invariance, each family integrates over globals of its own."""
        mixture = self.mixture
        loading = global_loadings(self.means, self.dimensions)
        if (invariance or self.declaration.invariance) == "local":
            centroid_sd = np.array(scene.centroid_sd or np.array(scene.window) / np.sqrt(12))
            mixture = mixture._replace(covariance=self.marginal_covariance(centroid_sd))
            loading = 0 * loading
        return build_families(mixture, loading, self.parents, scene.detection_rates(self.parts))

    def displays(self, frames: Frames, scene: CompleteScene, *, bursts: bool = False) -> Displays:
        points = np.array(frames.points, float, order="C") / scene.unit
        positions = points[:, : self.dimensions]
        origin = frames.mean(positions) if scene.centre is None else np.tile(scene.centre, (len(frames), 1))
        positions -= np.repeat(origin, frames.counts, axis=0)
        if scene.centroid_sd is None:
            # The middle of a few visible parts can lie a body's extent from its centroid.
            least = self.spread[: self.dimensions] * 2 / np.sqrt(np.maximum(frames.counts, 4))[:, None]
            deviation = np.maximum(frames.deviation(positions) * (scene.reach or 1.0), least)
        else:
            deviation = np.tile(scene.centroid_sd, (len(frames), 1))
        rate = self._clutter_rate(frames, scene, bursts)
        log_density = scene.log_clutter_density(points[:, self.dimensions :])
        if scene.clumping:
            clumped = self.log_clump_density(frames.start, points) + np.log(scene.clumping)
            log_density = np.logaddexp(log_density + np.log1p(-scene.clumping), clumped)
        log_clutter = np.repeat(np.log(rate), frames.counts) + log_density
        log_rival = np.repeat(log_clutter[:, None], len(self.parts), axis=1)
        if self.appearance and frames.looks is not None and scene.likeness:
            log_rival -= self.appearance.log_ratio(frames.looks, scene.likeness)
        return Displays(frames.start, points, log_clutter, self.global_variance(deviation), rate, origin, log_rival)

    def log_clump_density(self, start: np.ndarray, points: np.ndarray) -> np.ndarray:
        """That of each point as one of a clump: near another point of its frame, and moving as that one does."""
        sizes = np.linalg.norm(self.spread.reshape(-1, self.dimensions), axis=1)
        return log_neighbour_density(start, points, np.repeat(sizes * CLUMP[: len(sizes)], self.dimensions))

    def frames_of(self, recording: Recording) -> Frames:
        return Frames.of(recording, self.features, self.appearance.encode(recording) if self.appearance else None)

    def _program(self, scene: CompleteScene, relaxed: bool, means: Any) -> "BodyProgram":
        from pgm_motion.compiling.hooks import paused
        from pgm_motion.models.body.frames.gaussian.gaussian_program import GaussianProgram

        if means is None:
            return GaussianProgram(self, scene, relaxed=relaxed)
        if means.shape != self.means.shape:
            raise InputError(f"means has the shape {tuple(means.shape)}, and this body's have {self.means.shape}")
        with paused():  # the program follows the tensor itself
            mixture = self.mixture._replace(mean=means.detach().double().flatten(1).numpy())
        return GaussianProgram(replace(self, mixture=mixture), scene, relaxed=relaxed, means=means)

    def _variables(self) -> dict[str, Any]:
        shape = self.means.shape
        pose = ("phase", "part", "feature")
        optional = self.appearance.variables() if self.appearance else {}
        if self.detection is not None:
            optional["detection"] = ("part", self.detection)
        if self.view_of_phase is not None:
            optional["view_of_phase"] = (("phase", "view"), self.view_of_phase)
        if self.graph_trace:
            optional |= {
                name: (("graph_chain", "graph_draw"), draws) for name, draws in self.graph_trace._asdict().items()
            }
        return optional | {
            "weight": ("phase", self.weights),
            "mean": (pose, self.means),
            "covariance": ((*pose, "other_part", "other_feature"), self.mixture.covariance.reshape(*shape, *shape[1:])),
            "is_parent": (("part", "other_part"), nx.to_numpy_array(directed(self.parents), dtype=np.int8).T),
            "scale_sd": self.variation[0],
            "speed_sd": self.variation[1],
            "transition": (("phase", "next_phase"), self.transition),
            "fps": self.fps,
            "is_from_video": int(self.is_from_video),
            "log_density": ("iteration", np.array(self.history, float)),
        }

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> Self:
        dataset = tree.to_dataset()
        mean = dataset["mean"].to_numpy().reshape(dataset.sizes["phase"], -1)
        return cls(
            *header_of(tree),
            mixture=Mixture(
                dataset["weight"].to_numpy(), mean, dataset["covariance"].to_numpy().reshape(*mean.shape, -1)
            ),
            parents=tuple(tuple(np.flatnonzero(row).tolist()) for row in dataset["is_parent"].to_numpy()),
            variation=(float(dataset["scale_sd"]), float(dataset["speed_sd"])),
            transition=dataset["transition"].to_numpy(),
            fps=float(dataset["fps"]),
            history=tuple(dataset["log_density"].to_numpy().tolist()),
            appearance=Appearance.from_dataset(dataset),
            is_from_video=bool(dataset.get("is_from_video", "look_columns" in dataset)),  # 0.2.0 saved no flag
            detection=dataset["detection"].to_numpy() if "detection" in dataset else None,
            view_of_phase=dataset["view_of_phase"].to_numpy() if "view_of_phase" in dataset else None,
            graph_trace=GraphTrace(*(dataset[name].values for name in GraphTrace._fields))
            if "arcs" in dataset
            else None,
        )
