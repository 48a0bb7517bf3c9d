"""The declaration of a body model (Fanti 3.2 and 3.3.4)."""

from collections import Counter
from typing import Annotated, Literal, Self

import networkx as nx
from pydantic import BeforeValidator, Field, model_validator

from pgm_motion.errors import InputError, suggest
from pgm_motion.models.schema import Model

MAX_PARTS = 128
MAX_FAN_IN = 5
RIGID_SETTINGS = ("parts", "leave_out", "marker_set", "invariance")
GRAPH_LEARNING = ("fan_in", "decomposable", "structure")
OF_VELOCITIES = ("velocity_noise", "speed_sd")


class Body(Model):
    """A body of named parts, which passes through phases, seen among clutter. No setting has a unit.

    Attributes:
        parts: The parts' names: by default those of `graph`, or else every label in the training data. Or a number of
            parts, to learn them from points that have no labels, or have them only in some frames.
        leave_out: Labels in the training data that are not parts. A rigid body leaves out computed points by itself.
        marker_set: A Vicon VSK or VST, an OpenSim marker set or model, our TOML, or the name of a set that we ship.
            Only its markers are parts. Without it, a set that we ship is recognised by its names.
        phases: How many Gaussians describe the poses. By default 24 to a view, or fewer if there are few frames.
        views: For each view that the training files show, a pattern such as "*side*" that the names of its files match.
        graph: Each part's parents, if made by hand. By default the graph is learned.
        fan_in: The most parents that a part has in a learned graph.
        decomposable: Whether a learned graph is triangulated, as exact recipes want, or may have loops.
        structure: How the graph is learned: "greedy", or by "mcmc" under the BIC.
        invariance: "global" ties all parts to one centroid, scale and speed. "local" is Song's model, in which a part
            is placed only relative to its visible parents. "rigid" allows any position, heading and pose; it uses
            positions alone and learns its own graph. By default, 2D bodies are global and 3D ones rigid.
        velocity: Whether to use the points' velocities. By default, if every training file has them.
        appearance: True uses what the points look like: `appearance_*`, and a box's `width`, `height` and `angle`. A
            list names other columns. By default they only show that the points are from video, and false ignores them.
        position_noise: The least deviation of a position, as a share of the body's root-mean-square radius.
        velocity_noise: The least deviation of a velocity, as a share of the parts' root-mean-square speed.
        scale_sd: How much the size of a body may differ from the training data's, as a share.
        speed_sd: Likewise for its speed.
    """

    kind = "body"
    parts: tuple[str, ...] | int | None = None
    leave_out: tuple[str, ...] = ()
    marker_set: Annotated[str, BeforeValidator(str)] | None = None
    phases: int | None = Field(default=None, ge=1, le=256)
    views: dict[str, str] | None = None
    graph: dict[str, tuple[str, ...]] | None = None
    fan_in: int = Field(default=2, ge=0, le=MAX_FAN_IN)
    decomposable: bool = True
    structure: Literal["greedy", "mcmc"] = "greedy"
    invariance: Literal["global", "local", "rigid"] | None = None
    velocity: bool | None = None
    appearance: tuple[str, ...] | bool | None = None
    position_noise: float = Field(default=0.05, gt=0)
    velocity_noise: float = Field(default=0.06, gt=0)
    scale_sd: float = Field(default=0.05, gt=0)
    speed_sd: float = Field(default=0.15, gt=0)

    @property
    def named_parts(self) -> list[str]:
        """The parts that the declaration names, in `parts` or in `graph`."""
        graph = self.graph or {}
        named = self.parts if isinstance(self.parts, tuple) else ()
        return list(named or dict.fromkeys([*graph, *(name for family in graph.values() for name in family)]))

    def resolved(self, dimensions: int) -> "Body":
        """The declaration with its invariance settled."""
        if self.marker_set and (dimensions != 3 or self.invariance not in (None, "rigid")):
            raise InputError("marker_set is for a rigid body in 3D")
        if self.invariance:
            return self
        if dimensions == 3 and (unused := self._not_for_rigid()):
            raise InputError(
                f"{unused[0]} does not apply to a body with rigid invariance, which is the default in 3D; "
                'leave it out, or add invariance = "global"'
            )
        return self.but(invariance="rigid" if dimensions == 3 else "global")

    def check_applies(self, *, has_velocities: bool) -> None:
        """Refuse the settings that fitting would ignore."""
        for name in self._changed():
            if self.graph and name in GRAPH_LEARNING:
                raise InputError(f"{name} is for a graph that is learned, and this body's is given")
            if not has_velocities and name in OF_VELOCITIES:
                raise InputError(f"{name} is for a body that uses velocities; add velocity = true, or leave it out")

    def check_takes_priors(self) -> None:
        if self.invariance == "rigid":
            raise InputError('a rigid body takes no priors, and only the recipe "em"; add invariance = "global"')
        if isinstance(self.parts, int):
            raise InputError('a body that is learned without labels takes no priors, and only the recipe "em"')

    def _changed(self) -> list[str]:
        return [name for name, field in type(self).model_fields.items() if getattr(self, name) != field.default]

    def _not_for_rigid(self) -> list[str]:
        """It has no use for velocities or appearance, so it may be told to leave them out."""
        left_out = [name for name in ("velocity", "appearance") if getattr(self, name) is False]
        return [name for name in self._changed() if name not in (*RIGID_SETTINGS, *left_out)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        parts = self.named_parts
        if self.parts is not None and not 2 <= (self.parts if isinstance(self.parts, int) else len(parts)) <= MAX_PARTS:
            raise ValueError(f"parts: a body has from 2 to {MAX_PARTS} parts")
        if self.leave_out and (parts or self.parts):
            raise ValueError("leave_out: give the parts or those to leave out, not both")
        if self.marker_set and self.parts:
            raise ValueError("marker_set: give the parts or a set, not both; `leave_out` takes markers out of a set")
        if self.views and isinstance(self.parts, int):
            raise ValueError("views: parts that are yet to be learned cannot be matched between views")
        if self.graph and isinstance(self.parts, int):
            raise ValueError("graph: parts that are yet to be learned have no names to make a graph of")
        if self.invariance == "rigid" and (unused := self._not_for_rigid()):
            raise ValueError(f"{unused[0]} does not apply to a body with rigid invariance")
        if bad := [name for name, count in Counter(parts).items() if count > 1 or not name]:
            raise ValueError(f"parts: the name {bad[0]!r} is empty or stands twice")
        for part, family in (self.graph or {}).items():
            if unknown := [name for name in (part, *family) if name not in parts]:
                raise ValueError(f"graph: {unknown[0]!r} is not a part; {suggest(unknown[0], parts)}")
            if len(set(family)) < len(family) or len(family) > MAX_FAN_IN:
                raise ValueError(f"graph: {part!r} must have at most {MAX_FAN_IN} parents, all different")
        if cycle := next(nx.simple_cycles(nx.DiGraph(self.graph or {})), None):
            raise ValueError(f"graph: {', '.join(cycle)} are their own ancestors")
        return self
