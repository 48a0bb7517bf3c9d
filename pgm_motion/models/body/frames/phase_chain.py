"""The phases of linked frames: a Markov chain, given what each frame says of its own."""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import xarray as xr
from scipy.special import expit, logit

from pgm_motion.models.body.frames.frame_by_frame import LabeledFrames
from pgm_motion.models.body.frames.gaussian.gaussian_body import GaussianBody
from pgm_motion.ops.hmm import forward_backward, sample_path

UNMET = 1e-9  # the likelihood of a phase that a frame's search did not keep
DIMS = {
    "phase_likelihood": ("frame", "phase"),
    "follows": ("frame",),
    "initial": ("phase",),
    "transition": ("phase", "next_phase"),
}


class PhaseChain(NamedTuple):
    phase_likelihood: np.ndarray
    follows: np.ndarray  # whether a frame is linked to the one before
    initial: np.ndarray
    transition: np.ndarray

    @classmethod
    def of(cls, labeling: LabeledFrames, phase: np.ndarray, log_odds: np.ndarray) -> Self | None:
        """From one body's posterior in each frame by itself. None, if there is nothing to smooth."""
        fitted = labeling.fitted
        if not isinstance(fitted, GaussianBody) or len(fitted.weights) == 1:
            return None
        follows = labeling.tracklets.continued() & (np.diff(labeling.recording.frames, prepend=0) == 1)
        if not follows.any():
            return None
        present = expit(log_odds + logit(labeling.scene.presence))[:, None]
        likelihood = present * phase / fitted.weights + (1 - present) + UNMET
        return cls(likelihood, follows, fitted.weights, fitted.transition_at(labeling.recording.rate()))

    def smoothed(self) -> np.ndarray:
        return forward_backward(self.phase_likelihood, self.initial, self.transition, self.follows).posterior

    def drawn(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """(..., frame) paths."""
        edges = np.flatnonzero(~np.r_[False, self.follows[1:], False])
        paths = np.empty((*shape, len(self.follows)), np.int16)
        for first, stop in pairwise(edges):
            uniform = rng.random((*shape, stop - first))
            likelihood = self.phase_likelihood[first:stop]
            paths[..., first:stop] = sample_path(likelihood, self.initial, self.transition, uniform)
        return paths

    def variables(self) -> dict[str, tuple]:
        return {name: (DIMS[name], values) for name, values in self._asdict().items()}

    @classmethod
    def from_dataset(cls, saved: xr.Dataset) -> Self | None:
        return cls(*(saved[name].values for name in DIMS)) if "follows" in saved else None
