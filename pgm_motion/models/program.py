"""The body model as a Pyro program (Fanti 3.3.4). This is its definition; the fast recipes are tested against it."""

from itertools import combinations
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from pyro.poutine.runtime import InferDict
from torch import Tensor

from pgm_motion.data.recording import Recording
from pgm_motion.models.scene import Frames, Scene
from pgm_motion.ops.families import MISSING, Displays
from pgm_motion.ops.gaussian import LOG_TWO_PI

if TYPE_CHECKING:
    from pgm_motion.models.fitted import FittedBody

ENUMERATE: InferDict = {"enumerate": "parallel"}


class Observed(NamedTuple):
    """Displays padded into tensors. Slot 0 of a frame stands for "missing", and slot n for its n-th point."""

    points: Tensor  # (frame, slot, feature)
    is_point: Tensor  # (frame, slot)
    log_clutter: Tensor  # (frame, slot)
    deviation: Tensor  # (frame, global)
    without_body: Tensor  # (frame,), the log likelihood as clutter alone
    displays: Displays


class _Normal(dist.MultivariateNormal):
    """Scores every point against every mean by matrix products, which makes enumeration several times as fast."""

    def log_prob(self, value: Tensor) -> Tensor:
        precision = torch.cholesky_inverse(self._unbroadcasted_scale_tril)
        pull = (precision * self.loc[..., None, :]).sum(-1)
        log_determinant = self._unbroadcasted_scale_tril.diagonal(0, -2, -1).log().sum(-1)
        constant = -0.5 * ((pull * self.loc).sum(-1) + value.shape[-1] * LOG_TWO_PI) - log_determinant
        weights = torch.cat([-0.5 * precision.flatten(-2).expand(*pull.shape[:-1], -1), pull, constant[..., None]], -1)
        squares = (value[..., :, None] * value[..., None, :]).flatten(-2)
        return torch.einsum("...a,...a->...", weights, torch.cat([squares, value, torch.ones_like(value[..., :1])], -1))


