"""The animals of a segmented recording, frame by frame, from the steps that its posterior holds."""

from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from pgm_motion.data.recording import POSITIONS
from pgm_motion.models.body.markers.sets import sides_of
from pgm_motion.models.movemes.encoder import Encoder
from pgm_motion.models.movemes.examples import BoutSteps, seen_flat
from pgm_motion.models.movemes.moveme_inference import steps_of
from pgm_motion.models.movemes.stepping import Company
from pgm_motion.ops.sticks import MOST_POSES, sticks_of
from pgm_motion.posterior.groups import group

PAIR = "pair"  # as the individual of a bout
APART = 4.0  # radii between the animals of a posterior that does not say where they were
EXAMPLES = 4  # bouts of each moveme


class AnimalFrames:
    def __init__(self, posterior: xr.DataTree, encoder: Encoder) -> None:
        self.posterior = posterior
        self.encoder = encoder
        self.source = posterior.attrs["source"]
        self.steps = group(posterior, "steps")
        self.individuals = [str(name) for name in self.steps["individual"].values]
        self.is_placed = "zoom" in self.steps  # format 2 has only postures
        segments = group(posterior, "segments")
        self.frames = range(int(segments["frame"][0]), int(segments["frame"][-1]) + 1)
        evenly = np.arange(len(self.frames)) * encoder.rate / posterior.attrs["fps"]
        self._step = segments["step_of_frame"].values if "step_of_frame" in segments.coords else evenly
        self._step = self._step.clip(max=self.steps.sizes["step"] - 1)
        self.nearest_step = self._step.round().astype(int)  # of each frame

    @cached_property
    def animals(self) -> list[Company]:
        return steps_of(self.posterior, self.encoder)

    def steps_between(self, start: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Frames as steps, of which each range gets at least one."""
        step = np.append(self.nearest_step, self.steps.sizes["step"])
        first, last = (step[np.asarray(frame, int) - self.frames.start] for frame in (start, stop))
        return first, np.maximum(last, first + 1)

    def figure(self) -> dict[str, Any]:
        """As the class `Viewer` takes it."""
        encoder = self.encoder
        figure: dict[str, Any] = {"parts": encoder.names, "sides": sides_of(encoder.names), "sticks": [], "reach": 2.0}
        figure["is_of_channels"] = encoder.axes == 1
        if encoder.axes > 1:
            postures = self.steps["posture"].values[0]
            figure["sticks"] = sticks_of(postures[:: 1 + len(postures) // MOST_POSES])
            figure["reach"] = float(self._radius(0))
        if encoder.axes == 3:
            figure |= {"axes": np.roll(POSITIONS, 2 - encoder.up).tolist()} | ({"floor": 0} if self.is_placed else {})
        return figure

    def points(self, frames: range) -> np.ndarray:
        """Rows of frame, three coordinates and name, for the parts that are seen."""
        step = self._step[frames.start - self.frames.start : frames.stop - self.frames.start]
        before = step.astype(int)
        after = np.minimum(before + 1, self.steps.sizes["step"] - 1)
        nearest = step.round().astype(int)
        rows = []
        for number, (own, _) in enumerate(self.animals):
            earlier, later = self._places(number, before), self._places(number, after)
            places = earlier + (step - before)[:, None, None] * (later - earlier)
            moment, part = np.nonzero(own.seen[nearest, None] & ~own.hidden[nearest])
            rows.append(np.c_[frames.start + moment, places[moment, part], number * len(self.encoder.names) + part])
        return np.vstack(rows)

    def _radius(self, animal: int) -> float:
        return self.encoder.size[0, 0] * (self.steps["zoom"].values[animal] if self.is_placed else 1)

    def _places(self, animal: int, steps: np.ndarray) -> np.ndarray:
        """(step, part, 3). In 2D they are the recording's own, and a channel's first is its value in deviations."""
        encoder = self.encoder
        own = self.animals[animal].own.at(steps)
        if encoder.axes == 1:
            return np.pad(own.posture[..., None], ((0, 0), (0, 0), (0, 2)))
        if self.is_placed:
            places = encoder.positions(own.posture, own.middle, own.heading)
        else:
            places = encoder.places(own.posture) + APART * animal * np.eye(encoder.axes)[int(encoder.up == 0)]
        places = places * self._radius(animal)
        return (
            np.roll(places, 2 - encoder.up, axis=2) if encoder.axes == 3 else np.pad(places, ((0, 0), (0, 0), (0, 1)))
        )

    def examples(self) -> list[dict[str, Any]]:
        """For each moveme, its `usage`, and its most typical `bouts` as (moment, part, xy) within a unit square.

        Channels have their values in deviations.
        """
        every = [BoutSteps(self.posterior, number) for number in range(len(self.individuals))]
        tiles = []
        for moveme in range(self.steps.sizes["moveme_name"]):
            runs = max(every, key=lambda own: own.usage[moveme])
            usage = float(np.mean([own.usage[moveme] for own in every]))
            bouts = self._flat(runs.examples(moveme)[:EXAMPLES]) if usage else np.zeros(0)
            tiles.append({"usage": usage, "bouts": np.ascontiguousarray(bouts.round(3), np.float32)})
        return tiles

    def _flat(self, bouts: np.ndarray) -> np.ndarray:
        encoder = self.encoder
        if encoder.axes == 1:
            return (bouts - encoder.template) / encoder.size
        flat = seen_flat(bouts, encoder.up) * ([1, -1] if encoder.axes == 3 else 1)
        flat -= (flat.min((1, 2), keepdims=True) + flat.max((1, 2), keepdims=True)) / 2
        return flat / max(np.abs(flat).max(), 2 * encoder.size[0, 0])
