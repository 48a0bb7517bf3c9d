"""What any way of labeling a recording concludes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pgm_motion.data.recording import Recording
from pgm_motion.models.body.fitted_body import FittedBody
from pgm_motion.models.body.frames.pooling import by_frame
from pgm_motion.models.body.tracklets.linking import Tracklets
from pgm_motion.models.scene import CompleteScene


class Verdicts(NamedTuple):
    """A name is an identity and a part, numbered identity by identity."""

    probability: np.ndarray  # (tracklet, name), and last of clutter
    name: np.ndarray  # (tracklet,), or CLUTTER
    labels: np.ndarray  # (frame, identity, part): a point of that frame, or MISSING
    seen: np.ndarray  # (frame, identity, part)

    @classmethod
    def of(cls, tracklets: Tracklets, probability: np.ndarray, name: np.ndarray, identities: int) -> "Verdicts":
        labels, seen = by_frame(tracklets.frames.start, tracklets.of_point, probability, name)
        shape = len(labels), identities, -1
        return cls(probability, name, labels.reshape(shape), seen.reshape(shape))


@dataclass(frozen=True, eq=False)
class Labeled:
    fitted: FittedBody
    recording: Recording
    scene: CompleteScene
    tracklets: Tracklets
    verdicts: Verdicts
    keeps_names: bool