class BodyProgram:
    """Call it with `observe(recording)` to score labelings, or with a number of frames to simulate them.

    In the plate `frames`, the sites are `present`, `phase`, `centroid` (from the frame's origin), `scale`, `speed`
    and, when scoring, `label_<part>`: 0 for missing, or n for the frame's n-th point. A labeled point's density
    replaces its density as Poisson clutter. The factor `one_point_to_a_part` couples all labels; the `relaxed`
    program has that rule only within each family.
    """

    def __init__(self, fitted: "FittedBody", scene: Scene, *, relaxed: bool = False, bursts: bool = False) -> None:
        scene.check_axes(fitted.dimensions)
        self.fitted, self.scene, self.relaxed, self.bursts = fitted, scene, relaxed, bursts
        self.families = fitted.families(scene)

    def observe(self, recording: Recording) -> Observed:
        """Put a recording's frames into the form that the program takes."""
        frames = Frames.of(recording, self.fitted.features)
        displays = self.fitted.displays(frames, self.scene, bursts=self.bursts)
        slots = np.arange(frames.counts.max() + 1)
        is_point = (slots > 0) & (slots <= frames.counts[:, None])
        points, log_clutter = np.zeros((*is_point.shape, len(self.fitted.features))), np.zeros(is_point.shape)
        points[is_point], log_clutter[is_point] = displays.points, displays.log_clutter
        arrays = points, is_point, log_clutter, np.sqrt(displays.variance), displays.log_likelihood_without_body()
        return Observed._make((*map(torch.as_tensor, arrays), displays))

    def __call__(self, frames: Observed | int) -> dict[str, Tensor] | None:
        if isinstance(frames, int):
            return self._generate(frames)
        with pyro.plate("frames", len(frames.points), dim=-1) as frame:
            present, phase, shared = self._globals(frames.deviation)
            pyro.factor("clutter", frames.without_body)
            labels: dict[int, Tensor] = {}
            for part in self.families.order:
                label = labels[part] = self._label(part, present, frames.is_point)
                parents = [labels[parent] for parent in self.families.parents[part] if parent != MISSING]
                family = self._family(part, phase, shared, [(frames.points[frame, s], s > 0) for s in parents])
                # The label's prior chose one point of the frame's; any of them could have been this part's.
                ratio = frames.is_point.sum(-1).clamp(min=1).double().log() - frames.log_clutter[frame, label]
                ratio = torch.where(label > 0, ratio + family.log_prob(frames.points[frame, label]), 0.0)
                pyro.factor(f"point_{self.fitted.parts[part]}", ratio + _all_different([label, *parents]))
            if not self.relaxed:
                pyro.factor("one_point_to_a_part", _all_different(list(labels.values())))
        return None

    def simulate(self, frames: int, seed: int) -> Recording:
        """Run the program forwards, and shuffle each frame's points. A frame with none has a row of NaN."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            drawn = self._generate(frames)
        frame, slot = np.nonzero(drawn["shown"].numpy())
        points = drawn["points"].numpy()[frame, slot]
        points[:, : self.fitted.dimensions] += self.scene.centre
        table = pd.DataFrame(points * self.scene.unit, columns=self.fitted.features)
        table.insert(0, "frame", frame)
        table["label"] = np.array([*self.fitted.parts, ""], object)[np.minimum(slot, len(self.fitted.parts))]
        table = pd.concat([table, pd.DataFrame({"frame": np.setdiff1d(np.arange(frames), frame), "label": ""})])
        return Recording(table.sample(frac=1, random_state=seed).sort_values("frame", kind="stable"), "the simulation")

    def _globals(self, deviation: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        presence = torch.tensor(self.scene.presence, dtype=torch.float64)
        present = pyro.sample("present", dist.Bernoulli(presence), infer=ENUMERATE)
        phase = pyro.sample(
            "phase", dist.Categorical(logits=torch.as_tensor(self.families.log_weight)), infer=ENUMERATE
        )
        centroid = pyro.sample("centroid", dist.Normal(0.0, deviation[..., :-2]).to_event(1))
        scale = pyro.sample("scale", dist.Normal(1.0, deviation[..., -2]))
        speed = pyro.sample("speed", dist.Normal(1.0, deviation[..., -1]))
        return present, phase, torch.stack(torch.broadcast_tensors(*centroid.unbind(-1), scale - 1, speed - 1), -1)

    def _label(self, part: int, present: Tensor, is_point: Tensor) -> Tensor:
        """A part of a present body is missing or, with equal chances, one of the frame's points."""
        count = is_point.sum(-1, keepdim=True).clamp(min=1).double()
        there = torch.where(is_point, self.families.log_seen[part] - count.log(), -torch.inf)
        there[..., 0] = self.families.log_missing[part]
        absent = torch.full_like(there, -torch.inf)
        absent[..., 0] = 0
        logits = torch.where(present.bool()[..., None], there, absent)
        name = self.fitted.parts[part]
        pyro.factor(f"detectable_{name}", logits.logsumexp(-1))  # zero, except that an empty frame forces a miss
        return pyro.sample(f"label_{name}", dist.Categorical(logits=logits), infer=ENUMERATE)

    def _family(
        self, part: int, phase: Tensor, shared: Tensor, parents: list[tuple[Tensor, Tensor]]
    ) -> dist.MultivariateNormal:
        """A part's distribution given the globals and, for each parent, its place and whether it is visible."""
        pattern = sum(visible.long() << slot for slot, (_, visible) in enumerate(parents))
        offset, loading, gain, covariance = (
            torch.as_tensor(getattr(self.families, name)[:, part])
            for name in ("offset", "loading", "gain", "covariance")
        )
        mean = offset[phase, pattern] + (loading[phase, pattern] * shared[..., None, :]).sum(-1)
        for slot, (place, _) in enumerate(parents):
            mean = mean + (gain[phase, pattern, slot] * place[..., None, :]).sum(-1)
        root = torch.linalg.cholesky(covariance)[phase, pattern]
        return _Normal(mean, scale_tril=root, validate_args=False)

    def _generate(self, frames: int) -> dict[str, Tensor]:
        """Return (frame, slot, feature) `points`, the parts' and then the clutter's, and which are `shown`."""
        variance = self.fitted.global_variance(np.array(self.scene.centroid_sd))
        drawn: dict[int, tuple[Tensor, Tensor]] = {}
        with pyro.plate("frames", frames, dim=-1):
            present, phase, shared = self._globals(torch.as_tensor(variance).sqrt())
            for part in self.families.order:
                name, rate = self.fitted.parts[part], float(np.exp(self.families.log_seen[part]))
                seen = pyro.sample(f"seen_{name}", dist.Bernoulli(rate * present), infer=ENUMERATE).bool()
                parents = [drawn[parent] for parent in self.families.parents[part] if parent != MISSING]
                drawn[part] = pyro.sample(f"point_{name}", self._family(part, phase, shared, parents)), seen
            count = pyro.sample("clutter_count", dist.Poisson(torch.tensor(self.scene.clutter, dtype=torch.float64)))
            shape = (int(count.max()), len(self.fitted.features))
            quantiles = pyro.sample("clutter", dist.Uniform(count.new_zeros(shape), 1.0).to_event(2))
        edges = [*((-size / 2, size / 2) for size in self.scene.window or ()), *(self.scene.clutter_velocity or ())]
        clutter = [
            np.interp(q, np.linspace(0, 1, len(e)), e) for q, e in zip(quantiles.unbind(-1), edges, strict=False)
        ]
        places, visible = zip(*(drawn[part] for part in range(len(drawn))), strict=True)
        return {
            "points": torch.cat([torch.stack(places, 1), torch.as_tensor(np.stack(clutter, -1))], 1),
            "shown": torch.cat([torch.stack(visible, 1), torch.arange(shape[0]) < count[:, None]], 1),
        }


def _all_different(labels: list[Tensor]) -> Tensor:
    """Zero if no two labels name one point, and otherwise minus infinity."""
    clash = torch.zeros_like(labels[0], dtype=torch.bool)
    for one, two in combinations(labels, 2):
        clash = clash | ((one == two) & (one > 0))
    return torch.where(clash, -torch.inf, 0.0).double()
