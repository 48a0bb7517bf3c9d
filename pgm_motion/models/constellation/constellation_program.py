"""A constellation as a Pyro program (Filipovych and Ribeiro 2). The matching kernels are tested against it."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pgm_motion.data.recording import POSITIONS, Recording
from pgm_motion.models.constellation.fitted_constellation import FittedConstellation
from pgm_motion.models.constellation.messages import Cloud, Part
from pgm_motion.models.sites import ENUMERATE, all_different, seeded
from pgm_motion.ops.indices import MISSING

Drawn = tuple[Tensor, Tensor, Tensor]  # whether a part is seen, its place and its look


class ConstellationProgram:
    """Call it with one item of `observe(recording)` to score that frame's assignments, or with nothing to simulate.

    The sites are `present` and `label_<part>`: 0 for missing, or n for the n-th point of the part's space. The log
    joint is a ratio against clutter alone. The `relaxed` program lacks the factor `one_point_to_a_part`.
    """

    def __init__(self, fitted: FittedConstellation, relaxed: bool) -> None:
        self.fitted = fitted
        self.relaxed = relaxed

    def observe(self, recording: Recording) -> list[list[Cloud]]:
        """For each frame, its points in each space."""
        points = self.fitted.declaration.points([recording])[0]
        clouds = self.fitted.clouds(points, len(recording.frames))
        return [[cloud.instances(n, n + 1) for cloud, _ in clouds] for n in range(len(recording.frames))]

    def __call__(self, clouds: list[Cloud] | None = None, presence: Tensor | float = 0.5) -> list[Drawn] | None:
        present = pyro.sample(
            "present", dist.Bernoulli(torch.as_tensor(presence, dtype=torch.float64)), infer=ENUMERATE
        )
        if clouds is None:
            return self.generate(present.bool())
        self.score(clouds, present.bool())
        return None

    def score(self, clouds: list[Cloud], present: Tensor) -> None:
        """The labels and their factors, given whether the constellation is there."""
        labels: list[Tensor] = []
        places: list[Tensor] = []
        for name, part in zip(self.fitted.names, self.fitted.parts, strict=True):
            cloud = clouds[part.space]
            root = part.parent == MISSING
            label = _label(name, part, present if root else labels[part.parent] > 0, len(cloud.places))
            place, look = (
                torch.as_tensor(np.pad(values, ((1, 0), (0, 0))))[label] for values in (cloud.places, cloud.looks)
            )
            rival = torch.as_tensor(np.pad(cloud.log_rival[int((part.variance == 0).any())], (1, 0)))[label]
            gap = torch.zeros_like(place) if root else place - places[part.parent] - torch.as_tensor(part.offset)
            # The label's prior chose one point of the frame's; any of them could have been this part's.
            ratio = _log_tie(gap, part) + _look(part).log_prob(look) - rival + np.log(max(1, len(cloud.places)))
            pyro.factor(f"point_{name}", torch.where(label > 0, ratio, 0.0))
            labels.append(label)
            places.append(place)
        for space in () if self.relaxed else sorted({part.space for part in self.fitted.parts}):
            in_space = [label for label, part in zip(labels, self.fitted.parts, strict=True) if part.space == space]
            pyro.factor(f"one_point_to_a_part_{space}", all_different(in_space))

    def simulate(self, frames: int, seed: int, *, clutter: int = 10, presence: float = 0.5) -> Recording:
        """Frames of which this share hold the constellation, each with `clutter` more points in every space."""
        with seeded(seed):
            drawn = [self(None, presence) or [] for _ in range(frames)]
        fitted = self.fitted
        rng = np.random.default_rng(seed)
        tables = []
        seen, places, looks = (
            [np.array([frame[n][k] for frame in drawn]) for n in range(len(fitted.parts))] for k in range(3)
        )
        for number, ((name, space), whitening) in enumerate(
            zip(fitted.declaration.spaces.items(), fitted.looks, strict=True)
        ):
            kind = rng.choice(len(whitening.weight), frames * clutter, p=whitening.weight)
            place = rng.uniform(0, fitted.extent, (len(kind), len(fitted.extent)))
            place[:, place.shape[1] - space.augmented :] //= 1
            pieces = [
                (
                    np.arange(len(kind)) % frames,
                    "",
                    place,
                    rng.normal(whitening.mean[kind], whitening.variance[kind] ** 0.5),
                )
            ]
            members = [n for n, part in enumerate(fitted.parts) if part.space == number]
            pieces += [
                (np.flatnonzero(seen[n]), fitted.names[n], places[n][seen[n]], looks[n][seen[n]]) for n in members
            ]
            for frame, label, place, look in pieces:
                values = whitening.decode(look)
                measured = space.measurements or [f"appearance_{axis}" for axis in range(values.shape[1])]
                table = pd.DataFrame(np.hstack([place, values]), columns=[*POSITIONS[: place.shape[1]], *measured])
                tables.append(table.assign(frame=frame, space=name, label=label))
        return Recording(
            pd.concat(tables).sample(frac=1, random_state=seed).sort_values("frame", kind="stable"), "the simulation"
        )

    def generate(self, present: Tensor) -> list[Drawn]:
        """Whether each part is seen, its place and its look. The slices of an augmented space are at whole numbers."""
        drawn: list[Drawn] = []
        spaces = list(self.fitted.declaration.spaces.values())
        extent = torch.as_tensor(self.fitted.extent)
        for name, part in zip(self.fitted.names, self.fitted.parts, strict=True):
            if part.parent == MISSING:
                seen = present
                place = pyro.sample(f"place_{name}", dist.Uniform(0 * extent, extent).to_event(1))
            else:
                above, anchor, _ = drawn[part.parent]
                seen = pyro.sample(
                    f"seen_{name}", dist.Bernoulli(part.detection * above.double()), infer=ENUMERATE
                ).bool()
                noise = pyro.sample(f"place_{name}", dist.Normal(0 * extent, 1.0).to_event(1))
                deviation = torch.as_tensor(np.where(np.isinf(part.variance), np.nan, np.sqrt(part.variance)))
                place = anchor + torch.as_tensor(part.offset) + deviation * noise
                place = torch.where(
                    torch.arange(len(place)) < len(place) - spaces[part.space].augmented, place, place.round()
                )
            drawn.append((seen, place, pyro.sample(f"look_{name}", _look(part))))
        return drawn


def _label(name: str, part: Part, possible: Tensor, points: int) -> Tensor:
    """Where its parent is seen, a part is missing or, with equal chances, one of the points."""
    there = torch.tensor([1 - part.detection, *[part.detection / max(1, points)] * points], dtype=torch.float64)
    chances = torch.where(possible[..., None], there, (torch.arange(points + 1) == 0).double())
    pyro.factor(f"detectable_{name}", chances.sum(-1).log())  # zero, except that an empty space forces a miss
    logits = torch.where(chances.sum(-1, keepdim=True) > 0, chances.log(), 0.0)
    return pyro.sample(f"label_{name}", dist.Categorical(logits=logits), infer=ENUMERATE)


def _look(part: Part) -> dist.Independent:
    return dist.Normal(torch.as_tensor(part.look), torch.as_tensor(part.look_variance).sqrt()).to_event(1)


def _log_tie(gap: Tensor, part: Part) -> Tensor:
    variance = torch.as_tensor(part.variance)
    free = (variance > 0) & variance.isfinite()
    density = dist.Normal(0 * variance[free], variance[free].sqrt()).log_prob(gap[..., free]).sum(-1)
    return torch.where((gap[..., variance == 0] == 0).all(-1), density, -torch.inf)
