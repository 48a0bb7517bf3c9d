"""A span of video as a Pyro program: it shows one action, whose constellation lies among the clutter."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from pyro.contrib.autoname import scope
from torch import Tensor

from pgm_motion.data.recording import Recording
from pgm_motion.models.constellation.fitted import FittedConstellation
from pgm_motion.models.constellation.messages import Cloud
from pgm_motion.models.sites import ENUMERATE


class ActionProgram:
    """Call it with a span's points in each space, as any of the constellations' programs would `observe` them.

    With none, it simulates the parts. The sites are `shown`, the action's number, and each constellation's labels, as
    `<number>/label_<part>`. Those of the actions that are not shown are all missing. `classify` takes each action's
    best labeling in place of their sum.
    """

    def __init__(self, constellations: dict[str, FittedConstellation]) -> None:
        self.programs = {name: fitted.program(relaxed=True) for name, fitted in constellations.items()}

    def __call__(self, clouds: list[Cloud] | None = None) -> Tensor:
        shown = pyro.sample("shown", dist.Categorical(torch.ones(len(self.programs)).double()), infer=ENUMERATE)
        for number, program in enumerate(self.programs.values()):
            with scope(prefix=str(number)):
                if clouds is None:
                    program.generate(shown == number)
                else:
                    program.score(clouds, shown == number)
        return shown

    def simulate(self, spans: int, seed: int) -> Recording:
        shown = np.random.default_rng(seed).integers(len(self.programs), size=spans)
        tables = []
        for number, (name, program) in enumerate(self.programs.items()):
            if len(frames := np.flatnonzero(shown == number)):
                table = program.simulate(len(frames), seed + number, presence=1.0).table
                tables.append(table.assign(frame=frames[table["frame"]], action=name))
        return Recording(pd.concat(tables).sort_values("frame", kind="stable"), "the simulation")
