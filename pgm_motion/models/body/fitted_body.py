"""What every fitted body has, whatever its invariance."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import networkx as nx
import numpy as np
import xarray as xr

from pgm_motion.data.frames import Frames
from pgm_motion.data.recording import Recording, feature_names
from pgm_motion.errors import InputError, suggest
from pgm_motion.models.body.body_declaration import RIGID_SETTINGS, Body
from pgm_motion.models.body.displays import Displays
from pgm_motion.models.body.graphs import Parents, directed
from pgm_motion.models.body.hypotheses import Effort, Hypotheses
from pgm_motion.models.body.lapses import Lapses
from pgm_motion.models.fitted import Fitted, saved_settings
from pgm_motion.models.origin import Origin
from pgm_motion.models.scene import CompleteScene, Scene

if TYPE_CHECKING:
    from pgm_motion.models.body.frames.frame_program import BodyProgram

LEAST_CLUTTER = 1e-3  # so that a point that fits nowhere is still possible


class Adaptation(Protocol):
    """What a body has taken from one recording."""

    def unaware_of(self, frames: range) -> "FittedBody | None":
        """The body that the other frames give; or None, if these taught it nothing."""


@dataclass(frozen=True, eq=False, repr=False)
class FittedBody(Fitted):
    """A body model with learned parameters, in the unit of its training data.

    Each invariance has a subclass, with its own way to search and score.
    """

    passes_messages: ClassVar[bool]  # whether its families are narrow enough for the recipes that do
    declaration: Body
    parts: list[str]
    dimensions: int
    lapses: Lapses = field(default=Lapses(), kw_only=True)
    origin: Origin = field(default=Origin(), kw_only=True)
    is_from_video: bool = field(default=False, kw_only=True)  # if so, its y runs downwards
    adaptation: Adaptation | None = field(default=None, kw_only=True)  # it is not saved apart from what it changed

    def describe(self) -> str:
        phases = f", {len(self.weights)} phases" * (len(self.weights) > 1)
        return f"{len(self.parts)} parts in {self.dimensions}D{phases}, {self.declaration.invariance} invariance"

    @property
    def weights(self) -> np.ndarray:
        """Each phase's probability, if it has any."""
        return np.empty(0)

    @property
    def has_globals(self) -> bool:
        """Whether a phase, a centroid, a scale and a speed are among its latent variables."""
        return len(self.weights) > 0

    @property
    @abstractmethod
    def typical_poses(self) -> np.ndarray:
        """Centred (pose, part, feature) ones."""

    @property
    @abstractmethod
    def spread(self) -> np.ndarray:
        """The root mean square of each feature over parts and phases: the body's extent, and its speed."""

    @property
    @abstractmethod
    def edges(self) -> Parents:
        """Each part's parents when all are visible, as indices of `parts`."""

    @abstractmethod
    def families(self, scene: CompleteScene) -> Any:
        """The arrays that the program and the compiled recipes read, in a scene."""

    @abstractmethod
    def displays(self, frames: Frames, scene: CompleteScene, *, bursts: bool = False) -> Displays:
        """Put frames in a complete scene, in the model's unit.

        With `bursts`, a frame has at least the clutter that its number of points proves.
        """

    @abstractmethod
    def search(self, families: Any, displays: Displays, tracklet: np.ndarray | None, effort: Effort) -> Hypotheses:
        """Each frame's best labelings. `tracklet` numbers each point's, if the frames follow one another."""

    @abstractmethod
    def search_block(self, beam: int) -> int:
        """How many frames a search takes at once."""

    @abstractmethod
    def _program(self, scene: CompleteScene, relaxed: bool, means: Any) -> "BodyProgram":
        """It imports torch, which the default recipe does without."""

    @abstractmethod
    def _variables(self) -> dict[str, Any]:
        """The learned arrays, with their dimensions' names."""

    def completed(self, recording: Recording, given: Scene) -> Recording:
        """The recording with whatever the model needs that can be derived by following its points."""
        return recording

    def unaware_of(self, frames: range) -> "FittedBody":
        """The body as it would be had it not adapted to these frames, so that none is its own evidence."""
        unaware = self.adaptation.unaware_of(frames) if self.adaptation else None
        return unaware or self

    def placing(self, scene: CompleteScene) -> Any:
        """Families that place the centroid, if the usual ones do not."""
        return None

    def with_beliefs(self, placing: Any, displays: Displays, hypotheses: Hypotheses) -> Hypotheses:
        """With the beliefs about the globals that those families give."""
        return hypotheses

    @property
    def bones(self) -> Parents:
        """What to join each part to in a picture."""
        return self.edges

    @property
    def features(self) -> list[str]:
        return feature_names(self.dimensions, len(self.spread) > self.dimensions)

    @property
    def graph(self) -> nx.DiGraph:
        """An edge from each parent to its child, by name."""
        return nx.relabel_nodes(directed(self.edges), dict(enumerate(self.parts)))

    @property
    def radius(self) -> float:
        return float(np.linalg.norm(self.spread[: self.dimensions]))

    def frames_of(self, recording: Recording) -> Frames:
        """The recording's points, with all that this model uses of them."""
        return Frames.of(recording, self.features)

    def rename(self, names: Mapping[str, str]) -> Self:
        """The same model with some parts renamed, as `{"part_3": "head"}` would."""
        if unknown := [name for name in names if name not in self.parts]:
            raise InputError(f"{unknown[0]!r} is not a part; {suggest(str(unknown[0]), self.parts)}")
        new = {name: str(names.get(name, name)).strip() for name in self.parts}
        graph = {
            new[part]: [new[parent] for parent in family] for part, family in (self.declaration.graph or {}).items()
        }
        declaration = self.declaration.but(parts=list(new.values()), leave_out=(), marker_set=None, graph=graph or None)
        parts = list(new.values())
        return replace(self, parts=parts, declaration=declaration, origin=self.origin.relabeled("part", parts))

    def program(self, scene: Scene | None = None, *, relaxed: bool = False, means: Any = None) -> "BodyProgram":
        """The model as a Pyro program. What the scene leaves out is as in `usual_scene`.

        `means` is a (phase, part, feature) tensor to take the place of its own, as one that is being learned does.
        """
        given = scene or Scene()
        usual = self.usual_scene()
        if given.reach or given.bursts is not None:  # as in a posterior's own, where each frame has a centre
            usual = usual.but(centre=None, centroid_sd=None)
        return self._program(given.over(usual), relaxed, means)

    def simulate(self, frames: int, /, scene: Scene | None = None, *, seed: int = 0) -> Recording:
        """Draw unrelated displays from the Pyro program, with their true labels."""
        return self.program(scene).simulate(frames, seed)

    def usual_scene(self) -> CompleteScene:
        """A display five radii wide around a body that is mostly visible, with two clutter points to a part."""
        velocities = np.concatenate(self.typical_poses)[:, self.dimensions :].T
        reach = self.spread[self.dimensions :]
        return CompleteScene(
            presence=0.5,
            detection=0.9,
            clutter=2 * len(self.parts),
            window=(5 * self.radius,) * self.dimensions,
            clutter_velocity=[(v.min() - r, v.max() + r) for v, r in zip(velocities, reach, strict=True)] or None,
            centre=(0.0,) * self.dimensions,
            centroid_sd=(0.5 * self.radius,) * self.dimensions,
            likeness=0.9,
        )

    def parameters(self) -> xr.DataTree:
        return xr.DataTree(
            xr.Dataset(self._variables() | self.lapses._asdict(), {"part": self.parts, "feature": self.features})
        )

    def _clutter_rate(self, frames: Frames, scene: CompleteScene, bursts: bool) -> np.ndarray:
        proven = (frames.counts - len(self.parts) * scene.bodies) * bursts
        return np.maximum(max(scene.clutter, LEAST_CLUTTER), proven)


def header_of(tree: xr.DataTree) -> tuple[Body, list[str], int]:
    """The declaration, parts and dimensions of a saved body."""
    parts = [str(name) for name in tree["part"].to_numpy()]
    settings = saved_settings(tree)
    if settings["invariance"] == "rigid":  # format 1 stored settings that a rigid body ignored
        settings = {name: value for name, value in settings.items() if name in RIGID_SETTINGS}
    return Body(**settings), parts, 3 if "z" in tree.to_dataset()["feature"] else 2
