"""The body through time, as a Pyro program. Pooling over tracklets approximates its posterior."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyro
import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor

from pgm_motion.models.body.frames.program import BodyProgram, Observed


class _InFrame(Messenger):
    def __init__(self, frame: int) -> None:
        super().__init__()
        self.frame = frame

    def _pyro_sample(self, site: Any) -> None:
        site["name"] += f"_{self.frame}"


class TemporalProgram:
    """Frame t has a body program's sites, named `<site>_<t>`. A tracklet keeps one label.

    Call it with the frames' `Observed`, and the tracklet of each of their points in order. Given a `transition`,
    the phases follow that chain.
    """

    def __init__(self, program: BodyProgram, transition: np.ndarray | None = None) -> None:
        self.program = program
        self.log_transition = None if transition is None else torch.as_tensor(transition).log()

    def __call__(self, frames: Observed, tracklet: Sequence[int]) -> None:
        logits = torch.as_tensor(self.program.families.log_weight)
        start = frames.displays.start
        last_seen: dict[int, list[Tensor]] = {}
        for frame in range(len(frames.points)):
            with _InFrame(frame):
                phase, labels = self.program.score(frames, torch.tensor(frame), logits)
            logits = logits if self.log_transition is None else self.log_transition[phase]
            for slot, number in enumerate(tracklet[start[frame] : start[frame + 1]], 1):
                claims = [label == slot for label in labels]
                for part, (before, now) in enumerate(zip(last_seen.get(number, ()), claims, strict=False)):
                    pyro.factor(f"persists_{slot}_{part}_{frame}", torch.where(before == now, 0.0, -torch.inf))
                last_seen[number] = claims
