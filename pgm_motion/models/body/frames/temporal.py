"""The body through time, as a Pyro program. Pooling over tracklets approximates its posterior."""

from collections.abc import Sequence

import numpy as np
import pyro
import torch
from pyro.contrib.autoname import scope
from torch import Tensor

from pgm_motion.models.body.frames.program import BodyProgram, Observed


class TemporalProgram:
    """Frame t has a body program's sites, named `<t>/<site>`. Phases follow a chain, and a tracklet keeps one label.

    Call it with the frames' `Observed`, and the tracklet of each of their points in order.
    """

    def __init__(self, program: BodyProgram, transition: np.ndarray) -> None:
        self.program = program
        self.log_transition = torch.as_tensor(transition).log()

    def __call__(self, frames: Observed, tracklet: Sequence[int]) -> None:
        logits = torch.as_tensor(self.program.families.log_weight)
        start = frames.displays.start
        last_seen: dict[int, list[Tensor]] = {}
        for frame in range(len(frames.points)):
            with scope(prefix=str(frame)):
                phase, labels = self.program.score(frames, torch.tensor(frame), logits)
            logits = self.log_transition[phase]
            for slot, number in enumerate(tracklet[start[frame] : start[frame + 1]], 1):
                claims = [label == slot for label in labels]
                for part, (before, now) in enumerate(zip(last_seen.get(number, ()), claims, strict=False)):
                    pyro.factor(f"{frame}/persists_{slot}_{part}", torch.where(before == now, 0.0, -torch.inf))
                last_seen[number] = claims
