"""The features in which movemes are described."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from pgm_motion.models.movemes.mix_ups import BLUR, bones_of
from pgm_motion.models.movemes.moveme_declaration import Movemes
from pgm_motion.models.movemes.stepping import PIECE, Stepper, Steps

MOST_PAIRS = 120
UNEXPLAINED = 0.05  # the variance of a coordinate beyond the main components, as a share of one of theirs
DIMS = {
    "template": ("name", "axis"),
    "size": ("name", "one"),
    "bones": ("name", "other_name"),
    "covariance": ("coordinate", "other_coordinate"),
    "basis": ("coordinate", "component"),
    "centre": ("feature",),
    "scale": ("feature",),
    "shape_basis": ("pair", "shape"),
    "height_basis": ("name", "height"),
    "shape_to_posture": ("shape_or_one", "coordinate"),
    "hidden_variance": ("name", "feature"),
} | dict.fromkeys(("rate", "up", "least_speed", "bone_error", "least_confidence"), ())


def _none() -> np.ndarray:
    return np.empty((0, 0))


class SeenFeatures(NamedTuple):
    """What the program of movemes is given."""

    features: np.ndarray  # (step, feature)
    seen: np.ndarray  # (step,)
    hidden: np.ndarray  # (step, part)
    hidden_variance: np.ndarray  # (part, feature)

    @classmethod
    def whole(cls, features: np.ndarray) -> "SeenFeatures":
        none = np.zeros((len(features), 1), bool)
        return cls(features, ~none[:, 0], none, np.zeros((1, features.shape[1])))


@dataclass(frozen=True, eq=False, kw_only=True)
class Encoder(Stepper):
    """Features are the main components of the body's shape, the velocities of its posture with its own, the log of its
    speed, how near its partner is, and how far it leans over a wall.

    The shape is the log distances between parts, in which a head that tilts counts as much as a tail that swings, and
    in 3D their heights too. Without a `shape_basis`, as for channels, the posture stands for it.
    """

    basis: np.ndarray = field(default_factory=_none)
    least_speed: float = 0.0
    centre: np.ndarray = field(default_factory=_none)
    scale: np.ndarray = field(default_factory=_none)
    shape_basis: np.ndarray = field(default_factory=_none)
    height_basis: np.ndarray = field(default_factory=_none)
    shape_to_posture: np.ndarray = field(default_factory=_none)
    hidden_variance: np.ndarray = field(default_factory=_none)  # of each feature, given all parts but one

    def log_distances(self, posture: np.ndarray) -> np.ndarray:
        one, other = (ends[:: 1 + len(ends) // MOST_PAIRS] for ends in np.triu_indices(len(self.names), 1))
        squares = sum((axis[one] - axis[other]) ** 2 for axis in np.ascontiguousarray(self.places(posture).T))
        return np.log(np.sqrt(squares) + BLUR).T

    def shape(self, posture: np.ndarray) -> np.ndarray:
        if not self.shape_basis.size:
            return posture @ self.basis
        heights = [posture[:, self.up :: self.axes] @ self.height_basis] if self.height_basis.size else []
        return np.hstack([self.log_distances(posture) @ self.shape_basis, *heights])

    def blocks(self, steps: Steps) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The shape, the velocity and the speed."""
        posture = steps.posture
        change = np.gradient(posture, axis=0) * self.rate if len(posture) > 1 else 0 * posture
        # Moving the whole body by one radius moves every part by one.
        movement = steps.movement * np.sqrt(posture.shape[1] / max(steps.movement.shape[1] - 1, 1)) / 2
        speed = np.sqrt((change**2).sum(1, keepdims=True) + (movement**2).sum(1, keepdims=True))
        velocity = np.hstack([change @ self.basis, movement])
        # With the root of its length, fast motions do not take all the movemes from slow ones.
        return self.shape(posture), velocity / (np.sqrt(np.linalg.norm(velocity, axis=1, keepdims=True)) + 1e-9), speed

    def features(self, steps: Steps) -> np.ndarray:
        features = np.empty((len(steps.known), len(self.centre)), np.float32)
        for first in range(0, len(features), PIECE):
            before = min(first, 1)
            piece = steps.at(slice(first - before, first + PIECE + 1))
            shape, velocity, speed = self.blocks(piece)
            values = np.hstack([shape, velocity, np.log(speed + self.least_speed), piece.company, piece.wall])
            features[first : first + PIECE] = ((values - self.centre) / self.scale)[before : before + PIECE]
        return features

    def observed(self, steps: Steps) -> SeenFeatures:
        variance = self.hidden_variance if self.hidden_variance.size else np.zeros((len(self.names), len(self.centre)))
        return SeenFeatures(self.features(steps), steps.seen, steps.hidden, variance)

    def posture_of(self, features: np.ndarray) -> np.ndarray:
        """Undo `features`, as far as the main components go."""
        values = features * self.scale + self.centre
        if not self.shape_basis.size:
            return values[:, : self.basis.shape[1]] @ self.basis.T
        return values[:, : len(self.shape_to_posture) - 1] @ self.shape_to_posture[:-1] + self.shape_to_posture[-1]

    def to_dataset(self) -> xr.Dataset:
        arrays = {name: (dims, getattr(self, name)) for name, dims in DIMS.items() if np.size(getattr(self, name))}
        switches = {"is_social": int(self.is_social)} | ({"has_walls": 1} if self.has_walls else {})
        return xr.Dataset(arrays | switches, {"name": self.names})

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset, declaration: Movemes) -> Self:
        """Formats 1 and 2 have no bones and no covariance, so those follow from the template and the components."""
        values: dict[str, Any] = {
            str(name): array.values if array.ndim else array.item() for name, array in dataset.data_vars.items()
        }
        values.setdefault("bones", bones_of(values["template"][None], values["template"]))
        values.setdefault(
            "covariance", values["basis"] @ values["basis"].T + UNEXPLAINED * np.eye(len(values["basis"]))
        )
        names = [str(name) for name in dataset["name"].values]
        return cls(names=names, vertical=declaration.up, arena=declaration.arena, **values)
