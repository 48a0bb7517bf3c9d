"""The declaration of movemes, and of the actions above them (Fanti chapter 5)."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from pgm_motion.data.series import checked_vertical
from pgm_motion.models.movemes.arena import Arena
from pgm_motion.models.schema import Model


class Movemes(Model):
    """Recurring atomic motions, and the actions that they make up, to be found without labels.

    Attributes:
        method: "joint" learns the segmentation and a profile HMM for each moveme together (5.5). "phases" smooths a
            mixture (5.3). "codewords" cuts and clusters the limb model's descriptors (5.4).
        duration: A moveme's typical length, in seconds.
        movemes: The most movemes. By default it grows with the amount of data, up to 60.
        action_duration: An action's typical length, in seconds.
        activity_duration: If given, actions are grouped in turn into activities of about this many seconds.
        limbs: For "codewords", each limb's parts from its root to its tip. By default they are found from the data.
        restarts: How many fits to make. The first is kept. The others each leave out a share of the data.
            They show which movemes are reproduced, and any of the fits may explain a bout.
        labels: A table of labeled bouts, ours or BORIS's, from which to learn those behaviours too.
        keypoints: Those to use. By default all, but for an arena's landmarks and those that are hardly ever seen.
        least_confidence: The tracker's confidence below which a keypoint counts as missing.
        up: The vertical of 3D poses, such as "z" or "-y". By default it is found from the motion, and reported.
        arena: Zones and objects, or the path of their TOML file.
        covariates: On which the choice of the next moveme depends: "time", "partner", a zone or a channel, or a column
            of the recording's table of covariates.
        individuals: Whether each animal of each recording chooses in a way of its own, around that of all. Or, for
            each individual, a pattern such as "mouse1_*" that the names of its files match.
    """

    kind = "movemes"
    method: Literal["joint", "phases", "codewords"] = "joint"
    duration: float = Field(default=0.4, gt=0, le=60)
    movemes: int | None = Field(default=None, ge=1, le=100)
    action_duration: float = Field(default=4.0, gt=0)
    activity_duration: float | None = Field(default=None, gt=0)
    limbs: dict[str, tuple[str, ...]] | None = None
    restarts: int = Field(default=4, ge=1, le=100)
    labels: Path | None = None
    keypoints: tuple[str, ...] | None = Field(default=None, min_length=1)
    least_confidence: float = Field(default=0.5, ge=0, le=1)
    up: str | None = None
    arena: Arena | None = None
    covariates: tuple[str, ...] = ()
    individuals: bool | dict[str, str] = False

    @field_validator("up")
    @classmethod
    def _check_up(cls, up: str | None) -> str | None:
        return None if up is None else checked_vertical(up)

    @field_validator("arena", mode="before")
    @classmethod
    def _read_arena(cls, arena: object) -> object:
        return Arena.read(arena) if isinstance(arena, str | Path) else arena

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.limbs is not None and self.method != "codewords":
            raise ValueError('limbs applies only to method = "codewords"')
        if self.method != "joint" and (self.covariates or self.individuals or self.priors):
            raise ValueError('covariates, individuals and priors apply only to method = "joint"')
        if bad := [
            limb for limb, chain in (self.limbs or {}).items() if len(set(chain)) < max(len(chain), 2) or limb == "body"
        ]:
            raise ValueError(f"limbs: {bad[0]!r} needs two or more different parts, and a name other than 'body'")
        return self
