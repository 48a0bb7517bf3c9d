"""The declaration of the action recogniser (Filipovych and Ribeiro 4.2)."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import Field, model_validator

from pgm_motion.models.constellation.constellation_declaration import MAX_PARTS, Constellation, Points, Space
from pgm_motion.models.schema import Model

if TYPE_CHECKING:
    from pgm_motion.vision.projections import Projections

DEVIATION = (4.0, 4.0, 2.0)  # scaled pixels, and frames
REACH = (40.0, 60.0, 10.0)  # from a parent: about a person, and under half a second
KINDS = 16  # Gaussians in the mixture for clutter's looks


class Actions(Model):
    """A constellation for each action, on features of video.

    Attributes:
        dynamics_parts: In the star of spatio-temporal interest points. Zero leaves dynamics out.
        pose_parts: In each star on single frames. Zero leaves poses out.
        pose_offsets: The frames, at 25 a second from the dynamics' landmark, at which pose stars start.
        constrained: See `Constellation`, as for `guided`, `pruning` and `restarts`.
    """

    kind = "actions"
    dynamics_parts: int = Field(default=12, ge=0, le=MAX_PARTS)
    pose_parts: int = Field(default=6, ge=0, le=MAX_PARTS)
    pose_offsets: tuple[float, ...] = Field(default=(-8, -4, 0, 4, 8), min_length=1, max_length=32)
    constrained: bool = True
    guided: bool = True
    pruning: bool = True
    restarts: int = Field(default=3, ge=1, le=100)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.dynamics_parts + self.pose_parts:
            raise ValueError("dynamics_parts and pose_parts cannot both be zero")
        return self

    def constellation(self) -> Constellation:
        """Without dynamics, one point of a pose is the landmark that the poses are tied to."""
        spaces = {"dynamics" if self.dynamics_parts else "landmark": Space(parts=self.dynamics_parts or 1, kinds=KINDS)}
        if self.pose_parts:
            spaces["pose"] = Space(parts=self.pose_parts, augmented=1, offsets=self.pose_offsets, kinds=KINDS)
        switches = self.model_dump(include={"constrained", "guided", "pruning", "restarts"})
        return Constellation(spaces=spaces, deviation=DEVIATION, reach=REACH, iterations=4, **switches)

    def points(self, clips: Sequence["Projections"]) -> list[Points]:
        """Each space's points. A clip is two instances: as it is, and then mirrored."""
        points = []
        for name in self.constellation().spaces:
            pairs = [
                (clip.dynamics, clip.flow) if name == "dynamics" else (clip.poses, clip.gradients) for clip in clips
            ]
            instance = np.arange(2 * len(clips)).repeat(np.repeat([len(places) for places, _ in pairs], 2))
            places = np.vstack([places * (side, 1, 1) for places, _ in pairs for side in (1.0, -1.0)])
            points.append(Points(instance, places, np.vstack([view for _, values in pairs for view in values])))
        return points
