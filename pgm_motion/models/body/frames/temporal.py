"""The body through time, as a Pyro program. `pooling.py` and `phase_chain.py` give its exact posterior."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor

from pgm_motion.models.body.frames.frame_program import BodyProgram, Observed
from pgm_motion.models.body.frames.phase_chain import PhaseChain
from pgm_motion.models.body.frames.unit_and_mirror import FramingPosterior
from pgm_motion.models.body.lapses import LapseRates
from pgm_motion.models.sites import ENUMERATE


class _InFrame(Messenger):
    def __init__(self, frame: int) -> None:
        super().__init__()
        self.frame = frame

    def _pyro_sample(self, site: Any) -> None:
        site["name"] += f"_{self.frame}"


class TemporalProgram:
    """Frame t has a body program's sites, named `<site>_<t>`, which say what each point looks like there.

    The frames of one person err alike, so they are not evidence upon evidence. Tracklet n takes its `name_<n>` from one
    of them: that at a share of its length, the `moment`, which is the same for all. A name is a part's number or, after
    those, clutter; and with the chances `lapses` it is any part's.

    Call it with the frames' `Observed`, the tracklet of each of their points in order, and any tracklets' `kept` names.
    Given a `transition`, the frames' own phases follow that chain.
    """

    def __init__(
        self, program: BodyProgram, transition: np.ndarray | None = None, lapses: LapseRates | None = None
    ) -> None:
        self.program = program
        self.log_transition = None if transition is None else torch.as_tensor(transition).log()
        as_they_look = np.eye(len(program.fitted.parts) + 1)
        self.name_given_look = torch.as_tensor((lapses or LapseRates()).allow_for(as_they_look))

    def __call__(self, frames: Observed, tracklet: Sequence[int], kept: Mapping[int, int] | None = None) -> None:
        logits = None
        start = frames.displays.start
        looks: dict[int, list[Tensor]] = defaultdict(list)
        for frame in range(len(frames.points)):
            with _InFrame(frame):
                shared, labels = self.program.score(frames, torch.tensor(frame), logits)
            logits = None if self.log_transition is None else self.log_transition[shared.phase]
            for slot, number in enumerate(tracklet[start[frame] : start[frame + 1]], 1):
                looks[number].append(_part_with(slot, labels))
        share = _moment({len(own) for own in looks.values()})
        for number, own in looks.items():
            witness = (share * len(own)).long()
            look: Any = sum((witness == turn) * part for turn, part in enumerate(own))
            chances = self.name_given_look[look]
            if kept and number in kept:
                chances = torch.eye(len(self.name_given_look), dtype=chances.dtype)[kept[number]]
            pyro.sample(f"name_{number}", dist.Categorical(chances), infer=ENUMERATE)


def _part_with(slot: int, labels: list[Tensor]) -> Tensor:
    """The number of the part whose label this is, or that of clutter."""
    found = torch.tensor(len(labels))
    for part, label in enumerate(labels):
        found = torch.where(label == slot, part, found)
    return found


def _moment(lengths: set[int]) -> Tensor:
    """Uniform between 0 and 1, as the middle of one of the spans in which no tracklet's frame changes."""
    edges = torch.as_tensor(np.unique([turn / length for length in lengths | {1} for turn in range(length + 1)]))
    span = pyro.sample("moment", dist.Categorical(edges.diff()), infer=ENUMERATE)
    return (edges[span] + edges[span + 1]) / 2


def smoothed_phases(chain: PhaseChain) -> None:
    """The sites `smoothed_phase_<t>`. They follow from the frames, whose labels they would not make any better."""
    likelihood, initial, transition = map(torch.as_tensor, (chain.phase_likelihood, chain.initial, chain.transition))
    phase = torch.tensor(0)
    for frame in pyro.markov(range(len(likelihood))):
        chances = transition[phase] if frame and chain.follows[frame] else initial
        phase = pyro.sample(f"smoothed_phase_{frame}", dist.Categorical(chances), infer=ENUMERATE)
        pyro.factor(f"looks_in_phase_{frame}", likelihood[frame, phase].log())


def framed(framings: FramingPosterior) -> None:
    """The site `framing`, as shown by any one frame with a body, the `witness`."""
    log_odds, log_evidence = torch.as_tensor(framings.log_odds), torch.as_tensor(framings.log_evidence)
    witness = pyro.sample("witness", dist.Categorical(torch.ones_like(log_evidence)), infer=ENUMERATE)
    framing = pyro.sample("framing", dist.Categorical(torch.as_tensor(framings.prior)), infer=ENUMERATE)
    pyro.factor("shows_a_body", log_odds[witness, framing] - log_evidence[witness])
