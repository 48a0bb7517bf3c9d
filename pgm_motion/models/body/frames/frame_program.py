"""The body model as a Pyro program (Fanti 3.3.4). This is its definition; the fast recipes are tested against it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
import xarray as xr
from torch import Tensor

from pgm_motion.compiling.hooks import paused
from pgm_motion.data.frames import Frames
from pgm_motion.data.recording import Recording
from pgm_motion.models.body.displays import Displays
from pgm_motion.models.body.fitted_body import LEAST_CLUTTER, FittedBody
from pgm_motion.models.body.frames.occlusion import RecipeInScene
from pgm_motion.models.body.frames.offering import candidates_in
from pgm_motion.models.body.frames.recipe import Search
from pgm_motion.models.scene import BEHIND, MOST_DETECTION, CompleteScene, is_tensor
from pgm_motion.models.sites import ENUMERATE, all_different, seeded

Marks = Callable[[str], Any]  # gives a site the annotation by which the kernel finds its candidates


def _unmarked(site: str) -> Any:
    return {}


class Observed(NamedTuple):
    """Displays padded into tensors. Slot 0 of a frame stands for "missing", and slot n for its n-th point."""

    points: Tensor  # (frame, slot, feature)
    is_point: Tensor  # (frame, slot)
    log_rival: Tensor  # (frame, slot, part), as in `Displays`
    deviation: Tensor  # (frame, global)
    without_body: Tensor  # (frame,), the log likelihood as clutter alone
    displays: Displays


class BodyProgram(ABC):
    """Call it with `observe(recording)` to score labelings, or with a number of frames to simulate them.

    In the plate `frames`, the sites are `present`, any globals, `occluded` if the scene has
    occlusion and, when scoring, `label_<part>`: 0 for missing, or n for the frame's n-th point.

    A labeled point's density replaces its density as Poisson clutter. The
    factor `one_point_to_a_part` couples all labels; the `relaxed` program has that rule only within each family,
    and lacks the factor `number_seen` of a scene with evenness.
    """

    def __init__(self, fitted: FittedBody, scene: CompleteScene, *, relaxed: bool = False) -> None:
        scene.check_axes(fitted.dimensions)
        self.fitted = fitted
        with nullcontext() if scene.evenness else paused():  # only evenness takes its density from these numbers
            self.scene = scene.plain(fitted.parts)
        self.relaxed = relaxed
        self.families = fitted.families(self.scene)
        detection = scene.detection if is_tensor(scene.detection) else self.scene.detection_rates(fitted.parts)
        self.detection = (
            torch.as_tensor(detection, dtype=torch.float64).clamp(max=MOST_DETECTION).expand(len(fitted.parts))
        )
        self.presence = torch.as_tensor(scene.presence, dtype=torch.float64)
        self.clutter = torch.as_tensor(scene.clutter, dtype=torch.float64)

    @abstractmethod
    def _log_density(self, part: int, shared: Any, places: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, list[int]]:
        """A part's log density, given each part's place and whether it is visible, and the parts that it depends on."""

    @abstractmethod
    def place(self, shared: Any, seen: list[Tensor], given: list[Tensor] | None = None) -> list[Tensor]:
        """Sample where each part is, from where its parents were drawn or are `given`."""

    def _globals(self, deviation: Tensor | None, marks: Marks, phase_logits: Tensor | None) -> Any:
        """Sample the sites that all parts share, if there are any. By default they have their usual priors."""
        return None

    def _clutter_rate(self, points: Tensor) -> Tensor:
        """In frames with so many points."""
        return self.clutter.clamp(min=LEAST_CLUTTER)

    def observe(self, recording: Recording) -> Observed:
        """Put a recording's frames into the form that the program takes."""
        return self.observe_frames(self.fitted.frames_of(recording))

    def observe_frames(self, frames: Frames) -> Observed:
        displays = self.fitted.displays(self.scene.turned(frames), self.scene, bursts=bool(self.scene.bursts))
        slots = np.arange(frames.counts.max() + 1)
        is_point = (slots > 0) & (slots <= frames.counts[:, None])
        points, log_rival = (
            np.zeros((*is_point.shape, len(names))) for names in (self.fitted.features, self.fitted.parts)
        )
        points[is_point] = displays.points
        log_rival[is_point] = displays.log_rival
        arrays = points, is_point, log_rival, np.sqrt(displays.variance), displays.log_likelihood_without_body()
        return Observed._make((*map(torch.as_tensor, arrays), displays))

    def __call__(self, frames: Observed | int) -> dict[str, Tensor] | None:
        if isinstance(frames, int):
            return self._generate(frames)
        with pyro.plate("frames", len(frames.points), dim=-1):
            self.score(frames, torch.arange(len(frames.points)))
        return None

    def score(self, frames: Observed, frame: Tensor, phase_logits: Tensor | None = None) -> tuple[Any, list[Tensor]]:
        """The sites and factors of the frames with these indices. Returns their globals and labels."""
        offer = partial(candidates_in, self.fitted, self.scene, frames.displays, frame.numpy())

        def marks(site: str) -> Any:
            return {"candidates": (offer, site)}

        present = self._present(marks)
        shared = self._globals(frames.deviation[frame], marks, phase_logits)
        is_point = frames.is_point[frame]
        observed_rate = torch.as_tensor(frames.displays.clutter)[frame]  # at which the frames' densities were taken
        rate = self._clutter_rate(is_point.sum(-1))
        denser = (rate / observed_rate).log()
        pyro.factor("clutter", frames.without_body[frame] + is_point.sum(-1) * denser + observed_rate - rate)
        rates, is_in_view = self._detection_rates()
        labels = [
            self._label(name, rate, present, is_point, marks)
            for name, rate in zip(self.fitted.parts, rates, strict=True)
        ]
        places = [(frames.points[frame, label], label > 0) for label in labels]
        # A label's prior chose one point of the frame's; any of them could have been this part's.
        choices = is_point.sum(-1).clamp(min=1).double().log() - denser
        for part, label in enumerate(labels):
            density, parents = self._log_density(part, shared, places)
            ratio = density + torch.where(label > 0, choices - frames.log_rival[frame, label, part], 0.0)
            ratio = torch.where(label > 0, ratio, 0.0) + all_different([label, *(labels[other] for other in parents)])
            pyro.factor(f"point_{self.fitted.parts[part]}", ratio)
        if not self.relaxed:
            pyro.factor("one_point_to_a_part", all_different(labels))
        if not self.relaxed and self.scene.evenness:
            log_weights = torch.as_tensor(self.scene.count_weights(self.fitted.parts)).log()
            seen = sum((label > 0).long() for label in labels)
            pyro.factor("number_seen", log_weights[seen] * present * is_in_view)
        return shared, labels

    def pointwise(self, observed: Observed) -> xr.Dataset:
        """For `to_datatree`: each frame's `points`, and its `log_likelihood` with all its latent sites summed out."""
        searcher = RecipeInScene(Search(), self.fitted, self.scene)
        log_odds = torch.as_tensor(searcher.run(observed.displays, None, 0, np.random.default_rng(0)).log_odds)
        presence = self.presence.detach()
        ratio = torch.logaddexp((-presence).log1p(), presence.log() + log_odds)
        points = ("frames", "slot", "feature"), observed.points.numpy()
        return xr.Dataset({"points": points, "log_likelihood": ("frames", (observed.without_body + ratio).numpy())})

    def simulate(self, frames: int, seed: int) -> Recording:
        """Run the program forwards, and shuffle each frame's points. A frame with none has a row of NaN."""
        with seeded(seed):
            drawn = self._generate(frames)
        frame, slot = np.nonzero(drawn["shown"].numpy())
        points = drawn["points"].numpy()[frame, slot]
        points[:, : self.fitted.dimensions] += self.scene.centre or 0.0
        table = pd.DataFrame(points * self.scene.unit * self.scene.signs(points.shape[1]), columns=self.fitted.features)
        table.insert(0, "frame", frame)
        table["label"] = np.array([*self.fitted.parts, ""], object)[np.minimum(slot, len(self.fitted.parts))]
        table = pd.concat([table, pd.DataFrame({"frame": np.setdiff1d(np.arange(frames), frame), "label": ""})])
        return Recording(table.sample(frac=1, random_state=seed).sort_values("frame", kind="stable"), "the simulation")

    def clutter_at(self, quantiles: Tensor) -> np.ndarray:
        """The (..., feature) points of even clutter, from their frames' origins."""
        edges = [*((-size / 2, size / 2) for size in self.scene.window), *(self.scene.clutter_velocity or ())]
        pairs = zip(quantiles.unbind(-1), edges, strict=False)
        return np.stack([np.interp(own, np.linspace(0, 1, len(bins)), bins) for own, bins in pairs], -1)

    def _present(self, marks: Marks) -> Tensor:
        return pyro.sample("present", dist.Bernoulli(self.presence), infer=ENUMERATE | marks("present"))

    def _detection_rates(self) -> tuple[list[Tensor], Tensor]:
        """Each part's, and whether the body is in view."""
        if not self.scene.occlusion:
            return list(self.detection), torch.tensor(True)
        share = self.detection.new_tensor(self.scene.occlusion)
        occluded = pyro.sample("occluded", dist.Bernoulli(share), infer=ENUMERATE).bool()
        return [torch.where(occluded, BEHIND * rate, rate) for rate in self.detection], ~occluded

    def _seen(self, present: Tensor) -> list[Tensor]:
        """Sample whether each part is seen. With evenness, that depends on how many have been so far."""
        rates, is_in_view = self._detection_rates()
        ahead = [torch.as_tensor(self.scene.count_weights(self.fitted.parts))]  # the weight to come, by that number
        for rate in self.detection.flip(0):
            ahead.insert(0, (1 - rate) * ahead[0][:-1] + rate * ahead[0][1:])
        seen: list[Tensor] = []
        for part, (name, rate) in enumerate(zip(self.fitted.parts, rates, strict=True)):
            if self.scene.evenness:
                so_far = sum(seen, torch.tensor(0))
                rate = torch.where(is_in_view, rate * ahead[part + 1][so_far + 1] / ahead[part][so_far], rate)
            seen.append(pyro.sample(f"seen_{name}", dist.Bernoulli(rate * present), infer=ENUMERATE).bool())
        return seen

    def _label(self, name: str, rate: Tensor, present: Tensor, is_point: Tensor, marks: Marks) -> Tensor:
        """A part of a present body is missing or, with equal chances, one of the frame's points."""
        count = is_point.sum(-1, keepdim=True).clamp(min=1).double()
        there = torch.where(is_point, rate[..., None].log() - count.log(), -torch.inf)
        there[..., 0] = (-rate).log1p()
        absent = torch.full_like(there, -torch.inf)
        absent[..., 0] = 0
        logits = torch.where(present.bool()[..., None], there, absent)
        pyro.factor(f"detectable_{name}", logits.logsumexp(-1))  # zero, except that an empty frame forces a miss
        return pyro.sample(f"label_{name}", dist.Categorical(logits=logits), infer=ENUMERATE | marks(f"label_{name}"))

    def _generate(self, frames: int) -> dict[str, Tensor]:
        """Return (frame, slot, feature) `points`, the parts' and then the clutter's, and which are `shown`."""
        with pyro.plate("frames", frames, dim=-1):
            present = self._present(_unmarked)
            shared = self._globals(None, _unmarked, None)
            seen = self._seen(present)
            places = self.place(shared, seen)
            count = pyro.sample("clutter_count", dist.Poisson(self.clutter))
            # Pyro wants one shape for all runs. The count passes this one less than once in a trillion frames.
            shape = (int(self.scene.clutter + 8 * self.scene.clutter**0.5 + 10), len(self.fitted.features))
            quantiles = pyro.sample("clutter", dist.Uniform(count.new_zeros(shape), 1.0).to_event(2))
        return {
            "points": torch.cat([torch.stack(places, 1), torch.as_tensor(self.clutter_at(quantiles))], 1),
            "shown": torch.cat([torch.stack(seen, 1), torch.arange(shape[0]) < count[:, None]], 1),
        }
